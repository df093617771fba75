"""Deploys Laravel apps over SSH without hurting their queues. The API is `deploykit.api`."""

import sys

if sys.platform == "win32":  # before any import of what only Unix has
    raise SystemExit(
        "deploykit does not run on Windows itself. Nothing was changed.\n"
        "Run `wsl --install`, then install deploykit inside WSL and use it from there."
    )

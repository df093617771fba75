"""How a person's own command is started in the live release."""

import re
from collections.abc import Sequence

from deploykit.playbook import HostSpec
from deploykit.releases.paths import Release, SitePaths
from deploykit.releases.replies import assignments
from deploykit.releases.scripts import command
from deploykit.shell import Script, logged_in

# What comes before it is from a login script. It gives the pid of the process group.
READY = re.compile(rb"\x1edeploykit ([0-9]+)\x1e")

_ENTER = r"""
if [ -d "$root/current" ]; then cd "$root/current"
elif [ -e "$root/artisan" ]; then cd "$root"
else echo "No release is live in $root." >&2; exit 1
fi
"""

# The shell stays, to turn a signal into a status. Ctrl-C is for the command, which may go on.
_START = r"""
printf '\036deploykit %s\036' $$
[ -t 0 ] || read -r _
trap : INT QUIT
(exec "$@")
"""


def launcher(spec: HostSpec) -> Script:
    """Prints READY. With no terminal it then waits for a line, so all hosts start or none."""
    paths = SitePaths(spec.path)
    as_a_hook = command(paths, Release("", ""), spec, _START, {})
    return Script(assignments(root=paths.root) + _ENTER + as_a_hook.text)


def in_live_release(spec: HostSpec, argv: Sequence[str]) -> list[str]:
    """With the login PATH. No shell reads `argv` as anything but words."""
    return logged_in(["sh", "-ec", launcher(spec).text, "deploykit", *argv])

"""deploykit's own folder on a host."""

from deploykit.releases.paths import SitePaths
from deploykit.releases.replies import script
from deploykit.shell import Script

_HIDE = r"""
[ ! -d "$root/.git" ] || [ -s "$state/.gitignore" ] || echo '*' > "$state/.gitignore"
"""


def hide_from_git(paths: SitePaths) -> Script:
    """For a site that is one checkout, where the folder may be older than the first deploy."""
    return script(_HIDE, root=paths.root, state=paths.state)

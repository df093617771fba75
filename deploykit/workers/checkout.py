"""The processes of a site that is one checkout."""

from msgspec.structs import replace

from deploykit.facts import Process
from deploykit.releases.paths import IN_PLACE


def as_release(process: Process, root: str) -> Process:
    """Places it in the site's only release. Its open files do not say which commit it loaded, so
    it is judged as another user's process is: by when it started."""
    if process.folder != root:
        return process
    files = None if process.files is None else ()
    return replace(process, folder=f"{root}/releases/{IN_PLACE}", files=files)

"""Code from an artifact that was uploaded to the host."""

from deploykit.releases.paths import ARTIFACT, Release, SitePaths
from deploykit.releases.replies import assignments

_UNPACK = rf"""
arrived=$(gzip -dc < "$upload" | sha256sum)
[ "${{arrived%% *}}" = "$digest" ] ||
  refuse "The artifact arrived damaged: its checksum differs." "Check the disk, then try again."
tar -xzmof "$upload" -C "$folder"
rm -f "$upload"
find "${{upload%/*}}" -type f -mmin +360 -exec rm -f {{}} + 2> /dev/null || :
echo "1 $digest" > "$folder/{ARTIFACT}"
"""


def upload_path(paths: SitePaths, release: Release) -> str:
    return f"{paths.state}/uploads/{release.name}.tar.gz"


def unpack(paths: SitePaths, release: Release) -> str:
    """Shell that needs $folder."""
    return assignments(upload=upload_path(paths, release), digest=release.artifact) + _UNPACK

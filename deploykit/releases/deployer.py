"""The files of Deployer (deployer.org), kept up to date so that a team can go back to it."""

import json

from deploykit.releases.paths import UNRELEASED, SitePaths
from deploykit.releases.replies import assignments
from deploykit.shell import Script

LOCK_MARK = "with deploykit (lock format 1)"

# Deployer stops if the number after its last one is taken. Its `release` link leads to a build
# that it gave up, which nobody may roll back to. Needs $root and $folder.
CLAIM_NAME = rf"""
if [ -d "$root/.dep" ]; then
  last=$(cat "$root/.dep/latest_release" 2> /dev/null) || last=0
  if ! [ "$last" -ge "${{folder##*/}}" ] 2> /dev/null; then
    env printf '%s\n' "${{folder##*/}}" > "$root/.dep/latest_release.next"
    mv -f "$root/.dep/latest_release.next" "$root/.dep/latest_release"
  fi
  if [ -L "$root/release" ]; then
    [ ! -d "$root/release" ] || [ "$root/release" -ef "$root/current" ] ||
      : > "$root/release/{UNRELEASED}"
    rm "$root/release"
  fi
fi
"""

# Deployer lists, prunes and rolls back to only the releases in this log, so one that never went
# live stays out of it.
_LOG = r"""
if [ -d "${log%/*}" ] && ! grep -qsF "$key" "$log"; then
  printf '{"created_at":"%s",%s\n' "$(date -u +%Y-%m-%dT%H:%M:%S+0000)" "$rest" >> "$log" || :
fi
"""


def lock_file(paths: SitePaths) -> str:
    return f"{paths.root}/.dep/deploy.lock"


def log_release(paths: SitePaths, name: str, *, user: str, target: str) -> Script:
    """Does nothing on a host that Deployer never used, or if the release is in the log."""
    entry = {"release_name": name, "user": user, "target": target}
    values = assignments(
        log=f"{paths.root}/.dep/releases_log",
        key=f'"release_name":{json.dumps(name)}',
        rest=json.dumps(entry, separators=(",", ":")).removeprefix("{"),
    )
    return Script(values + _LOG)

"""What a host holds, found without changing it."""

from dataclasses import dataclass
from hashlib import sha256

from deploykit.errors import Refused
from deploykit.releases.paths import (
    ARTIFACT,
    BAD_RELEASE,
    IN_PLACE,
    REVISION,
    UNRELEASED,
    SitePaths,
)
from deploykit.releases.replies import last_lines, said, script
from deploykit.shell import Script


@dataclass(frozen=True)
class SurveyedRelease:
    name: str
    commit: str | None
    ever_live: bool
    bad: bool
    built: int = 0  # by the host's clock; 0 if unknown
    artifact: str = ""  # the digest of the one that it came from


@dataclass(frozen=True)
class Survey:
    root: str  # with links resolved
    current: str | None
    releases: tuple[SurveyedRelease, ...]  # oldest first
    deployer: bool = False  # whether Deployer keeps its books here
    in_place: bool = False
    image: bool = False
    spare: str = ""  # as in `SitePaths`


_SURVEY = rf"""
# BusyBox's `test -w` knows no read-only disk. Removing what is not there shows one.
is_writable() {{
  case $(LC_ALL=C rmdir "$1/.deploykit-none" 2>&1) in *Read-only*) return 1 ;; esac
  [ -w "$1" ]
}}
if [ -d "$current" ] && [ ! -L "$current" ]; then
  refuse "$current is a real directory, so it cannot be switched." \
    "Move it to $releases/1 and make current a link to it."
elif [ -e "$current" ]; then
  live=$(readlink -f "$current")
  [ -d "$live" ] && [ "$live" -ef "$releases/${{live##*/}}" ] ||
    refuse "$current does not lead to a folder in $releases." \
      "Move what it serves to $releases/1 and make current a link to that."
  say current "${{live##*/}}"
elif [ -e "$root/artisan" ]; then
  takes_files=
  ! is_writable "$root" && [ ! -d "$root/.deploykit" ] || takes_files=yes
  if [ -n "$takes_files" ] && [ -d "$root/.git" ] &&
    commit=$(git -C "$root" rev-parse --verify HEAD); then
    moved=$(stat -c %Y "$root/.git/HEAD" "$root/.git/logs/HEAD" 2> /dev/null | sort -n | tail -n 1)
  else
    commit= moved=$(stat -c %Y "$root/artisan") spare=
    [ ! -r "$root/{REVISION}" ] || read -r commit < "$root/{REVISION}" || :
    [ -n "$takes_files" ] || for tmp in "${{TMPDIR:-/tmp}}" /tmp /dev/shm; do
      spare=$tmp/deploykit-$(id -u)-$name
      mkdir -m 700 "$spare" 2> /dev/null || :
      [ ! -L "$spare" ] && [ -O "$spare" ] && is_writable "$spare" && break
      spare=
    done
    say image "$spare"
  fi
  say release {IN_PLACE} "$commit" "$moved" "" ""
  say current {IN_PLACE}
  say in-place yes
  say root "$(readlink -f "$root")"
  exit
fi
[ ! -d "$root/.dep" ] || say deployer yes
for folder in "$releases"/*; do
  [ -d "$folder" ] || continue
  commit= digest= built=0 flags=
  if [ -r "$folder/{REVISION}" ]; then
    read -r commit < "$folder/{REVISION}" || :
    built=$(stat -c %Y "$folder/{REVISION}")
  elif [ -e "$folder/artisan" ] || [ -e "$folder/{UNRELEASED}" ] || [ "$folder" -ef "$current" ]
  then :
  else
    continue # not a release, so not ours to prune
  fi
  [ ! -e "$folder/{UNRELEASED}" ] || flags=unreleased
  [ ! "$folder" -ef "$root/release" ] || flags=unreleased # Deployer has not finished it
  [ ! -e "$folder/{BAD_RELEASE}" ] || flags="$flags bad"
  [ ! -r "$folder/{ARTIFACT}" ] || read -r _ digest < "$folder/{ARTIFACT}" || :
  say release "${{folder##*/}}" "$commit" "$built" "$flags" "$digest"
done
say root "$(resolved "$root")"
"""


def survey(paths: SitePaths) -> Script:
    paths = SitePaths(paths.path)  # whichever kind of site it was taken for
    name = sha256(paths.root.encode()).hexdigest()[:12]
    return script(
        _SURVEY, root=paths.root, releases=paths.releases, current=paths.current, name=name
    )


def not_switchable(host: str, root: str) -> Refused:
    return Refused(
        f"On {host}: {root} holds the app itself, and is not a git checkout that the SSH user can "
        "read and write.",
        fix=f"Move it to {root}/releases/1, make current a link to that, and serve the site from "
        "current. For a container, see docs/containers.md.",
    )


def parse_survey(output: str) -> Survey:
    """Raises Refused if the host cannot take releases as it is, or the survey did not finish."""
    for cause, fix in said(output, "refuse"):
        raise Refused(cause, fix=fix)
    root = next((path for (path,) in said(output, "root")), None)
    if root is None:
        raise Refused(
            "The releases on the host could not be listed.",
            fix="Check that the SSH user can read the playbook's `path`.",
            output=last_lines(output),
        )
    current = next((name for (name,) in said(output, "current")), None)
    releases = (
        SurveyedRelease(
            name,
            commit.strip() or None,
            ever_live=name == current or "unreleased" not in flags,
            bad="bad" in flags,
            built=int(built),
            artifact=digest,
        )
        for name, commit, built, flags, digest in said(output, "release")
    )
    deployer, in_place = (any(said(output, kind)) for kind in ("deployer", "in-place"))
    spare = [folder for (folder,) in said(output, "image")]
    ordered = tuple(sorted(releases, key=_age))
    return Survey(root, current, ordered, deployer, in_place, bool(spare), "".join(spare))


def release_number(name: str) -> int | None:
    return int(name) if name.isascii() and name.isdigit() else None


def _age(release: SurveyedRelease) -> tuple[int, int, str]:
    """deploykit numbers its releases, so those with other names came before it."""
    return release_number(release.name) or 0, release.built, release.name

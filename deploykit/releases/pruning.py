"""Which releases can go, and how they are removed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from shlex import join

from deploykit import facts
from deploykit.releases.paths import SitePaths
from deploykit.releases.processes import DESCRIBE_HOST, Process, read_table
from deploykit.releases.replies import said, script
from deploykit.releases.scripts import ERASE
from deploykit.releases.survey import Survey, survey
from deploykit.shell import Script

_CLOCK_SLACK = 1  # seconds; the boot time, a start time and a switch's time are each rounded down


@dataclass(frozen=True)
class Term:
    """A time during which `current` pointed at one release."""

    release: str
    since: int
    until: float


@dataclass(frozen=True)
class Usage:
    used: frozenset[str]  # folders that some process has open, is in, or names
    processes: Sequence[Process]
    sees_all: bool  # false where /proc hides other users' processes
    terms: Sequence[Term]  # oldest first; the last is the current release's
    old_scratch: Sequence[str] = ()


_INSPECT = r"""
[ ! -f "$switches" ] || say switches "$(tail -n 500 "$switches")"
[ ! -L "$current" ] || say since "$(stat -c %Y "$current")"
for folder in "$scratch"/*; do
  [ -z "$(find "$folder" -maxdepth 0 -mmin +360 2> /dev/null)" ] || say scratch "${folder##*/}"
done
"""

# A rename is instant and leaves no half release behind; the slow part goes on in the background.
# If that is cut short, the next prune finishes it.
_REMOVE = r"""
[ "$(stat -Lc %d "$releases")" = "$(stat -Lc %d "${trash%/*}")" ] || trash=$releases/.trash
for folder; do
  [ ! "$folder" -ef "$current" ] || continue
  if mkdir -p "$trash" && mv "$folder" "$(mktemp -d "$trash/XXXXXX")"; then
    say removed "$folder"
  else
    say notice "$folder could not be removed. Check its owner and permissions."
  fi
done
for old in "$trash"/*; do
  [ -z "$(find "$old" -maxdepth 0 -mmin +60 2> /dev/null)" ] ||
    say notice "$old is left over from an earlier prune. Another user may own files in it."
done
# Every fetch touches its mirror's lock file, so an old one belongs to a URL that is out of use.
set -- "$trash"/*
for lock in "$mirrors"/*.lock; do
  [ -z "$(find "$lock" -mtime +30 2> /dev/null)" ] || set -- "$@" "${lock%.lock}" "$lock"
done
cd /
(
  exec < /dev/null > /dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
  trap '' HUP
  for old; do erase "$old" || :; done
) &
"""


def inspect(paths: SitePaths) -> Script:
    """Read-only. Its output is for both parse_survey and parse_usage."""
    usage = script(
        DESCRIBE_HOST + _INSPECT,
        releases=paths.releases,
        root=paths.root,
        current=paths.current,
        switches=paths.switches,
        scratch=paths.scratch,
    )
    return Script(usage.text + survey(paths).text)


def parse_usage(output: str, rows: Iterable[facts.Process], current: str | None) -> Usage | None:
    """None unless the report is whole, because what is missing from it could be in use."""
    if (table := read_table(output, rows)) is None:
        return None
    terms = [term for (log,) in said(output, "switches") for term in _terms(log)]
    if current is not None:
        terms += [Term(current, int(since), float("inf")) for (since,) in said(output, "since")]
    return Usage(
        used=table.used,
        processes=table.processes,
        sees_all=table.sees_all,
        terms=terms,
        old_scratch=[name for (name,) in said(output, "scratch")],
    )


def _terms(log: str) -> Iterator[Term]:
    for line in log.split("\n"):
        match line.split(" ", 3):
            case ["1", since, until, name] if since.isdecimal() and until.isdecimal():
                yield Term(name, int(since), int(until))


def surplus(found: Survey, keep: int) -> list[str]:
    """All but the current release and the best ones to roll back to, whether in use or not."""
    live = [release for release in reversed(found.releases) if release.ever_live]
    live.sort(key=lambda release: (release.name != found.current, release.bad))
    kept = {release.name for release in live[: max(keep, 1)]}
    return [release.name for release in found.releases if release.name not in kept]


def in_use(found: Survey, usage: Usage) -> set[str]:
    """The releases that a process uses or, where that cannot be seen, may use."""
    names = {release.name for release in found.releases if _is_named(release.name, usage.used)}
    # A request that began before the switch holds no file open, but goes on loading classes.
    if not usage.sees_all or any(process.serves_web for process in usage.processes):
        names.update(term.release for term in usage.terms[-2:])
    for process in usage.processes:
        hidden = process.runs_php and not process.readable and process.ours is not False
        # Newer PHP keeps its script open, so `used` has it. Other programs do not.
        if hidden or (process.through_current and (process.closed_script or not process.runs_php)):
            names.update(_live_at_start(process, found, usage.terms))
    return names


def _is_named(name: str, used: Iterable[str]) -> bool:
    """A path may be followed by more text, as in `sh -c "cd releases/7 && ..."`."""
    return any(
        text.startswith(name) and not text[len(name) : len(name) + 1].isalnum() for text in used
    )


def _live_at_start(process: Process, found: Survey, terms: Sequence[Term]) -> set[str]:
    earliest, latest = process.started - _CLOCK_SLACK, process.started + 2 * _CLOCK_SLACK
    during = [i for i, term in enumerate(terms) if term.since <= latest and earliest <= term.until]
    if process.is_daemon:
        # A worker that waited in the gate started before the switch and runs the release after it.
        during += [i + 1 for i in during if i + 1 < len(terms)]
    names = {terms[i].release for i in during}
    if not any(term.since <= process.started <= term.until for term in terms):
        # Some other tool switched then, so it may be any release that had been built.
        names.update(r.name for r in found.releases if r.ever_live and r.built <= latest)
    return names


def remove(paths: SitePaths, folders: Iterable[str]) -> Script:
    return script(
        ERASE + join(["set", "--", *folders]) + _REMOVE,
        releases=paths.releases,
        current=paths.current,
        mirrors=paths.mirrors,
        trash=f"{paths.state}/trash",
    )

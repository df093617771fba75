"""What the watch tells people."""

import shlex
from collections.abc import Sequence

from deploykit.events import Parked, Watched
from deploykit.rollout.watching.rules import ENDS, Counts, Sighting
from deploykit.spelling import count

_NAMED = 5


def describe(watched: Watched) -> str:
    """Such as "212 jobs of 5 classes ran, none failed; ExportLedger not seen yet"."""
    if not watched.workers:
        return "no worker could be watched"
    classes = f"{len(watched.ran)} class{'es' * (len(watched.ran) != 1)}"
    jobs, failed = sum(watched.ran.values()), sum(watched.failed.values())
    excused = sum(watched.excused.values())
    if not (jobs or failed or excused or watched.not_seen):
        return "no job was waiting"
    ran = f"{count(jobs, 'job')} of {classes} ran" if jobs else "no job ran"
    parts = [f"{ran}, {failed:,} failed ({_short([*watched.failed])})" if failed else ran]
    if excused:
        parts.append(f"{excused:,} failed as before, or as allowed ({_short([*watched.excused])})")
    elif not failed:
        parts[0] += ", none failed"
    if watched.not_seen:
        parts.append(f"{_short(watched.not_seen)} not seen yet")
    return "; ".join(parts)


def failing(seen: Sighting, classes: Sequence[str]) -> str:
    lines = [_failing(name, seen.classes.get(name, Counts())) for name in classes[:_NAMED]]
    if others := classes[_NAMED:]:
        lines.append(f"So do {_short(others)}.")
    return "\n".join(lines)


def parked(groups: Sequence[Parked]) -> str:
    jobs = sum(it.count for it in groups)
    return f"Parked: {count(jobs, 'waiting job')} of theirs. Any that is queued from now on fails."


def way_out(classes: Sequence[str], *, rolled_back: bool, kept: bool) -> str:
    def flags(flag: str) -> str:
        return shlex.join(word for name in classes for word in (flag, name))

    retry = f"`deploykit retry {flags('--class')}`"
    if rolled_back:
        first = f"Run {retry} to queue the failed ones again." if kept else ""
    else:
        first = f"Deploy a fix or roll back, then run {retry}."
    lost = "" if kept else "The app keeps no failed jobs, so those that failed cannot be retried."
    allow = f"If the release is not at fault, pass {flags('--allow')}."
    return " ".join(filter(None, [first, lost, "The app's log has the messages.", allow]))


def _failing(name: str, counts: Counts) -> str:
    how = ""
    if first := counts.first:
        how = f" with {ENDS.get(first.exception, first.exception)}"
        how += f" at {first.place}" if first.place else ""
    ends = [f"{counts.failed:,} failed"] * bool(counts.failed)
    ends += [f"{counts.retried:,} went back for another try"] * bool(counts.retried)
    return f"{name} keeps failing{how}: {', '.join([*ends, f'{counts.ran:,} ran'])}."


def _short(names: Sequence[str]) -> str:
    shown = ", ".join(name.rpartition("\\")[2] for name in names[:_NAMED])
    return shown + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")

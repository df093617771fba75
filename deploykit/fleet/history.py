"""What became of each run, from the copies of its record that the hosts keep."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby

from msgspec import Struct

from deploykit.agent.record import COMMIT
from deploykit.fleet.records import RunRecord


class Deploy(Struct, frozen=True, kw_only=True):
    """One run of deploy, rollback, restart, recover or guard."""

    id: str
    action: str
    release: str  # empty, like `commit`, if it failed before it had chosen any code
    commit: str
    subject: str = ""
    who: str
    at: str  # in UTC, as ISO 8601
    outcome: str | None  # None while it runs, or if its host went down
    result: str | None = None  # success or failure, as hosts that were left alone found it
    cause: str | None = None
    went_live: bool = False  # if only until a rollback
    undoes: str | None = None  # of an automatic rollback: the deploy's id
    migrations: tuple[str, ...] = ()  # that it set out to run
    applied: tuple[str, ...] = ()  # those of them that are known to have succeeded
    ci: str | None = None


def deploys(records: Iterable[RunRecord]) -> list[Deploy]:
    """Newest first."""
    ordered = sorted(records, key=lambda it: it.id)
    subjects = {it.commit: it.subject for it in ordered if it.subject}
    runs = [list(copies) for _, copies in groupby(ordered, lambda it: it.id)]
    runs.sort(key=lambda copies: -copies[0].began)
    return [_deploy(copies, subjects.get(copies[0].commit, "")) for copies in runs]


def _deploy(copies: Sequence[RunRecord], subject: str) -> Deploy:
    """A host that was there to the end knows the outcome."""
    best = max(copies, key=lambda it: (bool(it.cause), bool(it.outcome), it.at))
    results = {it.result for it in copies}
    return Deploy(
        id=best.id,
        action=best.action,
        release=best.release,
        commit=best.commit,
        subject=subject,
        who=best.who,
        at=utc(best.began),
        outcome=best.outcome,
        result="failure" if "failure" in results else best.result,
        cause=best.cause,
        went_live=best.outcome == "success" or any(it.verdict == COMMIT for it in copies),
        undoes=best.undoes,
        migrations=tuple(name for it in copies if it.migrating for name in it.migrations),
        applied=tuple(
            name
            for it in copies
            if it.migrating
            for name in (it.migrations if it.migrated else it.applied)
        ),
        ci=best.ci,
    )


def activity(record: RunRecord) -> str:
    """What a run that still has the lock is doing on a host, by the last line of its record."""
    if record.outcome:
        return "ending"
    if record.verdict == COMMIT:
        return "checking the release" if record.state == "resumed" else "switching"
    if record.verdict or record.state == "resumed":
        return "giving up"
    if record.migrating and not record.migrated:
        return "migrating"
    if record.state:
        return "holding the queues"
    return "building and auditing" if record.action == "deploy" else "auditing"


def utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"

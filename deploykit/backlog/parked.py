"""The jobs that are out of their queues, parked or failed, and the way back for them."""

from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from deploykit.app.client import Probe, ProbeError, without_query
from deploykit.backlog.pipeline import IN_FLIGHT, begin, begin_change
from deploykit.errors import Refused
from deploykit.events import Parked
from deploykit.facts import QueueConnection, Settings, untagged
from deploykit.fleet.records import FailureMark


class IdleJob(msgspec.Struct, kw_only=True, gc=False):
    connection: str
    queue: str
    class_name: str = msgspec.field(name="class")
    at: int  # when it was parked, or failed
    failed: bool
    payload: bytes
    id: int | str | None = None  # among the failed jobs
    print: int | None = None  # of its payload there, in case the id goes to another job
    key: Any = None  # among the parked ones, where an interrupted retry may leave a failed one

    @property
    def label(self) -> str:
        return f"{self.connection}:{untagged(self.queue)}"


class Portion(msgspec.Struct):
    now: int  # by the host's clock
    jobs: list[IdleJob]


class _Times(msgspec.Struct):
    attempts: Any = None
    until: Any = msgspec.field(name="retryUntil", default=None)
    created: Any = msgspec.field(name="createdAt", default=None)
    pushed: Any = msgspec.field(name="pushedAt", default=None)  # Horizon's

    @property
    def began(self) -> int | None:
        return _number(self.created) or _number(self.pushed)


def list_parked(
    probe: Probe, settings: Settings, in_use: Collection[str] = (), stamp: int | None = None
) -> list[Parked]:
    """In one round trip. A store that is out of reach counts only if it is in use."""
    return [it for found in _by_store(probe, settings, in_use, stamp).values() for it in found]


def idle_jobs(
    probe: Probe,
    settings: Settings,
    *,
    failed: bool,
    parked: bool,
    in_use: Collection[str] = (),
    since: FailureMark | None = None,  # it narrows the failed jobs only where they are in a table
    dry_run: bool = False,
) -> Iterator[Portion]:
    """Oldest first on each queue. A portion may be given to `requeue` before the next is read."""
    stores = _by_store(probe, settings, in_use, None)
    # A parked job may fail as soon as it is back, and must not be met again among the failed.
    with _reaching("read"):
        last = probe.ask("failure_mark", FailureMark) if failed and any(stores.values()) else None
    for name, found in stores.items():
        wanted = {"failed": failed, "parked": parked, "tidy": not dry_run}
        for portion in _read(probe, "read_parked", connection=name, **wanted) if found else ():
            for job in portion.jobs:
                job.connection = _owner(settings, name, job.queue)
            yield portion
    if failed:
        yield from _read(probe, "read_failed", since=since, until=last)


def home_of(job: IdleJob, settings: Settings) -> QueueConnection | None:
    """Where it would be queued. None unless that can be done exactly once."""
    connection = settings.worked(job.connection)
    return connection if connection and (connection.redis or connection.table) else None


def requeue(
    probe: Probe, settings: Settings, jobs: Iterable[tuple[IdleJob, bytes]], now: int
) -> int:
    """Queues each job once, with the payload beside it, and gives how many were still there."""
    return begin_requeue(probe, settings, jobs, now)()


def begin_requeue(
    probe: Probe, settings: Settings, jobs: Iterable[tuple[IdleJob, bytes]], now: int
) -> Callable[[], int]:
    """Gives a function that finishes it."""
    groups: dict[tuple[str, str], list[tuple[Any, str | None]]] = defaultdict(list)
    for job, payload in jobs:
        if home := home_of(job, settings):
            fresh = renewed(payload, failed=job.failed, at=job.at, now=now)
            text = None if fresh == job.payload else b64encode(fresh).decode()
            question = "unpark" if job.key else "requeue_failed"
            groups[question, home.name].append((job.key or (job.id, job.print), text))
    begun = [begin_change(probe, q, connection=name, jobs=it) for (q, name), it in groups.items()]

    def finish() -> int:
        with _reaching("put back on their queues"):
            return sum(moved() for moved in begun)

    return finish


def renewed(payload: bytes, *, failed: bool, at: int, now: int) -> bytes:
    """A failed job starts its attempts over, and any job gets its time to retry anew.

    `queue:retry` unserializes the job to call retryUntil(). This gives it as long as it had when
    it was dispatched, as Horizon does.
    """
    times = _times(payload)
    changes: dict[str, int | None] = {"attempts": 0} if failed and times.attempts else {}
    if until := _number(times.until):
        began = times.began or at
        # One that failed for being too late, with no record of its start, goes by its tries.
        changes["retryUntil"] = max(until, now + until - began) if until > began else None
    if not changes:
        return payload
    fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
    return msgspec.json.encode({**fields, **changes})


def dispatched_at(job: IdleJob) -> int:
    """Where the payload does not say, this is the latest that it can have been."""
    return _times(job.payload).began or job.at


def _times(payload: bytes) -> _Times:
    try:
        return msgspec.json.decode(payload, type=_Times)
    except (ValueError, RecursionError):
        return _Times()


def _number(value: object) -> int | None:
    try:
        return int(msgspec.convert(value, float, strict=False))
    except (ValueError, OverflowError):
        return None


def _by_store(
    probe: Probe, settings: Settings, in_use: Collection[str], stamp: int | None
) -> dict[str, list[Parked]]:
    used = [it for name in (settings.default_connection, *in_use) if (it := settings.worked(name))]
    stores: dict[str, QueueConnection] = {}
    for connection in (*used, *settings.connections.values()):
        if connection.redis or connection.table:
            stores.setdefault(connection.place, connection)
    names = [it.name for it in stores.values()]
    found: dict[str, list[Parked]] = {}
    with _reaching("read"):
        answer = list[list[tuple[str, str, int, int]] | str]
        answers = probe.ask("count_parked", answer, connections=names, stamp=stamp)
        for name, rows in zip(names, answers, strict=True):
            if not isinstance(rows, str):
                found[name] = [_parked(settings, name, *row) for row in sorted(rows)]
            elif settings.connections[name] in used:
                raise ProbeError(f"{name}: {rows}")
    return found


def _parked(settings: Settings, store: str, queue: str, name: str, jobs: int, at: int) -> Parked:
    label = f"{_owner(settings, store, queue)}:{untagged(queue)}"
    return Parked(class_name=name, queue=label, count=jobs, since=at)


def _owner(settings: Settings, store: str, queue: str) -> str:
    """Of the connections that share a store, the one whose own queue this is."""
    place = settings.connections[store].place
    owners = (
        it.name
        for it in (settings.connections[store], *settings.connections.values())
        if untagged(it.queue) == untagged(queue) and it.place == place
    )
    return next(owners, store)


def _read(probe: Probe, question: str, **arguments: Any) -> Iterator[Portion]:
    """Asking past the end does no harm."""
    ahead = deque([begin(probe, question, Portion, first=True, **arguments)])
    while True:
        while len(ahead) < IN_FLIGHT:
            ahead.append(begin(probe, question, Portion, first=False, **arguments))
        with _reaching("read"):
            portion = ahead.popleft()()
        if not portion.jobs:
            return
        yield portion


@contextmanager
def _reaching(done: str) -> Iterator[None]:
    try:
        yield
    except ProbeError as error:
        raise Refused(
            f"The parked or failed jobs could not be {done}: {without_query(error)}",
            fix="Check that the queue's store and the database answer, then try again.",
        ) from None

"""The jobs that are out of their queues, parked or failed, and the way back for them."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from deploykit.app.client import App, ProbeError, without_query
from deploykit.app.question import Question
from deploykit.app.questions import about_jobs
from deploykit.app.questions.about_jobs import Edit, FailureMark, IdleJob, Portion
from deploykit.backlog.pipeline import IN_FLIGHT, begin, begin_change
from deploykit.errors import Refused
from deploykit.events import Parked
from deploykit.facts import QueueConnection, Settings, untagged
from deploykit.queues.stores import is_movable

_MOVED_AT_ONCE = 500  # in one transaction; SQLite before 3.32 binds 999 values at most


class _Times(msgspec.Struct):
    attempts: Any = None
    until: Any = msgspec.field(name="retryUntil", default=None)
    created: Any = msgspec.field(name="createdAt", default=None)
    pushed: Any = msgspec.field(name="pushedAt", default=None)  # where a package has queued it

    @property
    def began(self) -> int | None:
        return _number(self.created) or _number(self.pushed)


def list_parked(
    probe: App, settings: Settings, in_use: Collection[str] = (), stamp: int | None = None
) -> list[Parked]:
    """In one round trip. A store that is out of reach counts only if it is in use."""
    return [it for found in _by_store(probe, settings, in_use, stamp).values() for it in found]


def idle_jobs(
    probe: App,
    settings: Settings,
    *,
    failed: bool,
    parked: bool,
    in_use: Collection[str] = (),
    since: FailureMark | None = None,  # it narrows the failed jobs only where they are in a table
    dry_run: bool = False,
) -> Iterator[Portion]:
    """Oldest first on each queue, and the failed before the parked, since they were ahead of them.

    A portion may be given to `requeue` before the next is read.
    """
    stores = [name for name, found in _by_store(probe, settings, in_use, None).items() if found]

    def out_of_stores(*, failed: bool) -> Iterator[Portion]:
        for name in stores:
            which = {"failed": failed, "parked": not failed, "tidy": not dry_run}
            for portion in _read(probe, partial(about_jobs.read_parked, connection=name, **which)):
                for job in portion.jobs:
                    job.connection = _owner(settings, name, job.queue)
                yield portion

    if failed:
        # A job may fail again as soon as it is back, and must not be met twice.
        with _reaching("read"):
            last = probe.answer(about_jobs.failure_mark()) if stores else None
        yield from out_of_stores(failed=True)  # where an earlier retry was cut off
        yield from _read(probe, partial(about_jobs.read_failed, since=since, until=last))
    if parked:
        yield from out_of_stores(failed=False)


def home_of(job: IdleJob, settings: Settings) -> QueueConnection | None:
    """Where it would be queued. None unless that can be done exactly once."""
    connection = settings.worked(job.connection)
    return connection if is_movable(connection) else None


def requeue(probe: App, settings: Settings, jobs: Iterable[tuple[IdleJob, bytes]], now: int) -> int:
    """Queues each job once, with the payload beside it, and gives how many were still there."""
    return begin_requeue(probe, settings, jobs, now)()


def begin_requeue(
    probe: App,
    settings: Settings,
    jobs: Iterable[tuple[IdleJob, bytes]],
    now: int,
    *,
    afresh: bool = False,
) -> Callable[[], int]:
    """Gives a function that ends it. Failed jobs start their attempts over; `afresh`, all do."""
    groups: dict[tuple[bool, str], list[tuple[Any, Any]]] = defaultdict(list)
    for job, payload in jobs:
        if home := home_of(job, settings):
            fresh = renewed(payload, afresh=afresh or bool(job.failed), at=job.at, now=now)
            same = fresh == job.payload
            if job.key:
                groups[True, home.name].append((job.key, None if same else fresh))
            else:
                edit = None if same else edit_between(job.payload, fresh)
                groups[False, home.name].append(((job.id, job.print), edit))
    unpark = partial(about_jobs.unpark, afresh=afresh)
    begun = [
        begin_change(probe, (unpark if parked else about_jobs.requeue_failed)(name, some))
        for (parked, name), its in groups.items()
        for some in (its[at : at + _MOVED_AT_ONCE] for at in range(0, len(its), _MOVED_AT_ONCE))
    ]

    def finish() -> int:
        with _reaching("put back on their queues"):
            return sum(moved() for moved in begun)

    return finish


def renewed(payload: bytes, *, afresh: bool, at: int, now: int) -> bytes:
    """The job gets its time to retry anew, and may start its attempts over.

    `queue:retry` unserializes the job to call retryUntil(). This gives it as long as it had when
    it was dispatched.
    """
    times = _times(payload)
    changes: dict[str, int | None] = {"attempts": 0} if afresh and times.attempts else {}
    if until := _number(times.until):
        began = times.began or at
        # One that failed for being too late, with no record of its start, goes by its tries.
        changes["retryUntil"] = max(until, now + until - began) if until > began else None
    if not changes:
        return payload
    fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
    return msgspec.json.encode({**fields, **changes})


def edit_between(old: bytes, new: bytes) -> Edit:
    """Only the part that differs, so that a whole job need not cross the link again."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    return head, len(old) - head - tail, new[head : len(new) - tail]


def _common_start(one: bytes, other: bytes) -> int:
    size = min(len(one), len(other))
    differing = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return size - (differing.bit_length() + 7) // 8


def dispatched_at(job: IdleJob) -> int:
    """Where the payload does not say, this is the latest that it can have been."""
    return _times(job.payload).began or job.at


def _times(payload: bytes) -> _Times:
    try:
        return msgspec.json.decode(payload, type=_Times)
    except (ValueError, RecursionError):
        return _Times()


def _number(value: object) -> int | None:
    if value is None:  # the usual case, for which an exception is too slow
        return None
    try:
        return int(msgspec.convert(value, float, strict=False))
    except (ValueError, OverflowError):
        return None


def _by_store(
    probe: App, settings: Settings, in_use: Collection[str], stamp: int | None
) -> dict[str, list[Parked]]:
    used = [it for name in (settings.default_connection, *in_use) if (it := settings.worked(name))]
    stores: dict[str, QueueConnection] = {}
    for connection in (*used, *settings.connections.values()):
        if is_movable(connection):
            stores.setdefault(connection.place, connection)
    names = [it.name for it in stores.values()]
    found: dict[str, list[Parked]] = {}
    with _reaching("read"):
        answers = probe.answer(about_jobs.count_parked(connections=names, stamp=stamp))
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


def _read(probe: App, question: Callable[[bool], Question[Portion]]) -> Iterator[Portion]:
    """The question takes whether it is the first. Asking past the end does no harm."""
    ahead = deque([begin(probe, question(True))])
    while True:
        while len(ahead) < IN_FLIGHT:
            ahead.append(begin(probe, question(False)))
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

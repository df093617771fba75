"""Questions about the stores that hold the queues. None of them changes a job."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from deploykit.app.question import Question, question
from deploykit.facts import JobState, untagged


class Reservation(Struct, frozen=True, kw_only=True):
    queue: str  # "connection:queue"
    id: str  # the job's uuid, if it has one
    names: str  # a payload with nothing left in it but what names its class
    expires: int  # by the worker's clock
    seconds_left: int

    @property
    def place(self) -> tuple[str, str]:
        connection, _, queue = self.queue.partition(":")
        return connection, untagged(queue)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.queue, self.id, self.expires


class Look(Struct, frozen=True, kw_only=True):
    """The queues at one moment."""

    reserved: tuple[Reservation, ...] = ()
    waiting: dict[str, int] = {}  # for each queue; of a table, only in a thorough look
    next: dict[str, str] = {}  # for each queue in which jobs are ready, a mark of the first
    taken: tuple[str, ...] = ()  # the queues whose first job of the look before has gone


@question
def reach_queue(connection: str) -> None:
    """Fails unless its Redis server answers."""


@question
def has_table(connection: str) -> bool: ...


class QueueCounts(Struct):
    queue: str
    pending: int = 0
    delayed: int = 0
    reserved: int = 0
    overdue: int = 0
    waited: int | None = None  # by the next job
    names: str | None = None  # that job's payload, with nothing left but what names its class


@question
def queue_counts(connection: str, queues: Sequence[str]) -> list[QueueCounts]:
    """For every queue with jobs. The named ones are counted even where Redis is not searchable."""


@question
def queue_size(connection: str, queues: Sequence[str]) -> int:
    """As Laravel's own driver counts."""


@question
def reserved_jobs(queues: Mapping[str, list[str]], next: Mapping[str, str] | None) -> Look | None:
    """None while a table is locked. Given the last look's `next`, it tells what has been taken."""


@question
def reservations(queues: Mapping[str, list[str]], lasting: float) -> list[Reservation] | None:
    """Those that stand now, and still do after `lasting` seconds. None if a table is locked."""


@question
def count_reserved(connection: str, queues: Sequence[str]) -> int: ...


@question
def any_row_reserved(connection: str, queues: Sequence[str]) -> bool: ...


@question
def unblock(connection: str, queue: str, workers: int) -> None:
    """Wakes so many workers that wait in Redis because of `block_for`."""


@question
def find_keys(connection: str | None, pattern: str) -> list[dict[str, Any]]:
    """In any database of its servers, whatever their prefix. None stands for the cache's."""


@question
def forsaken_tables(connections: Sequence[str], files: Sequence[str]) -> list[str]:
    """Other tables of jobs nearby that are not empty."""


@question
def try_redis(trials: Sequence[tuple[str | None, str, tuple[str, ...]]]) -> dict[int, str]:
    """What the server said to each command that failed, by its place in the list."""


@question
def redis_exchange(
    id: str, address: str | None, tls_options: str, seconds: float, commands: str, sieve: Any = None
) -> str:
    """Passes bytes to a Redis server from the host, and gives its reply."""


@question
def count_rows(connection: str) -> int: ...


@question
def has_rows(connection: str) -> bool: ...


class JobRow(Struct, array_like=True, gc=False):
    id: int
    print: int
    queue: str
    state: JobState
    attempts: int
    stored: str | tuple[bytes] | int  # if it is not UTF-8; if a sieve has kept it back

    @property
    def job(self) -> bytes | int:
        if isinstance(self.stored, tuple):
            return self.stored[0]
        return self.stored.encode() if isinstance(self.stored, str) else self.stored


class JobRows(Struct):
    floor: int | None
    full: bool
    rows: list[JobRow]


@question
def unread_rows(
    connection: str,
    limit: int,
    bytes: int,
    ranges: Sequence[Any],
    witnesses: Sequence[Any] | None,
    sieve: Any = None,
) -> JobRows: ...


def commit_record(**arguments: object) -> Question[str]:
    """Moves the record to the state `to` if it is in one of `from`, and gives its state."""
    return Question("commit_record", arguments, str)  # `from` cannot be a parameter


@question
def leave_record(id: str, connection: str, host: str, hosts: Sequence[str]) -> None: ...

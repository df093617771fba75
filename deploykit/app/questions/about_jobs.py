"""Questions that park jobs, rewrite them, and put parked and failed ones back."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from deploykit.app.question import question
from deploykit.facts import untagged
from deploykit.renames.journal import Kind

Edit = tuple[int, int, bytes]  # where, how many bytes go, and what takes their place


class FailureMark(msgspec.Struct, frozen=True):
    """Where the failed jobs stood when the last old worker had gone."""

    id: int | None  # the highest, if they are in a table
    at: int
    print: int | None = None  # of that row, which shows whether the ids have started over


class Marked(msgspec.Struct, frozen=True):
    """How the marked jobs of one queue stand."""

    queue: str
    waiting: int
    held: int  # by workers
    due_in: int  # seconds, for the last of them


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


@question
def failure_mark() -> FailureMark: ...


@question
def failed_jobs(after: int | str | None, limit: int) -> list[tuple[int | str, str, bytes]]:
    """Each with its id and its queue."""


class Failure(Struct):
    names: str
    queue: str
    ago: int


class Failures(Struct):
    count: int
    latest: list[Failure]


@question
def failures_since(since: int, latest: int) -> Failures | None:
    """None if the app keeps none that can be read."""


@question
def count_marked(
    awaited: bool = False,
    only_reserved: bool = False,
    file: str = "",
    run: str = "",
    marks: Sequence[Mapping[str, Any]] = (),  # in place of a file
) -> list[Marked]: ...


@question
def park_marked(
    stamp: int,
    copying: Mapping[str, float],
    file: str = "",
    run: str = "",
    marks: Sequence[Mapping[str, Any]] = (),  # in place of a file
) -> bool:
    """Parks for a moment, and says whether all is done. Several hosts may be at it at once."""


@question
def count_parked(
    connections: Sequence[str], stamp: int | None
) -> list[list[tuple[str, str, int, int]] | str]:
    """For each store, the queue, class, number and time of each sort; or else its error."""


@question
def read_parked(
    first: bool, connection: str, failed: bool, parked: bool, tidy: bool
) -> Portion: ...


@question
def read_failed(first: bool, since: FailureMark | None, until: FailureMark | None) -> Portion: ...


@question
def unpark(connection: str, jobs: Sequence[tuple[Any, bytes | None]], afresh: bool) -> int:
    """Each job is its key, and a new payload if it needs one. Gives how many were still there."""


@question
def requeue_failed(connection: str, jobs: Sequence[tuple[Any, Edit | None]]) -> int: ...


@question
def in_order(change: str, series: str, turn: int, arguments: object) -> int:
    """One of those two, but only if all before it in its series have been made."""


@question
def try_replacing(connections: Sequence[str]) -> bool:
    """Fails unless jobs may be rewritten. Gives whether the app has a table of batches."""


class Unlisted(NamedTuple):
    kind: Literal[Kind, "queue"]  # the last only says that the journal changes a job there
    old: bytes
    free: bool  # whether it may be replaced now
    queue: str  # of a job, as "connection:queue"


@question
def unlisted_items(walk: int, since: int | None, **where: Any) -> tuple[bool, list[Unlisted]]:
    """Whether the walk has ended, and what the journal lacks. `where` is as for the next."""


@question
def follow_journal(copying: Mapping[str, float], **where: Any) -> str:
    """Replaces some of what the journal lists. Gives "done" at the end."""


@question
def replace_batches(batches: Mapping[str, Sequence[str]]) -> bool: ...


@question
def list_locks(cache: str, locks: Sequence[str]) -> list[bytes]: ...


@question
def move_locks(cache: str, locks: Sequence[str], moves: Mapping[str, str]) -> bool: ...

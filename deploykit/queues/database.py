"""Every queue in one table of jobs, read through the app's own connection."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from deploykit.errors import Refused
from deploykit.facts import JobState, Page, QueueConnection
from deploykit.probe.client import Probe, ProbeError, without_query
from deploykit.queues.database_ids import UnreadIds
from deploykit.queues.seen import Seen

T = TypeVar("T")

PAGE_JOBS, PAGE_BYTES = 5000, 4 << 20
MAX_RESERVED = 1000  # far more than there are workers; the rest are reservations of the dead


class _Row(msgspec.Struct, array_like=True, gc=False):
    id: int
    print: int
    queue: str
    state: JobState
    attempts: int
    payload: bytes


class _Rows(msgspec.Struct):
    floor: int | None
    full: bool
    rows: list[_Row]


class DatabaseReader:
    """`connections` all keep their jobs in one table. The first one names the queues."""

    def __init__(self, probe: Probe, connections: Sequence[QueueConnection]) -> None:
        self.names = [connection.name for connection in connections]
        self._probe, self._connections = probe, connections
        self._ids, self._seen = UnreadIds(), Seen()
        self._ready: deque[Page] = deque()  # kept here, in case the caller stops part way

    def unread(self) -> Iterator[Page]:
        after, more = -1, True
        while more:
            after, more = self._read(after)
            while self._ready:
                if (page := self._ready.popleft()).payloads:
                    yield page

    def reserved(self) -> list[Page]:
        groups = _grouped(self._ask("reserved_rows", list[_Row], limit=MAX_RESERVED))
        return [
            Page(self._label(queue), state, [row.payload for row in rows])
            for queue, state, rows in groups
        ]

    def count(self) -> int:
        return self._ask("count_rows", int)

    def holds_jobs(self) -> bool:
        return self._ask("has_rows", bool)

    def close(self) -> None:
        """The connection is the probe's."""

    def _read(self, after: int) -> tuple[int, bool]:
        """One page. A released job gets a new id, so the last page is also the end of the table."""
        ids = self._ids
        ranges, witnesses = ids.gaps(after), ids.witnesses(after)
        page = self._ask(
            "unread_rows",
            _Rows,
            ranges=ranges,
            witnesses=witnesses,
            limit=PAGE_JOBS,
            bytes=PAGE_BYTES,
        )
        self._ready += [self._new(*group) for group in _grouped(page.rows)]
        if page.floor is not None:
            ids.forget_above(page.floor)
        ids.mark_read([(row.id, row.print) for row in page.rows])
        if page.full:
            return (page.rows[-1].id if page.rows else after), True
        return (after, False) if witnesses is not None else (ranges[-1][1], True)

    def _new(self, queue: str, state: JobState, rows: list[_Row]) -> Page:
        # One that is neither released nor read before will run, even if it is a second copy.
        highest = self._ids.highest_ever
        fresh = [row.payload for row in rows if not row.attempts and row.id > highest]
        doubtful = [row.payload for row in rows if row.attempts or row.id <= highest]
        payloads, heads = self._seen.keep_new(doubtful, in_list=False)
        more, their_heads = self._seen.note(fresh)
        return Page(self._label(queue), state, payloads + more, heads + their_heads)

    def _label(self, queue: str) -> str:
        owners = (each.name for each in self._connections if each.queue == queue)
        return f"{next(owners, self.names[0])}:{queue}"

    def _ask(self, question: str, answer: type[T], **arguments: Any) -> T:
        try:
            return self._probe.ask(question, answer, connection=self.names[0], **arguments)
        except ProbeError as error:
            why = without_query(error)
            raise Refused(
                f"The jobs of the queue connection '{self.names[0]}' could not be read from "
                f"{self._connections[0].place}: {why}",
                fix="Check that the database answers, that the DB_ settings in .env are right, "
                "and that nothing keeps the table locked.",
            ) from None


def _grouped(rows: Iterable[_Row]) -> list[tuple[str, JobState, list[_Row]]]:
    groups: dict[tuple[str, JobState], list[_Row]] = defaultdict(list)
    for row in rows:
        groups[row.queue, row.state].append(row)
    return [(*where, its_rows) for where, its_rows in groups.items()]

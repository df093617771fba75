"""Every queue in one table of jobs, read through the app's own connection."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import msgspec

from deploykit.app.client import Probe, ProbeError, without_query
from deploykit.errors import Refused
from deploykit.facts import JobState, Page, QueueConnection
from deploykit.queues.database_ids import UnreadIds
from deploykit.queues.seen import Seen
from deploykit.transport import in_thread

T = TypeVar("T")

PAGE_JOBS, PAGE_BYTES = 5000, 4 << 20


class _Row(msgspec.Struct, array_like=True, gc=False):
    id: int
    print: int
    queue: str
    state: JobState
    attempts: int
    stored: str | tuple[bytes]  # the latter if it is not UTF-8

    @property
    def payload(self) -> bytes:
        return self.stored.encode() if isinstance(self.stored, str) else self.stored[0]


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
        """A released job gets a new id, so the last page is also the end of the table."""
        ids, after = self._ids, -1
        coming: Future[_Rows] | None = self._request(after)
        while coming:
            page, is_last = coming.result(), ids.witnesses(after) is not None
            if not page.full and not is_last:
                after = ids.gaps(after)[-1][1]
            elif page.rows:
                after = page.rows[-1].id
            highest = ids.highest_ever
            if page.floor is not None:
                ids.forget_above(page.floor)
            ids.mark_read([(row.id, row.print) for row in page.rows])
            coming = self._request(after) if page.full or not is_last else None
            self._ready += [self._new(*group, highest) for group in _grouped(page.rows)]
            while self._ready:
                if (ready := self._ready.popleft()).payloads:
                    yield ready

    def count(self) -> int:
        return self._ask("count_rows", int)

    def holds_jobs(self) -> bool:
        return self._ask("has_rows", bool)

    def close(self) -> None:
        """The connection is the probe's."""

    def _request(self, after: int) -> Future[_Rows]:
        """The host reads that page while the one before it is judged."""
        where: dict[str, Any] = {
            "ranges": self._ids.gaps(after),
            "witnesses": self._ids.witnesses(after),
        }
        ask = partial(self._ask, "unread_rows", limit=PAGE_JOBS, bytes=PAGE_BYTES, **where)
        return in_thread(ask, _Rows)

    def _new(self, queue: str, state: JobState, rows: list[_Row], highest: int) -> Page:
        # One that is neither released nor read before will run, even if it is a second copy.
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

"""Every queue in one table of jobs, read through the app's own connection."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from deploykit.app.client import App, ProbeError, without_query
from deploykit.app.question import Question
from deploykit.app.questions import about_queues
from deploykit.app.questions.about_queues import JobRow, JobRows
from deploykit.app.sieve import Sieve
from deploykit.errors import Refused
from deploykit.facts import JobState, Page, QueueConnection
from deploykit.queues.database_ids import UnreadIds
from deploykit.queues.seen import Seen, page_of
from deploykit.queues.store import Opening, QueueReader, QueueStore
from deploykit.transport import in_thread

T = TypeVar("T")

PAGE_JOBS, PAGE_BYTES = 5000, 4 << 20


class TableStore(QueueStore):
    """Other databases cannot be searched, so nothing proves a stale worker of one to be idle."""

    movable = True
    address_parts = "database or table"

    @staticmethod
    def keeps(connection: QueueConnection) -> bool:
        return connection.table is not None

    @classmethod
    def open(cls, connections: Sequence[QueueConnection], opening: Opening) -> list[QueueReader]:
        readers: list[QueueReader] = []
        for table in dict.fromkeys(it.table for it in connections):
            reader = DatabaseReader(opening.app, [it for it in connections if it.table == table])
            if reader.names[0] in opening.in_use:
                reader.holds_jobs()  # refuses if the database is out of reach
                readers.append(reader)
            else:
                with suppress(Refused):
                    readers += [reader] if reader.holds_jobs() else []
        return readers

    def reserved_on(self, queues: Sequence[str]) -> Question[bool]:
        return about_queues.any_row_reserved(self.connection.name, queues)


class DatabaseReader:
    """`connections` all keep their jobs in one table. The first one names the queues."""

    def __init__(self, probe: App, connections: Sequence[QueueConnection]) -> None:
        self.names = [connection.name for connection in connections]
        self._probe, self._connections = probe, connections
        self._ids, self._seen = UnreadIds(), Seen()
        self._ready: deque[Page] = deque()  # kept here, in case the caller stops part way

    def unread(self, sieve: Sieve | None = None) -> Iterator[Page]:
        """A released job gets a new id, so the last page is also the end of the table."""
        ids, after = self._ids, -1
        coming: Future[JobRows] | None = self._request(after, sieve)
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
            coming = self._request(after, sieve) if page.full or not is_last else None
            self._ready += [self._new(*group, highest) for group in _grouped(page.rows)]
            while self._ready:
                if (ready := self._ready.popleft()).payloads or ready.sound:
                    yield ready

    def count(self) -> int:
        return self._answer(about_queues.count_rows(self.names[0]))

    def holds_jobs(self) -> bool:
        return self._answer(about_queues.has_rows(self.names[0]))

    def close(self) -> None:
        """The connection is the probe's."""

    def _request(self, after: int, sieve: Sieve | None) -> Future[JobRows]:
        """The host reads that page while the one before it is judged."""
        ranges, witnesses = self._ids.gaps(after), self._ids.witnesses(after)
        rows = about_queues.unread_rows(self.names[0], PAGE_JOBS, PAGE_BYTES, ranges, witnesses)
        return in_thread(
            self._answer, rows, sieve.sifter(self._probe) if sieve and sieve.sifters else None
        )

    def _new(self, queue: str, state: JobState, rows: list[JobRow], highest: int) -> Page:
        # One that is neither released nor read before will run, even if it is a second copy.
        fresh = [row.job for row in rows if not row.attempts and row.id > highest]
        doubtful = [row.job for row in rows if row.attempts or row.id <= highest]
        jobs = self._seen.keep_new(doubtful, in_list=False) + self._seen.note(fresh)
        return page_of(self._label(queue), state, jobs)

    def _label(self, queue: str) -> str:
        owners = (each.name for each in self._connections if each.queue == queue)
        return f"{next(owners, self.names[0])}:{queue}"

    def _answer(self, question: Question[T], sifter: App | None = None) -> T:
        try:
            return (sifter or self._probe).answer(question)
        except ProbeError as error:
            why = without_query(error)
            raise Refused(
                f"The jobs of the queue connection '{self.names[0]}' could not be read from "
                f"{self._connections[0].place}: {why}",
                fix="Check that the database answers, that the DB_ settings in .env are right, "
                "and that nothing keeps the table locked.",
            ) from None


def _grouped(rows: Iterable[JobRow]) -> list[tuple[str, JobState, list[JobRow]]]:
    groups: dict[tuple[str, JobState], list[JobRow]] = defaultdict(list)
    for row in rows:
        groups[row.queue, row.state].append(row)
    return [(*where, its_rows) for where, its_rows in groups.items()]

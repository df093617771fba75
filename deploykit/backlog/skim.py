"""Reads a long backlog ahead of its audit: while the candidate is built, and its code is judged.

Sorting jobs takes no candidate. So this keeps one job of each sort, and every job of no sort, and
only counts the others. If the audit then finds no problem in those, it has found none in any.
Otherwise the skim is of no use: a job that it has seen may have run since.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from deploykit.app import code as ask
from deploykit.app.client import App
from deploykit.app.sieve import Sieve
from deploykit.audit.matching.alike import Alike, Judged
from deploykit.audit.matching.sorter import Sorter
from deploykit.audit.payloads.envelopes import read_payload
from deploykit.audit.payloads.parsing import Payload
from deploykit.queues.store import QueueReader
from deploykit.queues.stores import not_read
from deploykit.transport import in_background

WORTH_SKIMMING = 10_000  # jobs
MOST_KEPT = 8 << 20  # bytes; parsed, they take several times as much

Opened = tuple[App, Sequence[QueueReader]]  # the live release, and readers of its queues


class _Useless(Exception):
    pass


class Skim:
    def __init__(self, open_queues: Callable[[], Opened]) -> None:
        self.readers: Sequence[QueueReader] = ()  # they go on from where it ended
        self.jobs: int | None = None  # once it has read them all
        self._kept: queue.SimpleQueue[tuple[App, list[Payload]] | None] = queue.SimpleQueue()
        self._room, self._closed = MOST_KEPT, threading.Event()
        in_background(self._serve, open_queues)

    @property
    def is_of_use(self) -> bool:
        """So far."""
        return not self._closed.is_set()

    def kept(self) -> Iterator[list[Payload]]:
        """As they come, until it has ended."""
        for live, payloads in iter(self._kept.get, None):
            # The others passed with the live key. These must show that the candidate has it.
            if not all(ask.verify(live, [it for one in payloads for it in one.signatures])):
                self.close()
                return
            yield payloads

    def close(self) -> None:
        self._closed.set()

    def _serve(self, open_queues: Callable[[], Opened]) -> None:
        with ExitStack() as stack:
            # Whatever goes wrong, the audit meets it again when it reads for itself, and says so.
            with suppress(Exception):
                live, readers = open_queues()
                self.readers = [stack.enter_context(closing(it)) for it in readers]
                self.jobs = self._read(live)
            if self.jobs is None:
                self.close()
            self._kept.put(None)
            self._closed.wait()

    def _read(self, live: App) -> int:
        expected = sum(it.count() for it in self.readers if not not_read([it]))
        if expected < WORTH_SKIMMING:
            raise _Useless
        sieve, jobs = Sieve(live), 0
        sieve.expect(expected)
        sorter = Sorter(lambda commands: [None] * len(commands))  # the candidate may lack a key
        alike = Alike(partial(self._keep, live), partial(ask.verify, live), sieve.learn)
        for page in (page for reader in self.readers for page in reader.unread(sieve)):
            if self._closed.is_set():
                raise _Useless
            alike.problems(page.payloads, sorter.sort(page.payloads))
            jobs += len(page.payloads) + page.sound
        return jobs

    def _keep(self, live: App, raws: list[bytes]) -> list[Judged]:
        self._room -= sum(map(len, raws))
        if self._room < 0:
            raise _Useless
        payloads = list(map(read_payload, raws))
        judged = [Judged([], it.is_all_shape, it.signatures) for it in payloads]
        if payloads:
            self._kept.put((live, payloads))
        return judged

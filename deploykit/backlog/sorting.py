"""Sorts the jobs of a long queue in a second process, while this one reads the next of them."""

import gc
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

import msgspec

from deploykit.audit.matching.kinds import Group
from deploykit.audit.matching.sorter import Sorter
from deploykit.facts import Page

T = TypeVar("T")
Jobs = tuple[int, list[Group]]  # how many, and those of them that may match

WORTH_A_PROCESS = 80_000  # jobs
_HOME = str(Path(__file__).parents[3])
_AHEAD = 14  # portions that it may be behind, as it is while it learns
# Not multiprocessing, which would run the caller's script again.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_decode = msgspec.msgpack.Decoder(Jobs).decode


class Sorting:
    def __init__(self) -> None:
        self._sorter = Sorter(count(-1, -1))
        self._process: subprocess.Popen[bytes] | None = None
        self._noticed = 0
        self._may_start = (os.cpu_count() or 1) > 1 and bool(sys.executable)

    def notice(self, page: Page) -> Page:
        """Starts the process, once, if a page shows the need."""
        self._noticed += len(page.payloads)  # sets and tables do not tell how many are behind
        if self._noticed + page.behind >= WORTH_A_PROCESS and self._may_start:
            self._may_start = False
            with suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-ISc", _PROGRAM, _HOME, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pipesize=1 << 20,  # where the system lets us
                )
        return page

    def sort_here(self, portions: Iterable[tuple[T, Jobs]]) -> Iterator[tuple[T, list[int]]]:
        """This may be called while `sort` is under way."""
        return ((portion, self._sorter.sort(*jobs)) for portion, jobs in portions)

    def sort(self, portions: Iterable[tuple[T, Jobs]]) -> Iterator[tuple[T, list[int]]]:
        sent: deque[tuple[T, bytes]] = deque()
        with ThreadPoolExecutor(1) as sender:
            try:
                for portion, jobs in portions:
                    if not self._process:
                        yield portion, self._sorter.sort(*jobs)
                        continue
                    sender.submit(self._send, message := msgspec.msgpack.encode(jobs))
                    sent.append((portion, message))
                    if len(sent) >= _AHEAD:
                        yield self._receive(*sent.popleft())
                while sent:
                    yield self._receive(*sent.popleft())
            finally:
                self.close()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:  # closes the pipes, and waits
                pass

    def _send(self, message: bytes) -> None:
        process = self._process
        assert process and process.stdin
        try:
            process.stdin.writelines([b"%d\n" % len(message), message])
            process.stdin.flush()
        except MemoryError:
            process.kill()  # or its answer would be awaited for ever

    def _receive(self, portion: T, message: bytes) -> tuple[T, list[int]]:
        assert self._process and self._process.stdout
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):  # it has been killed
            return portion, self._sorter.sort(*_decode(message))
        return portion, msgspec.json.decode(line, type=list[int])


def serve() -> None:
    """The second process. It ends with its input."""
    gc.set_threshold(50_000)  # matching makes many objects, and no cycles
    sorter = Sorter(count(1))
    for size in sys.stdin.buffer:
        sorts = sorter.sort(*_decode(sys.stdin.buffer.read(int(size))))
        sys.stdout.buffer.write(msgspec.json.encode(sorts) + b"\n")
        sys.stdout.buffer.flush()

"""Logs: the end of the app's log on each host. It works when the app does not boot."""

import queue
import re
import threading
from collections.abc import Generator, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from deploykit.agent.client import StepFailed
from deploykit.errors import DeploykitError, Refused, UsageError
from deploykit.events import Emit, Notice
from deploykit.fleet.hosts import connected, in_parallel
from deploykit.playbook import HostSpec, Playbook
from deploykit.releases.paths import SitePaths
from deploykit.spelling import span
from deploykit.transport import in_thread
from deploykit.workflows.everyday.choosing import chosen

LINES = 50
MOST_LINES = 100_000
LINE_BYTES = 1 << 12  # on average, beyond which the start is cut off
LEAST_BYTES = 1 << 21
WAIT_SECONDS = 5  # for which a host waits for a line before it says that there is none
RECONNECT_SECONDS = 30  # at most
STALE_SECONDS = 3600


class HostLog(Struct, frozen=True, kw_only=True):
    host: str
    file: str | None = None  # the one that was written last
    lines: tuple[str, ...] = ()  # masked
    problem: str | None = None  # why it could not be read


class Logs(Struct, frozen=True, kw_only=True):
    hosts: tuple[HostLog, ...]


class _Piece(Struct, frozen=True):
    folder: str
    file: str | None
    age: int
    others: list[str]  # the logs that are there, if none fits
    text: str
    read: dict[str, int]
    more: bool
    cut: bool


class _Reader:
    """One host's log. It keeps its place from one connection to the next."""

    def __init__(
        self, playbook: Playbook, spec: HostSpec, file: str | None, lines: int, emit: Emit
    ) -> None:
        if not 0 <= lines <= MOST_LINES:
            raise UsageError(
                f"--lines takes a number from 0 to {MOST_LINES:,}.",
                fix="For more, search on the host: deploykit run -- grep -r WORD storage/logs/",
            )
        self.name = spec.host
        self.error: DeploykitError | None = None  # why the last attempt failed
        self.read: dict[str, int] | None = None
        self._playbook, self._spec, self._emit, self._lines = playbook, spec, emit, lines
        self._wanted = PurePosixPath((file or "laravel.log").removeprefix("storage/logs/"))
        self._unfinished = ""

    def tail(self) -> HostLog:
        log, lines = HostLog(host=self.name), list[str]()
        for log in self.pieces(None):
            lines += log.lines
        return replace(log, lines=tuple(lines))

    def pieces(self, stop: threading.Event | None) -> Iterator[HostLog]:
        """Up to the end of the log, or with `stop` until that is set. A failure is the last."""
        try:
            yield from self._pieces(stop)
        except StepFailed as error:
            fix = "Let the SSH user read it, as by adding that user to the web server's group."
            self.error = Refused(f"The log on {self.name} cannot be read: {error}.", fix=fix)
        except DeploykitError as error:
            self.error = error
        if self.error:
            yield HostLog(host=self.name, problem=self.error.cause)

    def _pieces(self, stop: threading.Event | None) -> Iterator[HostLog]:
        with connected(self._playbook, [self._spec], self._emit) as fleet:
            [host], due = fleet.hosts, self._lines
            while True:
                step = self._step(WAIT_SECONDS if stop else 0)
                piece = host.agent.request(step, answer=_Piece).result()
                if self.read is None:
                    self._remark_on(piece, waits=bool(stop))
                self.read, self.error = piece.read, None
                *lines, rest = (self._unfinished + piece.text).split("\n")
                if len(rest) > LEAST_BYTES:
                    lines, rest = [*lines, rest], ""
                self._unfinished, due = rest, due - len(lines)
                shown = fleet.mask("\n".join(lines)).split("\n") if lines else []
                shown = [line.removesuffix("\r") for line in shown]
                yield HostLog(host=self.name, file=piece.file, lines=tuple(shown))
                # A busy log has no end, so the lines are counted too.
                if stop.is_set() if stop else not (piece.more and due > 0):
                    return

    def _step(self, seconds: float) -> dict[str, object]:
        paths, stem = SitePaths(self._spec.path), self._wanted.name.removesuffix(".log")
        roots = (paths.current, paths.root, paths.shared)  # the last before a first deploy
        daily = rf"{re.escape(stem)}(-\d{{4}}-\d\d-\d\d)?\.log"
        return {
            "do": "read_logs",
            "folders": [
                str(PurePosixPath(it, "storage/logs", self._wanted.parent)) for it in roots
            ],
            "names": f"{re.escape(self._wanted.name)}|{daily}",
            "lines": self._lines,
            "bytes": max(LEAST_BYTES, self._lines * LINE_BYTES),
            "read": self.read,
            "seconds": seconds,
        }

    def _remark_on(self, piece: _Piece, *, waits: bool) -> None:
        if piece.file is None:
            cause = f"{self.name} has no {self._wanted.name} in {piece.folder}, nor a daily one."
            others = ", ".join(piece.others[:10])
            fix = f"Name one with --file. It has: {others}." if others else ""
            fix = fix or "Nothing may have been logged yet. If it is elsewhere, pass --file PATH."
            if not waits:
                raise Refused(cause, fix=fix)
            self._emit(Notice(f"{cause} {fix}"))
        elif piece.age > STALE_SECONDS:
            self._emit(Notice(f"{self.name} last wrote {piece.file} {span(piece.age)} ago."))
        if piece.cut:
            self._emit(Notice(f"The lines on {self.name} are very long, so fewer are shown."))


def logs(
    playbook: Playbook,
    *,
    lines: int = LINES,
    file: str | None = None,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Logs:
    """Raises only if no host has a log to show."""
    specs = chosen(playbook, hosts, roles, skip_hosts)
    readers = [_Reader(playbook, spec, file, lines, emit) for spec in specs]
    found = in_parallel(_Reader.tail, readers)
    _require_one(readers)
    for error in filter(None, (reader.error for reader in readers)):
        emit(Notice(f"{error.cause} {error.fix}"))
    return Logs(hosts=tuple(found))


def follow(
    playbook: Playbook,
    *,
    lines: int = LINES,
    file: str | None = None,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Generator[Logs, None, None]:
    """Each host's lines as they come, until it is closed. A host that is lost is tried again."""
    specs = chosen(playbook, hosts, roles, skip_hosts)
    readers = [_Reader(playbook, spec, file, lines, emit) for spec in specs]
    news: queue.SimpleQueue[HostLog | None] = queue.SimpleQueue()
    stop, room = threading.Event(), threading.Semaphore(2 * len(readers))

    def keep_reading(reader: _Reader) -> None:
        down, rest = False, 1
        while not stop.is_set():
            for log in reader.pieces(stop):
                if down and not log.problem:
                    emit(Notice(f"{reader.name} is back."))
                if log.lines or (log.problem and not down):
                    room.acquire()  # a slow reader slows the hosts, and fills no memory
                    news.put(log)
                down = bool(log.problem)
                rest = min(2 * rest, RECONNECT_SECONDS) if down else 1
            stop.wait(rest)

    threads = [in_thread(keep_reading, reader) for reader in readers]
    for thread in threads:
        thread.add_done_callback(lambda _: news.put(None))
    try:
        while log := news.get():
            room.release()
            if log.problem:
                _require_one(readers)
                emit(Notice(f"{log.problem} It is tried again until it answers."))
            yield Logs(hosts=(log,))
        next(thread for thread in threads if thread.done()).result()  # it raises
    finally:
        stop.set()
        room.release(len(readers) * 2)


def _require_one(readers: Sequence[_Reader]) -> None:
    if all(it.error and it.read is None for it in readers) and readers[0].error:
        raise readers[0].error

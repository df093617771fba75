"""How we reach a machine, whether over SSH or because it is this one."""

import queue
import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeVar, TypeVarTuple

from deploykit.memory import is_shortage
from deploykit.session import Session, Terminal

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Pipe(Protocol):
    """The standard input and output of a running process. Sending and reading may overlap."""

    def send(self, data: bytes) -> None:
        """Raises OSError once the process or the link is gone."""

    def receive(self) -> bytes:
        """Blocks for the next bytes. Empty at the end, or once this or the transport is closed."""

    def errors(self) -> str:
        """The end of what the process has written to standard error."""

    def close(self) -> None:
        """Ends its input without waiting. It never kills the process."""


class Transport(Protocol):
    def spawn(self, argv: Sequence[str]) -> Pipe:
        """Starts a process that outlives the link, and that our own Ctrl-C does not reach."""

    def attach(self, argv: Sequence[str], terminal: Terminal | None) -> Session:
        """Starts a process that leads a group of its own."""

    def dial(self, host: str, port: int) -> socket.socket:
        """A TCP connection made from that machine. Raises OSError."""

    def close(self) -> None:
        """Frees every blocked call. Any thread may call it, more than once."""


class Outputs:
    """The reading half of a Pipe. Each reader gives the next bytes, and none at the end.

    Both streams are read to the very end, even after `close`, so that no write stalls or kills
    the process.
    """

    def __init__(self, output: Callable[[], bytes], errors: Callable[[], bytes]) -> None:
        self.closed = False
        self._received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._last_errors = b""
        self._error_reader = in_background(self._read_errors, errors)
        in_background(self._read_output, output)

    def receive(self) -> bytes:
        data = b"" if self.closed else self._received.get()
        if not data:
            self._received.put(b"")  # for the next caller
        return data

    def errors(self) -> str:
        return self._last_errors.decode(errors="replace")

    def close(self) -> None:
        self.closed = True
        self._received.put(b"")

    def _read_output(self, read: Callable[[], bytes]) -> None:
        try:
            while data := read():
                if not self.closed:
                    self._received.put(data)
            # Its last words belong with its end, unless a child of it holds the stream open.
            self._error_reader.join(0.5)
        finally:  # even if memory has run out, nobody is left waiting
            self._received.put(b"")

    def _read_errors(self, read: Callable[[], bytes]) -> None:
        while data := read():
            self._last_errors = (self._last_errors + data)[-8192:]


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    """A thread that never keeps the program from ending."""
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        if is_shortage(error):
            raise MemoryError from None
        raise
    return thread


def at_once(act: Callable[[T], object], items: Iterable[T]) -> None:
    """Raises the first error. Unlike a pool's `with`, a signal does not wait for the threads."""
    for future in [in_thread(act, item) for item in items]:
        future.result()


def in_thread(act: Callable[[*Ts], T], *arguments: *Ts) -> Future[T]:
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(act(*arguments))
        except BaseException as error:
            future.set_exception(error)

    in_background(work)
    return future

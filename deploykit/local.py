"""This machine, reached as if it were a host."""

import os
import queue
import selectors
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from deploykit.transport import Pipe, Tail

DIAL_SECONDS = 10


class LocalTransport:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closers: list[Callable[[], None]] = []
        self._closed = False

    def spawn(self, argv: Sequence[str]) -> Pipe:
        pipe = _LocalPipe(argv)
        self._adopt(pipe.close)
        return pipe

    def dial(self, host: str, port: int) -> socket.socket:
        connection = socket.create_connection((host, port), DIAL_SECONDS)
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The caller may wrap its socket in TLS, which detaches it. A twin can still end it.
        twin = connection.dup()

        def hang_up() -> None:
            with twin, suppress(OSError):
                twin.shutdown(socket.SHUT_RDWR)

        self._adopt(hang_up)
        return connection

    def close(self) -> None:
        with self._lock:
            self._closed = True
            closers, self._closers = self._closers, []
        for close in closers:
            close()

    def _adopt(self, close: Callable[[], None]) -> None:
        with self._lock:
            self._closers.append(close)
        if self._closed:
            self.close()
            raise ConnectionAbortedError("the transport is closed")


class _LocalPipe:
    def __init__(self, argv: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert self._process.stdin
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        self._sending = threading.Lock()
        self._closed = False
        self._output: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._errors = Tail()
        threading.Thread(target=self._collect, daemon=True).start()

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._sending, selectors.DefaultSelector() as room:
            if not self._closed:
                room.register(self._input, selectors.EVENT_WRITE)
            while rest:
                if self._closed:
                    raise BrokenPipeError("the pipe is closed")
                if room.select(0.05):
                    rest = rest[self._input.write(rest) or 0 :]

    def receive(self) -> bytes:
        data = b"" if self._closed else self._output.get()
        if not data:
            self._output.put(b"")  # for the next caller
        return data

    def errors(self) -> str:
        return str(self._errors)

    def close(self) -> None:
        self._closed = True
        self._output.put(b"")
        with self._sending:
            self._input.close()

    def _collect(self) -> None:
        """Reads to the very end, even after `close`, so that no write kills the process."""
        errors = threading.Thread(
            target=_drain, args=(self._process.stderr, self._errors.add), daemon=True
        )
        errors.start()
        _drain(self._process.stdout, self._output.put)
        errors.join(0.5)  # its last words belong with its end, unless a child holds them open
        self._output.put(b"")
        self._process.wait()


def _drain(stream: IO[bytes], keep: Callable[[bytes], None]) -> None:
    with stream:
        while data := stream.read(1 << 16):
            keep(data)

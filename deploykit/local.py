"""This machine, reached as if it were a host."""

import os
import selectors
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from deploykit.local_session import LocalSession
from deploykit.session import Session, Terminal
from deploykit.transport import Outputs, Pipe, in_background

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

    def attach(self, argv: Sequence[str], terminal: Terminal | None) -> Session:
        session = LocalSession(argv, terminal)
        self._adopt(session.end_input)
        return session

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


class _LocalPipe(Outputs):
    def __init__(self, argv: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert process.stdin and process.stdout and process.stderr
        self._input = process.stdin
        os.set_blocking(self._input.fileno(), False)
        self._sending = threading.Lock()
        super().__init__(partial(_read, process.stdout), partial(_read, process.stderr))
        in_background(process.wait)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._sending, selectors.DefaultSelector() as room:
            if not self.closed:
                room.register(self._input, selectors.EVENT_WRITE)
            while rest:
                if self.closed:
                    raise BrokenPipeError("the pipe is closed")
                if room.select(0.05):
                    rest = rest[self._input.write(rest) or 0 :]

    def close(self) -> None:
        super().close()
        with self._sending:
            self._input.close()


def _read(stream: IO[bytes]) -> bytes:
    if not (data := stream.read(1 << 16)):
        stream.close()
    return data

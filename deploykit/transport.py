"""How we reach a machine, whether over SSH or because it is this one."""

import socket
from collections.abc import Sequence
from typing import Protocol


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

    def dial(self, host: str, port: int) -> socket.socket:
        """A TCP connection made from that machine. Raises OSError."""

    def close(self) -> None:
        """Frees every blocked call. Any thread may call it, more than once."""


class Tail:
    """The end of a stream, for `Pipe.errors`."""

    def __init__(self, limit: int = 8192) -> None:
        self._limit = limit
        self._kept = b""

    def add(self, data: bytes) -> None:
        self._kept = (self._kept + data)[-self._limit :]

    def __str__(self) -> str:
        return self._kept.decode(errors="replace")

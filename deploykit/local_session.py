"""A `Session` on this machine."""

import os
import subprocess
import termios
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from typing import IO

from deploykit.session import Terminal

CHUNK = 1 << 16


class LocalSession:
    def __init__(self, argv: Sequence[str], terminal: Terminal | None) -> None:
        self._input: IO[bytes]
        self._output: IO[bytes]
        if terminal:
            ours, theirs = os.openpty()
            self._input = self._output = FileIO(ours, "r+")
            self.resize(terminal)
            with FileIO(theirs, "r+") as tty:
                argv = ["setsid", "--ctty", *argv]
                self._process = subprocess.Popen(argv, stdin=tty, stdout=tty, stderr=tty)
        else:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
            assert self._process.stdin and self._process.stdout
            self._input, self._output = self._process.stdin, self._process.stdout

    def read(self) -> bytes:
        return _read(self._output)

    def read_errors(self) -> bytes:
        return _read(self._process.stderr) if self._process.stderr else b""

    def write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._input.write(data) :]
        except ValueError:
            raise BrokenPipeError("the input is closed") from None

    def end_input(self) -> None:
        if self._input is not self._output:
            self._input.close()

    def resize(self, terminal: Terminal) -> None:
        with suppress(termios.error, ValueError):
            termios.tcsetwinsize(self._input, (terminal.rows, terminal.columns))

    def status(self) -> int | None:
        status = self._process.wait()
        return status if status >= 0 else 128 - status


def _read(stream: IO[bytes]) -> bytes:
    with suppress(OSError, ValueError):  # a terminal ends with an error
        if data := stream.read(CHUNK):
            return data
    stream.close()
    return b""

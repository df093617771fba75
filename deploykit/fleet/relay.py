"""Showing the output of a command on this machine, which may quote the hosts' secrets."""

import os
import subprocess
import time
from collections import deque
from contextlib import suppress

from deploykit.events import Notice, Output
from deploykit.fleet.hosts import Fleet

_PORTION = 1 << 16
_LINES_AT_ONCE = 250  # about what a log can take between two looks
_BACKLOG = 10_000  # the most lines that are still shown once the command has ended
_CONTEXT = 512  # bytes on either side, which show whether a secret lies across a line break
_QUIET_SECONDS = 0.2  # after which the last line is not taken to go on in the next


class Relay:
    """Follows the file that the command writes, but never so far that the queues wait for that."""

    def __init__(self, fleet: Fleet, log: int) -> None:
        self.last: deque[str] = deque(maxlen=20)
        self._fleet, self._log, self._done = fleet, log, 0
        self._withheld = False

    def follow(self, process: subprocess.Popen[bytes]) -> None:
        size, grown = 0, time.monotonic()
        while not ends_within(process, 0.05):
            if size != (size := os.fstat(self._log).st_size):
                grown = time.monotonic()
            ready = size - (_CONTEXT if time.monotonic() - grown < _QUIET_SECONDS else 0)
            data = self._read(self._done, min(ready, self._done + _PORTION))
            whole_lines = data[: len(data) - len(data.split(b"\n", _LINES_AT_ONCE)[-1])]
            self._show(whole_lines or (data if len(data) == _PORTION else b""))

    def finish(self) -> None:
        """Shows the rest. What the command has left running may go on writing for ever."""
        size = os.fstat(self._log).st_size
        start = max(self._done, size - 16 * _PORTION)
        lines = self._read(start, size).split(b"\n")
        rest = b"\n".join((lines[1:] if start > self._done else lines)[-_BACKLOG:])
        if (left_out := size - len(rest) - self._done) > 0:
            self._fleet.emit(Notice(f"{left_out:,} bytes of its output are left out here."))
            self._done += left_out
        self._show(rest)

    def _read(self, start: int, end: int) -> bytes:
        return os.pread(self._log, max(end - start, 0), start)

    def _show(self, data: bytes) -> None:
        if not data:
            return
        start, self._done = self._done, self._done + len(data)
        before = self._read(max(start - _CONTEXT, 0), start)
        whole = before + data + self._read(self._done, self._done + _CONTEXT)
        text = self._fleet.mask_with_hosts(whole.decode(errors="replace"))
        if text is None:
            if not self._withheld:
                why = "no host answers, so it cannot be checked for the app's secrets"
                self._fleet.emit(Notice(f"Some of its output is left out: {why}."))
            self._withheld = True
            return
        lines = text.split("\n")[before.count(b"\n") :]
        for line in lines[: data.removesuffix(b"\n").count(b"\n") + 1]:
            self.last.append(line)
            self._fleet.emit(Output("local", line))


def ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None

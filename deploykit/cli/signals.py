"""Turns Ctrl-C, SIGTERM and SIGHUP into `Interrupted`, so that `finally` blocks run."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from deploykit.errors import Interrupted

# One cancellation often arrives twice: from the terminal or process group, and from a wrapper.
ECHO_SECONDS = 1.0


class Interruptions:
    """While `armed`, a signal raises in the main thread. A later one cuts the clean-up short."""

    def __init__(self) -> None:
        self.armed = False
        self._last: float | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        echo = self._last is not None and (
            number == signal.SIGHUP or now - self._last < ECHO_SECONDS
        )
        if echo:
            return
        self._last = now
        if self.armed:
            raise Interrupted(signal.Signals(number).name)
        # Only the result is left to print. If its reader has stalled, the next signal ends us.
        signal.signal(number, signal.SIG_DFL)

"""Turns a signal or a lack of memory into an exception, so that `finally` blocks run."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from deploykit.cli import headroom
from deploykit.errors import Interrupted
from deploykit.memory import is_shortage
from deploykit.transport import in_background

# One cancellation often arrives twice: from the terminal or process group, and from a wrapper.
ECHO_SECONDS = 1.0
CLEAN_UP_SECONDS = 60.0  # after SIGTERM, whose sender may never send another
STUCK_SECONDS = 20.0  # of processor time in which no other thread had a turn
_LOOK_SECONDS = 0.05
_WAKE = signal.SIGURG  # from our own threads to the main one; it does nothing by default


class Interruptions:
    """While `armed`, a signal raises in the main thread. A later one cuts the clean-up short.

    So does MemoryError, once memory is nearly used up or another thread has died for lack of it.
    """

    def __init__(self) -> None:
        self.armed = False
        self._last: float | None = None
        self._previous: dict[signal.Signals, Any] = {}
        self._stop: BaseException | None = None  # what the clean-up is for, if it has a deadline
        self._due: float | None = None  # when to raise that in the main thread
        self._over = threading.Event()
        self._watcher: threading.Thread | None = None
        self._report_thread = threading.excepthook

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    self._previous[number] = signal.signal(number, self._handle)
            self._previous[_WAKE] = signal.signal(_WAKE, self._raise_if_due)
            threading.excepthook = self._thread_died
            limits = headroom.limits()
            headroom.share_one_heap(limits)
            self._watcher = in_background(self._watch, limits)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._watcher:
            self._over.set()
            self._watcher.join()
            threading.excepthook = self._report_thread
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
            if number == signal.SIGTERM:
                self._stop, self._due = Interrupted("SIGTERM"), now + CLEAN_UP_SECONDS
            raise Interrupted(signal.Signals(number).name)
        # Only the result is left to print. If its reader has stalled, the next signal ends us.
        signal.signal(number, signal.SIG_DFL)

    def _raise_if_due(self, number: int, frame: FrameType | None) -> None:
        if self._stop and self._is_due():
            self._due = time.monotonic() + CLEAN_UP_SECONDS
            raise type(self._stop)(*self._stop.args)

    def _is_due(self) -> bool:
        return self.armed and self._due is not None and time.monotonic() >= self._due

    def _run_short(self) -> None:
        if self._stop is None:
            self._stop, self._due = MemoryError(), 0.0

    def _thread_died(self, death: threading.ExceptHookArgs) -> None:
        if is_shortage(death.exc_value):
            self._run_short()
        else:
            self._report_thread(death)

    def _watch(self, limits: list[headroom.Limit]) -> None:
        """A stuck interpreter runs no handler. Then the timer runs out, and the kernel ends us."""
        timed = signal.getsignal(signal.SIGPROF) == signal.SIG_DFL  # or a profiler has it
        while not self._over.is_set():
            try:
                if timed:
                    signal.setitimer(signal.ITIMER_PROF, STUCK_SECONDS)
                if self._is_due():
                    signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
                self._over.wait(_LOOK_SECONDS)
                if headroom.is_short(limits):
                    self._run_short()
            except (MemoryError, RuntimeError):  # the latter for a lock that cannot be made
                self._run_short()
        if timed:
            signal.setitimer(signal.ITIMER_PROF, 0)

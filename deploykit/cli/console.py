"""This process's own streams, lent to a command that runs on a host."""

import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from deploykit.cli import layout
from deploykit.cli.screen import Screen
from deploykit.errors import DeploykitError
from deploykit.session import Session, Terminal

STDIN, STDOUT, STDERR = 0, 1, 2
LONGEST_LINE = 1 << 20


class OwnConsole:
    def __init__(self) -> None:
        self._over = threading.Event()
        self._showing = threading.Lock()
        self._unfinished: dict[tuple[str, bool], bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        for (label, errors), rest in list(self._unfinished.items()):
            with suppress(BrokenPipeError):
                self.show(label, b"\n" if rest else b"", errors)

    @property
    def terminal(self) -> Terminal | None:
        if not (os.isatty(STDIN) and Screen(sys.stdout).interactive):
            return None  # also in CI, whose log must be masked
        columns, rows = os.get_terminal_size(STDOUT)
        return Terminal(os.environ.get("TERM") or "vt100", columns or 80, rows or 24)

    def keys(self) -> Iterator[bytes]:
        """Standard input. What comes after the command's end is left for the next reader."""
        with suppress(OSError):
            while sys.stdin and not self._over.is_set():
                if select.select([STDIN], [], [], 0.1)[0] and not self._over.is_set():
                    if not (data := os.read(STDIN, 1 << 16)):
                        return
                    yield data

    @contextmanager
    def attached(self, session: Session) -> Iterator[None]:
        """Every key goes to the host, Ctrl-C too."""

        def resize(*_: object) -> None:
            if terminal := self.terminal:
                session.resize(terminal)

        modes, handler = termios.tcgetattr(STDIN), signal.signal(signal.SIGWINCH, resize)
        try:
            tty.setraw(STDIN, termios.TCSADRAIN)  # keeps what was typed ahead
            yield
        finally:
            signal.signal(signal.SIGWINCH, handler)
            with suppress(termios.error):  # it may have hung up
                termios.tcsetattr(STDIN, termios.TCSADRAIN, modes)

    def show(self, label: str | None, data: bytes, errors: bool) -> None:
        with self._showing:
            if label is not None:
                data = self._labelled(label, data, errors)
            try:
                _write(STDERR if errors else STDOUT, data)
            except BrokenPipeError:
                raise
            except OSError as error:
                cause = f"The command's output could not be written here: {error.strerror}."
                raise DeploykitError(cause, fix="Send the output elsewhere.") from None

    def _labelled(self, label: str, data: bytes, errors: bool) -> bytes:
        """Whole lines only, so that those of several hosts do not mix."""
        *lines, rest = (self._unfinished.get((label, errors), b"") + data).split(b"\n")
        if len(rest) > LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        self._unfinished[label, errors] = rest
        head = layout.inert(label)
        shown = (f"{head} | {layout.printed(it.decode(errors='replace'))}\n" for it in lines)
        return "".join(shown).encode()


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])  # another program may have made it non-blocking
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]

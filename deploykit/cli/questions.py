"""Questions, for the one case in which a person is there to answer them."""

import select
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli import layout
from deploykit.cli.screen import Screen
from deploykit.errors import UsageError
from deploykit.events import Emit, Interlude

if TYPE_CHECKING:
    from deploykit.init.wishes import Ask

PATIENCE_SECONDS = 60


def confirmer(emit: Emit) -> Callable[[str], bool] | None:
    """For a question in the middle of a run. That holds the lock, so silence counts as no."""
    ask = asker(PATIENCE_SECONDS)

    def confirm(question: str) -> bool:
        assert ask
        pause = Interlude(threading.Event(), threading.Event())
        try:
            emit(pause)
            pause.clear.wait(5)
            return ask(question, "no").lower() in ("y", "yes")
        except UsageError:
            return False
        finally:
            pause.over.set()

    return confirm if ask else None


def asker(seconds: float | None = None) -> "Ask | None":
    """None without a terminal, and in CI even with one."""
    screen = Screen(sys.stderr)
    if not (screen.interactive and sys.stdin and sys.stdin.isatty()):
        return None

    def ask(question: str, default: str = "") -> str:
        screen.show(layout.hanging(Text(), question, screen.width, style="bold"))
        while True:
            screen.console.print(f"[{layout.inert(default)}] > " if default else "> ", end="")
            line = b""
            try:
                if seconds is None or select.select([sys.stdin], [], [], seconds)[0]:
                    line = sys.stdin.buffer.readline()
            finally:
                if not line.endswith(b"\n"):  # Ctrl-C and Ctrl-D leave the cursor on this line
                    screen.console.print()
            if not line:
                raise UsageError("The question got no answer.", fix="Answer it, or give flags.")
            if answer := line.decode(errors="replace").strip() or default:
                return answer

    return ask

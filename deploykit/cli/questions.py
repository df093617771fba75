"""Questions, for the one case in which a person is there to answer them."""

import sys
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli import layout
from deploykit.cli.screen import Screen
from deploykit.errors import UsageError

if TYPE_CHECKING:
    from deploykit.init.wishes import Ask


def asker() -> "Ask | None":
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
                line = sys.stdin.buffer.readline()
            finally:
                if not line.endswith(b"\n"):  # Ctrl-C and Ctrl-D leave the cursor on this line
                    screen.console.print()
            if not line:
                raise UsageError("The question got no answer.", fix="Answer it, or give flags.")
            if answer := line.decode(errors="replace").strip() or default:
                return answer

    return ask

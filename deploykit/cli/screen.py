"""Where lines are shown: a terminal, with colour, or a log."""

import os
from collections.abc import Iterable
from itertools import islice
from typing import IO, TextIO, cast

from rich.console import Console
from rich.text import Text

from deploykit.cli.streams import Stream

_LINES_AT_ONCE = 1000  # rich needs a few kilobytes for each


class Screen:
    def __init__(self, file: TextIO | None) -> None:
        self.stream = stream = Stream(file)
        self.console = Console(
            file=cast(IO[str], stream), markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        self.interactive = stream.isatty() and not in_ci and self.console.is_interactive

    @property
    def width(self) -> int | None:
        """Where prose wraps. In a log it does not, so that a sentence can be searched for."""
        return min(self.console.width, 100) if self.interactive else None

    def show(self, lines: Iterable[Text]) -> None:
        rest = iter(lines)
        while some := list(islice(rest, _LINES_AT_ONCE)):
            self.console.print(Text("\n").join(some))

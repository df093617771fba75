"""Shows result after result: redrawn on a terminal, one below the other in a pipe."""

import json
import sys
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import groupby

from rich.live import Live
from rich.text import Text

from deploykit.cli.ending import Ending, Manner, Result
from deploykit.cli.screen import Screen
from deploykit.errors import Interrupted


def follow(results: Generator[Result, None, None], manner: Manner, *, as_json: bool) -> None:
    """Returns at Ctrl-C, or when nothing reads the output any more."""
    screen, view = Screen(sys.stdout), manner.view
    assert view
    with suppress(Interrupted), closing(results):
        if screen.interactive and not as_json and not manner.scrolls:
            with Live(console=screen.console, auto_refresh=False, redirect_stderr=False) as live:
                screen.console.show_cursor()  # or a killed deploykit would leave it hidden
                for result in results:
                    lines = fitted(list(view(result, screen.width)), screen.console.height - 1)
                    live.update(Text("\n").join(lines), refresh=True)
        for result in results:
            if as_json:
                screen.stream.write(
                    json.dumps(Ending(outcome=result, manner=manner).document()) + "\n"
                )
            else:
                screen.show([*view(result, screen.width), *[Text()] * (not manner.scrolls)])
            screen.stream.require_written()
            if screen.stream.file is None:
                return


def fitted(lines: list[Text], height: int) -> list[Text]:
    """Shortens the longest paragraphs, so that a long table does not push the rest out of view."""
    blocks = [list(block) for _, block in groupby(lines, lambda line: not line.plain)]
    most = max(map(len, blocks), default=0)
    while most > 2 and sum(min(len(block), most) for block in blocks) > height:
        most -= 1
    shown = []
    for block in blocks:
        if len(block) > most:
            more = f"  ... {len(block) - most + 1} more lines, which a taller window shows"
            block = [*block[: most - 1], Text(more, "dim")]
        shown += block
    return shown

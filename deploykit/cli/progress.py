"""Shows a workflow's events as they happen, live on a terminal and as plain lines in a log."""

import re
import threading
import time
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Self

from rich.live import Live
from rich.text import Text

from deploykit.cli import layout
from deploykit.cli.screen import Screen
from deploykit.events import (
    Audited,
    Event,
    Interlude,
    Notice,
    Output,
    Progress,
    StepEnded,
    StepStarted,
)
from deploykit.findings import Report

TICK = 0.1
LOG_NEWS_EVERY = 1.0  # seconds between two lines of progress in a log
LOG_COUNTS_EVERY = 10.0  # the same, when only their numbers differ


class View:
    """What a terminal and a log have in common. `now` is in seconds, on any clock."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.step: str | None = None
        self.started = 0.0
        self.progress: Progress | None = None

    def handle(self, event: Event, now: float) -> None:
        match event:
            case StepStarted(name):
                self.step, self.started, self.progress = name, now, None
            case Progress():
                self.progress = event
            case StepEnded():
                if self.progress and not (event.ok or event.detail):  # keep where it stopped
                    event = replace(event, detail=self.progress.text)
                self.step = self.progress = None
                self.screen.show(layout.step_ended(event, self.screen.width))
            case Notice(text):
                self.screen.show(layout.notice(text, self.screen.width))
            case Interlude(clear, over):
                clear.set()
                over.wait()

    def tick(self, now: float) -> None:
        """Called after every event, and while none comes."""

    def close(self) -> None:
        """Called last."""


class LogView(View):
    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.last = ""
        self.last_at = 0.0

    def handle(self, event: Event, now: float) -> None:
        super().handle(event, now)
        match event:
            case StepStarted(name):
                self.last = ""
                self.screen.show([Text(f"...  {layout.inert(name)}")])
            case Output():
                self.screen.show([Text(f"     {layout.output(event)}".rstrip())])

    def tick(self, now: float) -> None:
        """Progress that is held back stays due, so a drain's last word is not lost."""
        if self.progress is None or (text := layout.progress(self.progress)) == self.last:
            return
        news = re.sub(r"[\d.,]+", "", text) != re.sub(r"[\d.,]+", "", self.last)
        if not self.last or now - self.last_at >= (LOG_NEWS_EVERY if news else LOG_COUNTS_EVERY):
            self.last, self.last_at = text, now
            self.screen.show([Text(f"     {layout.inert(self.step or 'progress')}: {text}")])


class TerminalView(View):
    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.output: Output | None = None
        self.drawn_at = 0.0
        self.live = Live(
            console=screen.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def handle(self, event: Event, now: float) -> None:
        match event:
            case Output(line=line) if line.strip():
                self.output = event
            case StepStarted():
                self.output = None
            case StepEnded() | Interlude():
                self.live.update(Text(), refresh=True)
        super().handle(event, now)

    def tick(self, now: float) -> None:
        if self.step is None or now - self.drawn_at < TICK:
            return
        self.drawn_at = now
        self.live.update(Text("\n").join(self.lines(self.step, now)))
        self.live.start()
        self.screen.console.show_cursor()  # or a killed deploykit would leave it hidden
        self.live.refresh()

    def lines(self, step: str, now: float) -> list[Text]:
        width = self.screen.console.width
        frames = "|/-\\" if self.screen.console.options.ascii_only else "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
        spinner = Text.assemble((frames[int(now / TICK) % len(frames)], "cyan"), "   ")
        head = layout.step_head(spinner, step, now - self.started)
        text = layout.progress(self.progress) if self.progress else ""
        lines = list(layout.hanging(head, text, width))[:4]
        if self.output:
            lines.append(Text(f"     {layout.output(self.output)}", "dim"))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return lines

    def close(self) -> None:
        self.live.stop()


class Display:
    """Draws in a thread of its own: a stalled or broken terminal must not hold the queues."""

    def __init__(self, screen: Screen) -> None:
        self.report: Report | None = None
        self._view = TerminalView(screen) if screen.interactive else LogView(screen)
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._draw, name="display", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._events.put(None)
        self._thread.join()

    def emit(self, event: Event) -> None:
        if isinstance(event, Audited):
            self.report = event.report
        else:
            self._events.put(event)

    def _draw(self) -> None:
        try:
            while True:
                try:
                    event = self._events.get(timeout=TICK)
                except Empty:
                    pass
                else:
                    if event is None:
                        return
                    self._view.handle(event, time.monotonic())
                self._view.tick(time.monotonic())
        finally:
            self._view.close()

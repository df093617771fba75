"""What a workflow says while it runs, and what it returns. Any thread may emit."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import Struct, field

from deploykit.findings import Report


@dataclass(frozen=True)
class StepStarted:
    name: str


@dataclass(frozen=True)
class Progress:
    """Where the running step stands. Each one replaces the last."""

    text: str
    done: int | None = None
    total: int | None = None


@dataclass(frozen=True)
class Output:
    """A line that a build command, hook or migration printed, with secrets masked."""

    host: str
    line: str


@dataclass(frozen=True)
class StepEnded:
    name: str
    detail: str
    seconds: float
    ok: bool


@dataclass(frozen=True)
class Notice:
    """Something to know that does not stop the workflow."""

    text: str


@dataclass(frozen=True)
class Audited:
    """All that the audit has found so far. Each one replaces the last."""

    report: Report


@dataclass(frozen=True)
class Interlude:
    """The command line has a question. Its display sets `clear`, and waits for `over`."""

    clear: threading.Event
    over: threading.Event


Event = StepStarted | Progress | Output | StepEnded | Notice | Audited | Interlude
Emit = Callable[[Event], None]


class HostOutcome(Struct, frozen=True, kw_only=True):
    host: str
    release: str | None
    workers: int  # seen on that release


class Parked(Struct, frozen=True, kw_only=True):
    """Jobs of one class that a deploy has moved aside from one queue."""

    class_name: str = field(name="class")
    queue: str  # "connection:queue"
    count: int
    since: int  # the Unix time at which the first was parked


class Watched(Struct, frozen=True, kw_only=True):
    """How the release's first jobs ended, counted by class."""

    workers: int  # that were watched
    ran: dict[str, int] = {}
    failed: dict[str, int] = {}  # or threw, and went back for another try
    excused: dict[str, int] = {}  # failures like those before the switch, or of an allowed class
    not_seen: tuple[str, ...] = ()  # they were waiting, and none has ended


class Outcome(Struct, frozen=True, kw_only=True):
    """How a run that holds the queues ended, when it ended well."""

    action: str  # deploy, rollback, recover, restart or guard
    dry_run: bool = False
    release: str | None = None
    commit: str | None = None
    hosts: tuple[HostOutcome, ...] = ()
    held: float | None = None  # seconds for which the queues were held
    plan: tuple[str, ...] = ()  # of a dry run: what a real one would do next
    parked: tuple[Parked, ...] = ()
    unseen: tuple[str, ...] = ()  # queues and commands with workers that could not be verified
    watched: Watched | None = None


@dataclass
class RunningStep:
    detail: str = ""


@contextmanager
def step(emit: Emit, name: str) -> Iterator[RunningStep]:
    """Announces and times a step. Steps do not nest."""
    running, started, ok = RunningStep(), time.monotonic(), False
    emit(StepStarted(name))
    try:
        yield running
        ok = True
    finally:
        emit(StepEnded(name, running.detail, time.monotonic() - started, ok))

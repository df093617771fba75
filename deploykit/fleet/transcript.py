"""A run's output, kept on every host as it appears, so that `history` can show it later."""

import shlex
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from deploykit.agent import steps
from deploykit.errors import DeploykitError
from deploykit.events import Audited, Emit, Event, Notice, Outcome, Output, StepEnded, StepStarted
from deploykit.findings import Finding
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.records import Actor, note
from deploykit.releases.paths import SitePaths
from deploykit.shell import Script

FORMAT = 1
RUNS_KEPT = 100
# In bytes. Together they stay under the megabyte that an agent returns of a script's output.
_ROOM_FOR_OUTPUT, _ROOM_FOR_ALL, _ROOM_ALONE = 400_000, 600_000, 200_000
_LONGEST_LINE, _LAST_LINES, _MOST_FINDINGS, _LONGEST_ERROR = 1000, 50, 50, 5000
_SEND_EVERY = 0.1


class Line(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["start", "step", "output", "note"]
    text: str = ""
    name: str = ""  # of the step, or of the host that printed it
    seconds: float = 0
    ok: bool = True


class Failure(msgspec.Struct, frozen=True):
    exit_code: int
    cause: str
    state: str
    fix: str
    output: str


class Transcript(msgspec.Struct, omit_defaults=True):
    """Each line of the file is a piece of one."""

    format: int = 0
    lines: list[Line] = []
    alone: list[str] = []  # what scripts printed after the host had lost the deploying machine
    findings: list[Finding] = []
    outcome: Outcome | None = None
    error: Failure | None = None


class Transcriber:
    """Stands between a workflow and its listener. It never makes the run wait for a host."""

    def __init__(self, emit: Emit) -> None:
        self._pass_on = emit
        self._hosts: Sequence[Host] = ()
        self._id = ""
        self._unsent: list[Line] = []
        # Once there is no room for all. By host, or a slow one would push out another's error.
        self._tails: dict[str, deque[Line]] = defaultdict(lambda: deque(maxlen=_LAST_LINES))
        self._left_out = self._size = 0
        self._findings: Sequence[Finding] = ()
        self._guard, self._closed = threading.Lock(), threading.Event()

    def emit(self, event: Event) -> None:
        self._pass_on(event)
        with self._guard:
            match event:
                case Output(host, text) if self._size >= _ROOM_FOR_OUTPUT:
                    self._tails[host].append(Line("output", text[:_LONGEST_LINE], host))
                    self._left_out += 1
                case Output(host, text):
                    self._add(Line("output", text[:_LONGEST_LINE], host))
                case StepStarted(name):
                    self._add(Line("start", name=name))
                case StepEnded(name, detail, seconds, ok):
                    self._add_tail()
                    self._add(Line("step", detail[:_LONGEST_LINE], name, round(seconds, 3), ok))
                case Notice(text):
                    self._add(Line("note", text[:_LONGEST_ERROR]))
                case Audited(report):
                    self._findings = report.findings

    def open(self, fleet: Fleet, actor: Actor) -> None:
        """Under the lock. What was said before is kept too."""
        self._hosts, self._id = fleet.hosts, actor.id
        for host in fleet.hosts:
            gone = note(host.paths, actor, alone=True)
            host.agent.send(
                steps.when_left(gone, log=_path(host.paths, actor.id), room=_ROOM_ALONE),
                steps.attempt(self._append(host, Transcript(FORMAT)), _prune(host.paths)),
            )
        threading.Thread(target=self._keep_sending, name="transcript", daemon=True).start()

    def close(self, ending: Outcome | DeploykitError | None, *, hosts_go_on: bool = False) -> None:
        self._closed.set()
        last = Transcript(findings=sorted(self._findings, key=lambda it: not it.blocks()))
        del last.findings[_MOST_FINDINGS:]
        if isinstance(ending, DeploykitError):
            parts = (ending.cause, ending.state, ending.fix, ending.output[-_LONGEST_ERROR:])
            last.error = Failure(int(ending.exit_code), *(it[:_LONGEST_ERROR] for it in parts))
        else:
            last.outcome = ending
        self._send(last)
        for host in () if hosts_go_on else self._hosts:
            host.agent.send(steps.when_left())

    def _add(self, line: Line) -> None:
        if self._size < _ROOM_FOR_ALL:
            self._size += len(ascii(line.text + line.name)) + 60  # as PHP will write it
            self._unsent.append(line)

    def _add_tail(self) -> None:
        kept = [line for tail in self._tails.values() for line in tail]
        if missing := self._left_out - len(kept):
            self._add(Line("note", f"{missing:,} lines of output were not kept."))
        for line in kept:
            self._add(line)
        self._tails.clear()
        self._left_out = 0

    def _keep_sending(self) -> None:
        while not self._closed.wait(_SEND_EVERY):
            if self._unsent:
                self._send(Transcript())

    def _send(self, piece: Transcript) -> None:
        with self._guard:
            piece.lines, self._unsent = self._unsent, []
            for host in self._hosts:
                host.agent.send(steps.attempt(self._append(host, piece)))

    def _append(self, host: Host, piece: Transcript) -> steps.Step:
        return steps.append(_path(host.paths, self._id), piece)


def read_transcript(paths: SitePaths, run_id: str) -> Script:
    return Script(f"cat {shlex.quote(_path(paths, run_id))} 2>/dev/null || :")


def parse_transcript(text: str) -> Transcript:
    """A line that a crash or a full disk cut short is passed over."""
    whole = Transcript()
    for line in text.split("\n"):
        with suppress(msgspec.DecodeError):
            piece = msgspec.json.decode(line, type=Transcript)
            whole.lines += piece.lines
            whole.alone += piece.alone
            whole.findings = piece.findings or whole.findings
            whole.outcome, whole.error = piece.outcome or whole.outcome, piece.error or whole.error
    return whole


def _path(paths: SitePaths, run_id: str) -> str:
    return f"{paths.state}/output/{run_id}.jsonl"


def _prune(paths: SitePaths) -> steps.Step:
    older = f"ls -t | tail -n +{RUNS_KEPT + 1} | xargs -r rm -f"
    return steps.run(Script(older, cwd=f"{paths.state}/output"))

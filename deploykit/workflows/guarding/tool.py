"""Running another deploy tool's command on this machine."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deploykit.errors import Interrupted
from deploykit.events import Notice, Output, StepEnded, StepStarted
from deploykit.workflows.hosts.fleet import Fleet

_SIGNALS = {"SIGHUP": 1, "SIGINT": 2, "SIGTERM": 15}
# A trap runs only once the shell's child has ended. Without one, the shell would leave it behind.
_WAIT_WHEN_SIGNALLED = "".join(
    f"trap 'trap - {name}; kill -{name} $$' {name}; " for name in ("HUP", "INT", "TERM")
)
_PORTION = 1 << 16
_LINES_AT_ONCE = 250  # about what a log can take between two looks
_BACKLOG = 10_000  # the most lines that are still shown once the command has ended


@dataclass(frozen=True)
class ToolRan:
    status: int  # negative for the signal that ended it
    output: str  # its last lines

    @property
    def cut_off(self) -> bool:
        """Whether a signal or a lost SSH link ended it, so that its work may go on without it."""
        return not 0 <= self.status < 128

    @property
    def ending(self) -> str:
        if self.status < 0:
            return f"was ended by signal {-self.status}"
        return f"exited with status {self.status}"


def run_tool(fleet: Fleet, command: str, env: Mapping[str, str]) -> ToolRan:
    """A step whose failure does not end the workflow."""
    started = time.monotonic()
    fleet.emit(StepStarted("command"))
    ran = _run(fleet, command, env)
    fleet.emit(StepEnded("command", ran.ending, time.monotonic() - started, ok=ran.status == 0))
    return ran


def _run(fleet: Fleet, command: str, env: Mapping[str, str]) -> ToolRan:
    """Waits for it even when interrupted. It writes to a file, so our death does not break it."""
    with (
        tempfile.TemporaryFile("ab+") as log,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        process = subprocess.Popen(
            ["sh", "-c", f'{_WAIT_WHEN_SIGNALLED}eval "unset DEPLOYKIT_SCRIPT; $DEPLOYKIT_SCRIPT"'],
            env={**os.environ, **env, "DEPLOYKIT_SCRIPT": command},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        relay = _Relay(fleet, log.fileno())
        try:
            relay.follow(process)
        except Interrupted as name:
            if not _ends_within(bystander, 0.5):  # a terminal has signalled all of us already
                _signal_family(process.pid, _SIGNALS[str(name)])
            fleet.emit(Notice(f"The command has been sent {name}. Waiting for it to end."))
            relay.follow(process)
    return ToolRan(process.returncode, "\n".join(relay.last))


class _Relay:
    """Shows the command's output, but never so much of it that the queues wait for that."""

    def __init__(self, fleet: Fleet, log: int) -> None:
        self.last: deque[str] = deque(maxlen=20)
        self._fleet, self._log, self._done = fleet, log, 0

    def follow(self, process: subprocess.Popen[bytes]) -> None:
        while not _ends_within(process, 0.05):
            data = os.pread(self._log, _PORTION, self._done)
            whole_lines = data[: len(data) - len(data.split(b"\n", _LINES_AT_ONCE)[-1])]
            self._show(whole_lines or (data if len(data) == _PORTION else b""))
        # What the command has left running may go on writing for ever.
        size = os.fstat(self._log).st_size
        start = max(self._done, size - 16 * _PORTION)
        lines = os.pread(self._log, size - start, start).split(b"\n")
        whole = lines[1:] if start > self._done else lines  # half a secret would not be masked
        rest = b"\n".join(whole[-_BACKLOG:])
        if left_out := size - len(rest) - self._done:
            self._fleet.emit(Notice(f"{left_out:,} bytes of its output are left out here."))
        self._show(rest)

    def _show(self, data: bytes) -> None:
        self._done += len(data)
        text = self._fleet.mask(data.decode(errors="replace"))
        for line in text.removesuffix("\n").split("\n") if data else ():
            self.last.append(line)
            self._fleet.emit(Output("local", line))


def _signal_family(pid: int, number: int) -> None:
    """A shell passes no signal on. Its group is ours, so that it can prompt at our terminal."""
    children = defaultdict(list)
    with suppress(FileNotFoundError):  # with no `ps`, what the shell has started runs to its end
        table = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True)
        for child, parent in map(bytes.split, table.stdout.splitlines()):
            children[int(parent)].append(int(child))
    family = [pid]
    for member in family:
        family += children.pop(member, ())
        with suppress(ProcessLookupError, PermissionError):
            os.kill(member, number)


def scripts_named_in(command: str) -> list[str]:
    """The start of each file here that the command names, without its comments."""
    words, texts = set(re.findall(r"[\w./-]+", command)), []
    with suppress(ValueError):
        words.update(
            map(os.path.expanduser, shlex.shlex(command, posix=True, punctuation_chars=True))
        )
    for word in words:
        with suppress(OSError):
            if Path(word).is_file():
                with Path(word).open(errors="replace") as file:
                    texts.append(re.sub(r"(?m)^[ \t]*(#|//).*", "", file.read(_PORTION)))
    return texts


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None

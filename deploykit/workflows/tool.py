"""Running another deploy tool's command on this machine."""

import os
import re
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deploykit.errors import Interrupted
from deploykit.events import Notice, Output, StepEnded, StepStarted
from deploykit.workflows.fleet import Fleet

_SIGNALS = {"SIGHUP": 1, "SIGINT": 2, "SIGTERM": 15}
_PORTION = 1 << 16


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
    last: deque[str] = deque(maxlen=20)
    with tempfile.TemporaryFile("ab+") as log:
        process = subprocess.Popen(
            ["sh", "-c", 'eval "unset DEPLOYKIT_SCRIPT; $DEPLOYKIT_SCRIPT"'],
            env={**os.environ, **env, "DEPLOYKIT_SCRIPT": command},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        relayed = 0

        def relay(*, to_the_end: bool) -> None:
            nonlocal relayed
            while data := os.pread(log.fileno(), _PORTION, relayed):
                lines = data[: data.rfind(b"\n") + 1]
                if not (lines or to_the_end or len(data) == _PORTION):
                    return
                relayed += len(lines or data)
                for line in (lines or data).decode(errors="replace").rstrip("\n").split("\n"):
                    last.append(fleet.mask(line))
                    fleet.emit(Output("local", last[-1]))

        def wait() -> None:
            while not _ends_within(process, 0.05):
                relay(to_the_end=False)
            relay(to_the_end=True)

        try:
            wait()
        except Interrupted as name:
            if not _ends_within(process, 1):  # a terminal signals the command as well
                process.send_signal(_SIGNALS.get(str(name), 15))
                fleet.emit(Notice(f"Passed {name} on to the command, and waiting for it to end."))
            wait()
    return ToolRan(process.returncode, "\n".join(last))


def scripts_named_in(command: str) -> list[str]:
    """The start of each file here that the command names, without its comments."""
    texts = []
    for word in set(re.findall(r"[\w./-]+", command)):
        with suppress(OSError):
            if Path(word).is_file():
                with Path(word).open(errors="replace") as file:
                    texts.append(re.sub(r"(?m)^\s*(#|//).*", "", file.read(_PORTION)))
    return texts


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None

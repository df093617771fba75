"""Running another deploy tool's command on this machine."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deploykit.errors import Interrupted
from deploykit.events import Notice, StepEnded, StepStarted
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.relay import Relay, ends_within
from deploykit.masking import secrets_in_command

_SIGNALS = {"SIGHUP": 1, "SIGINT": 2, "SIGTERM": 15}
# A trap runs only once the shell's child has ended. Without one, the shell would leave it behind.
_WAIT_WHEN_SIGNALLED = "".join(
    f"trap 'trap - {name}; kill -{name} $$' {name}; " for name in ("HUP", "INT", "TERM")
)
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
    fleet.keep_secret(secrets_in_command(command))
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
        relay = Relay(fleet, log.fileno())
        try:
            relay.follow(process)
        except Interrupted as name:
            if not ends_within(bystander, 0.5):  # a terminal has signalled all of us already
                _signal_family(process.pid, _SIGNALS[str(name)])
            fleet.emit(Notice(f"The command has been sent {name}. Waiting for it to end."))
            relay.follow(process)
        relay.finish()
    return ToolRan(process.returncode, "\n".join(relay.last))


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

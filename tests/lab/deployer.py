"""Running the real `deploykit` command, and writing playbooks for it."""

import contextlib
import json
import os
import select
import signal
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.lab.processes import spawn
from tests.lab.support import read, wait_for

DEPLOYKIT = Path(sys.executable).with_name("deploykit")


@dataclass(frozen=True, repr=False)
class Result:
    exit_code: int  # negative for the signal that killed it
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def __repr__(self):
        return f"exit {self.exit_code}\n{self.stderr}{self.stdout}"


class Running:
    """A command in the background, in a process group of its own, as at a terminal."""

    def __init__(self, argv, folder, env=None):
        output = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        self._stdout, self._stderr = output / "stdout", output / "stderr"
        inherited = {name: value for name, value in os.environ.items() if name != "SSH_AUTH_SOCK"}
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = spawn(
                # A shell that starts the tests in the background makes them ignore Ctrl-C.
                ["env", "--default-signal=INT,HUP,TERM", *argv],
                stdout=stdout, stderr=stderr, cwd=folder, env=inherited | (env or {}),
            )  # fmt: skip

    @property
    def output(self):
        """Both streams so far."""
        return read(self._stderr) + read(self._stdout)

    @property
    def running(self):
        return self.process.poll() is None

    def wait_until(self, check, what="a condition", timeout=60):
        """Like `wait_for`, but fails at once, with the output, if the command ends first."""

        def poll():
            running = self.running
            result = check()
            assert result or running, f"ended before {what}: {self.wait()}"
            return result

        return wait_for(poll, timeout, what)

    def wait_for_output(self, text, timeout=60):
        self.wait_until(lambda: text in self.output, f"{text!r} was printed", timeout)

    def signal(self, number):
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def wait(self, timeout=180):
        if self.running:  # Popen's own wait looks only every 50 ms, which a timing would include
            with os.fdopen(os.pidfd_open(self.process.pid), "rb") as end:
                ending = select.poll()
                ending.register(end)
                if not ending.poll(timeout and timeout * 1000):
                    self.kill()
                    raise TimeoutError(f"still running after {timeout} s:\n{self.output}")
        return Result(self.process.wait(), read(self._stdout), read(self._stderr))

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()


def toml(keys):
    """A TOML document. Keys whose value is None are left out."""
    return "".join(f"{pair}\n" for pair in _pairs(keys))


def _pairs(table):
    return [f"{_value(key)} = {_value(value)}" for key, value in table.items() if value is not None]


def _value(value):
    if isinstance(value, Mapping):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)

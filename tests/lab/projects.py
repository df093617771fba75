"""A developer's clone of the lab's app, and the commands that they run in it."""

import os
import pty
import subprocess
import termios

from tests.lab.deployer import DEPLOYKIT, Running
from tests.lab.support import in_background, wait_for


def clone(fleet, name="shop"):
    subprocess.run(["git", "clone", "-q", fleet.repo, fleet.dir / name], check=True)
    return fleet.dir / name


def run_in(project, *argv, env=None):
    """Its output is kept beside the project, so that all files in it are the command's doing."""
    return Running(["env", "-C", project, *argv], project.parent, env).wait()


def init(fleet, project, *flags):
    hosts = [word for host in fleet.hosts for word in ("--host", host)]
    ssh = ("--ssh-config", fleet.ssh_config)
    return run_in(project, DEPLOYKIT, "init", *hosts, *ssh, "--json", *flags)


class Terminal:
    """A command at a terminal of 80 columns, with a person to answer it."""

    def __init__(self, folder, *argv, env=None):
        self._keys, theirs = pty.openpty()
        settings = {"CI": "", "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1", **(env or {})}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", "env", "--default-signal=INT", *argv],
            stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=os.environ | settings,
        )  # fmt: skip
        os.close(theirs)
        self.shown = b""
        self._reader = in_background(self._read)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        os.close(self._keys)

    def _read(self):
        try:
            while data := os.read(self._keys, 4096):
                self.shown += data
        except OSError:
            return  # the command has ended

    def answer(self, question, keys):
        def asked():
            assert self.process.poll() is None, self.shown.decode()
            return question.encode() in self.shown and self.shown.endswith(b"> ")

        wait_for(asked, what=f"the question {question!r}")
        os.write(self._keys, keys.encode())

    def type(self, keys, *, after=""):
        wait_for(lambda: after.encode() in self.shown, what=f"{after!r} to be shown")
        os.write(self._keys, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._keys, (rows, columns))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._keys)[3] & termios.ECHO)

    def wait(self):
        self.process.wait(180)
        self._reader.join()
        return self.process.returncode

"""Tab, pressed in real shells."""

import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.support import wait_for

# A stand-in for deploykit writes down the line that the shell has completed.
RECORDER = '#!/bin/sh\necho "$*" >> ran\n'
SHELLS = {
    "bash": ["bash", "--noprofile", "--norc", "-i"],
    "zsh": ["zsh", "-f", "-i"],
    "fish": ["fish", "--no-config", "-i"],
}
TYPED = {
    "rollb\t": "rollback",
    "pause --wa\t": "pause --wait",
    "deploy --dry-run --skip\tweb1": "deploy --dry-run --skip-host web1",
    "status --playbook stag\t": "status --playbook staging",
    "audit --junit tasks.p\t": "audit --junit tasks.py",
    "completion --shell z\t": "completion --shell zsh",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_playbooks_and_files(cli, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    Path("script").write_text(cli("deploykit", "completion", "--shell", shell).out)
    Path("playbooks/staging.toml").touch()
    Path("bin").mkdir()
    Path("bin/deploykit").write_text(RECORDER)
    Path("bin/deploykit").chmod(0o755)
    Path("ran").touch()
    here = Path.cwd()
    (here / ".local/share/fish/generated_completions").mkdir(parents=True)  # or fish makes them
    env = {"PATH": f"{here}/bin:{os.environ['PATH']}", "HOME": str(here), "TERM": "dumb"}
    terminal, inside = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *SHELLS[shell]], stdin=inside, stdout=inside, stderr=inside, env=env
    )
    screen = bytearray()

    def lines_run():
        while select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 1 << 16))
        return Path("ran").read_text().splitlines()

    try:
        os.write(terminal, b"source ./script; deploykit ready\n")
        wait_for(lines_run, what="the shell")
        for number, keys in enumerate(TYPED, 1):
            os.write(terminal, f"deploykit {keys}\n".encode())
            wait_for(lambda: lines_run()[number:], what=keys)  # noqa: B023
        assert lines_run()[1:] == list(TYPED.values())
    finally:
        print(screen.decode(errors="replace"), file=sys.stderr)
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(inside)


def test_the_default_is_the_login_shell(cli, monkeypatch):
    monkeypatch.setenv("SHELL", "/usr/bin/zsh")
    assert cli("deploykit", "completion").out.startswith("#compdef deploykit")
    monkeypatch.setenv("SHELL", "/bin/tcsh")
    assert "no completion for `tcsh`" in cli("deploykit", "completion").err

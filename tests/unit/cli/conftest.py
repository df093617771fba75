"""The command line, in front of stand-in workflows. The scenarios run it with the real ones."""

import sys
from pathlib import Path
from types import SimpleNamespace

import invoke
import pytest

from deploykit.cli.program import main
from deploykit.events import Outcome

WORKFLOWS = {
    "deploy": "deploy",
    "rollback": "rollback",
    "recover": "recover",
    "auditing.remote": "audit_ref",
    "auditing.local": "audit_checkouts",
}
TASKS = """
from invoke import task
from deploykit.cli.tasks import *

@task
def staging(c):
    print("own task")

@task
def ship(c):
    deploy(c, ref="v9")
    print("went on")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CI", "FORCE_COLOR", "NO_COLOR", "COLUMNS", "DEPLOYKIT_DEBUG", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    Path("playbooks").mkdir()
    Path("playbooks/p.toml").write_text('repository = "r"\nhosts = ["web1"]\npath = "/srv/app"')
    Path("tasks.py").write_text(TASKS)


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """Runs `deploykit ...` or `invoke ...` in this process."""
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "tasks", None)
    # The lab's threads are not the command's, which would end this process to be rid of them.
    monkeypatch.setattr("deploykit.cli.running.other_threads", set)

    monkeypatch.setattr("deploykit.fleet.logins.log_in_ahead", lambda *_: None)

    def run(program, *words, workflow=lambda emit: Outcome(action="deploy")):
        calls = []
        for module, function in WORKFLOWS.items():

            def stand_in(*arguments, emit, function=function, network=None, **options):
                calls.append((function, options))
                return workflow(emit)

            name = f"deploykit.workflows.{module}"
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(**{function: stand_in}))
        monkeypatch.setattr(sys, "argv", [program, *words])
        code = 0
        try:
            main() if program == "deploykit" else invoke.Program().run()
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err, calls=calls)

    return run

"""What run, logs, env and lock refuse before they reach a host."""

import os
import shlex
from pathlib import Path

import pytest

from deploykit.errors import Refused
from deploykit.workflows.everyday.env_edits import like
from deploykit.workflows.everyday.env_files import EnvFile


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("run", "needs a command"),
        ("run --", "needs a command"),
        ("run php artisan", "Put `--` before"),
        ("run -- --all ls", "flags first"),
        ("run --all --host web1 -- ls", "does not go with"),
        ("run --host web2 -- ls", "Name one of: web1"),
        ("run --role db -- ls", "no such role"),
        ("run --dry -- ls", "has no dry run"),
        (f"run -- echo {'x' * 100_000}", "too long"),
        ("logs --lines ten", "takes a number"),
        ("logs --lines 100001", "from 0 to 100,000"),
        ("logs --follow --skip-host web1", "leaves no host"),
        ("env --set A=hunter2", "only a name"),
        ("env --set A hunter2", "with no value"),
        ("env --set ABSENT", "no variable ABSENT"),
        ("env --set EMPTY", "is empty here"),
        ("env --set BINARY", "not UTF-8"),
        ("env --set A --unset A", "both set and unset"),
        ("env --edit --unset A", "does not go with"),
        ("env --edit", "needs a terminal"),
        ("lock", "needs a reason"),
        ("lock Black Friday", "in quotes"),
    ],
    ids=lambda it: it[:30],
)
def test_a_slip_is_a_usage_error_that_repeats_no_value(cli, monkeypatch, line, hint):
    for name in ("EDITOR", "VISUAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("BINARY", os.fsdecode(b"hunter2\xff"))

    result = cli("deploykit", *shlex.split(line))

    assert (result.code, result.out) == (1, "")
    assert hint in result.err and "hunter2" not in result.err


def test_a_projects_tasks_keep_invokes_own_run(cli):
    Path("tasks.py").write_text(
        "import invoke\nfrom invoke import run\nfrom deploykit.cli.tasks import *\n"
        "assert run is invoke.run"
    )
    assert "needs a command" in cli("invoke", "run").err


def test_an_edit_overwrites_nobody_elses_and_an_emptied_file_is_refused():
    seen = EnvFile("web1", "/srv/app/shared/.env", True, "A=1\n")

    with pytest.raises(Refused, match="while you were editing"):
        like([seen], "A=2\n")(EnvFile(seen.host, seen.path, True, "A=1\nB=1\n"))
    with pytest.raises(Refused, match="no names left"):
        like([seen], "\n")

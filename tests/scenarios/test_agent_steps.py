"""Steps whose details a whole deploy does not show, against an agent with no fleet."""

import re
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

from deploykit.agent import steps
from deploykit.agent.client import Agent, StepFailed
from deploykit.agent.guard import GONE, processes_of
from deploykit.local import LocalTransport
from tests.lab.processes import spawn
from tests.lab.support import read, write

SIGCONT = 18
WORKER = f"""<?php
echo "booting\\n";
fgets(STDIN);
pcntl_signal({SIGCONT}, fn () => null);
echo "ready\\n";
fgets(STDIN);
"""


@pytest.fixture
def agent(php):
    with Agent.start(LocalTransport(), host="here", php=str(php), login=False, lease=180) as agent:
        yield agent


def test_the_agent_has_a_handler_for_just_the_steps_that_python_builds():
    package = Path(str(files("deploykit")))
    python = "".join(map(read, package.rglob("*.py")))

    handled = re.findall(r"'(\w+)' => \[\w+::class", read(package / "agent/php/steps.php"))

    assert sorted(handled) == sorted(set(re.findall(r'"do": "(\w+)"', python)))


def test_a_step_that_lacks_a_field_fails_and_names_it(agent):
    with pytest.raises(StepFailed, match="the step remove lacks path"):
        agent.send({"do": "remove"}).result()


def test_a_file_that_cannot_be_written_is_named_with_the_cause(agent, tmp_path):
    (tmp_path / "record.new").mkdir()

    with pytest.raises(StepFailed, match=r"cannot write .*/record: Is a directory"):
        agent.send({"do": "put", "path": str(tmp_path / "record"), "content": {}}).result()


def test_a_process_is_acted_on_once_it_is_ready_and_once_again(agent, php, tmp_path):
    told = tmp_path / "told"
    write(told, "")
    write(tmp_path / "artisan", WORKER)
    look = {
        "do": "look_for",
        "processes": processes_of(str(tmp_path), "artisan"),
        "catches": SIGCONT,
        "older": 600,
        "again": [0.1],
        "then": steps.append(str(told), {}),
    }

    def times_told_after(*plan):
        assert set(agent.send(*plan).result()) == {"left"}
        return read(told).count("\n")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with spawn([php, tmp_path / "artisan"], **pipes) as worker:
        assert worker.stdout.readline() == "booting\n"
        assert times_told_after(look) == 0

        print(file=worker.stdin, flush=True)
        assert worker.stdout.readline() == "ready\n"
        assert times_told_after(look) == 1
        assert times_told_after(steps.poll(look, GONE, 0.2), look, look) == 2

        waiting = agent.send(steps.poll(look, GONE, 60))
        worker.stdin.close()
        assert waiting.result() == [GONE]

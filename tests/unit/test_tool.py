"""The command that `guard` wraps, and the real shell that runs it."""

import os
import signal
import sys

import pytest

from deploykit.workflows.guarding.tool import scripts_named_in
from tests.lab.deployer import Running
from tests.lab.support import read, write

RUN_TOOL = """
import sys
from deploykit.playbook import Playbook
from deploykit.cli.signals import Interruptions
from deploykit.fleet.hosts import Fleet
from deploykit.workflows.guarding.tool import run_tool
playbook = Playbook(file=None, hosts=(), env={"TOKEN": "a-secret"})
with Interruptions() as interruptions:
    interruptions.armed = True
    print(run_tool(Fleet(playbook, lambda event: print(event, flush=True)), sys.argv[1], {}))
"""


@pytest.fixture
def run(tmp_path):
    started = []

    def start(command):
        started.append(Running([sys.executable, "-c", RUN_TOOL, command], tmp_path))
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.mark.parametrize("to_all", [True, False], ids=["from a terminal", "from kill"])
def test_a_script_gets_a_signal_once_and_is_waited_for(run, tmp_path, to_all):
    tidy = "sleep 1.2 && echo tidied >> log; exit 1"
    write(tmp_path / "deploy.sh", f"trap '{tidy}' TERM; sh -c 'echo began; exec sleep 60'")

    running = run("sh deploy.sh; echo switched >> log")
    running.wait_for_output("began")
    (os.killpg if to_all else os.kill)(running.process.pid, signal.SIGTERM)

    assert "ToolRan(status=-15" in running.wait(30).stdout
    assert read(tmp_path / "log") == "tidied\n"


def test_neither_a_flood_nor_a_chatty_daemon_delays_the_end(run):
    chatty = "while kill -0 $PPID; do seq 20000; done"

    flood = run("yes a-secret | head -n 2000000; echo last; read line").wait(30).stdout
    daemon = run(f"{{ {chatty}; }} & sleep 0.1").wait(30).stdout

    assert "are left out" in flood and "secret" not in flood
    assert flood.count("\n") < 100_000
    assert "status=1" in flood and flood.endswith("***\\nlast')\n")
    assert "ToolRan(status=0" in daemon


@pytest.mark.parametrize("command", ["sh 'my site/go.sh' --now", r"true&&./my\ site/go.sh"])
def test_a_script_is_found_however_its_name_is_quoted(tmp_path, monkeypatch, command):
    write(tmp_path / "my site/go.sh", "# optimize\ncache:clear")
    monkeypatch.chdir(tmp_path)

    assert scripts_named_in(command) == ["\ncache:clear"]

"""Signals, pipes and terminals, with a real process around a stand-in workflow."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

PROGRAM = """
import signal, sys, threading, time, types
from deploykit.cli.program import main
from deploykit.errors import *
from deploykit.events import *

def deploy(playbook, *, emit, **options):
{body}

def forever():
    while True:
        time.sleep(0.02)

signal.signal(signal.SIGHUP, signal.{hangup})
sys.modules["deploykit.workflows.deploy"] = types.SimpleNamespace(deploy=deploy)
sys.modules["deploykit.fleet.logins"] = types.SimpleNamespace(log_in_ahead=lambda *_: 0)
main()
"""
CHATTY = """
    for number in range(2000):
        emit(Notice("x" * 100))
    print("emitted", flush=True)
    raise Locked("Held.", fix="Wait.")
"""


@pytest.fixture
def start(project):
    started = []

    def start(body, *words, hangup="SIG_DFL", **options):
        program = PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), "    "), hangup=hangup)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        started.append(
            subprocess.Popen([sys.executable, "-c", program, "deploy", *words], **options)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_lets_the_workflow_clean_up_even_when_it_arrives_twice(start, name):
    process = start(
        f"""
        try:
            emit(Notice("ready"))
            forever()
        except Interrupted as interrupted:
            signal.raise_signal(signal.{name})
            raise Abandoned(f"Cleaned up after {{interrupted}}.", fix="")
        """,
        "--json",
    )
    assert "ready" in process.stderr.readline()
    process.send_signal(getattr(signal, name))
    assert process.wait(30) == 4
    assert json.load(process.stdout)["error"]["cause"] == f"Cleaned up after {name}."


def test_a_later_signal_ends_a_stuck_clean_up_and_its_threads(start):
    process = start(
        """
        threading.Thread(target=forever).start()
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            while True:
                signal.raise_signal(signal.SIGINT)
                time.sleep(0.05)
        """
    )
    assert process.wait(30) == 6
    assert "on their own" in process.stderr.read()


def test_nohup_is_respected(start):
    body = "signal.raise_signal(signal.SIGHUP)\nreturn Outcome(action='deploy')"
    assert start(body, hangup="SIG_IGN").wait(30) == 0


def test_a_reader_that_stalls_and_then_leaves_changes_nothing(start):
    process = start(CHATTY, "--json")
    assert process.stdout.readline() == "emitted\n"
    process.stdout.close()
    process.stderr.close()
    assert process.wait(30) == 5


@pytest.mark.parametrize(
    ("body", "flags", "code", "shown"),
    [
        ("return Outcome(action='deploy', release='8')", [], 1, "Deployed release 8"),
        ("return Outcome(action='deploy', release='8')", ["--json"], 1, "Deployed release 8"),
        ("raise Locked('Held.', fix='Wait.')", ["--json"], 5, "Held."),
        ("pass", ["--help"], 1, ""),
    ],
)
def test_a_result_that_a_full_disk_swallows_is_no_success(start, body, flags, code, shown):
    with Path("/dev/full").open("w") as full:
        process = start(body, *flags, stdout=full)
    errors = process.communicate(timeout=30)[1]
    assert process.returncode == code
    assert "No space left on device" in errors
    assert shown in errors


def test_a_full_disk_does_not_interrupt_the_work(start):
    with Path("/dev/full").open("w") as full:
        assert start(CHATTY, stderr=full).wait(30) == 5


def test_a_stream_that_is_not_utf8_gets_escapes(start):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = start("return Outcome(action='deploy', release='\\u00e9')", env=environment)
    assert "release \\xe9" in process.communicate(timeout=30)[0]


LIVE = """
    with step(emit, "build") as build:
        emit(Progress("composer", 1, 2))
        emit(Output("web1", "Installing [bold]a/b"))
        sys.stdin.readline()
        build.detail = "release 8"
    return Outcome(action="deploy", release="8", held=1.5)
"""


def on_a_terminal(start, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"} | environment
    process = start(LIVE, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    while b"web1 | Installing [bold]a/b" not in shown:
        shown += os.read(ours, 4096)
    return process, ours, shown


@pytest.mark.parametrize(
    ("environment", "live", "colour"),
    [
        ({}, True, True),
        ({"NO_COLOR": "1"}, True, False),
        ({"CI": "true"}, False, True),
        ({"TERM": "dumb"}, False, False),
    ],
)
def test_a_terminal_gets_live_progress(start, environment, live, colour):
    process, terminal, shown = on_a_terminal(start, **environment)
    process.stdin.close()
    with os.fdopen(terminal, "rb", buffering=0) as rest, suppress(OSError):
        while more := rest.read(4096):
            shown += more
    assert process.wait(30) == 0
    assert b"composer (1/2)" in shown
    assert b"held for 1.5s" in shown
    assert (b"\x1b[2K" in shown, b"32m" in shown) == (live, colour)


def test_a_terminal_that_closes_does_not_fail_the_deploy(start):
    process, terminal, _ = on_a_terminal(start)
    os.close(terminal)
    process.stdin.close()
    assert process.wait(30) == 0


def test_a_thread_that_runs_out_of_memory_ends_the_command_with_no_traceback(start):
    process = start("threading.Thread(target=bytearray, args=[1 << 60]).start()\nforever()")
    errors = process.communicate(timeout=30)[1]
    assert (process.returncode, "ran out of memory" in errors) == (6, True)
    assert "Traceback" not in errors

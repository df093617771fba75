"""A real process that runs out of memory, or is stuck, ends and says why."""

import signal
import subprocess
import sys
import textwrap

import pytest

from deploykit.cli.headroom import cgroup_limits
from tests.lab.support import write

PROGRAM = """
import resource, signal, threading
from deploykit.cli import signals
from deploykit.errors import *
from deploykit.memory import refused_without_memory
from deploykit.transport import in_background

def fill():
    kept = None
    while True:
        kept = [kept, {{}}]

resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
signals.CLEAN_UP_SECONDS, signals.STUCK_SECONDS = 0.2, {stuck}
with signals.Interruptions() as interruptions:
    try:
        interruptions.armed = True
{body}
    except (MemoryError, Interrupted, Refused) as error:
        interruptions.armed = False
        print(repr(error))
"""


def run(body, stuck=20):
    program = PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), " " * 8), stuck=stuck)
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=90
    )
    assert done.stderr == ""
    return done.returncode, done.stdout.strip()


@pytest.mark.parametrize(
    "body",
    [
        "in_background(bytearray, 1 << 30); threading.Event().wait()",
        "kept = bytearray((285 << 20) - int(open('/proc/self/statm').read().split()[0])"
        " * resource.getpagesize()); threading.Event().wait()",
    ],
    ids=["a thread dies of it", "little is left"],
)
def test_a_lack_of_memory_wakes_the_waiting_main_thread(body):
    assert run(body) == (0, "MemoryError()")


def test_work_that_fills_the_memory_is_refused_even_with_nobody_watching():
    body = "interruptions.armed = False; refused_without_memory(fill)()"
    assert run(body) == (0, "Refused('deploykit ran out of memory on this machine.')")


def test_one_sigterm_ends_a_clean_up_that_waits_for_ever():
    body = """
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            threading.Event().wait()
    """
    assert run(body) == (0, "Interrupted('SIGTERM')")


def test_an_interpreter_that_runs_no_handler_is_ended():
    body = "import itertools; any(itertools.repeat(0))"
    assert run(body, stuck=0.3) == (-signal.SIGPROF, "")


def test_a_container_has_the_limits_of_its_group_and_of_those_above(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/old\n3:cpu:/other\n0::/ci/job\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "1\n",
        "sys/fs/cgroup/ci/job/memory.max": "max\n",
        "sys/fs/cgroup/ci/memory.max": "2\n",
        "sys/fs/cgroup/memory.max": "3\n",
        "sys/fs/cgroup/other/memory.max": "4\n",
    }
    for name, text in files.items():
        write(tmp_path / name, text)
    assert list(cgroup_limits(tmp_path)) == [1, 2, 3]

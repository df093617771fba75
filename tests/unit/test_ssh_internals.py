"""The installed Paramiko still has the private parts that deploykit relies on."""

import inspect
import re
from importlib.resources import files

import paramiko
import pytest
from paramiko.agent import AgentSSH


@pytest.mark.parametrize(
    "owner, name, parameters",
    [
        (AgentSSH, "_connect", ["self", "conn"]),
        (AgentSSH, "_close", ["self"]),
        (paramiko.Transport, "_next_channel", ["self"]),
        (paramiko.Transport, "_parse_channel_open_failure", ["self", "m"]),
    ],
)
def test_paramiko_has_the_method_and_still_uses_it(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters
    assert f"self.{name}" in inspect.getsource(inspect.getmodule(owner))


def test_a_channels_senders_wait_on_a_condition_of_its_lock():
    channel = paramiko.Channel(1)
    with channel.lock:
        channel.out_buffer_cv.notify_all()  # raises unless that is its lock


def test_no_other_file_reaches_into_another_object():
    private = re.compile(r"(?<!\bself)\._[a-z]")
    sources = [it for it in files("deploykit.ssh").iterdir() if it.name.endswith(".py")]
    assert [it.name for it in sources if private.search(it.read_text())] == ["internals.py"]

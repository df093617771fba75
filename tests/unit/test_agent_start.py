"""An agent whose program never arrives in full does not stay on the host."""

from contextlib import closing
from types import SimpleNamespace

from deploykit.agent import client
from deploykit.local import LocalTransport
from deploykit.transport import in_thread


def test_an_agent_ends_if_the_link_goes_silent_within_its_program(monkeypatch):
    monkeypatch.setattr(client, "STARTUP_SECONDS", 1)
    commands = []

    def note(argv):
        commands.append(argv)
        return SimpleNamespace(send=len, receive=bytes, errors=str, close=str)

    client.Agent.start(SimpleNamespace(spawn=note), host="here", login=False)

    with closing(LocalTransport()) as transport:
        pipe = transport.spawn(commands[0])
        pipe.send(b'["<?php')

        assert in_thread(pipe.receive).result(30) == b""
        assert pipe.errors() == ""

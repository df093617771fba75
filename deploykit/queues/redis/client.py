"""Pipelined reads from one server, by way of the host."""

import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any, NamedTuple

import redis
import tenacity

from deploykit.app.client import App
from deploykit.facts import RedisServer
from deploykit.queues.redis.connection import Command, HostConnection, Word
from deploykit.queues.redis.failures import explain, is_cut_off, passes
from deploykit.transport import Transport

RESTART_SECONDS = 10  # how long a server that has answered before may stay away
SERVER_IDLE_SECONDS = 0.9  # less than any `timeout` that a server can be given
FIREWALL_IDLE_SECONDS = 120  # one that forgets a connection tells neither end


class Lua(NamedTuple):
    source: str
    keys: Sequence[bytes]
    arguments: Sequence[Word] = ()


def reading_script(name: str) -> str:
    folder = files(__package__)
    return "".join(folder.joinpath(it).read_text(encoding="utf-8") for it in ("walk.lua", name))


class Client:
    """Only for reads: a batch is sent again after a failure. One thread at a time."""

    def __init__(
        self,
        server: RedisServer,
        transport: Transport | None,  # None to have the probe relay
        patience: float = 0,
        probe: App | None = None,
        *,
        subscriber: bool = False,  # what it has missed, a new connection would not tell
    ) -> None:
        self.server = server
        self.answered = threading.Event()
        self._transport = transport
        self._patience = patience  # seconds of retrying
        self._connection = HostConnection(server, transport, probe)
        self._subscriber = subscriber
        self._used = time.monotonic()
        self._closed = False

    @property
    def can_subscribe(self) -> bool:
        return not self._connection.relayed

    def twin(self) -> "Client":
        return Client(self.server, self._transport, subscriber=True)

    def ask(self, requests: Sequence[Command | Lua]) -> list[Any]:
        """One round trip. Raises Refused."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: not self._closed and passes(error)),
            stop=tenacity.stop_after_delay(self._patience),
            wait=tenacity.wait_exponential(multiplier=0.05, max=0.5),
            reraise=True,
        )
        try:
            return retrying(self._exchange_after_rest, _commands(requests)) if requests else []
        except redis.RedisError as error:
            raise explain(self.server, error) from None

    def be_patient(self) -> None:
        self._patience = RESTART_SECONDS

    def pushed(self, *, wait: bool) -> Any:
        """A subscriber's next message, or None. Raises Refused."""
        try:
            with self._talking():
                ready = wait or self._connection.can_read()
                return self._connection.read_response() if ready else None
        except redis.RedisError as error:
            raise explain(self.server, error) from None

    def close(self) -> None:
        self._closed = True
        self._connection.disconnect()

    def _exchange_after_rest(self, commands: list[Command]) -> list[Any]:
        """The end of a connection that was idle says nothing about the server."""
        rested = self._connection.is_connected and not self._subscriber
        idle = time.monotonic() - self._used if rested else 0
        if idle > FIREWALL_IDLE_SECONDS:
            self._connection.disconnect()
        try:
            return self._exchange(commands)
        except redis.RedisError as error:
            if idle < SERVER_IDLE_SECONDS or self._closed or not is_cut_off(error):
                raise
        return self._exchange(commands)

    def _exchange(self, commands: list[Command]) -> list[Any]:
        with self._talking():
            packed = b"".join(self._connection.pack_commands(commands))
            self._connection.send_packed_command([packed])
            replies = [self._reply() for _ in commands]
        self._used = time.monotonic()
        return replies

    def _reply(self) -> Any:
        reply = self._connection.read_response()
        self.answered.set()
        return reply

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._connection.disconnect()  # or the next batch would get the rest of these replies
            if self._closed and isinstance(error, ValueError | AttributeError):
                raise redis.ConnectionError from None  # another thread took the socket away
            raise


def _commands(requests: Sequence[Command | Lua]) -> list[Command]:
    """Each batch carries a script's text once, so a restart cannot leave the server without it."""
    commands: list[Command] = []
    sent: dict[str, str] = {}
    for request in requests:
        if isinstance(request, Lua):
            source, keys, arguments = request
            call = ("EVALSHA", sent[source]) if source in sent else ("EVAL", source)
            sent[source] = sent.get(source) or hashlib.sha1(source.encode()).hexdigest()
            commands.append((*call, len(keys), *keys, *arguments))
        else:
            commands.append(request)
    return commands

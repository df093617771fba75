"""Pipelined reads from one server, by way of the host."""

import hashlib
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tenacity

from deploykit.app.client import App
from deploykit.facts import RedisServer
from deploykit.queues.redis.failures import DialFailed, Dropped, Failure, explain, passes
from deploykit.queues.redis.wires import Command, Forwarded, Probed, Word
from deploykit.transport import Transport

RESTART_SECONDS = 10  # how long a server that has answered before may stay away
SERVER_IDLE_SECONDS = 0.9  # less than any `timeout` that a server can be given
FIREWALL_IDLE_SECONDS = 120  # one that forgets a connection tells neither end


class Lua(NamedTuple):
    source: str
    keys: Sequence[bytes]
    arguments: Sequence[Word] = ()


class Client:
    """Only for reads: a batch is sent again after a failure. One thread at a time."""

    def __init__(
        self,
        server: RedisServer,
        transport: Transport,
        patience: float = 0,
        probe: App | None = None,
        *,
        subscriber: bool = False,  # what it has missed, a new connection would not tell
    ) -> None:
        self.server = server
        self.answered = threading.Event()
        self._transport = transport
        self._patience = patience  # seconds of retrying
        self._probe = probe
        self._connection: Any = Forwarded(server, transport)
        if probe and (server.on_socket or (server.tls and server.tls_on_host)):
            self._connection = Probed(server, probe)
        self._subscriber = subscriber
        self._used = time.monotonic()
        self._greeted = False
        self._closed = False
        self._ahead: tuple[list[Command], Iterator[Any]] | None = None

    @property
    def can_subscribe(self) -> bool:
        return isinstance(self._connection, Forwarded)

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
        except Failure as error:
            raise explain(self.server, error) from None

    def send_ahead(self, requests: Sequence[Command | Lua]) -> None:
        """Has the server work on the next `ask` meanwhile. Asking anything else discards that."""
        if self._greeted and self.can_subscribe and not self._ahead and requests:
            commands = _commands(requests)
            try:
                self._ahead = commands, self._connection.exchange(commands)
            except Failure:
                self._hang_up()

    def discard_ahead(self) -> None:
        self._ahead = self._ahead and ([], self._ahead[1])

    def be_patient(self) -> None:
        self._patience = RESTART_SECONDS

    def pushed(self, *, wait: bool) -> Any:
        """A subscriber's next message, or None. Raises Refused."""
        try:
            return self._connection.reply(wait=wait)
        except Failure as error:
            raise explain(self.server, error) from None

    def close(self) -> None:
        self._closed = True
        self._hang_up()

    def _exchange_after_rest(self, commands: list[Command]) -> list[Any]:
        """The end of a connection that was idle says nothing about the server."""
        idle = time.monotonic() - self._used if self._greeted and not self._subscriber else 0
        if idle > FIREWALL_IDLE_SECONDS:
            self._hang_up()
        try:
            return self._exchange(commands)
        except (Dropped, DialFailed):
            if idle < SERVER_IDLE_SECONDS or self._closed:
                raise
        return self._exchange(commands)

    def _exchange(self, commands: list[Command]) -> list[Any]:
        greeting = [] if self._greeted else _greeting(self.server)
        try:
            replies = []
            for reply in self._send(greeting + commands):
                replies.append(reply)
                self.answered.set()
        except BaseException:
            self._hang_up()  # or the next batch would get the rest of these replies
            raise
        self._greeted, self._used = True, time.monotonic()
        return replies[len(greeting) :]

    def _send(self, commands: list[Command]) -> Any:
        if self._ahead:
            (sent, replies), self._ahead = self._ahead, None
            if sent == commands:
                return replies
            deque(replies, maxlen=0)
        try:
            return self._connection.exchange(commands)
        except DialFailed as error:
            # sshd may forbid forwarding, and the host may trust an authority that we do not.
            if not (self._probe and isinstance(error.__cause__, PermissionError | ssl.SSLError)):
                raise
            self._connection = Probed(self.server, self._probe)
            return self._connection.exchange(commands)

    def _hang_up(self) -> None:
        self._greeted, self._ahead = False, None
        self._connection.disconnect()


def _greeting(server: RedisServer) -> list[Command]:
    commands: list[Command] = []
    if server.password:
        commands.append(("AUTH", *filter(None, [server.username]), server.password))
    if server.database:
        commands.append(("SELECT", server.database))
    return commands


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

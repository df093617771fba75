"""Pipelined reads from one server, by way of the host, and what to say when they fail."""

import hashlib
import socket
import ssl
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import redis
import tenacity
from redis.backoff import NoBackoff
from redis.retry import Retry

from deploykit.errors import HostLost, Refused
from deploykit.facts import RedisServer
from deploykit.transport import Transport

REPLY_SECONDS = 10
RESTART_SECONDS = 10  # how long a server that has answered before may stay away

Word = bytes | str | int
Command = tuple[Word, ...]


class Lua(NamedTuple):
    source: str
    keys: Sequence[bytes]
    arguments: Sequence[Word] = ()


class _DialFailed(redis.RedisError):
    """Carries the cause past redis-py, which would reduce it to text."""


class Client:
    """Only for reads: a batch is sent again after a failure. One thread at a time."""

    def __init__(self, server: RedisServer, transport: Transport, patience: float = 0) -> None:
        self.server = server
        self.answered = threading.Event()
        self._transport = transport
        self._patience = patience  # seconds of retrying
        self._connection: Any = _Connection(server, transport)
        self._greeted = False
        self._closed = False

    def twin(self) -> "Client":
        return Client(self.server, self._transport)

    def ask(self, requests: Sequence[Command | Lua]) -> list[Any]:
        """One round trip. Raises Refused."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: not self._closed and _passes(error)),
            stop=tenacity.stop_after_delay(self._patience),
            wait=tenacity.wait_exponential(multiplier=0.05, max=0.5),
            reraise=True,
        )
        try:
            return retrying(self._exchange, _commands(requests)) if requests else []
        except redis.RedisError as error:
            raise _explain(self.server, error) from None

    def be_patient(self) -> None:
        self._patience = RESTART_SECONDS

    def pushed(self, *, wait: bool) -> Any:
        """A subscriber's next message, or None. Raises Refused."""
        try:
            ready = wait or self._connection.can_read(0)
            return self._connection.read_response() if ready else None
        except redis.RedisError as error:
            raise _explain(self.server, error) from None

    def close(self) -> None:
        self._closed = True
        self._hang_up()

    def _exchange(self, commands: list[Command]) -> list[Any]:
        greeting = [] if self._greeted else _greeting(self.server)
        try:
            self._connection.send_packed_command(
                self._connection.pack_commands(greeting + commands)
            )
            replies = []
            for _ in greeting + commands:
                replies.append(self._connection.read_response())
                self.answered.set()
        except BaseException:
            self._hang_up()  # or the next batch would get the rest of these replies
            raise
        self._greeted = True
        return replies[len(greeting) :]

    def _hang_up(self) -> None:
        self._greeted = False
        with suppress(redis.RedisError):
            self._connection.disconnect()


class _Connection(redis.Connection):
    def __init__(self, server: RedisServer, transport: Transport) -> None:
        self._server, self._transport = server, transport
        super().__init__(  # type: ignore[no-untyped-call]
            host=server.host,
            port=server.port,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=REPLY_SECONDS,
            socket_connect_timeout=REPLY_SECONDS,
            # No handshake of redis-py's: ours travels with the first batch.
            redis_connect_func=lambda connection: connection._parser.on_connect(connection),
        )

    def _connect(self) -> socket.socket:
        server, host = self._server, self._server.host.strip("[]")
        try:
            wire = self._transport.dial(host, server.port)
            wire.settimeout(REPLY_SECONDS)
            if not server.tls:
                return wire
            with wire:  # wrapping detaches it
                return _tls(server).wrap_socket(wire, server_hostname=server.tls_name or host)
        except (OSError, ValueError, OverflowError) as error:
            raise _DialFailed from error


def _tls(server: RedisServer) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=server.tls_ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as PHP, which accepts home-made authorities
    context.check_hostname = server.tls_verify and server.tls_verify_name
    if not server.tls_verify:
        context.verify_mode = ssl.CERT_NONE
    return context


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


def _passes(error: BaseException) -> bool:
    """Whether this is how a server looks while it restarts."""
    if isinstance(error, _DialFailed):
        return isinstance(
            error.__cause__, ConnectionRefusedError | ConnectionResetError | ssl.SSLEOFError
        )
    return isinstance(error, redis.ConnectionError) and not isinstance(
        error, redis.AuthenticationError
    )


def _explain(server: RedisServer, error: redis.RedisError) -> Refused:
    where = f"Redis at {server.host}:{server.port}"
    cause = error.__cause__ if isinstance(error, _DialFailed) else error
    # Redis quotes the arguments of a command that it does not know, and AUTH's are secret.
    said = str(getattr(cause, "strerror", None) or cause).partition(", with args")[0].rstrip(". ")
    if isinstance(cause, ConnectionAbortedError):
        return HostLost(f"Cannot read {where}: {said}.", fix="Check the network, and try again.")
    if isinstance(cause, PermissionError):
        return Refused(
            f"Cannot reach {where}: {said}.",
            fix="deploykit reads the queues through the SSH connection. Set `AllowTcpForwarding "
            f"local` in sshd_config, and allow {server.host}:{server.port} in any PermitOpen "
            "there or in authorized_keys.",
        )
    if isinstance(cause, redis.AuthenticationError) or "AUTH" in said.upper().split("'"):
        what = "refused the app's password" if server.password else "wants a password"
        return Refused(
            f"{where} {what}.",
            fix="Correct REDIS_PASSWORD, and REDIS_USERNAME if it has one, in the app's .env.",
        )
    if isinstance(cause, redis.exceptions.NoPermissionError):
        return Refused(
            f"{where} does not let the app's user read the queues: {said}.",
            fix="Grant that user +@read +@scripting +select on the queues' keys.",
        )
    if isinstance(cause, ssl.SSLError):
        return Refused(
            f"TLS with {where} failed: {said}.",
            fix="Check that the port speaks TLS. If its certificate is from a private authority, "
            "name that as `cafile` in the connection's `context` in config/database.php.",
        )
    if isinstance(cause, redis.TimeoutError | TimeoutError):
        said = "it does not answer"
    return Refused(
        f"Cannot read {where}: {said}.",
        fix="Check that it is running and that the host can reach it, and check REDIS_HOST, "
        "REDIS_PORT and REDIS_DB in the app's .env.",
    )

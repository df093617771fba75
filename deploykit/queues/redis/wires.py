"""The two ways to a server: a connection that sshd forwards, or one that the probe holds."""

import base64
import re
import socket
import ssl
import uuid
from collections.abc import Iterator
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import DefaultParser
from redis.retry import Retry

from deploykit.facts import RedisServer
from deploykit.probe.client import Probe, ProbeError
from deploykit.transport import Transport

REPLY_SECONDS = 10

Word = bytes | str | int
Command = tuple[Word, ...]
_pack: Any = hiredis.pack_command


class DialFailed(redis.RedisError):
    """Carries the cause past redis-py, which would reduce it to text."""


class Forwarded(redis.Connection):
    def __init__(self, server: RedisServer, transport: Transport) -> None:
        self._server, self._transport = server, transport
        super().__init__(  # type: ignore[no-untyped-call]
            host=server.host,
            port=server.port,
            protocol=2,
            socket_read_size=1 << 18,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=REPLY_SECONDS,
            socket_connect_timeout=REPLY_SECONDS,
            # No handshake of redis-py's: ours travels with the first batch.
            redis_connect_func=lambda connection: connection._parser.on_connect(connection),
        )

    def exchange(self: Any, commands: list[Command]) -> Iterator[Any]:
        self.send_packed_command(self.pack_commands(commands))
        return (self.read_response() for _ in commands)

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
            raise DialFailed from error


class Probed:
    """PHP opens the connection as the app would, so private keys stay on the host."""

    def __init__(self, server: RedisServer, probe: Probe) -> None:
        self._server, self._probe = server, probe
        self._id, self._open = uuid.uuid4().hex, False

    def exchange(self, commands: list[Command]) -> Iterator[Any]:
        try:
            answer = self._probe.ask(
                "redis_exchange",
                str,
                id=self._id,
                address=None if self._open else _stream_address(self._server),
                tls_options=self._server.tls_options,
                seconds=REPLY_SECONDS,
                commands=base64.b64encode(b"".join(map(_pack, commands))).decode(),
                replies=len(commands),
            )
        except ProbeError as error:
            said = re.sub(r"^\w+: (\w+\(\): )?", "", " ".join(str(error).split()))
            if re.search(r"SSL|crypto|certificate", said) and "reset" not in said:
                raise DialFailed from ssl.SSLError(0, said)
            raise (redis.TimeoutError if "timed out" in said else redis.ConnectionError)(
                said
            ) from None
        self._open = True
        replies = hiredis.Reader(replyError=DefaultParser.parse_error)
        replies.feed(base64.b64decode(answer))
        for _ in commands:
            if isinstance(reply := replies.gets(), redis.RedisError):
                raise reply
            yield reply

    def disconnect(self) -> None:
        """The probe drops the old connection when it opens the next, or when it ends."""
        self._open = False


def _stream_address(server: RedisServer) -> str:
    if server.on_socket:
        return f"unix://{server.host}"
    host = server.host.strip("[]")
    return (
        f"{'tls' if server.tls else 'tcp'}://{f'[{host}]' if ':' in host else host}:{server.port}"
    )


def _tls(server: RedisServer) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=server.tls_ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as PHP, which accepts home-made authorities
    context.check_hostname = server.tls_verify and server.tls_verify_name
    if not server.tls_verify:
        context.verify_mode = ssl.CERT_NONE
    return context

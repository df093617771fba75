"""A redis-py connection that is made from the host: sshd forwards it, or the probe relays it."""

import base64
import io
import re
import socket
import ssl
import uuid
from typing import Any

import redis

from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_queues
from deploykit.facts import RedisServer
from deploykit.queues.redis.failures import DialFailed
from deploykit.transport import Transport

REPLY_SECONDS = 10

Word = bytes | str | int
Command = tuple[Word, ...]


class HostConnection(redis.Connection):
    """redis-py logs in, speaks the protocol and raises the errors. Only the socket is ours."""

    def __init__(self, server: RedisServer, transport: Transport | None, probe: App | None) -> None:
        super().__init__(
            host=server.host,
            port=0,  # so that redis-py can never reach a server from this machine
            db=server.database,
            username=server.username if server.password else None,
            password=server.password,
            protocol=2,  # old servers and proxies know no HELLO
            driver_info=None,  # announcing the library would cost a round trip
            socket_timeout=REPLY_SECONDS,
            socket_read_size=1 << 18,
        )
        self.server, self.transport, self.probe = server, transport, probe
        only_from_php = server.on_socket or (server.tls and server.tls_on_host)
        self.relayed = bool(probe and (only_from_php or not transport))
        self.relay_id = uuid.uuid4().hex

    def can_read(self, timeout: float = 0) -> bool:
        """A relay gives only what it was asked for."""
        return not self.relayed and super().can_read(timeout)

    def _connect(self) -> Any:
        """The abstract method by which each of redis-py's kinds of connection gives its socket."""
        try:
            if self.transport and not self.relayed:
                return _forward(self.server, self.transport)
        except (OSError, ValueError, OverflowError) as error:
            # sshd may forbid forwarding, and the host may trust an authority that we do not.
            if not (self.probe and isinstance(error, PermissionError | ssl.SSLError)):
                raise DialFailed from error
            self.relayed = True
        assert self.probe
        return _Relay(self.server, self.probe, self.relay_id)


def _forward(server: RedisServer, transport: Transport) -> socket.socket:
    host = server.host.strip("[]")
    wire = transport.dial(host, server.port)
    wire.settimeout(REPLY_SECONDS)
    if not server.tls:
        return wire
    with wire:  # wrapping detaches it
        return _trust(server).wrap_socket(wire, server_hostname=server.tls_name or host)


def _trust(server: RedisServer) -> ssl.SSLContext:
    """As PHP has it. redis-py's own would accept every public authority beside the app's."""
    context = ssl.create_default_context(cadata=server.tls_ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # PHP accepts home-made authorities
    context.check_hostname = server.tls_verify and server.tls_verify_name
    if not server.tls_verify:
        context.verify_mode = ssl.CERT_NONE
    return context


class _Relay:
    """Stands in for a socket. PHP connects as the app would, so private keys stay on the host."""

    def __init__(self, server: RedisServer, probe: App, name: str) -> None:
        self._server, self._probe, self._name = server, probe, name
        self._open = False
        self._commands, self._replies = b"", io.BytesIO()

    def sendall(self, data: bytes) -> None:
        self._commands += data

    def recv_into(self, buffer: bytearray) -> int:
        if commands := self._commands:
            self._commands = b""
            self._replies = io.BytesIO(self._exchange(commands))
        return self._replies.readinto(buffer)

    def shutdown(self, how: int) -> None:
        """The probe drops its connection when it opens the next of that name, or when it ends."""

    def close(self) -> None:
        self._replies = io.BytesIO()

    def _exchange(self, commands: bytes) -> bytes:
        try:
            answer = self._probe.answer(
                about_queues.redis_exchange(
                    id=self._name,
                    address=None if self._open else _stream_address(self._server),
                    tls_options=self._server.tls_options,
                    seconds=REPLY_SECONDS,
                    commands=base64.b64encode(commands).decode(),
                )
            )
        except ProbeError as error:
            said = re.sub(r"^\w+: (\w+\(\): )?", "", " ".join(str(error).split()))
            if re.search(r"SSL|crypto|certificate", said) and "reset" not in said:
                raise DialFailed from ssl.SSLError(0, said)
            raise (TimeoutError() if "timed out" in said else OSError(0, said)) from None
        self._open = True
        return base64.b64decode(answer)


def _stream_address(server: RedisServer) -> str:
    if server.on_socket:
        return f"unix://{server.host}"
    host = server.host.strip("[]")
    return (
        f"{'tls' if server.tls else 'tcp'}://{f'[{host}]' if ':' in host else host}:{server.port}"
    )

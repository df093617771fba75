"""The two ways to a server: a connection that sshd forwards, or one that the probe holds."""

import base64
import re
import socket
import ssl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import hiredis

from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_queues
from deploykit.facts import RedisServer
from deploykit.queues.redis.failures import Denied, DialFailed, Dropped, Failure, Silent
from deploykit.transport import Transport

REPLY_SECONDS = 10

Word = bytes | str | int
Command = tuple[Word, ...]
_pack: Any = hiredis.pack_command


class Forwarded:
    """hiredis speaks the protocol. A client library would add a tenth of a second of imports."""

    def __init__(self, server: RedisServer, transport: Transport) -> None:
        self._server, self._transport = server, transport
        self._wire: socket.socket | None = None
        self._buffer: Any = bytearray(1 << 18)

    def exchange(self, commands: list[Command]) -> Iterator[Any]:
        """Sends them now. Their replies are read as they are asked for."""
        if not self._wire:
            self._wire, self._replies = self._connect(), _parser()
        with self._using(REPLY_SECONDS) as wire:
            wire.sendall(b"".join(map(_pack, commands)))
        return (self.reply(wait=True) for _ in commands)

    def reply(self, *, wait: bool) -> Any:
        """Without `wait`, None if there is none yet."""
        with (
            self._using(REPLY_SECONDS if wait else 0) as wire,
            suppress(BlockingIOError, ssl.SSLWantReadError),
        ):
            while (reply := _next(self._replies)) is False:
                if not (size := wire.recv_into(self._buffer)):
                    raise Dropped("it closed the connection")
                self._replies.feed(self._buffer, 0, size)
            return reply
        return None

    def disconnect(self) -> None:
        if wire := self._wire:
            self._wire = None
            with wire, suppress(OSError):
                wire.shutdown(socket.SHUT_RDWR)  # ends a read in another thread too

    @contextmanager
    def _using(self, seconds: float) -> Iterator[socket.socket]:
        if not (wire := self._wire):
            raise Dropped("the connection is closed")
        try:
            wire.settimeout(seconds)
            yield wire
        except TimeoutError:
            raise Silent from None
        except (OSError, ValueError) as error:  # TLS raises the latter once it is closed
            raise Dropped(getattr(error, "strerror", None) or error) from None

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

    def __init__(self, server: RedisServer, probe: App) -> None:
        self._server, self._probe = server, probe
        self._id, self._open = uuid.uuid4().hex, False

    def exchange(self, commands: list[Command]) -> Iterator[Any]:
        try:
            answer = self._probe.answer(
                about_queues.redis_exchange(
                    id=self._id,
                    address=None if self._open else _stream_address(self._server),
                    tls_options=self._server.tls_options,
                    seconds=REPLY_SECONDS,
                    commands=base64.b64encode(b"".join(map(_pack, commands))).decode(),
                    replies=len(commands),
                )
            )
        except ProbeError as error:
            said = re.sub(r"^\w+: (\w+\(\): )?", "", " ".join(str(error).split()))
            if re.search(r"SSL|crypto|certificate", said) and "reset" not in said:
                raise DialFailed from ssl.SSLError(0, said)
            raise (Silent if "timed out" in said else Dropped)(said) from None
        self._open = True
        replies = _parser()
        replies.feed(base64.b64decode(answer))
        for _ in commands:
            yield _next(replies)

    def disconnect(self) -> None:
        """The probe drops the old connection when it opens the next, or when it ends."""
        self._open = False


def _parser() -> hiredis.Reader:
    return hiredis.Reader(replyError=Denied)


def _next(replies: hiredis.Reader) -> Any:
    """False if it has not all arrived."""
    try:
        reply = replies.gets()
    except hiredis.ProtocolError:
        raise Failure("what answers there is not Redis") from None
    if isinstance(reply, Denied):
        raise reply
    return reply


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

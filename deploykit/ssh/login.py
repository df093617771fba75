"""From a target to a link: the wire, the handshake, and what to say when either fails."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import fabric
import paramiko
import tenacity

from deploykit.errors import HostLost, Refused
from deploykit.ssh.config import Target
from deploykit.ssh.hostkeys import KnownHost
from deploykit.ssh.identities import SIGN_SECONDS, HungUp, Keyring
from deploykit.ssh.internals import SshTransport
from deploykit.ssh.link import LINK_ERRORS, Link, deadline
from deploykit.ssh.wire import Wire

ATTEMPTS = 4

# Without a handler, Python prints the tracebacks that Paramiko logs from its own thread.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Passing(HostLost):
    """A failure that may be over in a moment: sshd is restarting, or is shedding logins."""


def log_in(
    target: Target, open_wire: Callable[[], Wire], *, compress: bool, forward_agent: bool
) -> Link:
    known = KnownHost(target)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Passing),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.2) + tenacity.wait_random(0, 0.2),
        reraise=True,
    )

    def attempt() -> Link:
        try:
            wire = open_wire()
        except OSError as error:
            raise _unreachable(target, error) from None
        connection = _shake_hands(target, wire, known, keys, compress)
        return Link(target, connection, wire.hang_up, forward_agent)

    with closing(Keyring(target)) as keys:
        while True:  # each turn uses up a key or more
            with suppress(HungUp):
                return retrying(attempt)


def _shake_hands(
    target: Target, wire: Wire, known: KnownHost, keys: Keyring, compress: bool
) -> Any:
    late = threading.Event()

    def give_up() -> None:
        late.set()
        wire.hang_up()

    class Steps:
        """Paramiko's hooks, in the order that it calls them."""

        def transport(self, *arguments: Any, **options: Any) -> Any:
            transport = SshTransport(*arguments, rank=known.rank, **options)
            transport.default_window_size = 8 << 20  # so that a page of jobs takes one round trip
            return transport

        def authenticate(self, transport: Any) -> None:
            timer.cancel()  # each key has a limit of its own
            keys.authenticate(transport)

    steps = Steps()
    connection = fabric.Connection(
        target.host,
        user=target.user,
        port=target.port,
        config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
        connect_kwargs={
            "sock": wire.socket,
            "compress": compress,
            "transport_factory": steps.transport,
            "auth_strategy": steps,
            "banner_timeout": target.timeout + 1,
            "auth_timeout": SIGN_SECONDS,
        },
    )
    connection.client.set_missing_host_key_policy(known)
    with ExitStack() as undo:
        undo.callback(wire.socket.close)
        undo.callback(connection.client.close)
        undo.callback(wire.hang_up)
        try:
            with deadline(target.timeout, give_up) as timer:
                connection.open()
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise Refused(
                f"Cannot agree on encryption with {target.name}: {error}.",
                fix="Let its sshd offer curve25519 or ECDH, AES, and an Ed25519, ECDSA or RSA key.",
            ) from None
        except LINK_ERRORS as error:
            cause = TimeoutError() if late.is_set() or type(error) is TimeoutError else EOFError()
            raise _unreachable(target, cause, wire.proxy_errors()) from None
        undo.pop_all()
    return connection


def _unreachable(target: Target, error: Exception, output: str = "") -> HostLost:
    fix = f"Check that the host is up and that `{target.command}` works."
    passing = isinstance(error, EOFError | ConnectionRefusedError | ConnectionResetError)
    why = getattr(error, "strerror", None) or str(error)
    if isinstance(error, TimeoutError):
        why = f"no answer in {target.timeout:g}s"
    elif isinstance(error, EOFError):
        why = "the connection ended before the SSH login did"
    elif isinstance(error, socket.gaierror):
        passing = error.errno == socket.EAI_AGAIN
        why = f"its name cannot be resolved ({why})"
        fix = "Check its spelling in the playbook, and its HostName in your ssh config."
    elif isinstance(error, PermissionError) and target.jump:
        fix = (
            f"Allow it with AllowTcpForwarding and PermitOpen in sshd_config on {target.jump.name}."
        )
    way = f" through {target.jump.name}" if target.jump else ""
    way += " through its ProxyCommand" if target.proxy_command else ""
    cause = f"Cannot reach {target.name} ({target.host}, port {target.port}){way}: {why}."
    return (_Passing if passing else HostLost)(cause, fix=fix, output=output)

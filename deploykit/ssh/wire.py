"""What carries an SSH connection. It can be opened before Paramiko is imported."""

import os
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from deploykit.ssh.config import Target
from deploykit.transport import Outputs, Transport, in_background


class Wire:
    """The bytes under one SSH connection: TCP, a jump host's channel or a ProxyCommand."""

    def __init__(self, target: Target, jump: Transport | None) -> None:
        self.proxy_errors: Callable[[], str] = str
        self._proxy: subprocess.Popen[bytes] | None = None
        if jump:
            self.socket = jump.dial(target.host, target.port)
        elif target.proxy_command:
            self.socket = self._start_proxy(target.proxy_command)
        else:
            self.socket = socket.create_connection((target.host, target.port), target.timeout)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def hang_up(self) -> None:
        shut(self.socket)
        if self._proxy:
            self._proxy.terminate()

    def _start_proxy(self, command: str) -> socket.socket:
        """Paramiko's ProxyCommand uses no shell, and would die of our Ctrl-C."""
        near, far = socket.socketpair()
        with far:
            self._proxy = subprocess.Popen(
                [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"],
                bufsize=0,
                stdin=far.fileno(),
                stdout=far.fileno(),
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        assert self._proxy.stderr
        said = Outputs(bytes, partial(self._proxy.stderr.read, 4096))
        self.proxy_errors = lambda: (said.receive(), said.errors())[1].strip()
        in_background(self._proxy.wait)
        return near


def shut(connection: socket.socket) -> None:
    """Unlike closing it, this wakes the threads that are blocked on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

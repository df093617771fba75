"""One SSH connection that is logged in. It uses raw channels, as `run` is slow and not binary."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import paramiko

from deploykit.errors import HostLost, Refused
from deploykit.session import Session, Terminal
from deploykit.shell import for_any_shell
from deploykit.ssh.config import Target
from deploykit.ssh.identities import connect_to_agent
from deploykit.ssh.internals import wake_senders
from deploykit.ssh.wire import shut
from deploykit.transport import Outputs, Pipe, in_background, in_thread

SPAWN_SECONDS = 30  # the first session waits for the host's login scripts
IDLE_SECONDS = 30  # a router may forget a connection at which nobody types
CHUNK = 1 << 18
LINK_ERRORS = (paramiko.SSHException, OSError, EOFError)


class Link:
    """A Transport over SSH."""

    def __init__(
        self, target: Target, connection: Any, hang_up: Callable[[], None], forward_agent: bool
    ) -> None:
        self._target = target
        self._connection = connection  # Fabric's, whose client closes when it is collected
        self._ssh = connection.transport
        self._hang_up = hang_up
        self._agent = target.agent_to_forward if forward_agent else None

    @property
    def alive(self) -> bool:
        return bool(self._ssh.is_active())

    def spawn(self, argv: Sequence[str]) -> Pipe:
        return _ChannelPipe(self._start(argv, None))

    def attach(self, argv: Sequence[str], terminal: Terminal | None) -> Session:
        self._ssh.set_keepalive(IDLE_SECONDS)
        return _ChannelSession(self._start(argv, terminal))

    def _start(self, argv: Sequence[str], terminal: Terminal | None) -> Any:
        name = self._target.name
        try:
            with deadline(SPAWN_SECONDS, self.close):
                channel = self._ssh.open_session()
                if self._agent:
                    channel.request_forward_agent(partial(in_background, self._serve_agent))
                if terminal:
                    channel.get_pty(*terminal)
                channel.exec_command(for_any_shell(argv))
        except LINK_ERRORS:
            if self.alive:
                raise Refused(
                    f"{name} let us log in, but will not run a command.",
                    fix=f"Check that `{self._target.command} true` works, and sshd's MaxSessions.",
                ) from None
            raise HostLost(
                f"The connection to {name} was lost.",
                fix=f"Check that `{self._target.command}` works, then try again.",
            ) from None
        return channel

    def dial(self, host: str, port: int) -> socket.socket:
        name = self._target.name
        try:
            channel = self._ssh.open_channel(
                "direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=self._target.timeout
            )
        except LINK_ERRORS as error:
            if not self.alive:
                raise ConnectionAbortedError(f"the connection to {name} was lost") from None
            if self._ssh.was_forbidden():
                raise PermissionError(f"sshd on {name} forbids TCP forwarding") from None
            if "Timeout" in str(error):
                raise TimeoutError(f"{name} got no answer from it") from None
            raise ConnectionRefusedError(f"{name} could not connect to it") from None
        # A channel is not enough of a socket for redis-py or for TLS.
        near, far = socket.socketpair()
        in_background(_splice, channel, far)
        return near

    def close(self) -> None:
        self._hang_up()
        self._ssh.close()

    def _serve_agent(self, channel: Any) -> None:
        assert self._agent
        try:
            agent = connect_to_agent(self._agent)
        except OSError:
            with suppress(*LINK_ERRORS):
                channel.close()
        else:
            agent.settimeout(None)
            _splice(channel, agent)


class _ChannelPipe(Outputs):
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        super().__init__(partial(_read, channel.recv), partial(_read, channel.recv_stderr))

    def send(self, data: bytes) -> None:
        with self._sending:
            if self.closed:
                raise BrokenPipeError("the pipe is closed")
            _write(self._channel, data)

    def close(self) -> None:
        super().close()
        in_background(self._end_input)  # even this much can block on a silent link

    def _end_input(self) -> None:
        with suppress(*LINK_ERRORS):
            self._channel.shutdown_write()
        wake_senders(self._channel)


class _ChannelSession:
    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def read(self) -> bytes:
        return _read(self._channel.recv)

    def read_errors(self) -> bytes:
        return _read(self._channel.recv_stderr)

    def write(self, data: bytes) -> None:
        _write(self._channel, data)

    def end_input(self) -> None:
        with suppress(*LINK_ERRORS):
            self._channel.shutdown_write()

    def resize(self, terminal: Terminal) -> None:
        # From a signal handler, which must not wait for a lock that its own thread may hold.
        in_thread(self._channel.resize_pty, terminal.columns, terminal.rows)

    def status(self) -> int | None:
        status: int = self._channel.recv_exit_status()
        return status if status >= 0 else None


@contextmanager
def deadline(seconds: float, give_up: Callable[[], None]) -> Iterator[threading.Timer]:
    """Paramiko has waits with no limit, which only closing the connection ends."""
    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield timer
    finally:
        timer.cancel()


def _read(receive: Callable[[int], bytes]) -> bytes:
    try:
        return receive(CHUNK)
    except LINK_ERRORS:
        return b""


def _write(channel: Any, data: bytes) -> None:
    """Paramiko's `sendall` copies in quadratic time, and spins once the input has been ended."""
    done = 0
    try:
        while done < len(data):
            sent = channel.send(data[done : done + (1 << 15)])
            if not sent or not channel.transport.is_active():
                raise EOFError
            done += sent
    except LINK_ERRORS:
        raise BrokenPipeError("the process or the connection is gone") from None


def _splice(channel: Any, local: socket.socket) -> None:
    """Carries bytes both ways until either end closes."""

    def outwards() -> None:
        with suppress(OSError):
            while data := local.recv(CHUNK):
                _write(channel, data)
        with suppress(*LINK_ERRORS):
            channel.close()

    with local:
        sender = in_background(outwards)
        with suppress(OSError):
            while data := _read(channel.recv):
                local.sendall(data)
        shut(local)
        sender.join()

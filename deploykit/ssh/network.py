"""All the SSH connections of one run.

Paramiko is imported late: that takes about as long as the round trip that opens a connection.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Self

from deploykit.errors import HostLost, Refused
from deploykit.ssh.config import Target, resolve
from deploykit.ssh.wire import Wire
from deploykit.transport import Transport, in_thread

if TYPE_CHECKING:
    from deploykit.ssh.link import Link

LOGINS_AT_ONCE = 8  # that may pass through one sshd, which starts dropping them at 10


class Network:
    def __init__(self, ssh_config: Path | None = None, forward_agent: bool = False) -> None:
        self._ssh_config = ssh_config
        self._forward_agent = forward_agent
        self._logins: dict[tuple[str, int] | None, threading.Semaphore] = {}
        self._lock = threading.Lock()
        self._jumps: dict[Target, Future[Link]] = {}
        self._ahead: dict[str, Future[Transport]] = {}
        self._closers: list[Callable[[], None]] = []
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self, destination: str) -> Transport:
        """A new connection. Any thread may call it. Raises HostLost or Refused."""
        ahead = self._ahead.pop(destination, None)
        return ahead.result() if ahead else self._connect(destination)

    def connect_ahead(self, destinations: Iterable[str]) -> None:
        """Starts the logins that `connect` will be asked for."""
        self._ahead |= {it: in_thread(self._connect, it) for it in set(destinations)}

    def _connect(self, destination: str) -> Transport:
        target = resolve(destination, self._ssh_config)
        if self._forward_agent:
            _require_agent(target)
        try:
            return self._log_in(target, is_jump=False)
        except Refused as refusal:
            from deploykit.ssh.hostkeys import WrongHost

            is_down = isinstance(refusal, HostLost) and not target.proxy_command
            if not (is_down or isinstance(refusal, WrongHost)):
                refusal.fix += f"\n{target.way_round}"
            raise

    def close(self) -> None:
        """Ends every connection, and the logins that are under way."""
        with self._lock:
            self._closed = True
            closers, self._closers = self._closers, []
        for close in reversed(closers):
            close()

    def _log_in(self, target: Target, *, is_jump: bool) -> "Link":
        jump = self._jump(target.jump) if target.jump else None

        def open_wire() -> Wire:
            self._require_open(target)
            wire = Wire(target, jump)
            self._adopt(target, wire.hang_up)
            return wire

        server = None if jump or target.proxy_command else (target.host, target.port)
        with self._logins.setdefault(server, threading.Semaphore(LOGINS_AT_ONCE)):
            first = [in_thread(open_wire)]
            from deploykit.ssh.login import log_in

            link = log_in(
                target,
                lambda: first.pop().result() if first else open_wire(),
                compress=not is_jump,  # what a jump host carries is already encrypted
                forward_agent=self._forward_agent and not is_jump,
            )
        self._adopt(target, link.close)
        return link

    def _jump(self, target: Target) -> "Link":
        """Hosts share one login to a jump host, and those that waited for it share its failure."""
        with self._lock:
            shared = self._jumps.get(target)
            if shared and shared.done() and (shared.exception() or not shared.result().alive):
                shared = None
            mine = shared is None
            shared = self._jumps[target] = shared or Future()
        if mine:
            try:
                shared.set_result(self._log_in(target, is_jump=True))
            except BaseException as error:
                shared.set_exception(error)
        return shared.result()

    def _adopt(self, target: Target, close: Callable[[], None]) -> None:
        with self._lock:
            self._closers.append(close)
        self._require_open(target)

    def _require_open(self, target: Target) -> None:
        if self._closed:
            self.close()
            raise HostLost(f"The login to {target.name} was called off.", fix="Try again.")


def _require_agent(target: Target) -> None:
    from deploykit.ssh.identities import connect_to_agent

    try:
        connect_to_agent(target.agent_to_forward or "").close()
    except OSError:
        raise Refused(
            f"forward_agent is set, but there is no SSH agent to forward to {target.name}.",
            fix="Run `eval $(ssh-agent); ssh-add`, or drop forward_agent from the playbook.",
        ) from None

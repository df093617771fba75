"""Every use of what Paramiko keeps private. A test checks that the installed one still has it."""

import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

import paramiko
from paramiko.agent import AgentSSH


class AgentOnSocket(AgentSSH):  # type: ignore[misc]
    """An SSH agent of our choice. Paramiko's own class knows only SSH_AUTH_SOCK."""

    def connect(self, agent: socket.socket) -> None:
        self._connect(agent)

    def close(self) -> None:
        self._close()


class SshTransport(paramiko.Transport):  # type: ignore[misc]
    """Offers what OpenSSH does, and tells why sshd refused a channel.

    Paramiko keeps one reason, for whoever asks first.
    """

    def __init__(self, *arguments: Any, rank: Callable[[str], Any], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._rank = rank
        # One method has two names, and Paramiko knows only the one from before the standard.
        older = self._kex_info["curve25519-sha256@libssh.org"]
        self._kex_info: dict[str, Any] = self._kex_info | {"curve25519-sha256": older}
        self._preferred_kex: tuple[str, ...] = (*self._preferred_kex, "curve25519-sha256")
        self._opened = threading.local()
        self._refusals: dict[int, int] = {}

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        """Paramiko would always ask for a host's plain key before its certificate."""
        return tuple(sorted(super().preferred_keys, key=self._rank))

    def was_forbidden(self) -> bool:
        """Whether the last channel that this thread asked for is one that sshd does not allow."""
        reason = self._refusals.pop(self._opened.channel, None)
        return bool(reason == paramiko.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED)

    def _next_channel(self) -> Any:
        self._opened.channel = super()._next_channel()
        return self._opened.channel

    def _parse_channel_open_failure(self, message: Any) -> None:
        channel, reason = struct.unpack_from(">II", message.get_remainder())
        self._refusals[channel] = reason
        super()._parse_channel_open_failure(message)


def wake_senders(channel: Any) -> None:
    """Those that wait for room, which the end of the channel's input does not wake."""
    with channel.lock:
        channel.out_buffer_cv.notify_all()

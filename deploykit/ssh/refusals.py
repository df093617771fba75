"""Why sshd refused a channel. Paramiko keeps one reason, for whichever thread asks first."""

import struct
import threading
from typing import Any

import paramiko


class RefusalsKeptApart(paramiko.Transport):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._opened = threading.local()
        self._refusals: dict[int, int] = {}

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

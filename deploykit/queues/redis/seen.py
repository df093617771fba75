"""Recognising a job after it has moved, in eight bytes of memory for each."""

from collections import defaultdict
from typing import Any

import msgspec


class _Job(msgspec.Struct, gc=False):
    uuid: str | int | None = None
    id: str | int | None = None
    job: str | None = None
    data: Any = None
    attempts: Any = 0


_decode = msgspec.json.Decoder(_Job).decode
_encode = msgspec.json.Encoder(order="sorted").encode
_IN_LIST, _IN_SET = b"l", b"s"


class Seen:
    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)

    def has(self, queue: bytes, payload: bytes) -> bool:
        bucket, mark, _ = self._locate(queue, payload)
        return mark in bucket

    def keep_new(self, queue: bytes, payloads: list[bytes], *, in_list: bool) -> list[bytes]:
        """Those that were not seen before, which from now on are."""
        new = []
        for payload in payloads:
            bucket, mark, attempted = self._locate(queue, payload)
            if mark in bucket:
                # Lists are read by position. A job that no worker has had, and that was never
                # delayed, cannot come up twice: this is a second copy, and it will run too.
                if in_list and not attempted and mark + _IN_SET not in bucket:
                    new.append(payload)
            else:
                bucket += mark + (_IN_LIST if in_list else _IN_SET)
                new.append(payload)
        return new

    def _locate(self, queue: bytes, payload: bytes) -> tuple[bytearray, bytes, bool]:
        """Reserving a job encodes it afresh, so its bytes do not identify it."""
        identity: object = payload
        attempted = False
        try:
            job = _decode(payload)
            command = job.data.get("command") if isinstance(job.data, dict) else None
            if job.uuid or job.id:
                body = command if isinstance(command, str) else _encode(job.data)
                identity, attempted = (job.uuid, job.id, job.job, body), bool(job.attempts)
        except (ValueError, RecursionError):
            pass
        number = hash((queue, identity))
        mark = number.to_bytes(8, signed=True)[:7]
        return self._buckets[number & 0x3FFF], mark, attempted

"""Recognising a job after it has moved, in eight bytes of memory for each."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from deploykit.audit.envelopes import read_heads
from deploykit.facts import Head

Jobs = tuple[list[bytes], list[Head | None]]

_WORTH_AN_INDEX = 500  # jobs looked up at once


class _Job(msgspec.Struct, gc=False):
    uuid: str | int | None = None
    id: str | int | None = None
    job: str | None = None
    data: Any = None
    attempts: Any = 0


_decode = msgspec.json.Decoder(_Job).decode
_encode = msgspec.json.Encoder(order="sorted").encode
_IN_LIST, _IN_SET = b"l", b"s"


class Buckets(defaultdict[int, bytearray]):
    def __init__(self) -> None:
        super().__init__(bytearray)


class Seen:
    """The jobs of one queue. Queues can share their buckets, so that these fill well."""

    def __init__(self, queue: bytes = b"", buckets: Buckets | None = None) -> None:
        self._salt, self._buckets = hash(queue), Buckets() if buckets is None else buckets
        self._unsorted = array("q")  # most jobs are never looked up, so they wait here
        self._any_in_sets = False

    def has(self, payload: bytes) -> bool:
        [number], _ = _identify([payload], read_heads([payload]))
        bucket, mark = self._locate(number)
        return mark in bucket or number in self._unsorted

    def note(self, payloads: list[bytes]) -> Jobs:
        """For jobs that are known to be new."""
        heads = read_heads(payloads)
        self._unsorted.fromlist(_identify(payloads, heads)[0])
        return payloads, heads

    def keep_new(self, payloads: list[bytes], *, in_list: bool) -> Jobs:
        """Those that were not seen before, which from now on are."""
        heads = read_heads(payloads)
        numbers, attempted = _identify(payloads, heads)
        # Lists are read by position. A job that no worker has had, and that was never delayed,
        # cannot come up twice: if it has been seen, this is a second copy, and it will run too.
        if in_list and not attempted and not self._met_in_a_set(numbers):
            self._unsorted.fromlist(numbers)
            return payloads, heads
        self._index(numbers)
        self._any_in_sets |= bool(payloads) and not in_list
        new = []
        for at, number in enumerate(numbers):
            bucket, mark = self._locate(number)
            if mark not in bucket:
                bucket += mark + (_IN_LIST if in_list else _IN_SET)
                new.append(at)
            elif in_list and at not in attempted and mark + _IN_SET not in bucket:
                new.append(at)
        return [payloads[at] for at in new], [heads[at] for at in new]

    def _met_in_a_set(self, numbers: list[int]) -> bool:
        places = map(self._locate, numbers)
        return self._any_in_sets and any(mark + _IN_SET in bucket for bucket, mark in places)

    def _index(self, wanted: list[int]) -> None:
        """Puts at least these in their buckets, if they have been seen."""
        if len(wanted) < _WORTH_AN_INDEX:
            found: Any = set(wanted).intersection(self._unsorted) if wanted else ()
        else:
            found, self._unsorted = self._unsorted, array("q")
        for bucket, mark in map(self._locate, found):
            if mark not in bucket:
                bucket += mark + _IN_LIST

    def _locate(self, number: int) -> tuple[bytearray, bytes]:
        number ^= self._salt
        return self._buckets[number & 0x3FFF], number.to_bytes(8, "big", signed=True)[:7]


def _identify(payloads: list[bytes], heads: Sequence[Head | None]) -> tuple[list[int], set[int]]:
    """A number for each job, which reserving it does not change, and the places of those tried."""
    numbers = [
        hash((head.uuid, head.id, head.job, head.data.command))
        if head is not None and head.uuid and not head.attempts
        else 0
        for head in heads
    ]
    attempted = set()
    for at in () if all(numbers) else range(len(numbers)):
        if not numbers[at]:
            numbers[at], was_tried = _identify_unusual(payloads[at])
            attempted.update([at] * was_tried)
    return numbers, attempted


def _identify_unusual(payload: bytes) -> tuple[int, bool]:
    try:
        job = _decode(payload)
        command = job.data.get("command") if isinstance(job.data, dict) else None
        if job.uuid or job.id:
            body = command if isinstance(command, str) else _encode(job.data)
            return hash((job.uuid, job.id, job.job, body)), bool(job.attempts)
    except (ValueError, RecursionError):
        pass
    return hash(payload), False

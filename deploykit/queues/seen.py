"""Recognising a job after it has moved, in eight bytes of memory for each."""

import json
from array import array
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from typing import Any, Literal
from zlib import crc32

import msgspec

from deploykit.audit.payloads.envelopes import OBJECT_HANDLER
from deploykit.facts import JobState, Page

Job = bytes | int  # as it is stored, or only its number if a sieve has kept it back

_WORTH_AN_INDEX = 500  # jobs looked up at once


class _Data(msgspec.Struct, gc=False):
    command: msgspec.Raw


class _Usual(msgspec.Struct, gc=False):
    """A job that holds an object, and that no worker has had."""

    uuid: str
    job: Literal["Illuminate\\Queue\\CallQueuedHandler@call"]
    data: _Data
    id: str | None = None
    attempts: Literal[0] = 0


class _Job(msgspec.Struct, gc=False):
    uuid: str | int | None = None
    id: str | int | None = None
    job: str | None = None
    data: Any = None
    attempts: Any = 0


_decode_usual = msgspec.json.Decoder(_Usual).decode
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
        self._unsorted = array("q")  # of hashes; most are never looked up, so they wait here
        self._any_in_sets = False

    def has(self, payload: bytes) -> bool:
        numbers, attempted = _identify([payload])
        return any(self._holds(it) or it in self._unsorted for it in attempted.get(0, numbers))

    def note(self, jobs: list[Job]) -> list[Job]:
        """For jobs that are known to be new."""
        self._unsorted.fromlist(numbers_of(jobs))
        return jobs

    def keep_new(self, jobs: list[Job], *, in_list: bool) -> list[Job]:
        """Those that were not seen before, which from now on are."""
        numbers, attempted = _identify(jobs)
        # Lists are read by position. A job that no worker has had, and that was never delayed,
        # cannot come up twice: if it has been seen, this is a second copy, and it will run too.
        if in_list and not attempted and not self._met_in_a_set(numbers):
            self._unsorted.fromlist(numbers)
            return jobs
        self._index([*numbers, *chain.from_iterable(attempted.values())])
        for at, former in attempted.items():
            numbers[at] = next(filter(self._holds, former), numbers[at])
        self._any_in_sets |= bool(jobs) and not in_list
        new = []
        for at, number in enumerate(numbers):
            bucket, mark = self._locate(number)
            if mark not in bucket:
                bucket += mark + (_IN_LIST if in_list else _IN_SET)
                new.append(at)
            elif in_list and at not in attempted and mark + _IN_SET not in bucket:
                new.append(at)
        return [jobs[at] for at in new]

    def _holds(self, number: int) -> bool:
        bucket, mark = self._locate(number)
        return mark in bucket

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


def page_of(queue: str, state: JobState, jobs: list[Job]) -> Page:
    payloads = [job for job in jobs if type(job) is bytes]
    return Page(queue, state, payloads, len(jobs) - len(payloads))


def numbers_of(jobs: list[Job]) -> list[int]:
    return _identify(jobs)[0]


def _identify(jobs: list[Job]) -> tuple[list[int], dict[int, list[int]]]:
    """A number for each job. For each that was tried, by place, all that it may have had before."""
    numbers: list[Any] = jobs.copy()
    attempted = {}
    for at in [at for at, job in enumerate(jobs) if type(job) is bytes]:
        try:
            job = _decode_usual(numbers[at])
            numbers[at] = _number(job.uuid, job.id or "", memoryview(job.data.command)[1:-1])
        except (ValueError, RecursionError):
            possible, was_tried = _identify_unusual(numbers[at])
            numbers[at] = possible[0]
            if was_tried:
                attempted[at] = possible
    return numbers, attempted


def _identify_unusual(payload: bytes) -> tuple[list[int], bool]:
    with suppress(ValueError, RecursionError):
        job = _decode(payload)
        command = job.data.get("command") if isinstance(job.data, dict) else None
        if job.uuid or job.id:
            bodies = _spellings(command) if isinstance(command, str) else [_encode(job.data)]
            uuid, id_ = str(job.uuid or job.id), str(job.id or "")
            id_ += "" if job.job == OBJECT_HANDLER else f" {job.job}"
            return [_number(uuid, id_, it[1:-1]) for it in bodies], bool(job.attempts)
    return [hash(payload)], False


def _number(uuid: str, id_: str, command: bytes | memoryview) -> int:
    """As a host's sieve has it, in the 64 bits of a PHP integer."""
    name = uuid.encode()
    number = crc32(name + id_.encode()) << 32 | crc32(name[::-1]) ^ crc32(command)
    return number - (number >> 63 << 64)


def _spellings(command: str) -> list[bytes]:
    """Each way that a producer may have put it in JSON. Reserving a job spells it anew."""
    spellings = [plain := _encode(command)]
    if not command.isascii():  # PHP has JSON_UNESCAPED_UNICODE, or not
        spellings = [
            plain.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029"),
            json.dumps(command).encode().replace(rb"\u007f", b"\x7f"),
        ]
    if "/" in command:
        spellings += [it.replace(b"/", rb"\/") for it in spellings]
    return spellings

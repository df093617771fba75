"""Finds the signatures of a job's closures without parsing it."""

import re
from typing import NamedTuple

import msgspec

_SIGNED = re.compile(rb'Signed":2:\{s:12:"serializable";s:(\d{1,9}):"')
_HASH = re.compile(rb'";s:4:"hash";s:44:"([^"]{44})";')


class Signature(NamedTuple):
    serialized: bytes
    hash: bytes | None  # None for a closure that was queued by an app with no key


class _Data(msgspec.Struct, gc=False):
    command: str


class _Job(msgspec.Struct, gc=False):
    data: _Data


_decode = msgspec.json.Decoder(_Job).decode


def signatures_in(job: bytes) -> list[Signature]:
    """Of a job that the sorter has matched. Text that only looks like one gives a false one."""
    command, found, at = _decode(job).data.command.encode(), [], 0
    while start := _SIGNED.search(command, at):
        at = start.end() + int(start[1])  # any inside it are left out
        end = _HASH.match(command, at)
        found.append(Signature(command[start.end() : at], end[1] if end else b""))
    return found

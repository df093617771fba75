"""Finds the signatures of a job's closures without parsing it."""

import re
from typing import NamedTuple

SIGNED = re.compile(rb'Signed":2:\{s:12:"serializable";s:(\d{1,9}):"')
HASH = re.compile(rb'";s:4:"hash";s:44:"([^"]{44})";')


class Signature(NamedTuple):
    """A serialized closure, with the hash that it was signed with."""

    serialized: bytes
    hash: bytes | None  # None for a closure that was queued by an app with no key


def signatures_in(command: bytes) -> list[Signature]:
    """Text that only looks like one gives a false one."""
    found, at = [], 0
    while start := SIGNED.search(command, at):
        at = start.end() + int(start[1])  # any inside it are left out
        end = HASH.match(command, at)
        found.append(Signature(command[start.end() : at], end[1] if end else b""))
    return found

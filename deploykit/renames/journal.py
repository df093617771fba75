"""The file that says which stored bytes become which. It is also their backup."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from typing import Literal, NamedTuple

import msgspec

from deploykit.renames.table import RenameTable

FORMAT = 1
FOLDER = ".deploykit/renames"  # in the release that the jobs were rewritten for
_PIECE_BYTES = 1 << 20
_PART_BYTES = 3 << 16  # a multiple of three, so that base64 pads only the last

Kind = Literal["job", "batch", "lock"]


class Entry(NamedTuple):
    """One stored value, before and after the renames."""

    kind: Kind
    old: bytes
    new: bytes


def header(stages: Sequence[RenameTable]) -> str:
    return _line({"format": FORMAT, "renames": [stage.lines() for stage in stages]})


def in_pieces(entries: Iterable[Entry]) -> Iterator[str]:
    """About a megabyte at a time. Only the line of a large job is spread over several."""
    parts, size = [], 0
    for entry in entries:
        for part in _parts(entry):
            parts.append(part)
            size += len(part)
            if size > _PIECE_BYTES and (part.endswith(b"\n") or size > 2 * _PIECE_BYTES):
                yield b"".join(parts).decode()
                parts, size = [], 0
    if parts:
        yield b"".join(parts).decode()


def _parts(entry: Entry) -> Iterator[bytes]:
    """A line of JSON. Of what stays as it is, only a hash is kept."""
    kind, old, new = entry
    yield f'["{kind}","{sha1(old, usedforsecurity=False).hexdigest()}'.encode()
    for data in (old, new) if old != new else ():
        yield b'","'
        for at in range(0, len(data), _PART_BYTES):
            yield b64encode(data[at : at + _PART_BYTES])
    yield b'"]\n'


def _line(value: object) -> str:
    return msgspec.json.encode(value).decode() + "\n"

"""The file that says which stored bytes become which. It is also their backup."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha1
from typing import Literal, NamedTuple

import msgspec

from deploykit.renames.table import Renames

FORMAT = 1
FOLDER = ".deploykit/renames"  # in the release that the jobs were rewritten for
_PIECE_BYTES = 1 << 20

Kind = Literal["job", "batch", "lock"]


class Entry(NamedTuple):
    kind: Kind
    old: bytes
    new: bytes


def header(stages: Sequence[Renames]) -> str:
    return _line({"format": FORMAT, "renames": [stage.lines() for stage in stages]})


def in_pieces(entries: Iterable[Entry]) -> Iterator[str]:
    """Whole lines, about a megabyte at a time. Of what stays as it is, only a hash is kept."""
    lines, size = [], 0
    for kind, old, new in entries:
        both = [b64encode(it).decode() for it in (old, new) if old != new]
        lines.append(_line([kind, sha1(old, usedforsecurity=False).hexdigest(), *both]))
        size += len(lines[-1])
        if size > _PIECE_BYTES:
            yield "".join(lines)
            lines, size = [], 0
    if lines:
        yield "".join(lines)


def _line(value: object) -> str:
    return msgspec.json.encode(value).decode() + "\n"

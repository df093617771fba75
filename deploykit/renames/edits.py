"""Changes to some bytes of a text, which leave every other byte as it is."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

from deploykit.php.spans import Counted

_ESCAPES = re.compile(rb"\\ud[89ab]..\\u....|\\u....|\\.", re.IGNORECASE)


class Edit(NamedTuple):
    """Replaces the bytes from `start` to `end`."""

    start: int
    end: int
    new: bytes


def apply(data: bytes, edits: Iterable[Edit]) -> bytes:
    if not (in_order := sorted(edits)):
        return data
    old, edited, at = memoryview(data), BytesIO(), 0
    for start, end, new in in_order:
        edited.write(old[at:start])
        edited.write(new)
        at = end
    edited.write(old[at:])
    return edited.getvalue()


def replacing(old: bytes, new: bytes, at: int = 0) -> list[Edit]:
    return [] if old == new else [Edit(at, at + len(old), new)]


def shifted(edits: Iterable[Edit], by: int) -> list[Edit]:
    return [Edit(start + by, end + by, new) for start, end, new in edits]


def recounted(text: Counted, edits: list[Edit]) -> list[Edit]:
    """The edit that keeps a length true."""
    growth = sum(len(new) - (end - start) for start, end, new in edits)
    return [Edit(*text.digits, b"%d" % (len(text.value) + growth))] if growth else []


def inside(text: Counted, edits: list[Edit]) -> list[Edit]:
    """Edits of a serialized string's value, as edits of what holds it."""
    return recounted(text, edits) + shifted(edits, text.start) if edits else []


def inside_json(literal: bytes, edits: list[Edit]) -> list[Edit]:
    """Edits of a JSON string's value in UTF-8, as edits of the literal with its quotes."""
    escapes = _ESCAPES.finditer(literal)
    escape, ahead = next(escapes, None), 1  # by how much the literal is ahead of the value

    def place(offset: int) -> int:
        nonlocal escape, ahead
        while escape and escape.start() < offset + ahead:
            written = escape[0]
            meant = 1 if len(written) == 2 else len(json.loads(b'"%s"' % written).encode())
            ahead += len(written) - meant
            escape = next(escapes, None)
        return offset + ahead

    return [
        Edit(place(start), place(end), _escaped_name(new) if len(new) < 512 else _escaped(new))
        for start, end, new in sorted(edits)
    ]


def _escaped(value: bytes) -> bytes:
    """As PHP's json_encode() and Redis's cjson both write it."""
    return json.dumps(value.decode(), ensure_ascii=False)[1:-1].replace("/", "\\/").encode()


_escaped_name = lru_cache(64)(_escaped)  # mostly the same names and lengths

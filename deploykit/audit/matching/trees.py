"""Checks arrays of plain data, however irregular, without parsing them.

A *tree* is a stdClass, or an array that is not empty. At any depth it holds only more of those and
scalars that name no class: a webhook's body, or the rows of an import. All that a shape shows of
its contents is its *level*: 0 if there is no stdClass, 2 if there is one inside another, or else 1.
"""

import re
from functools import cache, lru_cache

from deploykit.audit.matching.spellings import NO_CLASS_FOLLOWS, SCALAR, short_key, text_of

MAX_DEPTH = 16
_MAX_DIGITS = 7  # of a string's length
_OBJECT = b'O:8:"stdClass"'
OPENING = rb"(?:a:(?!0)|%s:)\d++:" % _OBJECT
_ITEMS = _ITEM, _HOLDER, _NESTER = b"\xff", b"\xfe", b"\xfd"  # of each level; UTF-8 never has them
_INNERMOST = re.compile(rb"\xff((?:a|%s):\d{1,9}:\{[\xfd-\xff]*+)\}(?![aO])" % _OBJECT)


def braces(depth: int = MAX_DEPTH) -> bytes:
    """A guess at where an array's items end, which is wrong if a string has a stray brace."""
    inner = rb"(?>(?:%s[^{}]*+)*)" % braces(depth - 1) if depth > 1 else b""
    return rb"\{[^{}]*+%s\}" % inner


def level(tree: bytes) -> int | None:
    """None if it is no tree. Strikes out the items, then the arrays from the inside out."""
    outline = _ITEM + _item().sub(_ITEM, tree)
    for _ in range(MAX_DEPTH):
        pieces = _INNERMOST.split(outline)
        pieces[1::2] = map(_struck_out, pieces[1::2])
        if (outline := b"".join(pieces)) in _ITEMS:
            return None if any(map(tree.__contains__, _ITEMS)) else _ITEMS.index(outline)
    return None


@lru_cache(512)
def _struck_out(array: bytes) -> bytes:
    opening, _, items = array.partition(b":{")
    is_object, size = opening.startswith(_OBJECT), opening.rpartition(b":")[2]
    if int(size) != len(items):
        return b"?"
    if _NESTER in items or (is_object and _HOLDER in items):
        return _NESTER
    return _HOLDER if is_object or _HOLDER in items else _ITEM


@cache
def _item() -> re.Pattern[bytes]:
    """A key with its scalar, or a key that an array or an object follows."""
    string = b's:%s(?:%s|%s)";' % (NO_CLASS_FOLLOWS, text_of(range(100)), _text_of_any_length())
    source = b"%s(?:(?=[aO])|(?:%s|%s)(?![aO]))" % (short_key(), string, SCALAR)
    return re.compile(source, re.DOTALL)


def _text_of_any_length() -> bytes:
    """Each digit sets a group, and each group that is set takes its share of the text."""
    digits = shares = b""
    for place in reversed(range(_MAX_DIGITS)):
        worth = {digit: digit * 10**place for digit in range(1, 10)}
        choices = b"|".join(b"(?P<n%d>%d)" % (size, digit) for digit, size in worth.items())
        digits += rb"(?>(?=\d{%d}:)(?:0|%s)|)" % (place + 1, choices)
        shares += b"".join(b"(?(n%d).{%d})" % (size, size) for size in worth.values())
    return rb'(?=\d)%s:"%s' % (digits, shares)

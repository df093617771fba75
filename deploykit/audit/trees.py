"""Checks arrays of plain data, however irregular, without parsing them.

A *tree* is an array that is not empty and holds, at any depth, only arrays and scalars that name no
class: a webhook's body, or the rows of an import. No shape tells one tree from another.
"""

import re
from functools import cache

from deploykit.audit.spellings import NO_CLASS_FOLLOWS, SCALAR, short_key, text_of

MAX_DEPTH = 16
_MAX_DIGITS = 7  # of a string's length
_ITEM = b"\xff"  # stands for an item; UTF-8 never has it
_INNERMOST = re.compile(rb"\xffa:(\d{1,9}):\{(\xff*+)\}(?!a)")


def braces(depth: int = MAX_DEPTH) -> bytes:
    """A guess at where an array's items end, which is wrong if a string has a stray brace."""
    inner = rb"(?>(?:%s[^{}]*+)*)" % braces(depth - 1) if depth > 1 else b""
    return rb"\{[^{}]*+%s\}" % inner


def is_tree(array: bytes) -> bool:
    """Strikes out the items, then the arrays from the inside out. `array` is without its `a:`."""
    outline = _ITEM + b"a:" + _item().sub(_ITEM, array)
    for _ in range(MAX_DEPTH):
        if (outline := _INNERMOST.sub(_strike_out, outline)) == _ITEM:
            return _ITEM not in array
    return False


def _strike_out(array: re.Match[bytes]) -> bytes:
    return _ITEM if int(array[1]) == len(array[2]) else b"?"


@cache
def _item() -> re.Pattern[bytes]:
    """A key with its scalar, or a key that an array follows."""
    string = b's:%s(?:%s|%s)";' % (NO_CLASS_FOLLOWS, text_of(range(100)), _text_of_any_length())
    return re.compile(b"%s(?:(?=a)|(?:%s|%s)(?!a))" % (short_key(), string, SCALAR), re.DOTALL)


def _text_of_any_length() -> bytes:
    """Each digit sets a group, and each group that is set takes its share of the text."""
    digits = shares = b""
    for place in reversed(range(_MAX_DIGITS)):
        worth = {digit: digit * 10**place for digit in range(1, 10)}
        choices = b"|".join(b"(?P<n%d>%d)" % (size, digit) for digit, size in worth.items())
        digits += rb"(?>(?=\d{%d}:)(?:0|%s)|)" % (place + 1, choices)
        shares += b"".join(b"(?(n%d).{%d})" % (size, size) for size in worth.values())
    return rb'(?=\d)%s:"%s' % (digits, shares)

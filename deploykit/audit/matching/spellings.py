"""Pieces of regular expressions for what PHP's `serialize()` writes."""

from collections.abc import Callable, Iterable

from deploykit.audit.payloads.parsing import MAY_NAME_A_CLASS

BETWEEN = b"\xff"  # the values of one job; UTF-8 never has it
SCALARS = {
    int: (b"i", rb"-?\d{1,19}+"),
    float: (b"d", rb"-?\d++\.?\d*+(?:E[+-]\d++|)"),
    bool: (b"b", rb"[01]"),
}
SCALAR = b"(?:%s|N);" % b"|".join(map(b":".join, SCALARS.values()))  # any but a string
NO_CLASS_FOLLOWS = rb'(?!\d++:"%s)' % MAY_NAME_A_CLASS.pattern  # for before a string's length


def branches(numbers: Iterable[int], then: Callable[[int], bytes], digits: int = 0) -> bytes:
    """Any of the numbers, and what follows from it. They are told apart a digit at a time."""
    by_digit: dict[bytes, list[int]] = {}
    for number in numbers:
        by_digit.setdefault((b"%d" % number)[digits : digits + 1], []).append(number)
    return b"(?:%s)" % b"|".join(
        digit + branches(same, then, digits + 1)
        if digit and same[1:]
        else (b"%d" % same[0])[digits:] + then(same[0])
        for digit, same in by_digit.items()
    )


def text_of(lengths: Iterable[int]) -> bytes:
    """One of the lengths, a quote, and exactly so many bytes."""
    return branches(lengths, lambda length: b':".{%d}' % length)


def short_key() -> bytes:
    return b'(?>s:%s"|i:%s);' % (text_of(range(100)), SCALARS[int][1])

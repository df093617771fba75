"""The subroutines that patterns share, and turning a pattern into a whole PCRE expression.

A regular expression cannot count, but it can have a branch for each digit: having read the 3 of
`s:35:`, it reads the rest of the number, that rest's share of the text, and then 30 bytes more.
So every string's length and every array's size is checked in the one match.

A short expression is a fast one: PHP compares all of it with its cache before each match.
"""

import re
from collections.abc import Callable

from deploykit.audit.matching.spellings import (
    BYTE,
    KEY,
    PLAIN,
    QUOTE,
    RARE_BYTE,
    SCALAR,
    STRING,
    TEXT,
    any_of,
    listed,
    quoted,
)

STD_CLASS = "stdClass"  # as `json_decode()` makes them: its keys are data
JSON_NUMBER = r"-?(?:0|[1-9]\d{0,17}+)(?:\.\d++)?+"
JSON_TEXT = rf"(?:{PLAIN}++|\\\\|(?&bytes0))*+"
_CALL = re.compile(r"\(\?&(\w+)\)")
# Nothing that nests deeper than PHP allows may match. With JIT, the stack ends sooner than that.
_OPTIONS = "(*LIMIT_DEPTH=16000)(?s)"


def tree(letter: str, level: int) -> str:
    """An array ("a") or a stdClass ("O") of plain data, however irregular.

    At any depth it holds only more of those, and scalars that name no class. All that a shape shows
    of it is its level: 0 with no stdClass, 2 with one inside another, or else 1. This matches the
    lower levels too.
    """
    if letter == "a":
        return rf"a:(?&plain{level}_items)\}}"
    return rf"O:{quoted(STD_CLASS)}:(?&plain{0 if level == 1 else 2}_items)\}}"


def json_value(depth: int) -> str:
    """The most usual ones take no call."""
    return rf"(?>null|false|[1-9]\d{{0,17}}+(?![.\d])|(?&json{depth}))"


def whole(source: str, groups: int) -> str:
    """With the subroutines that it calls. `groups` is how many it captures.

    They get numbers, since PHP would look up every name after every match.
    """
    names = list(dict.fromkeys(_CALL.findall(source)))
    for name in names:
        names += [it for it in dict.fromkeys(_CALL.findall(_ROUTINES[name])) if it not in names]
    names.sort(key=lambda name: name == "serialized")  # it has a group of its own
    defined = "".join(f"({_ROUTINES[name]})" for name in names)
    numbers = {name: number for number, name in enumerate(names, groups + 1)}
    numbered = _CALL.sub(lambda call: f"(?{numbers[call[1]]})", f"{source}(?(DEFINE){defined})")
    return _OPTIONS + numbered


def _counted(name: str, digits: int, then: str, some: Callable[[int, int], str]) -> dict[str, str]:
    """A number, `then`, and so many of something. `some` takes a digit and its place."""
    places = [
        "|".join(
            f"{digit}{f'(?&{name}_{place - 1})' if place else then}"
            + (some(digit, place) if digit else "")
            for digit in range(10)
        )
        for place in range(digits)
    ]
    longer = (f"(?&{name}_{place})" for place in range(1, digits))
    return {
        name: rf"(?>(?=\d:)(?:{places[0]})|{'|'.join(longer)})",
        **{f"{name}_{place}": source for place, source in enumerate(places)},
    }


def _many(name: str, one: str, then: str) -> dict[str, str]:
    """Up to 99,999."""
    tens = {f"{name}_x{place}": f"(?>(?&{name}_x{place - 1}){{10}})" for place in range(1, 5)}
    counted = _counted(name, 5, then, lambda digit, place: f"(?&{name}_x{place}){{{digit}}}")
    return {f"{name}_x0": f"(?>{one})", **tens, **counted}


def _bytes(digit: int, place: int) -> str:
    each = f"(?&bytes{place}){{{digit}}}"
    return each if place > 1 else f"(?>{PLAIN}{{{digit * 10**place}}}|{each})"


def _short_text(limit: int) -> str:
    return any_of([*str(length), f":{QUOTE}{PLAIN}{{{length}}}"] for length in range(limit))


def _plain(level: int) -> str:
    return "|".join([STRING, SCALAR, tree("a", level), *([tree("O", level)] if level else [])])


def _nested_json(item: str) -> str:
    member = f'"{JSON_TEXT}": ?+{item}'
    return f"(?>(?&json0)|{listed('[', item, ']')}|{listed('{', member, '}')})"


_KEY = f"(?>s:{_short_text(10)}{QUOTE};|{KEY})"
_FLAT = f"[sE]:{TEXT};|{SCALAR}|r:\\d++;"
_ROUTINES = {
    "rare_byte": f"(?>{RARE_BYTE})",
    "bytes0": f"(?>{BYTE})",
    "bytes1": f"(?>{PLAIN}{{10}}|(?:{BYTE}){{10}})",
    **{f"bytes{place}": f"(?>(?&bytes{place - 1}){{10}})" for place in range(2, 6)},
    **_counted("any_text", 6, f":{QUOTE}", _bytes),
    # Most strings are short and have no escape, and each call of a subroutine takes time.
    "text": f"(?>{_short_text(20)}|(?&any_text))",
    "plain": f"(?>{_plain(0)})",
    **_many("plain0_items", f"{_KEY}(?:{_plain(0)})", r":\{"),
    **_many("plain1_items", f"{_KEY}(?:{_plain(1)})", r":\{"),
    **_many("plain2_items", f"{_KEY}(?:{_plain(2)})", r":\{"),
    # Any value whose lengths and sizes are right, and such a value inside a string.
    "value": rf"(?>{_FLAT}|(?:a|O:{TEXT}):(?&any_items)\}})",
    **_many("any_items", f"{_KEY}(?:{SCALAR}|(?&value))", r":\{"),
    "serialized": rf"(?>s:(?={TEXT};(.*+))\d++:{QUOTE}(?&value){QUOTE};(?=\g{{-1}}\z))",
    # As a reference counts them: an array or an object comes before all that it holds.
    **_many("values", rf"{_KEY}(?:{_FLAT}|(?:a|O:{TEXT}):\d++:\{{)\}}*+", ":"),
    "json0": f'(?>null|false|true|{JSON_NUMBER}|"{JSON_TEXT}")',
    **{f"json{depth}": _nested_json(f"(?&json{depth - 1})") for depth in range(1, 5)},
}

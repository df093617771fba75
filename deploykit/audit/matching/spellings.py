"""Pieces of regular expressions for what PHP's `serialize()` writes, as it stands in JSON."""

import json
import re
from collections.abc import Iterable, Sequence

QUOTE = r'\\"'
PLAIN = r"[]-~ !#-[]"  # a byte that JSON writes as it is, and that is a whole character
SCALARS = {
    "i": r"i:-?\d{1,19}+;",
    "N": "N;",
    "b": "b:[01];",
    "d": r"d:(?:-?\d++\.?+\d*+(?:E[+-]\d++)?+|-?INF|NAN);",
}
SCALAR = "|".join(SCALARS.values())
MAY_NAME_A_CLASS = r"[A-Z]\w*+\\\\"  # as in `parsing.py`
TEXT = f"(?&text){QUOTE}"  # a length, and so many bytes in quotes
STRING = rf"s:(?!\d++:{QUOTE}{MAY_NAME_A_CLASS}){TEXT};"  # one that names no class
KEY = f"(?>s:{TEXT};|{SCALARS['i']})"

_HEX, _TAIL = r"[\da-fA-F]", r"[\x80-\xbf]"
_HIGH, _LOW = "[dD][89abAB]", "[dD][c-fC-F]"
# An escape that stands for several bytes leaves a digit behind for each but the first.
# An escaped letter is not matched, so that a name has only one spelling.
RARE_BYTE = "|".join(
    [
        rf"(?!\xe0[\x80-\x9f]|\xed[\xa0-\xbf])[\xe0-\xef](?={_TAIL}{{2}})",
        rf"(?!\xf0[\x80-\x8f]|\xf4[\x90-\xbf])[\xf0-\xf4](?={_TAIL}{{3}})",
        r"\x7f",
        rf"\\u00(?:[01]{_HEX}|7[fF])",
        rf"\\u(?!00[0-7])0[0-7]{_HEX}(?={_HEX})",
        rf"\\u(?!0[0-7]|{_HIGH}|{_LOW}){_HEX}{{2}}(?={_HEX}{{2}})",
        rf"\\u{_HIGH}{_HEX}(?={_HEX}\\u{_LOW}{_HEX}{{2}})",
        rf"(?<!\\\\u{_HIGH}{_HEX}{{2}})(?<=\\u{_HIGH}{_HEX}{{2}})\\u{_LOW}{_HEX}(?={_HEX})",
    ]
)
BYTE = "|".join(
    [
        PLAIN,
        r'\\["\\/bfnrt]',
        rf"{_TAIL}(?<=[\xc2-\xf4].|[\xe0-\xf4]..|[\xf0-\xf4]...)",
        rf"[\xc2-\xdf](?={_TAIL})",
        "(?&rare_byte)",
    ]
)


def literal(text: str) -> str:
    """That text, however PHP or Redis has put it in JSON."""
    return "".join(map(_spelled, text))


def quoted(text: str) -> str:
    """With its length, as names and keys are written."""
    return f"{len(text.encode())}:{QUOTE}{literal(text)}{QUOTE}"


def listed(opening: str, item: str, closing: str) -> str:
    """The items of a JSON array or object."""
    return rf"\{opening}(?:(?:{item})(?>, ?+(?!\{closing})|(?=\{closing})))*+\{closing}"


def any_of(sequences: Iterable[Sequence[str]]) -> str:
    """Pieces with which several begin are matched only once. None may be the start of another."""
    rests: dict[str, list[Sequence[str]]] = {}
    for pieces in sequences:
        rests.setdefault(pieces[0], []).append(pieces[1:])
    branches = [
        first + (any_of(its) if its[1:] else "".join(its[0])) for first, its in rests.items()
    ]
    return f"(?:{'|'.join(branches)})" if branches[1:] else branches[0]


def _spelled(character: str) -> str:
    if character == "/":
        return r"\\?+/"
    escaped = re.escape(json.dumps(character)[1:-1])
    if character < "\x7f":
        return escaped
    raw = "".join(rf"\x{byte:02x}" for byte in character.encode())
    return f"(?:{raw}|{escaped})"

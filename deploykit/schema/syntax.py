"""Taking apart a statement in normal form (see `dialects`)."""

import re
from urllib.parse import unquote


def match(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.IGNORECASE)


def split(text: str) -> list[str]:
    """At the commas that are outside any brackets."""
    pieces: list[list[str]] = [[]]
    depth = 0
    for token in text.split(" "):
        depth += (token == "(") - (token == ")")
        if token == "," and depth == 0:
            pieces.append([])
        else:
            pieces[-1].append(token)
    return [" ".join(piece) for piece in pieces]


def shown(name: str) -> str:
    """A name, which may be qualified, as people write it."""
    text = ".".join(unquote(part.strip('"')) for part in name.split(" . "))
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def key(name: str) -> str:
    """Names that differ only in case are taken for one, so that neither passes for new."""
    return unquote(name.replace('"', "")).lower()


def last(name: str) -> str:
    """Without its schema."""
    return name.rpartition(" . ")[2]

"""Where the names lie in the output of PHP's `serialize()`, for changing them in place.

A job may hold millions of values, so each is passed over and none is kept.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from deploykit.php.unserialize import COUNT, MAX_DEPTH, TOKEN, LimitExceeded, UnserializeError

_AFTER_TEXT = {"string": b'";', "enum": b'";', "object": b'"', "custom": b'"'}


class Counted(NamedTuple):
    """Bytes with their length before them, as in `5:"hello"`."""

    digits: tuple[int, int]
    start: int
    value: bytes


@dataclass(slots=True)
class Span:
    """One serialized value, and where its parts lie in the bytes."""

    kind: str  # a group of TOKEN
    data: bytes
    start: int
    text: Counted | None = None  # a string, a class's name, or Enum:Case
    body: Counted | None = None  # of a Serializable object
    fields: list["Span"] | None = None  # of an object: keys and values in turn

    def items(self) -> list["Span"]:
        """An array's keys and values in turn. They are looked for only now."""
        found: list[Span] = []
        if self.kind == "array":
            for _ in _scan(self.data, self.start, found):
                pass
        return found


def string_in(data: bytes) -> Counted | None:
    """If the data is one serialized string."""
    token = TOKEN.match(data)
    if token is None or token.lastgroup != "string":
        return None
    end = token.end() + int(token["string"])
    whole = end + 2 == len(data) and data.endswith(b'";')
    return Counted(token.span("string"), token.end(), data[token.end() : end]) if whole else None


def named_in(data: bytes, *, several: bool = False) -> Iterator[Span]:
    """Each object and enum case of one value, or of `several` in a row, once it has ended."""
    end = yield from _scan(data, 0)
    while several and end < len(data):
        end = yield from _scan(data, end)
    if end != len(data):
        raise UnserializeError(f"extra data at byte {end}")


def _scan(data: bytes, at: int, items: list[Span] | None = None) -> Generator[Span, None, int]:
    """Gives where the value ends. A loop, because PHP nests deeper than Python."""
    match = TOKEN.match
    owner: Span | None = None  # the object that is open
    into: list[Span] | None = None  # where the members of what is open go, if they are wanted
    left = 1
    outer: list[tuple[Span | None, list[Span] | None, int]] = []
    while True:
        token = match(data, at)
        if token is None:
            raise UnserializeError(f"no value at byte {at}")
        kind, start, at, left = token.lastgroup or "", at, token.end(), left - 1
        if into is None and kind == "string":
            at += int(token[kind]) + 2
            if data[at - 2 : at] != b'";':
                raise UnserializeError(f"the text at byte {start} has the wrong length")
        elif into is not None or kind != "int":
            span = Span(kind, data, start)
            if into is not None:
                into.append(span)
            if after := _AFTER_TEXT.get(kind):
                span.text, at = _counted(data, token.span(kind), at, after)
            if kind in ("object", "custom"):
                token = COUNT.match(data, at)
                if token is None:
                    raise UnserializeError(f"no count at byte {at}")
                at = token.end()
            if kind == "custom":
                span.body, at = _counted(data, token.span(1), at, b"}")
            if kind in ("custom", "enum"):
                yield span
            elif kind in ("object", "array"):
                if len(outer) >= MAX_DEPTH:
                    raise LimitExceeded(f"it nests deeper than {MAX_DEPTH} levels")
                outer.append((owner, into, left))
                owner, into, items = None, items, None
                if kind == "object":
                    owner, into = span, []
                    span.fields = into
                left = 2 * int(token[token.lastindex or 0])
        while not left:
            if not outer:
                return at
            if data[at : at + 1] != b"}":
                raise UnserializeError(f"no closing brace at byte {at}")
            if owner:
                yield owner
                owner.fields = None  # or the object that holds it would keep them all
            at += 1
            owner, into, left = outer.pop()


def _counted(data: bytes, digits: tuple[int, int], at: int, after: bytes) -> tuple[Counted, int]:
    end = at + int(data[digits[0] : digits[1]])
    if data[end : end + len(after)] != after:
        raise UnserializeError(f"the text at byte {at} has the wrong length")
    return Counted(digits, at, data[at:end]), end + len(after)

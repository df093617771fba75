"""Where each value lies in the output of PHP's `serialize()`, for changing it in place."""

from contextlib import suppress
from dataclasses import dataclass, field

from deploykit.php.unserialize import COUNT, MAX_CUSTOM_DEPTH, TOKEN, UnserializeError

_AFTER_TEXT = {"string": b'";', "enum": b'";', "object": b'"', "custom": b'"'}


@dataclass(slots=True)
class Counted:
    """Bytes with their length before them, as in `5:"hello"`."""

    digits: tuple[int, int]
    start: int
    value: bytes


@dataclass(slots=True)
class Span:
    kind: str  # a group of TOKEN
    text: Counted | None = None  # a string, a class's name, or Enum:Case
    members: list["Span"] = field(default_factory=list)  # keys and values in turn
    body: Counted | None = None  # of a Serializable object, whose members are values alone

    def pairs(self) -> list[tuple["Span", "Span"]]:
        return list(zip(self.members[::2], self.members[1::2], strict=True))


def locate(data: bytes) -> Span:
    span, end = _value(data, 0, len(data), 0)
    if end != len(data):
        raise UnserializeError(f"extra data at byte {end}")
    return span


def _value(data: bytes, at: int, stop: int, depth: int) -> tuple[Span, int]:
    """A loop, because PHP nests deeper than Python."""
    top: list[Span] = []
    into, wanted = top, 1
    outer: list[tuple[list[Span], int]] = []
    while True:
        token = TOKEN.match(data, at, stop)
        if token is None:
            raise UnserializeError(f"no value at byte {at}")
        kind, at = token.lastgroup or "", token.end()
        span = Span(kind)
        into.append(span)
        if after := _AFTER_TEXT.get(kind):
            span.text, at = _counted(data, token.span(kind), at, after, stop)
        if kind in ("object", "custom"):
            token = COUNT.match(data, at, stop)
            if token is None:
                raise UnserializeError(f"no count at byte {at}")
            at = token.end()
        if kind == "custom":
            span.body, at = _counted(data, token.span(1), at, b"}", stop)
            with suppress(UnserializeError):  # the body is the class's own business
                span.members = _values(data, span.body.start, at - 1, depth + 1)
        elif kind in ("object", "array"):
            outer.append((into, wanted))
            into, wanted = span.members, 2 * int(token[token.lastindex or 0])
        while len(into) == wanted:
            if not outer:
                return top[0], at
            if not data.startswith(b"}", at, stop):
                raise UnserializeError(f"no closing brace at byte {at}")
            at += 1
            into, wanted = outer.pop()


def _values(data: bytes, at: int, stop: int, depth: int) -> list[Span]:
    found = []
    while at < stop and depth <= MAX_CUSTOM_DEPTH:
        span, at = _value(data, at, stop, depth)
        found.append(span)
    return found


def _counted(
    data: bytes, digits: tuple[int, int], at: int, after: bytes, stop: int
) -> tuple[Counted, int]:
    end = at + int(data[digits[0] : digits[1]])
    if not data.startswith(after, min(end, stop), stop):
        raise UnserializeError(f"the text at byte {at} has the wrong length")
    return Counted(digits, at, data[at:end]), end + len(after)

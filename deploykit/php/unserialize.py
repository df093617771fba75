"""Reads the output of PHP's `serialize()`, as data: nothing in it is ever run."""

import re
from dataclasses import dataclass, field
from typing import TypeAlias

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 4096  # PHP's own default for unserialize_max_depth


class UnserializeError(ValueError):
    """The bytes are not something that PHP writes. The text gives an offset, never the data."""


class LimitExceeded(UnserializeError):
    """Larger or deeper than we read. PHP may still accept it."""


@dataclass(frozen=True, slots=True)
class EnumCase:
    """A serialized case of an enum."""

    enum: str
    case: str


@dataclass(eq=False, slots=True)
class Object:
    """A serialized object: its class's name and its properties."""

    name: str
    fields: "Array" = field(default_factory=dict)  # by mangled name
    # What `Serializable::serialize()` returned. Any values in it are the fields, by position.
    custom: bytes | None = None


Array: TypeAlias = "dict[bytes | int, Value]"
Value: TypeAlias = "bool | int | float | bytes | EnumCase | Object | Array | None"

TOKEN = re.compile(
    rb's:(?P<string>\d{1,19}):"'
    rb"|i:(?P<int>[+-]?\d{1,19});"
    rb"|(?P<null>N);"
    rb"|b:(?P<bool>[01]);"
    rb"|a:(?P<array>\d{1,19}):\{"
    rb'|O:(?P<object>\d{1,19}):"'
    rb"|d:(?P<float>NAN|-?INF|[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?);"
    rb'|E:(?P<enum>\d{1,19}):"'
    rb'|C:(?P<custom>\d{1,19}):"'
    rb"|r:(?P<same>\d{1,19});"
    rb"|R:(?P<reference>\d{1,19});"
)
COUNT = re.compile(rb":(\d{1,19}):\{")
_NAME = re.compile(r"[\w\\\x80-\U0010ffff]+")
MAX_CUSTOM_DEPTH = 32


def unserialize(data: bytes, repeated: list[bytes | int] | None = None) -> Value:
    """References come back as the same Python object, so the result may have cycles.

    Of two items with one key only the later is kept, and the key is added to `repeated`.
    """
    if len(data) > MAX_BYTES:
        raise LimitExceeded(f"it is larger than {MAX_BYTES // 2**20} MB")
    value, end = _Parser(data, [] if repeated is None else repeated).value(0, len(data), 0)
    if end != len(data):
        raise UnserializeError(f"extra data at byte {end}")
    return value


def is_name(text: str) -> bool:
    """Whether PHP would look this up as a class."""
    return _NAME.fullmatch(text) is not None


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def unmangle(key: str) -> tuple[str | None, str]:
    """A property key's scope (None if public, "*" if protected, else a class) and its name."""
    if not key.startswith("\0"):
        return None, key
    scope, _, name = key[1:].rpartition("\0")
    return scope, name


class _Parser:
    def __init__(self, data: bytes, repeated: list[bytes | int]) -> None:
        self.data, self.repeated = data, repeated
        self.slots: list[Value] = []  # what `r:` and `R:` count
        self.slots_are_exact = True

    def value(self, at: int, stop: int, custom_depth: int) -> tuple[Value, int]:
        """One whole value and where it ends. A loop, because PHP nests deeper than Python."""
        data, slots, match = self.data, self.slots, TOKEN.match
        top: Array = {}
        into, left = top, 1
        key: bytes | int | None = 0
        outer: list[tuple[Array, int]] = []
        value: Value
        while True:
            token = match(data, at, stop)
            if token is None:
                raise UnserializeError(f"no value at byte {at}")
            kind, at = token.lastgroup, token.end()
            argument = token[token.lastindex or 0]
            opened: Array | None = None
            if kind == "string":
                end = at + int(argument)
                if not data.startswith(b'";', min(end, stop), stop):
                    raise UnserializeError(f"the string at byte {at} has the wrong length")
                value, at = data[at:end], end + 2
            elif kind == "int":
                value = int(argument)
            elif key is None:
                raise UnserializeError(f"no key at byte {token.start()}")
            elif kind == "null":
                value = None
            elif kind == "bool":
                value = argument == b"1"
            elif kind == "float":
                value = float(argument)
            elif kind == "array":
                value = opened = {}
                count = int(argument)
            elif kind == "object":
                name, count, at = self._header(at, int(argument))
                value = Object(name)
                opened = value.fields
            elif kind == "enum":
                value, at = self._enum(at, int(argument))
            elif kind == "custom":
                value, at = self._custom(at, int(argument), custom_depth)
            else:
                value = self._slot(int(argument), at)

            if key is None:
                assert isinstance(value, bytes | int)
                if (key := value) in into:
                    self.repeated.append(key)
                continue
            if kind != "reference" and kind != "custom":
                slots.append(value)
            into[key], key = value, None
            left -= 1
            if opened is not None:
                if len(outer) >= MAX_DEPTH:
                    raise LimitExceeded(f"it nests deeper than {MAX_DEPTH} levels")
                outer.append((into, left))
                into, left = opened, count
            while not left:
                if not outer:
                    return top[0], at
                if data[at : at + 1] != b"}":
                    raise UnserializeError(f"no closing brace at byte {at}")
                at += 1
                into, left = outer.pop()

    def _quoted(self, at: int, length: int) -> tuple[str, int]:
        end = at + length
        if self.data[end : end + 1] != b'"':
            raise UnserializeError(f"the name at byte {at} has the wrong length")
        return text(self.data[at:end]), end + 1

    def _header(self, at: int, length: int) -> tuple[str, int, int]:
        name, end = self._quoted(at, length)
        count = COUNT.match(self.data, end)
        if count is None or not is_name(name):
            raise UnserializeError(f"no class name at byte {at}")
        return name, int(count[1]), count.end()

    def _enum(self, at: int, length: int) -> tuple[EnumCase, int]:
        name, end = self._quoted(at, length)
        enum, _, case = name.partition(":")
        if self.data[end : end + 1] != b";" or not is_name(enum) or not is_name(case):
            raise UnserializeError(f"no enum case at byte {at}")
        return EnumCase(enum, case), end + 1

    def _custom(self, at: int, length: int, depth: int) -> tuple[Object, int]:
        """The body is the class's own business, but values in it share the outer numbering."""
        if depth >= MAX_CUSTOM_DEPTH:
            raise LimitExceeded(f"Serializable objects nest deeper than {MAX_CUSTOM_DEPTH} levels")
        name, size, at = self._header(at, length)
        end = at + size
        if self.data[end : end + 1] != b"}":
            raise UnserializeError(f"the object at byte {at} has the wrong length")
        found = Object(name, custom=self.data[at:end])
        self.slots.append(found)
        before = len(self.slots)
        try:
            while at < end:
                found.fields[len(found.fields)], at = self.value(at, end, depth + 1)
        except LimitExceeded:
            raise
        except UnserializeError:
            at = -1
        if at != end:
            found.fields.clear()
            del self.slots[before:]
            self.slots_are_exact = False
        return found, end + 1

    def _slot(self, number: int, at: int) -> Value:
        if 0 < number <= len(self.slots):
            return self.slots[number - 1]
        if number and not self.slots_are_exact:
            return None  # it points into a body that only its class can read
        raise UnserializeError(f"the reference before byte {at} points nowhere")

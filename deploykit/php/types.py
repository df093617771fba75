"""What PHP does when a value meets a declared type."""

import math
import re
from collections.abc import Collection
from enum import Enum

from deploykit.php.unserialize import Value

SCALARS = frozenset({"bool", "int", "float", "string"})
BUILTIN = SCALARS | {"null", "true", "false", "array", "iterable", "callable", "object", "mixed"}

_SPACE = rb"[ \t\n\r\v\f]*+"
_NUMERIC = re.compile(_SPACE + rb"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?" + _SPACE)
_INTEGER = re.compile(_SPACE + rb"[+-]?\d{1,64}" + _SPACE)


class Fit(Enum):
    """What becomes of a value that is assigned to a declared type."""

    KEPT = "kept"
    ALTERED = "altered"
    REFUSED = "refused"


def alternatives(declared: str) -> list[str]:
    """The members of a union, as reflection prints it. An intersection stays one member."""
    if declared.startswith("?"):
        return [declared[1:], "null"]
    return [member.strip("()") for member in declared.split("|")]


def widens(old: str | None, new: str | None) -> bool:
    """Whether the new type takes all that the old one did, going by their text."""
    members = set(alternatives(new or "mixed"))
    return "mixed" in members or members.issuperset(alternatives(old or "mixed"))


def type_of(value: Value) -> str:
    names = {type(None): "null", bytes: "string", dict: "array"}
    return names.get(type(value), type(value).__name__.lower())


def fit(value: Value, members: Collection[str], *, strict: bool) -> Fit:
    """Assigns a scalar. 42, 42.0 and "42" count as one value; true and 1 do not."""
    if type_of(value) in members or (isinstance(value, bool) and str(value).lower() in members):
        return Fit.KEPT
    if type(value) is int and "float" in members:
        return Fit.KEPT if float(value) == value else Fit.ALTERED
    if strict or not isinstance(value, int | float | bytes):
        return Fit.REFUSED
    converted = _convert(value, members)
    if converted is None:
        return Fit.REFUSED
    return Fit.KEPT if alike(converted, value) else Fit.ALTERED


def alike(one: Value, other: Value) -> bool:
    """Equal, or one number written as two types. One side must be free of cycles."""
    if isinstance(one, dict) and isinstance(other, dict):
        return list(one) == list(other) and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    for written, number in ((one, other), (other, one)):
        if isinstance(written, bytes) and isinstance(number, int | float):
            return written == _printed(number) and _number(written) == number
    return one == other


def _convert(value: float | bytes, members: Collection[str]) -> float | bytes | None:
    """Coercive typing tries int, float, string and bool, in that order."""
    number = _number(value)
    if number is not None:
        if isinstance(value, bytes) and isinstance(number, float) and "float" in members:
            return number
        in_range = math.isfinite(number) and -(2**63) <= number < 2**63
        if "int" in members and in_range:
            return int(number)
        if "float" in members:
            return float(number)
    if "string" in members:
        return _printed(value)
    if "bool" in members:
        return value not in (0, b"", b"0")
    return None


def _number(value: float | bytes) -> float | None:
    if not isinstance(value, bytes):
        return value
    if _INTEGER.fullmatch(value) and -(2**63) <= int(value) < 2**63:
        return int(value)
    return float(value) if _NUMERIC.fullmatch(value) else None


def _printed(value: float | bytes) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, bool):
        return b"1" if value else b""
    if isinstance(value, int):
        return b"%d" % value
    digits, e, exponent = f"{value:.14G}".partition("E")
    if e:
        digits, exponent = digits if "." in digits else f"{digits}.0", f"{int(exponent):+d}"
    return (digits + e + exponent).encode()

"""How closely `parsing.py` looks at each property of an object."""

from enum import Enum, auto
from typing import Any

from deploykit.audit.matching.grammar import STD_CLASS
from deploykit.audit.payloads.parsing import READ_BY_VALUE, may_carry_a_call
from deploykit.php.unserialize import Object


class Reading(Enum):
    """How much of a property's value counts. It holds through arrays, but not into an object."""

    TYPE = auto()  # of an array, whether it is empty and which kinds of item it has
    VALUE = auto()
    SERIALIZED = auto()  # by value, but of a string that unserializes, only the value inside it
    LINKS = auto()  # of an array, which items it has if they are read in that way
    VARIABLES = auto()  # of an array, its keys, and each item by its type
    ARGUMENTS = auto()  # the same of a short array, and of anything else its type


_OF_ANY_OBJECT = dict.fromkeys(READ_BY_VALUE, Reading.VALUE) | {b"chained": Reading.LINKS}
_OF_A_WRAPPER = {b"data": Reading.SERIALIZED} | dict.fromkeys(
    b"channels class method options \0*\0data relations collectionClass".split(), Reading.VALUE
)
_OF_A_CLOSURE = {
    b"serializable": Reading.SERIALIZED,
    b"function": Reading.VALUE,
    b"scope": Reading.VALUE,
    b"use": Reading.VARIABLES,
}


def _is_wrapper(found: Object) -> bool:
    """Whether it may be the framework's stand-in for a model, or for what a job really runs."""
    by_keys = b"mailable" in found.fields or b"notification" in found.fields
    return (by_keys and found.name != STD_CLASS) or found.name.startswith("Illuminate\\")


def readings_of(found: Object) -> list[Reading]:
    """One for each of its fields."""
    readings: dict[Any, Reading] = {}
    if found.name != STD_CLASS:
        readings.update(_OF_ANY_OBJECT)
    if _is_wrapper(found):
        readings.update(_OF_A_WRAPPER)
    if found.name.startswith("Laravel\\SerializableClosure\\"):
        readings.update(_OF_A_CLOSURE)
    usual = Reading.ARGUMENTS if may_carry_a_call(found) else Reading.TYPE
    return [readings.get(key, usual) for key in found.fields]

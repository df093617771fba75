"""How closely `parsing.py` looks at each property of an object."""

import re
from enum import Enum, auto
from typing import Any

from deploykit.php.unserialize import Object

# Wider than what is taken for a class. Such strings are read by value wherever they are.
MAY_NAME_A_CLASS = re.compile(rb"[A-Z]\w*+\\")
STD_CLASS = "stdClass"  # as `json_decode()` makes them: its keys are data


class Reading(Enum):
    """How much of a property's value counts. It holds through arrays, but not into an object."""

    TYPE = auto()  # of an array, whether it is empty and which kinds of item it has
    VALUE = auto()
    SERIALIZED = auto()  # by value, but of a string that unserializes, only the value inside it
    VARIABLES = auto()  # of an array, its keys, and each item by its type


_OF_ANY_OBJECT = {b"chained": Reading.SERIALIZED} | dict.fromkeys(
    b"batchId connection chainConnection middleware debounceOwner".split()
    + b"chainCatchCallbacks failureCallbacks view textView markdown mailer".split(),
    Reading.VALUE,
)
_OF_A_WRAPPER = {b"data": Reading.SERIALIZED} | dict.fromkeys(
    b"channels class method options \0*\0data relations collectionClass".split(), Reading.VALUE
)
_OF_A_CLOSURE = {
    b"serializable": Reading.SERIALIZED,
    b"function": Reading.VALUE,
    b"scope": Reading.VALUE,
    b"use": Reading.VARIABLES,
}


def is_wrapper(found: Object) -> bool:
    """Whether it may be the framework's stand-in for a model, or for what a job really runs."""
    by_keys = b"mailable" in found.fields or b"notification" in found.fields
    return (by_keys and found.name != STD_CLASS) or found.name.startswith("Illuminate\\")


def readings_of(found: Object) -> list[Reading]:
    """One for each of its fields."""
    readings: dict[Any, Reading] = {}
    if found.name != STD_CLASS:
        readings.update(_OF_ANY_OBJECT)
    if is_wrapper(found):
        readings.update(_OF_A_WRAPPER)
    if found.name.startswith("Laravel\\SerializableClosure\\"):
        readings.update(_OF_A_CLOSURE)
    return [readings.get(key, Reading.TYPE) for key in found.fields]

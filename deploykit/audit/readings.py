"""How closely `payloads.py` looks at each property of an object."""

import re
from enum import Enum, auto

from deploykit.php.unserialize import Object

# Wider than what is taken for a class. Such strings are read by value wherever they are.
MAY_NAME_A_CLASS = re.compile(rb"[A-Z]\w*+\\")


class Reading(Enum):
    """It holds through arrays, but not into an object."""

    TYPE = auto()  # of an array, whether it is empty and which kinds of item it has
    VALUE = auto()
    SERIALIZED = auto()  # by value, but of a string that unserializes, only the value inside it


_OF_ANY_OBJECT = {b"chained": Reading.SERIALIZED} | dict.fromkeys(
    b"batchId connection chainConnection middleware debounceOwner".split()
    + b"view textView markdown mailer".split(),
    Reading.VALUE,
)
_OF_A_WRAPPER = {b"data": Reading.SERIALIZED} | dict.fromkeys(
    b"channels class method options \0*\0data relations collectionClass".split(), Reading.VALUE
)


def is_wrapper(found: Object) -> bool:
    """Whether it may be the framework's stand-in for a model, or for what a job really runs."""
    by_keys = b"mailable" in found.fields or b"notification" in found.fields
    return by_keys or found.name.startswith("Illuminate\\")


def reading_of(key: bytes | int, *, wrapper: bool) -> Reading:
    readings = _OF_ANY_OBJECT | _OF_A_WRAPPER if wrapper else _OF_ANY_OBJECT
    return readings.get(key, Reading.TYPE) if isinstance(key, bytes) else Reading.TYPE

"""What the serialized values of one kind of job have looked like so far.

A form only decides which payloads `patterns.py` can match. Learning too little costs time, and
never a finding.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from deploykit.audit.matching.grammar import STD_CLASS
from deploykit.audit.matching.readings import Reading, readings_of
from deploykit.audit.payloads.parsing import MAX_ARGUMENTS, MAY_NAME_A_CLASS, may_carry_a_call
from deploykit.php.unserialize import (
    Array,
    EnumCase,
    Object,
    UnserializeError,
    Value,
    unserialize,
)

MAX_SLOTS, MAX_DEPTH = 600, 24
MAX_KEYS = 100  # of an array whose layout is learnt
MAX_LEAVES = 64
MAX_EXACT_BYTES = 4000
_LETTERS = {int: "i", float: "d", bool: "b", bytes: "s", type(None): "N", EnumCase: "E"}

Scalar = bool | int | float | bytes | EnumCase | None


@dataclass
class Slot:
    """Everything that has been found in one place."""

    reading: Reading
    optional: bool = False
    arguments: bool = False  # a short array here is a record, and only a long one a bag
    free: set[str] = field(default_factory=set)  # the letters of scalars whose values do not count
    exact: dict[str, set[Scalar]] = field(default_factory=dict)  # the others, by letter
    objects: "dict[tuple[str, bool, bool, bool], Record]" = field(default_factory=dict)
    serialized: "Slot | None" = None  # a value inside a string
    reference: bool = False
    trees: set[tuple[str, int]] = field(default_factory=set)  # see `grammar.tree`
    empty: bool = False  # an array, as the next two are
    record: "Record | None" = None
    bag: "Bag | None" = None


Record = list[tuple[bytes | int, Slot]]


@dataclass
class Bag:
    """Arrays in which it counts only which sorts of *leaf* there are, not where or how often.

    A leaf is a link of a chain, or else what is neither plain data nor an array. Its slot is
    *closed*: all that it matches has one shape.
    """

    leaves: list[Slot] = field(default_factory=list)
    depth: int = 1  # of the arrays around the deepest


class _Unfit(Exception):
    """No pattern could match such a value, or it would be too large."""


class Form:
    """Learns the layout of one kind of job from examples, so that a pattern can match it."""

    def __init__(self) -> None:
        self.command = Slot(Reading.SERIALIZED)
        # A reference counts the values before it, so in such a job the whole layout counts.
        self.with_references = Slot(Reading.SERIALIZED)
        self.context: list[tuple[str, Slot]] = []  # closed, with the keys of `context_entries`
        self.spells_out = False  # references, before a job is matched
        self.size = 0

    def learn(self, command: bytes, context: list[tuple[str, bytes]]) -> None:
        """Raises UnserializeError."""
        by_layout = b";r:" in command
        if b";R:" in command or any(b";r:" in entry.lower() for _, entry in context):
            return
        learner = _Learner(MAX_SLOTS - self.size, by_layout=by_layout)
        with suppress(_Unfit):
            learner.add(self.with_references if by_layout else self.command, unserialize(command))
            for key, entry in context:
                closed, size = _closed(Reading.TYPE, unserialize(entry), 0)
                if (key, closed) not in self.context:
                    learner.make_room(size + 1)
                    self.context.append((key, closed))
        self.size += learner.size


class _Learner:
    """Adds one example to slots."""

    def __init__(self, room: int, *, by_layout: bool = False, closed: bool = False) -> None:
        self.size, self._room, self._by_layout, self._closed = 0, room, by_layout, closed
        self._met: dict[int, Value] = {}

    def make_room(self, slots: int) -> None:
        if self.size + slots > self._room:
            raise _Unfit
        self.size += slots

    def add(self, slot: Slot, value: Value, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise _Unfit
        if isinstance(value, Object | EnumCase) and id(value) in self._met:
            if not self._by_layout or slot.reading is not Reading.TYPE:
                raise _Unfit
            slot.reference = True
        elif isinstance(value, dict):
            self._add_array(slot, value, depth)
        elif isinstance(value, Object):
            self._add_object(slot, value, depth)
        elif isinstance(value, bytes) and _holds_a_value(slot, value):
            slot.serialized = slot.serialized or self._slot(Reading.SERIALIZED)
            self.add(slot.serialized, unserialize(value), depth + 1)
        else:
            self._add_scalar(slot, value)

    def _slot(self, reading: Reading, *, optional: bool = False) -> Slot:
        self.make_room(1)
        listed = reading is Reading.ARGUMENTS
        return Slot(Reading.TYPE if listed else reading, optional, listed)

    def _add_scalar(self, slot: Slot, value: Scalar) -> None:
        letter = _LETTERS[type(value)]
        if value is None or (slot.reading is Reading.TYPE and _level(value) == 0):
            slot.free.add(letter)
        elif isinstance(value, bytes) and len(value) > MAX_EXACT_BYTES:
            raise _Unfit
        elif len(values := slot.exact.setdefault(letter, set())) < 2:
            values.add(value)
        if isinstance(value, EnumCase):
            self._met[id(value)] = value

    def _add_object(self, slot: Slot, found: Object, depth: int) -> None:
        self._met[id(found)] = found
        if found.custom is not None:
            raise _Unfit
        if not self._by_layout and (level := _level(found)):
            slot.trees.add(("O", level))
        else:
            # How its fields are read depends on these.
            has = found.fields.__contains__
            key = found.name, has(b"mailable"), has(b"notification"), may_carry_a_call(found)
            self._merge(slot.objects.setdefault(key, []), found.fields, readings_of(found), depth)

    def _add_array(self, slot: Slot, array: Array, depth: int) -> None:
        is_call = slot.arguments and len(array) <= MAX_ARGUMENTS
        in_any_order = slot.reading in (Reading.TYPE, Reading.LINKS) and not self._by_layout
        if not array:
            slot.empty = True
        elif is_call or not in_any_order or not self._add_in_any_order(slot, array, depth):
            if len(array) > MAX_KEYS:
                raise _Unfit
            slot.record = slot.record or []
            reading = _OF_ITEMS.get(slot.reading, slot.reading)
            self._merge(slot.record, array, [reading] * len(array), depth)

    def _add_in_any_order(self, slot: Slot, array: Array, depth: int) -> bool:
        """False where a closed slot would have to tell bags apart."""
        is_chain = slot.reading is Reading.LINKS
        if not is_chain and (level := _level(array)) is not None:
            slot.trees.add(("a", level))
            return True
        bag = slot.bag or Bag()
        for leaf, nested in ((it, 1) for it in array.values()) if is_chain else _leaves(array):
            closed, size = _closed(_OF_ITEMS.get(slot.reading, slot.reading), leaf, depth + 1)
            bag.depth = max(bag.depth, nested)
            if closed not in bag.leaves:
                if self._closed and bag.leaves:
                    return False
                if len(bag.leaves) >= MAX_LEAVES:
                    raise _Unfit
                self.make_room(size + 1)
                bag.leaves.append(closed)
        slot.bag = bag
        return True

    def _merge(self, record: Record, fields: Array, readings: list[Reading], depth: int) -> None:
        """Laravel leaves out a property that has its default, so any key may turn out optional."""
        at, is_first, filled = 0, not record, []
        for (key, value), reading in zip(fields.items(), readings, strict=True):
            found = next((n for n in range(at, len(record)) if record[n][0] == key), None)
            if found is None:
                record.insert(found := at, (key, self._slot(reading, optional=not is_first)))
            for _, skipped in record[at:found]:
                skipped.optional = True
            filled.append((record[found][1], value))
            at = found + 1
        for _, skipped in record[at:]:
            skipped.optional = True
        for slot, value in filled:  # only now, so that no record is left without a key
            self.add(slot, value, depth + 1)


_OF_ITEMS = {Reading.VARIABLES: Reading.TYPE, Reading.LINKS: Reading.SERIALIZED}


def _closed(reading: Reading, value: Value, depth: int) -> tuple[Slot, int]:
    """A slot that has learnt only this value, and how many it has inside."""
    learner, slot = _Learner(MAX_SLOTS, closed=True), Slot(reading)
    learner.add(slot, value, depth)
    return slot, learner.size


def _holds_a_value(slot: Slot, text: bytes) -> bool:
    if slot.reading is Reading.SERIALIZED and text.startswith((b"O:", b"a:")):
        with suppress(UnserializeError):
            unserialize(text)
            return True
    return False


def _level(value: Value, depth: int = 0) -> int | None:
    """As in `grammar.tree`. None if it is not plain data."""
    if depth > MAX_DEPTH:
        raise _Unfit
    if isinstance(value, Object):
        is_data = value.name == STD_CLASS and value.custom is None
        inside = _level(value.fields, depth) if is_data else None
        return None if inside is None else min(inside + 1, 2)
    if isinstance(value, dict):
        levels = [_level(item, depth + 1) for item in value.values()]
        return None if None in levels else max(filter(None, levels), default=0)
    is_name = isinstance(value, bytes) and MAY_NAME_A_CLASS.match(value)
    return None if is_name or isinstance(value, EnumCase) else 0


def _leaves(array: Array, depth: int = 1) -> Iterator[tuple[Value, int]]:
    for item in array.values():
        if isinstance(item, dict):
            yield from _leaves(item, depth + 1)
        elif _level(item) != 0:
            yield item, depth

"""What the serialized values of one kind of job have looked like so far.

A form only decides which payloads `patterns.py` can match. Learning too little costs time, and
never a finding.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from deploykit.audit.matching.readings import (
    STD_CLASS,
    Reading,
    is_wrapper,
    readings_of,
)
from deploykit.audit.matching.repeats import spell_out_cases
from deploykit.audit.matching.spellings import BETWEEN
from deploykit.audit.payloads.parsing import MAX_ARGUMENTS, MAY_NAME_A_CLASS, may_carry_a_call
from deploykit.php.unserialize import (
    Array,
    EnumCase,
    Object,
    UnserializeError,
    Value,
    unserialize,
)

MAX_SLOTS, MAX_DEPTH = 1000, 24
MAX_KEYS = 48  # an array with more has data for keys
MAX_EXACT_BYTES = 999
MAX_VARYING = 4  # places in an array of plain data; with more it is taken for a tree
_DATA = (STD_CLASS, False, False)  # among a slot's objects


@dataclass
class Slot:
    """Everything that has been found in one place."""

    reading: Reading
    optional: bool = False
    arguments: bool = False  # a short array here is a record, and only a long one a bag
    scalars: set[type] = field(default_factory=set)  # other than strings
    lengths: set[int] = field(default_factory=set)  # of strings whose text is of no account
    texts: set[bytes] = field(default_factory=set)  # the other strings
    cases: set[EnumCase] = field(default_factory=set)
    objects: "dict[tuple[str, bool, bool], Record]" = field(default_factory=dict)
    serialized: "Slot | None" = None  # a value inside a string
    reference: bool = False
    empty: bool = False  # an array, as the next three are
    record: "Record | None" = None
    bag: "Bag | None" = None
    tree: bool = False  # see `trees.py`

    def inside(self) -> "Iterator[Slot]":
        """Those of its arrays and its stdClass, at any depth."""
        fields = [*(self.record or ()), *self.objects.get(_DATA, ())]
        for slot in (*(it for _, it in fields), *([self.bag.item] if self.bag else ())):
            yield slot
            yield from slot.inside()

    @property
    def is_plain(self) -> bool:
        objects = self.objects.keys() - {_DATA}
        return not (self.texts or self.cases or objects or self.serialized or self.reference)

    @property
    def varies(self) -> bool:
        """In ways that each make another signature."""
        others = (self.lengths, self.empty, self.record, self.bag, self.tree, self.objects)
        return self.optional or len(self.scalars) + sum(map(bool, others)) > 1


Record = list[tuple[bytes | int, Slot]]


@dataclass
class Bag:
    """Arrays of any size, whose keys and order are of no account."""

    item: Slot
    named: bool = False  # some keys are strings
    largest: int = 0


class _TooLarge(Exception):
    pass


class Form:
    """Learns the layout of one kind of job from examples, so that a pattern can match it."""

    def __init__(self, readings: list[Reading]) -> None:
        self._readings = readings
        self._with_bags, self.spells_out_cases = True, False
        self._begin()

    def learn(self, job: bytes) -> None:
        ready = spell_out_cases(job) if self.spells_out_cases else job
        texts = ready.split(BETWEEN, len(self.roots) - 1)
        with suppress(UnserializeError, _TooLarge):
            for root, text in zip(self.roots, texts, strict=False):
                self._met: dict[int, Value] = {}
                self._add(root, unserialize(text), 0)
        # A reference counts the values before it, so their number has to be known.
        if self._has_references and self._has_bags:
            # First try without those to enum cases. If others remain, do without bags and trees.
            self._with_bags = self.spells_out_cases = not self.spells_out_cases
            self._begin()
            self.learn(job)

    def _begin(self) -> None:
        self.size, self._has_bags, self._has_references = 0, False, False
        self.roots = [Slot(reading) for reading in self._readings]

    def _slot(self, reading: Reading, *, optional: bool = False) -> Slot:
        if self.size >= MAX_SLOTS:
            raise _TooLarge
        self.size += 1
        listed = reading is Reading.ARGUMENTS
        return Slot(Reading.TYPE if listed else reading, optional, listed)

    def _add(self, slot: Slot, value: Value, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _TooLarge
        if isinstance(value, bytes):
            self._add_string(slot, value, depth)
        elif isinstance(value, dict):
            self._add_array(slot, value, depth)
        elif not isinstance(value, Object | EnumCase):
            slot.scalars.add(type(value))
        elif id(value) in self._met:
            self._has_references = True
            slot.reference = slot.reading is Reading.TYPE
        elif isinstance(value, EnumCase):
            self._met[id(value)] = value
            slot.cases.add(value)
        else:
            self._met[id(value)] = value
            special = is_wrapper(value), may_carry_a_call(value)
            record = slot.objects.setdefault((value.name, *special), [])
            self._merge(record, value.fields, readings_of(value), depth)
            if value.name == STD_CLASS and self._in_any_order(slot):
                self._make_tree_if_irregular(slot)

    def _add_string(self, slot: Slot, value: bytes, depth: int) -> None:
        if slot.reading is not Reading.VALUE and value.startswith((b"O:", b"a:")):
            with suppress(UnserializeError):
                inner = unserialize(value)
                slot.serialized = slot.serialized or self._slot(slot.reading)
                self._add(slot.serialized, inner, depth + 1)
                return
        if slot.reading is Reading.TYPE and not MAY_NAME_A_CLASS.match(value):
            slot.lengths.add(len(value))
        elif len(value) <= MAX_EXACT_BYTES and len(slot.texts) < 2:
            slot.texts.add(value)

    def _add_array(self, slot: Slot, array: Array, depth: int) -> None:
        if not array:
            slot.empty = True
            return
        is_list = all(isinstance(key, int) for key in array)
        too_many = max(len(array), len(slot.record or ())) > MAX_KEYS
        is_call = slot.arguments and len(array) <= MAX_ARGUMENTS
        in_any_order = self._in_any_order(slot) and not is_call
        if in_any_order and (is_list or too_many or (slot.bag and slot.bag.named)):
            slot.bag = bag = slot.bag or Bag(self._slot(slot.reading))
            bag.largest, self._has_bags = max(bag.largest, len(array)), True
            if not is_list:
                slot.record, bag.named = slot.record if slot.arguments else None, True
            for item in array.values():
                self._add(bag.item, item, depth + 1)
        else:
            slot.record = slot.record or []
            reading = Reading.TYPE if slot.reading is Reading.VARIABLES else slot.reading
            self._merge(slot.record, array, [reading] * len(array), depth)
        if in_any_order:
            self._make_tree_if_irregular(slot)

    def _in_any_order(self, slot: Slot) -> bool:
        return self._with_bags and slot.reading is Reading.TYPE

    def _make_tree_if_irregular(self, slot: Slot) -> None:
        inside = [] if slot.arguments else list(slot.inside())
        is_irregular = slot.tree or sum(it.varies for it in inside) > MAX_VARYING
        if (is_irregular or any(it.tree for it in inside)) and all(it.is_plain for it in inside):
            slot.record, slot.bag, slot.tree = None, None, True
            slot.objects.pop(_DATA, None)
            self.size, self._has_bags = self.size - len(inside), True

    def _merge(self, record: Record, fields: Array, readings: list[Reading], depth: int) -> None:
        """Laravel leaves out a property that has its default, so any key may turn out optional."""
        at, is_first = 0, not record
        for (key, value), reading in zip(fields.items(), readings, strict=True):
            found = next((n for n in range(at, len(record)) if record[n][0] == key), None)
            if found is None:
                record.insert(found := at, (key, self._slot(reading, optional=not is_first)))
            for _, skipped in record[at:found]:
                skipped.optional = True
            self._add(record[found][1], value, depth + 1)
            at = found + 1
        for _, skipped in record[at:]:
            skipped.optional = True

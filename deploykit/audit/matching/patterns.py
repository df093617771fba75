"""Matches serialized values against a form, thousands at a time, without parsing them.

Each text that matches gets a *signature*. Two texts with one signature are the same tokens, but for
what `parsing.py` does not look at: the values of scalars that it reads by type only, how often and
in which order each kind of item comes in a bag, and a tree's layout. So they have the same shape.

A regular expression cannot count. It captures each length and each bag's size along with what they
measure, and a text in which any of them is wrong gets no signature. An *unrolled* expression has a
branch for each likely number instead. It is twice as fast, and much slower to compile.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

from deploykit.audit.matching import trees
from deploykit.audit.matching.forms import Bag, Form, Record, Slot
from deploykit.audit.matching.readings import Reading
from deploykit.audit.matching.repeats import spell_out_cases
from deploykit.audit.matching.spellings import BETWEEN, NO_CLASS_FOLLOWS, SCALARS, branches, text_of
from deploykit.audit.payloads.parsing import MAY_NAME_A_CLASS

# A guess: it ends at the first `";` that a key or a brace follows.
_TEXT = rb'(?>[^"]*+(?:"(?!;(?![^si}\xff]))[^"]*+)*)'
_NOT_A_CLASS = b"(?!%s)" % MAY_NAME_A_CLASS.pattern
_NEVER = b"(?!)"
_MAX_UNROLLED = 400  # branches for one string or bag


class _Numbers(dict[bytes, int]):
    def __missing__(self, digits: bytes) -> int:
        return -1 if digits.startswith(b"0") else int(digits)


# Faster than int(). A group that took no part in the match is empty, as is what it measures.
_number = _Numbers({b"%d" % n: n for n in range(1000)} | {b"": 0}).__getitem__


class Pattern:
    """A form as a regular expression, which gives each text that it matches a signature."""

    def __init__(self, form: Form, *, unrolled: bool = False) -> None:
        self._groups, self._spells_out = _Groups(unrolled=unrolled), form.spells_out_cases
        source = BETWEEN.join(map(self._groups.slot, form.roots))
        self._match = re.compile(source, re.DOTALL).fullmatch

    def signatures(self, texts: Sequence[bytes]) -> list[Hashable | None]:
        """They mean the same whether or not the expression is unrolled."""
        ready = map(spell_out_cases, texts) if self._spells_out else texts
        matches: list[Any] = list(map(self._match, ready))
        if not self._groups.count:
            return [match and () for match in matches]
        rows = list(map(re.Match.groups, filter(None, matches), repeat(b"")))
        found = self._groups.signatures(rows)
        if len(found) == len(texts):
            return found
        each = iter(found)
        return [match and next(each) for match in matches]


class _Groups:
    """Writes a regular expression, and remembers what each of its groups is for."""

    def __init__(self, *, capture: bool = True, unrolled: bool = False) -> None:
        self._capture, self._unrolled, self.count = capture, unrolled, 0
        self._marks: list[int] = []  # parts of the signature
        self._measured: list[int] = []  # a length, with its string in the next group
        self._flat: list[int] = []  # a size, with its list of numbers in the next group
        self._bags: list[tuple[int, _Items]] = []  # a size, with its items in the next group
        self._trees: list[int] = []

    @property
    def tells_apart(self) -> bool:
        own = bool(self._marks or self._trees)
        return own or any(items.groups.tells_apart for _, items in self._bags)

    def signatures(self, rows: Sequence[tuple[bytes, ...]]) -> list[Hashable | None]:
        if not rows or len(self._marks) == self.count:
            return list(rows)
        columns = list(zip(*rows, strict=False))
        parts: list[Iterable[Hashable]] = [columns[at] for at in self._marks]
        wrong: set[int] = set()
        for at in self._measured:
            wrong.update(_unequal(columns[at], list(map(len, columns[at + 1]))))
        for at in self._flat:
            sizes = [items.count(b";") >> 1 for items in columns[at + 1]]
            wrong.update(_unequal(columns[at], sizes))
        for at in self._trees:
            parts.append(levels := [trees.level(it) if it else 0 for it in columns[at]])
            wrong.update(n for n, level in enumerate(levels) if level is None)
        for at, items in self._bags:
            parts += items.check(columns[at], columns[at + 1], wrong)
        found: list[Hashable | None] = list(zip(*parts, strict=False)) or [()] * len(rows)
        for at in wrong:
            found[at] = None
        return found

    def slot(self, slot: Slot) -> bytes:
        """All but the first of the choices mark that they were taken."""
        choices: list[bytes] = []

        def begin(letter: bytes, then: bytes = b":") -> bytes:
            return letter + (self._mark(then) if choices else then)

        for kind, (letter, value) in SCALARS.items():
            if kind in slot.scalars:
                start = begin(letter)
                choices.append(start + (value if _is_free(slot) else self._mark(value)) + b";")
        if slot.serialized:
            start = begin(b"s") + self._length()
            choices.append(start + self._open() + self.slot(slot.serialized) + b')";')
        if slot.lengths:
            choices.append(begin(b"s") + self._any_string(slot.lengths))
        if slot.texts:
            choices.append(begin(b"s") + self._exact_string(slot.texts))
        if slot.cases:
            # A name holds no quote, so with a wrong length no text of the signature parses.
            choices.append(begin(b"E") + self._mark(rb'\d{1,3}+:"[^"]{1,999}+') + b'";')
        for (name, *_), record in slot.objects.items():
            choices.append(begin(b"O") + _quoted(name.encode()) + b":" + self._record(record))
        if slot.empty:
            choices.append(begin(b"a") + rb"0:\{\}")
        if slot.record:
            choices.append(begin(b"a") + self._record(slot.record))
        if slot.bag:
            long = rb"(?=[1-9]\d)" * slot.arguments  # more than MAX_ARGUMENTS
            choices.append(begin(b"a") + long + self._bag(slot.bag))
        if slot.tree:
            choices.append(b"(?=%s)" % self._mark(b"[aO]") + self._tree())
        if slot.reference:
            choices.append(begin(b"r") + self._mark(rb"\d{1,9}+") + b";")
        if type(None) in slot.scalars:
            choices.append(begin(b"N", b";"))
        return choices[0] if len(choices) == 1 else b"(?>%s)" % (b"|".join(choices) or _NEVER)

    def item(self, bag: Bag) -> bytes:
        """The first group is its key, which has only one spelling."""
        key = self._open() + rb"i:(?!0\d|-0)-?\d{1,19}+;"
        if bag.named:
            key += b"|s:" + self._length() + self._open() + b'[^"]*+)";'
        return key + b")" + self.slot(bag.item)

    def _any_string(self, lengths: set[int]) -> bytes:
        if len(lengths) == 1:
            return b'%d:"%s.{%d}";' % (min(lengths), _NOT_A_CLASS, min(lengths))
        if self._unrolled and len(likely := _likely(max(lengths))) <= _MAX_UNROLLED:
            return NO_CLASS_FOLLOWS + text_of(likely) + b'";'
        return self._length() + _NOT_A_CLASS + self._open() + _TEXT + b')";'

    def _exact_string(self, texts: set[bytes]) -> bytes:
        if len(texts) == 1:
            return _quoted(min(texts)) + b";"
        return rb"(?!\d{4})" + self._length() + self._mark(_TEXT) + b'";'

    def _record(self, record: Record) -> bytes:
        """With a wrong size, no text of the signature parses."""
        varies = any(slot.optional for _, slot in record)
        source = (self._mark(rb"\d{1,9}+") if varies else b"%d" % len(record)) + rb":\{"
        for key, slot in record:
            start = b"i:%d" % key if isinstance(key, int) else b"s:" + _quoted(key)
            if slot.optional:
                source += b"(?>" + start + self._mark(b";") + self.slot(slot) + b"|)"
            else:
                source += start + b";" + self.slot(slot)
        return source + rb"\}"

    def _bag(self, bag: Bag) -> bytes:
        if self._unrolled and not bag.named:
            inner, sizes = _Groups(unrolled=True), _likely(bag.largest)[1:]
            item = rb"i:\d{1,19}+;" + inner.slot(bag.item)
            if not inner.count and len(sizes) * (1 + item.count(b"|")) <= _MAX_UNROLLED:
                return branches(sizes, lambda size: rb":\{(?:%s){%d}" % (item, size)) + rb"\}"
        if not bag.named and bag.item == Slot(Reading.TYPE, scalars={int}):
            self._flat.append(self.count)
            item = rb"i:\d{1,19}+;i:-?\d{1,19}+;"
        else:
            if self._capture:
                self._bags.append((self.count, _Items(bag)))
            item = b"(?>%s)" % _Groups(capture=False).item(bag)
        # Not `++`, which goes wrong on groups before Python 3.11.5.
        return self._open() + rb"\d{1,9}+):\{" + self._open() + rb"(?>(?:%s)+))\}" % item

    def _tree(self) -> bytes:
        self._trees.append(self.count)
        return self._open() + trees.OPENING + trees.braces() + b")"

    def _length(self) -> bytes:
        self._measured.append(self.count)
        return self._open() + rb'\d{1,9}+):"'

    def _mark(self, source: bytes) -> bytes:
        self._marks.append(self.count)
        return self._open() + source + b")"

    def _open(self) -> bytes:
        self.count += 1
        return b"(" if self._capture else b"(?:"


class _Items:
    """Takes a bag apart again, at the places where the outer expression did."""

    def __init__(self, bag: Bag) -> None:
        self.groups = _Groups()
        self._pattern = re.compile(self.groups.item(bag), re.DOTALL)

    def check(
        self, sizes: Sequence[bytes], bags: Sequence[bytes], wrong: set[int]
    ) -> list[Iterable[Hashable]]:
        """Adds to `wrong`. Gives the kinds of item in each bag, if there can be more than one."""
        found = list(map(self._pattern.findall, bags))
        wrong.update(_unequal(sizes, list(map(len, found))))
        if self._pattern.groups == 1:
            return []  # findall gave the keys alone
        signatures = self.groups.signatures(list(chain.from_iterable(found)))
        tells_apart = self.groups.tells_apart
        if not tells_apart and None not in signatures:
            return []
        each = iter(signatures)
        kinds = [frozenset(islice(each, len(items))) for items in found]
        for at, items in enumerate(found):
            # Of two items with one key, PHP keeps only the later.
            if None in kinds[at] or len({item[0] for item in items}) < len(items):
                wrong.add(at)
        return [kinds] if tells_apart else []


def _unequal(stated: Sequence[bytes], actual: list[int]) -> Iterator[int] | tuple[()]:
    numbers = list(map(_number, stated))
    if numbers == actual:
        return ()
    return (at for at, number in enumerate(numbers) if number != actual[at])


def _likely(largest: int) -> range:
    return range(largest + largest // 4 + 2)


def _is_free(slot: Slot) -> bool:
    return slot.reading is Reading.TYPE


def _quoted(text: bytes) -> bytes:
    return b'%d:"%s"' % (len(text), re.escape(text))

"""Writes a form as one regular expression, which checks a job without parsing it.

What its groups capture is the job's *signature*. Two jobs with one signature are the same tokens,
but for what `parsing.py` does not look at: the values of scalars that it reads by type only, where
and how often each leaf comes in a bag, and the layout of plain data. So they have the same shape.
"""

from itertools import count

from deploykit.audit.matching.forms import Bag, Form, Record, Scalar, Slot
from deploykit.audit.matching.grammar import JSON_TEXT, tree, whole
from deploykit.audit.matching.kinds import compile_expression, substitute
from deploykit.audit.matching.readings import Reading
from deploykit.audit.matching.spellings import (
    KEY,
    MAY_NAME_A_CLASS,
    QUOTE,
    SCALARS,
    STRING,
    TEXT,
    any_of,
    listed,
    literal,
    quoted,
)
from deploykit.php.unserialize import EnumCase, text

_ANY = {**SCALARS, "s": rf"s:(?!\d{{4}}){TEXT};", "E": rf"E:(?!\d{{4}}){TEXT};"}
_FREE = {**SCALARS, "s": STRING}
_HOLDS_NO_OBJECT = r'(?!(?:[^"\\O]++|\\.|O(?!:))*+O:)'  # as `context_entries` tells
_SEAM = "(?#)"  # a comment, which shows where the source of a closed slot may be cut
_numbers = count(1)


class Pattern:
    """For a command, followed by a line with its Context if it has one."""

    def __init__(self, kind: bytes, form: Form) -> None:
        """Raises PatternError if it is too large."""
        self.kind, self.number = kind, next(_numbers)
        self.spells_out = form.spells_out
        writer = _Writer()
        command = writer.either([*writer.choices(form.command), writer.slot(form.with_references)])
        context = rf"(?:\n{writer.context(form.context)})?+"
        self.source = whole(rf"\A{command}{context}\z\K".replace(_SEAM, ""), writer.groups)
        self._expression = compile_expression(self.source)
        self._template = b"\n" + b"\n".join(b"${%d}" % n for n in range(1, writer.groups + 1))

    def signature(self, job: bytes) -> bytes | None:
        """A line for each group, up to the last that took part."""
        found = substitute(self._expression, self._template, job)
        return None if found is None else found[len(job) :].rstrip(b"\n")


class _Writer:
    def __init__(self, *, closed: bool = False) -> None:
        self.groups, self._closed = 0, closed

    def slot(self, slot: Slot) -> str:
        return self.either(self.choices(slot))

    def either(self, choices: list[str]) -> str:
        """All but the first mark that they were taken."""
        first, *others = choices or ["(*F)"]
        return f"(?>{'|'.join([first, *map(self._marked, others)])})" if others else first

    def choices(self, slot: Slot) -> list[str]:
        choices = [_FREE[letter] for letter in sorted(slot.free)]
        if slot.serialized:
            inside = self.slot(slot.serialized)
            choices.append(rf"(?=(?&serialized))s:\d++:{QUOTE}{_SEAM}{inside}{QUOTE};")
        choices += [self._exact(slot, letter) for letter in slot.exact]
        for (name, *_), record in slot.objects.items():
            choices.append(f"O:{quoted(name)}:{self._record(record)}")
        if slot.empty:
            choices.append(r"a:0:\{\}")
        if slot.record:
            choices.append(f"a:{self._record(slot.record)}")
        long = r"(?=a:[1-9]\d)" if slot.arguments else "(?=a:[1-9])"  # see MAX_ARGUMENTS
        for letter, level in sorted(slot.trees):
            has_lower = level > (letter == "O") and (letter, level - 1) not in slot.trees
            lower = f"(?!{tree(letter, level - 1)})" if has_lower else ""
            choices.append(f"{long if letter == 'a' else ''}{lower}{tree(letter, level)}")
        if slot.bag:
            choices.append(long + self._bag(slot.bag, is_chain=slot.reading is Reading.LINKS))
        if slot.reference:
            choices.append(self._captured(r"r:\d{1,9}+;"))
        return choices

    def context(self, entries: list[tuple[str, Slot]]) -> str:
        """As in a bag, it counts only which sorts of entry there are."""
        sorts = (
            self._marked(
                (f'"{literal(key)}": ?+"' if key else f'"{JSON_TEXT}": ?+"{_HOLDS_NO_OBJECT}')
                + f'{_Writer(closed=True).slot(slot)}"'
            )
            for key, slot in entries
        )
        section = listed("{", "|".join(sorts) or "(*F)", "}")
        return listed("{", rf'"\w++": ?+(?>\[\]|{section})', "}")

    def _exact(self, slot: Slot, letter: str) -> str:
        first, *others = slot.exact[letter]
        if not others:
            return _token(letter, first)
        is_name = letter == "s" and slot.reading is Reading.TYPE
        return rf"(?=s:\d++:{QUOTE}{MAY_NAME_A_CLASS})" * is_name + self._captured(_ANY[letter])

    def _record(self, record: Record) -> str:
        """With a wrong size, no job of the signature parses."""
        varies = any(slot.optional for _, slot in record)
        source = (self._captured(r"\d{1,9}+") if varies else str(len(record))) + r":\{"
        for key, slot in record:
            field = (
                _token("i" if isinstance(key, int) else "s", key) + _SEAM + self.slot(slot) + _SEAM
            )
            source += f"(?>{self._marked(field)}|)" if slot.optional else field
        return source + r"\}"

    def _bag(self, bag: Bag, *, is_chain: bool) -> str:
        """A group stays set from one item to the next, so they tell which leaves there were."""
        leaves = dict.fromkeys(_Writer(closed=True).slot(leaf) for leaf in bag.leaves)
        array = ""
        for _ in range(bag.depth):
            ends = ("" if self._closed else self._marked("") for _ in leaves)
            leaf = any_of([*it.split(_SEAM), end] for it, end in zip(leaves, ends, strict=True))
            items = [leaf] if is_chain else [leaf, "(?&plain)", *filter(None, [array])]
            array = rf"a:\d++:\{{(?:{KEY}(?>{'|'.join(items)}))*+\}}"
        return "(?!(?&plain))" * (self._closed and not is_chain) + f"(?=(?&value)){array}"

    def _marked(self, source: str) -> str:
        """PHP cannot tell an empty group from one that took no part."""
        return f"{source}(?<={self._captured('.')})"

    def _captured(self, source: str) -> str:
        assert not self._closed
        self.groups += 1
        return f"({source})"


def _token(letter: str, value: Scalar) -> str:
    """One that is spelled otherwise than PHP does only fails to match."""
    if isinstance(value, EnumCase):
        return f"E:{quoted(f'{value.enum}:{value.case}')};"
    if isinstance(value, bytes):
        return f"s:{quoted(text(value))};"
    number = repr(int(value) if isinstance(value, bool) else value).removesuffix(".0")
    return f"{letter}:{literal(number)};"

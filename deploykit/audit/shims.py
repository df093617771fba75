"""The comment that marks a shim, and whether any waiting job still needs that shim."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import product

from msgspec import Struct
from msgspec.structs import astuple

from deploykit.audit.classes.code import Code
from deploykit.audit.classes.lookups import FINDER, WRITER
from deploykit.audit.classes.restoring import Slot, restore, static_behind
from deploykit.audit.payloads.parsing import items_of
from deploykit.audit.payloads.problems import ValueTest
from deploykit.audit.payloads.shapes import Instance, Part, Shape, Unreadable
from deploykit.audit.rules.types import admits, fetched
from deploykit.findings import Finding, Severity
from deploykit.php.unserialize import Value

MARK = r"deploykit shim for (\S+): "
WIDENED = ":mixed"  # ends the subject of a property that takes more than the constructor does
LACKING = "!"  # before a key or value that old jobs are known by not having; alone, any value
_FOR_CONTENTS = re.compile(r"(?P<owner>.+)::\$(?P<field>\w+)\[(?P<lacking>!?)(?P<words>.*)\]")


def mark(subject: str) -> str:
    """`subject` is a class, `Class::method()`, `Class::$property`, `Enum::Case` or another name."""
    return f"deploykit shim for {subject}: the audit says when it can go."


def comment_on(words: Collection[str], holder: str, sign: str = "") -> str:
    """Of a shim for old keys or values in `Class::$property`. It names them if it can."""
    is_plain = all(re.fullmatch(r"[\w.-]+", it) for it in words)
    subject = f"{holder}[{sign}{','.join(words)}]" if is_plain else holder
    return f"/* {mark(subject)} */"


class Shim(Struct, frozen=True):
    """Code that `deploykit fix` wrote for old jobs, as its comment names it."""

    subject: str
    file: str
    line: int


class Needs:
    """What the waiting jobs name. It errs towards a shim being needed."""

    def __init__(self, subjects: Iterable[str]) -> None:
        self._parts: set[Part] = set()
        self._for_contents = list(filter(None, map(_FOR_CONTENTS.fullmatch, set(subjects))))
        self._held: set[str] = set()  # those of them that a job was seen to need

    def add(self, shape: Shape) -> list[ValueTest]:
        """A shape does not tell what a property holds, so these tests must see each job."""
        self._parts |= shape
        tests = []
        for shim, part in product(self._for_contents, shape):
            if isinstance(part, Instance) and (part.name == shim["owner"] or not shim["lacking"]):
                keys = _watched(part, None if shim["lacking"] else shim["owner"], shim["field"])
                look = partial(self._look_for, shim)
                tests += [ValueTest(part.name, key, "mixed", look) for key in keys]
                if shim["lacking"] and not keys:
                    self._held.add(shim[0])
        return tests

    def _look_for(self, shim: re.Match[str], value: Value) -> bool:
        if shim[0] not in self._held:
            holds = _holds(value, shim["words"].split(",")) if shim["words"] else value is not None
            if holds != bool(shim["lacking"]):
                self._held.add(shim[0])
        return False

    def include(self, subject: str, code: Code) -> bool:
        if any(isinstance(it, Unreadable) and it.kind != "malformed" for it in self._parts):
            return True
        if _FOR_CONTENTS.fullmatch(subject):
            return subject in self._held
        owner, _, member = subject.partition("::")
        if member == "__unserialize()":
            return self._needs_hook(owner, code)
        if member in (f"{FINDER}()", f"{WRITER}()"):
            return True  # as 0.3.0 wrote them; a shape does not tell which ids need them
        if member.endswith(WIDENED):
            return self._holds_former_type(owner, member[1:].removesuffix(WIDENED), code)
        held = ["\n".join(_texts(part)) for part in self._parts]
        if member.endswith("()"):  # a relation's path or a closure need not name the class
            word = re.sub(r"^(scope|get)|(Attribute)?\(\)$", "", member).replace("_", "").lower()
            return any(word in text.replace("_", "").lower() for text in held)
        if member.startswith("$") and any(
            re.search(rf"->{re.escape(member[1:])}\b", it) for it in held
        ):
            return True  # a closure reads it, even where the payload leaves its default out
        names = filter(None, (owner, member.lstrip("$")))
        patterns = [re.compile(rf"(?<!\w){re.escape(name)}(?![\w\\])") for name in names]
        return any(all(it.search(text) for it in patterns) for text in held)

    def _needs_hook(self, owner: str, code: Code) -> bool:
        for part in self._parts:
            facts = code.find(part.name) if isinstance(part, Instance) else None
            if isinstance(part, Instance) and facts and facts.is_a(owner):
                unrecognised = not (facts.former_keys or facts.converts)
                if facts.converts and any(
                    _is_converted(it, code) for it in restore(part, facts).slots
                ):
                    return True
                if unrecognised or any(key in facts.former_keys for key, _ in part.fields):
                    return True
                if any(static_behind(it, facts) for it in restore(part, facts).slots):
                    return True
        return False

    def _holds_former_type(self, owner: str, name: str, code: Code) -> bool:
        for part in self._parts:
            facts = code.find(part.name) if isinstance(part, Instance) else None
            if isinstance(part, Instance) and facts and facts.is_a(owner):
                constructor = facts.method("__construct")
                types = {it.name: it.type for it in constructor.parameters} if constructor else {}
                declared = types.get(name)
                held = [it.held for it in restore(part, facts).slots if it.property.name == name]
                if not declared or not all(
                    it and admits(declared, fetched(it, declared, code), owner, code) for it in held
                ):
                    return True
        return False


def unneeded(shim: Shim) -> Finding:
    return Finding(
        rule="unneeded-shim",
        severity=Severity.WARNING,
        class_name=shim.subject.partition("::")[0],
        subject=shim.subject,
        problem=f"No waiting job needs the shim for {shim.subject} any more.",
        fix="Remove it, unless your own code still uses the old name, or a failed or parked job "
        "that you mean to retry does.",
        file=shim.file,
        line=shim.line,
    )


def _watched(part: Instance, owner: str | None, field: str) -> list[str]:
    """Another class may share the shim's code, and the property may have been renamed since."""
    keys = [key for key, _ in part.fields]
    named = [key for key in keys if key.rpartition("\0")[2] == field]
    return keys if part.name == owner and not named else named


def _holds(value: Value, words: Collection[str]) -> bool:
    """It is one of them, or has one as a key at any depth. An array may refer to itself."""
    found, waiting, seen = [value], [value], set()
    while waiting:
        inner = waiting.pop()
        array = inner if isinstance(inner, dict) else items_of(inner)
        if array and id(array) not in seen:
            seen.add(id(array))
            found.extend(array)
            waiting.extend(array.values())
    scalars = (it for it in found if isinstance(it, bytes | int))
    return any(
        (it.decode(errors="replace") if isinstance(it, bytes) else str(it)) in words
        for it in scalars
    )


def _is_converted(slot: Slot, code: Code) -> bool:
    found = slot.property
    return slot.held is not None and not admits(found.type, slot.held, found.owner, code)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, Struct):
        value = astuple(value)
    if isinstance(value, tuple | frozenset):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="replace")

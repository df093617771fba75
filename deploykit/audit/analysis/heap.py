"""The objects that followed code can get hold of. All objects of one class count as one."""

from collections.abc import Iterable
from typing import NamedTuple

from deploykit.audit.analysis.trace import Focus
from deploykit.audit.classes.code import ClassFacts, Code, Method, NotYetKnown
from deploykit.audit.classes.restoring import Restored
from deploykit.audit.payloads.shapes import Held
from deploykit.php.source import Source
from deploykit.php.tree import Function
from deploykit.php.unserialize import Value, unmangle


class Thing(NamedTuple):
    """Any object of one class that the followed code may hold."""

    name: str
    stored: bool = False  # it came out of the payload; otherwise the job made it or was given it
    unpacked: bool = False  # a collection whose items are named beside it


Things = frozenset[Thing]  # what an expression may be, or hold in an array or collection
NONE: Things = frozenset()


class Heap:
    """Which objects each property may hold, as far as the code has been followed."""

    def __init__(self, code: Code, restored: list[Restored], focus: Focus) -> None:
        self.code, self.focus = code, focus
        self.gaps = 0  # how often a fact had yet to be fetched
        self._facts: dict[str, ClassFacts | None] = {}  # asked for at nearly every step
        self.context = NONE  # what Context holds
        self.written: set[tuple[str, str | None]] = set()  # by the code so far, on any path
        self._fields: dict[Thing, dict[str, set[Thing]]] = {}
        self._defaults = _untouched_defaults(restored, focus)
        for one in restored:
            for key, held in one.instance.fields:
                self.put(Thing(one.instance.name, True), unmangle(key)[1], self._things(held))

    def go_on_from(self, other: "Heap") -> None:
        self.gaps += other.gaps
        self.written |= other.written
        for holder, fields in other._fields.items():
            for name, things in fields.items():
                self.put(holder, name, frozenset(things))
        for member in list(self._defaults):
            if member in other.focus.properties and member not in other._defaults:
                del self._defaults[member]

    def is_empty(self, thing: Thing, name: str, only_null: bool) -> bool:
        default = self._defaults.get((thing.name, name), True)
        return thing.stored and (default is None if only_null else not default)

    def note_write(self, thing: Thing, name: str | None) -> None:
        for member in list(self._defaults):
            if member[0] == thing.name and name in (None, member[1]):
                del self._defaults[member]

    def facts(self, name: str) -> ClassFacts | None:
        """Carries on without a missing fact, so that one pass asks for all that it can."""
        try:
            if name not in self._facts:
                self._facts[name] = self.code.find(name)
            return self._facts[name]
        except NotYetKnown:
            self.gaps += 1
            return None

    def body(self, facts: ClassFacts, method: Method) -> Function | None:
        try:
            return self.code.body(facts, method)
        except NotYetKnown:
            self.gaps += 1
            return None

    def mentions(self, pattern: str) -> bool:
        try:
            return self.code.mentions(pattern)
        except NotYetKnown:
            self.gaps += 1
            return False

    def sources_with(self, pattern: str) -> dict[str, Source]:
        try:
            return self.code.sources_with(pattern)
        except NotYetKnown:
            self.gaps += 1
            return {}

    def stored(self, held: Held) -> Things:
        return self.opened(self._things(held))

    def _things(self, held: Held) -> Things:
        if held.model and held.model.name and not held.model.many:
            return frozenset({Thing(held.model.name)})
        if held.items and held.name:
            items = self._things(held.items)
            return (
                items | {Thing(held.name, True, True)} if held.name in self.focus.classes else items
            )
        names = (held.classes & self.focus.classes) | (held.spelled & self.focus.lost_classes)
        return frozenset(Thing(name, True) for name in names)

    def put(self, holder: Thing, name: str, things: Things) -> None:
        if things:
            self._fields.setdefault(holder, {}).setdefault(name, set()).update(things)

    def get(self, holder: Thing, name: str | None) -> Things:
        if not (fields := self._fields.get(holder)):
            return NONE
        chosen = fields.values() if name is None else [fields.get(name, set())]
        return self.opened(thing for things in chosen for thing in things)

    def within(self, things: Things) -> Things:
        """These, and all that they hold at any depth."""
        if self._fields.keys().isdisjoint(things):
            return things
        found, waiting = set(things), list(things)
        while waiting:
            new = self.get(waiting.pop(), None) - found
            found |= new
            waiting.extend(new)
        return frozenset(found)

    def matters(self, things: Things) -> bool:
        for thing in things:
            if thing.stored:
                return True
        return bool(things) and any(thing.stored for thing in self.within(things))

    def is_container(self, thing: Thing) -> bool:
        facts = self.facts(thing.name) if thing.stored else None
        if facts is None:
            return False
        return facts.file is None or facts.is_a("Illuminate\\Support\\Enumerable")

    def opened(self, things: Iterable[Thing]) -> Things:
        """A collection stands for its items too, as an array does."""
        found = set(things)
        waiting = list(found)
        while waiting:
            thing = waiting.pop()
            if self.is_container(thing):
                new = set().union(*self._fields.get(thing, {}).values()) - found
                found |= new
                waiting.extend(new)
        return frozenset(found)


def _untouched_defaults(restored: list[Restored], focus: Focus) -> dict[tuple[str, str], Value]:
    """The properties in question that every object of the payload starts with at their default."""
    defaults, replaced = {}, set()
    for one in restored:
        runs_code = one.way == "custom" or (one.way == "native" and one.facts.method("__wakeup"))
        for found, key, _ in one.slots:
            member = (one.instance.name, found.name)
            if key is not None or runs_code or found.hooks or found.name == "job":  # the worker's
                replaced.add(member)
            elif member in focus.properties:
                defaults[member] = found.default_value
    return {member: value for member, value in defaults.items() if member not in replaced}

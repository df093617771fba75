"""The objects that followed code can get hold of. All objects of one class count as one."""

from collections.abc import Iterable
from typing import NamedTuple

from deploykit.audit.code import ClassFacts, Code, NotYetKnown
from deploykit.audit.restoring import Restored
from deploykit.audit.shapes import Held
from deploykit.audit.trace import Focus
from deploykit.php.unserialize import unmangle


class Thing(NamedTuple):
    name: str
    stored: bool = False  # it came out of the payload; otherwise the job made it or was given it


Things = frozenset[Thing]  # what an expression may be, or hold in an array or collection
NONE: Things = frozenset()


class Heap:
    def __init__(self, code: Code, restored: Iterable[Restored], focus: Focus) -> None:
        self.code, self.focus = code, focus
        self.incomplete = False  # some fact has yet to be fetched
        self._fields: dict[Thing, dict[str, set[Thing]]] = {}
        for one in restored:
            for key, held in one.instance.fields:
                things = (Thing(name, True) for name in held.classes & focus.classes)
                self.put(Thing(one.instance.name, True), unmangle(key)[1], frozenset(things))

    def facts(self, name: str) -> ClassFacts | None:
        """Carries on without a missing fact, so that one pass asks for all that it can."""
        try:
            return self.code.find(name)
        except NotYetKnown:
            self.incomplete = True
            return None

    def stored(self, held: Held) -> Things:
        return self._opened(Thing(name, True) for name in held.classes & self.focus.classes)

    def put(self, holder: Thing, name: str, things: Things) -> None:
        if things:
            self._fields.setdefault(holder, {}).setdefault(name, set()).update(things)

    def get(self, holder: Thing, name: str | None) -> Things:
        fields = self._fields.get(holder, {})
        chosen = fields.values() if name is None else [fields.get(name, set())]
        return self._opened(thing for things in chosen for thing in things)

    def within(self, things: Things) -> Things:
        """These, and all that they hold at any depth."""
        found, waiting = set(things), list(things)
        while waiting:
            new = self.get(waiting.pop(), None) - found
            found |= new
            waiting.extend(new)
        return frozenset(found)

    def matters(self, things: Things) -> bool:
        return any(thing.stored for thing in self.within(things))

    def is_container(self, thing: Thing) -> bool:
        facts = self.facts(thing.name) if thing.stored else None
        if facts is None:
            return False
        return facts.file is None or facts.is_a("Illuminate\\Support\\Enumerable")

    def _opened(self, things: Iterable[Thing]) -> Things:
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

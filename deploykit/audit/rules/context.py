"""One shape in front of one release: all that a rule may look at."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from deploykit.audit.analysis.carried import carried_calls, names_in
from deploykit.audit.analysis.constructors import (
    Given,
    constructors,
    given_by_constructor,
    is_set_only_when_built,
    undeclared,
)
from deploykit.audit.analysis.entries import MAILABLE, trace_worker
from deploykit.audit.analysis.naming import Naming
from deploykit.audit.analysis.trace import Focus, Trace
from deploykit.audit.classes.code import ClassFacts, Code, NotYetKnown
from deploykit.audit.classes.restoring import Restored, restore
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.problems import Place
from deploykit.audit.payloads.shapes import Held, Instance, Shape
from deploykit.php.unserialize import Value, text, unmangle

T = TypeVar("T")
_PLAIN = (b"int", b"integer", b"float", b"double", b"string")  # casts that keep a column's value


class RuleContext:
    """What a rule is given: a shape, the release that is to run it, and the live one."""

    def __init__(self, shape: Shape, code: Code, live: Code | None) -> None:
        self._stored = shape
        self.code = code  # the release that is to run the job
        self.live = live  # the one that it is compared with
        self._restored: dict[tuple[str, Instance], Restored] = {}
        self._traces: dict[str, Trace | None] = {}
        self._namings: dict[str, Naming] = {}
        self.shape = shape
        with suppress(NotYetKnown):  # the rules for names raise it again
            self.shape = self.shape_on(code)

    def naming(self, code: Code) -> Naming:
        if code.name not in self._namings:
            self._namings[code.name] = names_in(self._stored, code)
        return self._namings[code.name]

    def shape_on(self, code: Code) -> Shape:
        """With what only the code tells: the calls that it carries, and the mail that it holds."""
        instances = [it for it in self._stored if isinstance(it, Instance)]
        for instance in instances:
            code.want(instance.name)
        calls = carried_calls(self._stored, self.naming(code))
        queued = {it.name for it in self._stored if isinstance(it, shapes.Mail)}
        classes = ((it, code.find(it.name)) for it in instances if it.name not in queued)
        held = (it for it, facts in classes if facts and facts.is_a(MAILABLE))
        return self._stored.union(calls, (shapes.Mail(it.name, it.views) for it in held))

    def parts(self, kind: type[T]) -> list[T]:
        return [part for part in self.shape if isinstance(part, kind)]

    def after(self, instance: Instance) -> Restored | None:
        """None if the class cannot be restored at all, which is a class rule's business."""
        return self._restore(self.code, instance)

    def before(self, instance: Instance) -> Restored | None:
        return self._restore(self.live, instance) if self.live else None

    def trace(self) -> Trace:
        """What the worker touches, of the members that are in question."""
        return self._trace(self.code)

    def live_trace(self) -> Trace:
        return self._trace(self.live) if self.live else Trace()

    def in_question(self, before: Restored | None, after: Restored) -> Iterable[str]:
        """The declared properties whose reads a trace looks for."""
        return _in_question(before, after)

    def new_dynamic(self, instance: Instance) -> set[str]:
        """Undeclared properties that a changed constructor creates, and that this object lacks."""
        before, after = self.before(instance), self.after(instance)
        if not before or not after or before.facts.digests == after.facts.digests:
            return set()
        if after.facts.method("__set") or self.live is None:
            return set()
        new = undeclared(after.facts, self.code) - undeclared(before.facts, self.live)
        new -= {slot.property.name for slot in before.slots}
        return new - after.left_over.keys() if after.way == "native" else new

    def new_statics(self, instance: Instance) -> list[str]:
        """Added static properties, with their `$`, that stay uninitialized in a worker."""
        before, after = self.before(instance), self.after(instance)
        if not before or not after or after.facts.vendor:
            return []
        return [
            f"${found.name}"
            for found in after.facts.properties
            if found.static and found.default is None and not before.facts.property(found.name)
            if is_set_only_when_built(found, after.facts, self.code)
        ]

    def reassigned(self, instance: Instance) -> dict[str, tuple[Given | None, Given]]:
        """Properties that the constructor has begun to set, or sets from another type."""
        before, after = self.before(instance), self.after(instance)
        if not before or not after or not self.live or before.facts.digests == after.facts.digests:
            return {}
        if after.facts.vendor or not any(constructors(after.facts, self.code)):
            return {}
        found = {}
        for slot in after.slots:
            name = slot.property.name
            if before.slot_like(slot.property) and (
                new := given_by_constructor(name, after.facts, self.code)
            ):
                old = given_by_constructor(name, before.facts, self.live)
                if old is None or old.type != new.type:
                    found[name] = old, new
        return found

    def stale_casts(self, instance: Instance) -> list[str]:
        """A model that is stored whole brings its $casts. These attributes have new ones."""
        before, after = self.before(instance), self.after(instance)
        if not before or not after or not after.facts.model or after.way != "native":
            return []
        old, new = _casts(before.facts), _casts(after.facts)
        method = after.facts.method("casts")  # is asked again, and may have taken the old ones
        names = new if method and not method.vendor else old | new
        return [name for name in names if old.get(name) != new.get(name)]

    def place_of(self, facts: ClassFacts, name: str) -> Place:
        """Where a property is declared, or else where its class is."""
        file, found = self.code.declaration(facts, name)
        return Place(file, found.line if found else facts.line)

    @cached_property
    def kept(self) -> set[str]:
        """The classes that something still holds once the payload is restored."""
        holds: dict[str, set[str]] = {}
        for instance in self.parts(Instance):
            after = self.after(instance)
            ignored = after.left_over if after and self._drops(after) else {}
            held = (held.classes for key, held in instance.fields if key not in ignored)
            holds.setdefault(instance.name, set()).update(*held)
        return _reachable((n for root in self.parts(shapes.Root) for n in root.held.classes), holds)

    def _drops(self, after: Restored) -> bool:
        """Whether the values that no property takes are out of the code's reach."""
        return after.way == "models" or (after.way == "native" and after.facts.file is not None)

    def _restore(self, code: Code, instance: Instance) -> Restored | None:
        if (code.name, instance) not in self._restored:
            facts = code.find(instance.name)
            if facts is None or facts.kind != "class":
                return None
            self._restored[code.name, instance] = restore(instance, facts)
        return self._restored[code.name, instance]

    def _trace(self, code: Code) -> Trace:
        if not self._focus.classes and not self.parts(shapes.Closure):
            return Trace()
        if code.name not in self._traces:
            self._traces[code.name] = None  # stays so if facts are missing: once is enough to ask
            shape = self.shape_on(code)
            restored = filter(None, (self._restore(code, i) for i in self.parts(Instance)))
            self._traces[code.name] = trace_worker(shape, code, list(restored), self._focus)
        trace = self._traces[code.name]
        if trace is None:
            raise NotYetKnown
        return trace

    @cached_property
    def _focus(self) -> Focus:
        """Following code is slow and needs its source, so only what may be affected is followed."""
        properties: set[tuple[str, str]] = set()
        methods: set[tuple[str, str]] = set()
        holders: dict[str, set[str]] = {}
        for instance in self.parts(Instance):
            before, after = self.before(instance), self.after(instance)
            if after is not None:
                names = self.new_dynamic(instance).union(
                    self.in_question(before, after),
                    self.reassigned(instance),
                    self.new_statics(instance),
                    self.stale_casts(instance),
                )
                properties.update((instance.name, name) for name in names)
            if before is not None and after is not None:
                lost = before.facts.methods.keys() - after.facts.methods.keys()
                methods.update((instance.name, name) for name in lost)
            for name in {
                name for _, held in instance.fields for name in held.classes | held.spelled
            }:
                holders.setdefault(name, set()).add(instance.name)
        captured = [
            name
            for closure in self.parts(shapes.Closure)
            for held in (closure.this, *closure.arguments, *dict(closure.variables).values())
            for name in held.classes
        ]
        spelled = {name for held in self._all_held() for name in held.spelled}
        for name in spelled:
            self.code.want(name)
        lost_classes = frozenset(filter(self._is_lost, spelled))
        affected = _reachable([*lost_classes, *(name for name, _ in properties | methods)], holders)
        classes = frozenset(affected.union(captured))
        return Focus(frozenset(properties), frozenset(methods), lost_classes, classes)

    def _all_held(self) -> Iterator[Held]:
        yield from (held for instance in self.parts(Instance) for _, held in instance.fields)
        yield from (root.held for root in self.parts(shapes.Root))

    def _is_lost(self, name: str) -> bool:
        return self.code.find(name) is None and bool(self.live and self.live.find(name))


def _in_question(before: Restored | None, after: Restored) -> Iterator[str]:
    yield from (slot.property.name for slot in after.slots if slot.is_uninitialized())
    if before is None:
        return
    for one, other in ((before, after), (after, before)):
        yield from (slot.property.name for slot in one.slots if slot not in other.slots)
    if before.way != after.way:
        yield from (unmangle(key)[1] for key, _ in after.instance.fields)


def _casts(facts: ClassFacts) -> dict[str, Value]:
    found = facts.property("casts")
    casts = found.default_value if found else None
    pairs = casts.items() if isinstance(casts, dict) else ()
    return {
        text(name): cast for name, cast in pairs if isinstance(name, bytes) and cast not in _PLAIN
    }


def _reachable(start: Iterable[str], edges: dict[str, set[str]]) -> set[str]:
    found = set(start)
    waiting = list(found)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found
        found |= new
        waiting.extend(new)
    return found

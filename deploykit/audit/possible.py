"""The shapes that a release could queue, made up from its classes' declarations."""

from collections.abc import Iterator

from deploykit.audit.analysis.binding import action_method, is_for_the_job
from deploykit.audit.analysis.constructors import Given, given_by_constructor, is_always_filled
from deploykit.audit.analysis.entries import CHANNEL_METHODS, MAILABLE, handler_of
from deploykit.audit.analysis.idioms import is_laravels
from deploykit.audit.classes.code import ClassFacts, Code, Property
from deploykit.audit.classes.restoring import way_of
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.parsing import MODEL_IDENTIFIER
from deploykit.audit.payloads.shapes import Held, Part, Shape, an_object
from deploykit.php.types import BUILTIN, SCALARS, alternatives

_SHOULD_QUEUE = "Illuminate\\Contracts\\Queue\\ShouldQueue"
_BROADCASTING = "Illuminate\\Contracts\\Broadcasting\\"


def is_queueable(facts: ClassFacts) -> bool:
    if facts.kind != "class" or facts.is_a(_BROADCASTING + "ShouldBroadcastNow"):
        return False
    return any(map(facts.is_a, (_SHOULD_QUEUE, MAILABLE, _BROADCASTING + "ShouldBroadcast")))


def possible_shapes(name: str, code: Code) -> set[Shape]:
    """One with every property given a value, and one with all that may be left out left out."""
    facts = code.find(name)
    if facts is None or facts.name != name or not (is_queueable(facts) or _is_an_action(facts)):
        return set()
    return {_Maker(code, sparse).shape(facts) for sparse in (False, True)}


def _is_an_action(facts: ClassFacts) -> bool:
    """It is no job, but a job of a package's, or of the app's own, carries its name."""
    method = facts.method("dispatch") or facts.method("queueMethod")
    if method is None or is_laravels(method) or facts.kind != "class" or is_queueable(facts):
        return False
    return (method.static or method.name == "queueMethod") and bool(action_method(facts))


class _Maker:
    def __init__(self, code: Code, sparse: bool) -> None:
        self.code, self.sparse = code, sparse
        self.parts: set[Part] = {shapes.MadeUp()}
        self.made: set[str] = set()

    def shape(self, facts: ClassFacts) -> Shape:
        roles = list(self._roles(facts))
        self.parts.update(roles)
        if not any(isinstance(role, shapes.Handler | shapes.Call) for role in roles):
            self.parts.add(shapes.Root(self._object(facts)))
        return frozenset(self.parts)

    def _roles(self, facts: ClassFacts) -> Iterator[Part]:
        handler = handler_of(facts)
        if _is_an_action(facts):
            yield self._call(facts)
        elif facts.is_a(MAILABLE):
            yield shapes.Mail(facts.name)
        elif facts.is_a("Illuminate\\Notifications\\Notification"):
            channels = (c for c, names in CHANNEL_METHODS.items() if facts.method(names[0]))
            yield shapes.Notification(facts.name, tuple(channels))
        elif facts.is_a(_BROADCASTING + "ShouldBroadcast"):
            yield shapes.Broadcast(facts.name)
        elif handler and self._is_listener(facts):
            types = [parameter.type for parameter in handler.parameters]
            arguments = tuple(self._value(declared, fetched=False) for declared in types)
            self.parts.update(map(shapes.Root, arguments))
            yield shapes.Handler("listener", facts.name, handler.name, arguments)
        else:
            yield shapes.Job(facts.name)

    def _call(self, facts: ClassFacts) -> shapes.Call:
        method = facts.methods[str(action_method(facts)).lower()]
        given = [it for it in method.parameters if not (self.sparse and it.optional)]
        given = given[1:] if given and is_for_the_job(given[0]) else given
        arguments = [self._value(it.type, fetched=True) for it in given]
        self.parts.update(map(shapes.Root, arguments))
        return shapes.Call(facts.name, method.name, tuple(enumerate(arguments)))

    def _is_listener(self, facts: ClassFacts) -> bool:
        return "\\Listeners\\" in facts.name or facts.name in self.code.app().listeners

    def _object(self, facts: ClassFacts) -> Held:
        if facts.name not in self.made:
            self.made.add(facts.name)
            self.parts.update(shapes.Case(facts.name, case) for case in facts.cases)
            if facts.kind == "class":
                self.parts.add(shapes.Instance(facts.name, tuple(self._fields(facts))))
        return an_object(facts.name)

    def _fields(self, facts: ClassFacts) -> Iterator[tuple[str, Held]]:
        models = way_of(facts) == "models"
        for found in facts.properties:
            hidden = models and found.visibility == "private" and found.owner != facts.name
            if not (
                found.static or found.virtual or hidden or (models and self._omitted(found, facts))
            ):
                yield found.key, self._value(found.type, fetched=models)

    def _omitted(self, found: Property, facts: ClassFacts) -> bool:
        if not self.sparse or found.default is None:
            return False
        if found.type or found.default_value is not None or facts.vendor:
            return True
        if not is_always_filled(found.name, facts, self.code):
            return True
        given = given_by_constructor(found.name, facts, self.code) or Given()
        return (given.known and given.value is None) or (given.may_be_null and bool(given.type))

    def _value(self, declared: str | None, *, fetched: bool) -> Held:
        members = alternatives(declared or "mixed")
        member = members[-1 if self.sparse else 0]
        if member in SCALARS or member in ("null", "array"):
            return Held(member)
        facts = None if member in BUILTIN or "&" in member else self.code.find(member)
        if facts is not None and facts.model and facts.kind == "class" and fetched:
            return Held("object", frozenset({MODEL_IDENTIFIER}), shapes.Model(facts.name))
        if facts is None or facts.kind not in ("class", "enum"):
            return Held("mixed")
        return an_object(facts.name) if facts.vendor else self._object(facts)

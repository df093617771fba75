"""The live release under its new names: what the audit compares a rewritten job with."""

import re
from contextlib import suppress
from itertools import accumulate

from msgspec.structs import replace

from deploykit.audit.classes.code import (
    AppFacts,
    ClassFacts,
    Code,
    CommandFacts,
    Method,
    NotYetKnown,
    Property,
    Recipe,
    Unloadable,
)
from deploykit.audit.payloads.problems import Problem, short
from deploykit.audit.payloads.shapes import Closure, Instance, Shape
from deploykit.findings import Severity
from deploykit.php.unserialize import text, unmangle
from deploykit.renames.applicable import ApplicableRenames
from deploykit.renames.closures import names_in_code
from deploykit.renames.edits import apply
from deploykit.renames.seals import Seals
from deploykit.renames.serialized import Serialized

_NAME = re.compile(r"[\w\\]+")
_PROPERTY = re.compile(r"->\s*(\w+)\b(?!\s*\()")


class RenamedLive(Code):
    """The live release's facts, with the renames applied to them.

    Its source text keeps the old names, so a class answers to both.
    """

    def __init__(self, live: Code, names: ApplicableRenames) -> None:
        super().__init__(live.name, live.sources)
        self.known, self.wanted = live.known, live.wanted
        self._live, self._names = live, names
        self._back = [stage.reversed() for stage in reversed(names.stages)]
        self._members = {old.lstrip("$") for it in names.stages for _, old in it.members}
        self._renamed: dict[str, ClassFacts] = {}

    def load(self, name: str) -> ClassFacts | Unloadable | None:
        found = self._live.load(self._old_name(name.lstrip("\\")))
        if not isinstance(found, ClassFacts):
            return found
        if found.name not in self._renamed:
            self._renamed[found.name] = self._rename(found)
        return self._renamed[found.name]

    def want(self, name: str) -> None:
        with suppress(NotYetKnown):
            self.load(name)

    def queueables(self) -> list[str]:
        return list(dict.fromkeys(map(self._names.class_name, self._live.queueables())))

    def app(self) -> AppFacts:
        app, new = self._live.app(), self._in_text
        return replace(
            app,
            morph_map={alias: new(model) for alias, model in app.morph_map.items()},
            handlers={new(job): new(handler) for job, handler in app.handlers.items()},
            bound_methods=frozenset(map(new, app.bound_methods)),
            listeners=frozenset(map(new, app.listeners)),
        )

    def command(self, name: str) -> CommandFacts | Unloadable | None:
        return self._live.command(self._old_name(name))

    def recipe(self, name: str) -> Recipe | Unloadable:
        return self._live.recipe(self._old_name(name))

    def written_name(self, facts: ClassFacts, found: Property) -> str:
        old = self._live.find(self._old_name(facts.name))
        return old.properties[facts.properties.index(found)].name if old else found.name

    def can_excuse(self, problem: Problem) -> bool:
        """A use of an old name is broken only in this view, and not on the live release."""
        return self._members.isdisjoint(_NAME.findall(f"{problem.property} {problem.subject}"))

    def left_behind(self, shape: Shape) -> list[Problem]:
        """A closure's `->old` is not rewritten, since its text does not say whose it is."""
        found = []
        for closure in (part for part in shape if isinstance(part, Closure)):
            read = self._members.intersection(_PROPERTY.findall(text(closure.code)))
            if not read:
                continue
            held = {part.name for part in shape if isinstance(part, Instance)}
            for name in sorted(held.union(text(it.name) for it in names_in_code(closure.code))):
                facts = self._live.find(self._old_name(name))
                for old in facts.properties if facts else ():
                    if facts and old.name in read and self._property(facts, old).name != old.name:
                        found.append(_read_by_closure(name, old.name, closure))
        return found

    def _old_name(self, name: str) -> str:
        earlier = accumulate(self._back, lambda it, stage: stage.class_name(it), initial=name)
        names = list(dict.fromkeys(earlier))
        if len(names) == 1 or ((own := self._live.find(name)) and own.name == name):
            return name
        found = (it for it in names if self._names.class_name(it) == name and self._live.load(it))
        return next(found, name)

    def _rename(self, facts: ClassFacts) -> ClassFacts:
        new = self._names.class_name
        return replace(
            facts,
            name=new(facts.name),
            parents=tuple(map(new, facts.parents)),
            interfaces=tuple(map(new, facts.interfaces)),
            traits=tuple(map(new, facts.traits)),
            properties=tuple(self._property(facts, it) for it in facts.properties),
            methods={name: self._method(it) for name, it in facts.methods.items()},
            cases=tuple(self._names.case(facts.name, case) for case in facts.cases),
        )

    def _property(self, facts: ClassFacts, found: Property) -> Property:
        scope, name = unmangle(self._names.key(facts.name, found.key))
        edits = Serialized(self._names, Seals()).value(found.default) if found.default else []
        return replace(
            found,
            name=name,
            owner=self._names.class_name(found.owner),
            visibility="public" if scope is None else "protected" if scope == "*" else "private",
            type=self._type(found.type),
            default=found.default and apply(found.default, edits),
        )

    def _method(self, method: Method) -> Method:
        parameters = tuple(
            replace(it, type=self._type(it.type), service=self._type(it.service))
            for it in method.parameters
        )
        return replace(method, owner=self._names.class_name(method.owner), parameters=parameters)

    def _type(self, declared: str | None) -> str | None:
        return declared and self._in_text(declared)

    def _in_text(self, names: str) -> str:
        return _NAME.sub(lambda name: self._names.class_name(name[0]), names)


def _read_by_closure(name: str, old: str, closure: Closure) -> Problem:
    return Problem(
        "missing-member",
        Severity.BREAKS,
        name,
        f"A queued closure uses ->{old}, but {short(name)}::${old} is renamed, and [renames] does "
        "not change the properties in a closure's code.",
        "Rename the property once these jobs have run.",
        property=old,
        on_failure=closure.on_failure,
    )

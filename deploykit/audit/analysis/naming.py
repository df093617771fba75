"""Finds where a job's code takes a stored string for the name of a class, a method or a view.

It follows a package's job as well as the app's. The only tests that it decides are those about
the named class, such as `method_exists()`, by which a wrapper chooses what to call.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from deploykit.audit.analysis import idioms
from deploykit.audit.analysis.flow import Call
from deploykit.audit.analysis.origins import EACH, Of, Origin
from deploykit.audit.analysis.statements import object_of
from deploykit.audit.classes.code import Code, Method
from deploykit.audit.payloads.problems import Place
from deploykit.audit.payloads.shapes import Held
from deploykit.php import tree

_MAX_CALLS = 100
_UNCHANGED = {"collect", "array_values", "iterator_to_array", "all", "values"}


class Named(NamedTuple):
    """The class that a stored string names, or an object of it."""

    origin: Origin
    name: str


class _Pair(NamedTuple):
    """`[$object, 'method']`."""

    targets: "Values"
    methods: "Values"


class _WithServices(NamedTuple):
    """Arguments, among which the container has put what else the method asks for."""

    origin: Origin


Values = tuple[Origin | Of | Named | _Pair | _WithServices | str | bool, ...]  # it is one of them


class NamedCall(NamedTuple):
    """A call whose class, method or arguments come out of the payload."""

    target: str
    method: str | Origin
    listed: tuple[Origin | None, ...] | None  # None if a list that is not known is spread
    spread: Origin | None
    injects: bool
    sure: bool


@dataclass
class _Frame:
    this: Of | Named
    method: Method
    variables: dict[str, Values]
    returned: Values = ()
    left: bool = False


@dataclass
class Naming:
    code: Code
    holds: Callable[[Origin], Held | None]
    calls: list[NamedCall] = field(default_factory=list)
    made: dict[str, bool] = field(default_factory=dict)  # by the container, and whether surely
    classes: set[Origin] = field(default_factory=set)
    views: dict[Origin, Place] = field(default_factory=dict)
    _fields: dict[Origin, Values] = field(default_factory=dict)  # as the code has set them
    _followed: int = 0
    _sure: bool = True

    def follow(self, this: Of | Named, name: str, given: Iterable[Values] = ()) -> Values:
        facts = self.code.find(this.name)
        method = facts.method(name) if facts else None
        if not facts or not method or idioms.is_laravels(method) or self._followed > _MAX_CALLS:
            return ()
        self._followed += 1
        if (function := self.code.body(facts, method)) is None:
            return ()
        variables = {it.name: _typed(*it.types) for it in function.parameters}
        variables |= {it: values for it, values in zip(variables, given, strict=False) if values}
        frame = _Frame(this, method, variables)
        with suppress(RecursionError):  # what was found until then still holds
            self._run(function.body, frame)
        return frame.returned

    def _run(self, node: tree.Node, frame: _Frame) -> Values:
        match node:
            case _ if frame.left:
                return ()
            case tree.Variable(name):
                return (frame.this,) if name == "this" else frame.variables.get(name, ())
            case tree.Text(text):
                return (text,)
            case tree.ClassName(name):
                return (frame.this,) if name in ("self", "static") else _typed(name)
            case tree.Fetch(target, str() as name):
                return _any(self._fetch(it, name) for it in self._run(target, frame))
            case tree.Index(target, tree.Group((tree.Text(key),))):
                return _steps(self._run(target, frame), key)
            case tree.Assign(target, value):
                self._assign(target, values := self._run(value, frame), frame)
                return values
            case tree.Each(subject, target, body):
                self._assign(target, _steps(self._run(subject, frame), EACH), frame)
                return self._perhaps([body], frame)
            case tree.If(test, then, otherwise):
                known = self._run(test, frame)
                if known in ((True,), (False,)):
                    return self._run(then if known[0] else otherwise, frame)
                return self._perhaps([then, otherwise], frame)
            case tree.Not(value):
                return tuple(not it for it in self._run(value, frame) if isinstance(it, bool))
            case tree.Both(left, right):
                return (False,) if self._run(left, frame) == (False,) else self._run(right, frame)
            case tree.NotNull(value, str() as type_) if "\\" in type_:
                classes = self._classes(self._run(value, frame), strings=False)
                return _any((it.is_a(type_),) for it in map(self.code.find, classes) if it)
            case tree.Finally(tree.OneOf((body, *caught)), always):
                self._perhaps([*caught, always], frame)
                return self._run(body, frame)
            case tree.OneOf() | tree.Function():
                return self._perhaps(tree.children(node), frame)
            case tree.Leave(value, returns):
                frame.returned += self._run(value, frame) if returns else ()
                frame.left = True
                return ()
            case tree.Group((computed, tree.StaticCall(name=None) as call)):
                return self._call(call, self._run(computed, frame), frame)
            case tree.MethodCall(tree.Group((tree.Printed((computed,)), _)), None):
                return self._call(node, self._run(computed, frame), frame)
            case tree.MethodCall() | tree.StaticCall() | tree.FunctionCall():
                return self._call(node, (node.name or "",), frame)
            case tree.New():
                return self._call(node, ("__construct",), frame)
        parts = [self._run(it, frame) for it in tree.children(node)]
        if not isinstance(node, tree.Group):
            return ()
        return _any([*parts, (_Pair(*parts),)] if len(parts) == 2 and all(parts) else parts)

    def _perhaps(self, arms: Iterable[tree.Node], frame: _Frame) -> Values:
        found: list[Values] = []
        with self._unsure():
            for arm in arms:
                found.append(self._run(arm, frame))
                frame.left = False
        return _any(found)

    @contextmanager
    def _unsure(self) -> Iterator[None]:
        sure, self._sure = self._sure, False
        yield
        self._sure = sure

    def _fetch(self, holder: object, name: str) -> Values:
        if not isinstance(holder, Of | Named):
            return ()
        origin = Origin(holder.name, name)
        held = self.holds(origin) if isinstance(holder, Of) and holder.stored else None
        if held is None:
            facts = self.code.find(holder.name)
            found = facts.property(name) if facts else None
            return self._fields.get(origin) or (_typed(found.type) if found and found.type else ())
        inside = (Of(held.name, True),) if held.name and not (held.model or held.items) else ()
        return _any([(origin,), inside, self._fields.get(origin, ())])

    def _assign(self, target: tree.Node, values: Values, frame: _Frame) -> None:
        match target:
            case tree.Variable(name):
                before = () if self._sure else frame.variables.get(name, ())
                frame.variables[name] = _any([before, values])
            case tree.Fetch(tree.THIS, str() as name):
                origin = Origin(frame.this.name, name)
                self._fields[origin] = _any([self._fields.get(origin, ()), values])

    def _call(self, node: Call, names: Values, frame: _Frame) -> Values:
        targets = self._targets(node, frame)
        closures = [it.value for it in node.arguments if isinstance(it.value, tree.Function)]
        given = [
            () if it.value in closures else self._run(it.value, frame) for it in node.arguments
        ]
        for closure in closures:
            for first in closure.parameters[:1]:
                frame.variables[first.name] = _steps(_any([targets, *given]), EACH)
            self._run(closure, frame)
        for at in idioms.view_arguments(node):
            place = Place(frame.method.file, node.line)
            self.views |= {it: place for it in given[at] if isinstance(it, Origin)}
        if not any(isinstance(it, Named | Of) for it in targets):
            return self._helper(str(names[0]) if names else "", node, [targets, *given], frame)
        found: list[Values] = [targets] if isinstance(node, tree.New) else []
        for target in (it for it in targets if isinstance(it, Named | Of)):
            self._note(target, names, *_arguments(node.arguments, given), frame)
            for name in (it for it in names if isinstance(it, str)):
                if idioms.adds_services(name) and given:
                    return tuple(_WithServices(it) for it in given[0] if isinstance(it, Origin))
                if self._leads_on(target, given):
                    found.append(self.follow(target, name, given))
        return _any(found)

    def _targets(self, node: Call, frame: _Frame) -> Values:
        if isinstance(node, tree.FunctionCall):
            return ()
        if isinstance(node, tree.MethodCall):
            return self._run(node.target, frame)
        if isinstance(node.owner, str):
            return self._run(tree.ClassName(node.owner), frame)
        return self._as_classes(self._run(node.owner, frame))

    def _helper(self, name: str, node: Call, values: list[Values], frame: _Frame) -> Values:
        """What PHP and Laravel do with a name. The first of `values` is what it is called on."""
        receiver, first, second, *_ = *values, (), ()
        rest = _arguments(node.arguments[1:], values[2:])
        match name:
            case "app" | "resolve" | "make" | "makeWith" if first:
                made = self._as_classes(first)
                if not node.arguments[1:]:
                    self.made |= {it.name: self._sure for it in made if isinstance(it, Named)}
                return made
            case "method_exists" if len(second) == 1 and isinstance(second[0], str):
                classes = filter(None, map(self.code.find, self._classes(first)))
                return _any((it.method(second[0]) is not None,) for it in classes)
            case "call_user_func":
                self._note_callable(first, *rest, frame)
            case "call_user_func_array" | "call" if first:
                spread = second if node.arguments[1:] else None
                self._note_callable(first, [], spread, frame, injects=name == "call")
            case "__invoke":
                self._note_callable(receiver, *_arguments(node.arguments, values[1:]), frame)
            case _ if name in _UNCHANGED:
                return receiver or first
        return ()

    def _note_callable(
        self,
        callables: Values,
        listed: list[Values],
        spread: Values | None,
        frame: _Frame,
        *,
        injects: bool = False,
    ) -> None:
        pairs = [it for it in callables if isinstance(it, _Pair)]
        for targets, methods in pairs or [_Pair(callables, ("__invoke",))]:
            for target in self._as_classes(targets):
                self._note(target, methods, listed, spread, frame, injects=injects)

    def _note(
        self,
        target: Of | Named,
        methods: Values,
        listed: list[Values],
        spread: Values | None,
        frame: _Frame,
        *,
        injects: bool = False,
    ) -> None:
        """Other calls are the business of `demands.py`, which reads only the app's own code."""
        lists = [it for it in spread or () if isinstance(it, Origin | _WithServices)]
        origin = lists[0].origin if lists and isinstance(lists[0], _WithServices) else None
        injects, origin = injects or bool(origin), origin or _only_origin(spread or ())
        arguments = tuple(map(_only_origin, listed)) if spread is None or origin else None
        if isinstance(target, Named):
            self.classes.add(target.origin)
        for method in (it for it in methods if isinstance(it, str | Origin)):
            in_a_package = origin is not None and frame.method.vendor
            if isinstance(target, Named) or isinstance(method, Origin) or in_a_package:
                sure = self._sure and len(methods) == 1
                self.calls.append(NamedCall(target.name, method, arguments, origin, injects, sure))

    def _leads_on(self, target: Of | Named, given: list[Values]) -> bool:
        """A named class is only asked questions, such as which of its methods to call."""
        if isinstance(target, Named):
            return not given and self._is_a_packages(target)
        held = (self.holds(it) for it in _any(given) if isinstance(it, Origin))
        is_handed = any(it and it.type in ("string", "array") for it in held)
        return target.stored or is_handed or any(isinstance(it, Named) for it in _any(given))

    def _is_a_packages(self, target: Named) -> bool:
        facts = self.code.find(target.name)
        return facts is not None and not facts.model and bool(facts.traits or facts.parents)

    def _as_classes(self, values: Values) -> tuple[Of | Named, ...]:
        found = [it for it in values if isinstance(it, Of | Named)]
        for origin in (it for it in values if isinstance(it, Origin)):
            held = self.holds(origin)
            if held and held.type == "string" and held.spelled:
                self.classes.add(origin)
                found += [Named(origin, name) for name in sorted(held.spelled)]
        return tuple(found)

    def _classes(self, values: Values, *, strings: bool = True) -> list[str]:
        objects = self._as_classes(values) if strings else values
        return [it.name for it in objects if isinstance(it, Of | Named)]


def _arguments(
    written: tuple[tree.Argument, ...], given: list[Values]
) -> tuple[list[Values], Values | None]:
    """Those that are listed, and the list that is spread after them."""
    if any(it.name or it.spread for it in written[:-1]) or (written and written[-1].name):
        return [], ()
    return (given[:-1], given[-1]) if written and written[-1].spread else (given, None)


def _only_origin(values: Values) -> Origin | None:
    origins = [it for it in values if isinstance(it, Origin)]
    return origins[0] if len(origins) == 1 else None


def _typed(*types: str) -> Values:
    return (found,) if (found := object_of(*types)) else ()


def _steps(values: Values, step: str | None) -> Values:
    return tuple(it.then(step) for it in values if isinstance(it, Origin))


def _any(groups: Iterable[Values]) -> Values:
    return tuple(dict.fromkeys(it for values in groups for it in values))

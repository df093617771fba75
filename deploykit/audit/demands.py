"""What a job's code takes for granted about the values in its payload, which no type declares.

`flow.py` mixes values freely, so as to miss no read. This follows only values whose place in the
payload is known exactly, and tells code that runs for every payload from code that does not.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from deploykit.audit.code import Code, Method
from deploykit.audit.constructors import changed_later
from deploykit.audit.flow import RUNS_AT_ONCE, Call
from deploykit.audit.problems import Place, short
from deploykit.audit.restoring import Restored, Slot
from deploykit.php import tree

EACH = None  # as a step: every item

_MAX_CALLS = 200
_FOR_EACH = {"each", "map", "flatMap", "mapWithKeys", "filter", "reject", "sum", "groupBy", "keyBy"}
_REWRITES = {"data_set", "data_fill", "set", "settype", "array_walk", "array_walk_recursive"}
_REWRITES |= {"array_shift", "array_pop", "array_splice", "data_forget", "forget", "pull"}
_CHANGES_ITEMS = {"transform", "shift", "pop", "splice", "forget", "pull", "put"}
# In a function's tokens: `as &$row`, `use (&$rows)` and `$rows = &...`.
_REFERENCE = re.compile(r"(?<= & \$ )\w+|\w+(?= = & )")

Kind = Literal["key", "type", "choice"]


class Origin(NamedTuple):
    """A property of a class in the payload, and the keys that lead from there to a value."""

    name: str
    field: str
    steps: tuple[str | None, ...] = ()

    def then(self, step: str | None) -> "Origin":
        return self._replace(steps=(*self.steps, step))


class Demand(NamedTuple):
    origin: Origin
    kind: Kind
    wanted: tuple[str, ...]  # the key, or the types or values of which it has to be one
    firm: bool = True  # False if it has a fallback, or lies on a path that the payload chooses


class Site(NamedTuple):
    """Where a demand is made."""

    place: Place
    text: str  # the tokens of the method, or the line of the view


class Of(NamedTuple):
    """An object whose class is known."""

    name: str
    stored: bool = False


class Collected(NamedTuple):
    """What collect() made of a value."""

    origin: Origin


class Derived:
    """A value that was worked out from the payload, in a way that is not followed."""


class Row:
    """A model. That it exists says nothing of the payload's form, but its state may."""


Known = Origin | Of | Collected | Derived | Row | None


@dataclass
class _Scope:
    this: Of | None
    method: Method
    firm: bool
    text: str
    references: frozenset[str] = frozenset()  # variables through which a write reaches others
    work: tree.Node | None = None  # the body of handle()
    variables: dict[str, Known] = field(default_factory=dict)
    leaves: int = 0  # the returns, throws and breaks so far


class Demands:
    def __init__(self, code: Code, restored: Iterable[Restored]) -> None:
        self.code = code
        self._found: dict[Demand, Site] = {}
        self._restored: dict[str, list[Restored]] = {}
        for one in restored:
            self._restored.setdefault(one.instance.name, []).append(one)
        self._rewritten: set[str] = set()  # names of properties
        self._looks = 0  # how often the code has looked at the payload or at a setting
        self._calls = 0
        self._screened = False  # some jobs are skipped before their handler runs

    def standing(self) -> dict[Demand, Site]:
        """Code that assigns to a property may have repaired it."""
        for name in {demand.origin.name for demand in self._found}:
            self._rewritten |= changed_later(self._restored[name][0].facts, self.code)
        return {it: at for it, at in self._found.items() if it.origin.field not in self._rewritten}

    def slots(self, origin: Origin) -> Iterator[Slot]:
        """Where the payload's objects have the property just as it was stored."""
        for one in self._restored.get(origin.name, ()):
            found = one.facts.property(origin.field)
            if found and not (one.way == "custom" or found.hooks or one.facts.vendor):
                yield from filter(None, [one.slot_like(found)])

    def note(self, demand: Demand, site: Site) -> None:
        if any(self.slots(demand.origin)):
            self._found.setdefault(demand._replace(firm=demand.firm and not self._screened), site)

    def call(self, target: Of, name: str, given: list[Known], *, firm: bool = True) -> None:
        facts = self.code.find(target.name)
        method = facts.method(name) if facts else None
        if not facts or not method or method.vendor or self._calls > _MAX_CALLS:
            return
        self._calls += 1
        if function := self.code.body(facts, method):
            looks, text = self._looks, function.tokens.decode(errors="replace")
            scope = _Scope(target, method, firm, text, frozenset(_REFERENCE.findall(text)))
            scope.work = function.body if name == "handle" else None
            with suppress(RecursionError):  # what was found until then still holds
                self._enter(function, given, scope)
            self._screened |= name == "shouldSend" and looks < self._looks

    def _enter(self, function: tree.Function, given: list[Known], scope: _Scope) -> None:
        for position, parameter in enumerate(function.parameters):
            value = given[position] if position < len(given) else _of(*parameter.types)
            if parameter.by_reference:
                scope.references |= {parameter.name}
            if parameter.types and not parameter.optional:
                self._demand(value, "type", parameter.types, scope)
            scope.variables[parameter.name] = Derived() if parameter.variadic else value
        self._run(function.body, scope)

    def _run(self, node: tree.Node, scope: _Scope) -> Known:
        match node:
            case tree.Variable(name):
                value = scope.this if name == "this" else scope.variables.get(name)
                self._looks += isinstance(value, Origin | Collected | Derived)
                return value
            case tree.Fetch():
                return self._fetch(node, scope)
            case tree.Index(target, tree.Group((tree.Text(key),))):
                array = self._run(target, scope)
                self._demand(array, "key", (key,), scope)
                return array.then(key) if isinstance(array, Origin) else None
            case tree.Index(target, key):
                self._run(tree.Group((target, key)), scope)
            case tree.Assign(target, value):
                looks, known = self._looks, self._run(value, scope)
                if known is None and looks < self._looks:
                    known = Row() if _is_query(value) else Derived()
                self._assign(target, known, scope)
            case tree.Each(subject, target, body):
                items = self._run(subject, scope)
                self._demand(items, "type", ("iterable", "object"), scope)
                if isinstance(target, tree.Variable):
                    scope.variables[target.name] = _item(items)
                else:
                    self._assign(target, Derived(), scope)
                self._run(body, scope)
                if isinstance(target, tree.Variable):
                    scope.variables[target.name] = Derived()
            case tree.Unset(targets):
                for target in targets:
                    if isinstance(target, tree.Index):
                        self._rewrite(target, scope)
            case tree.Among(value, choices):
                wanted = tuple(sorted(str(choice.value) for choice in choices))
                self._demand(self._run(value, scope), "choice", wanted, scope)
            case tree.If(test, then, otherwise):
                self._if(test, then, otherwise, scope)
            case tree.Both(left, right):
                self._if(left, right, tree.NOTHING, scope)
            case tree.Finally(tree.OneOf((body, *caught)), always, catches_errors):
                optional = catches_errors and not all(map(_gives_up, caught))
                optional &= node is not scope.work  # a job that skips all its work is lost
                self._run(tree.OneOf((body,)) if optional else body, scope)
                self._aside(tree.Group(tuple(caught)), scope)
                self._run(always, scope)
            case tree.OneOf(parts):
                with _perhaps(scope):
                    self._run(tree.Group(parts), scope)
            case tree.IsSet(value):
                with _perhaps(scope):
                    self._run(value, scope)
            case tree.Function():
                self._closure(node, [], scope, firm=False)
            case tree.Group(parts) | tree.Printed(parts):
                for part in parts:
                    self._run(part, scope)
            case tree.NotNull(value, str()):
                self._run(value, scope)
                self._looks += 1  # a test of type tells one form of payload from another
            case tree.Leave(value) | tree.Not(value) | tree.NotNull(value) | tree.Finally(value):
                self._run(value, scope)
                scope.leaves += isinstance(node, tree.Leave)
            case tree.MethodCall() | tree.StaticCall() | tree.New() | tree.FunctionCall():
                return self._call(node, scope)
        return None

    def _if(self, test: tree.Node, then: tree.Node, otherwise: tree.Node, scope: _Scope) -> None:
        looks, variables = self._looks, dict(scope.variables)
        self._run(test, scope)
        while isinstance(test, tree.Not | tree.NotNull):
            then, otherwise = (otherwise, then) if isinstance(test, tree.Not) else (then, otherwise)
            test = test.value
        arms = tree.Group((then, otherwise))
        if looks < self._looks:
            self._run(tree.OneOf((arms,)), scope)
        elif isinstance(test, tree.Variable) and isinstance(variables.get(test.name), Row):
            self._aside(otherwise, scope)  # the row is taken to exist
            self._run(then, scope)
        else:
            self._aside(arms, scope)
        for name, value in scope.variables.items():
            if value != variables.get(name):
                scope.variables[name] = Derived() if value else None

    def _aside(self, node: tree.Node, scope: _Scope) -> None:
        """Code that may not run, whatever the payload. Leaving there spares no kind of job."""
        firm, leaves = scope.firm, scope.leaves
        self._run(tree.OneOf((node,)), scope)
        scope.firm, scope.leaves = firm, leaves

    def _assign(self, target: tree.Node, value: Known, scope: _Scope) -> None:
        match target:
            case tree.Variable(name):
                if name in scope.references:
                    self._rewrite(target, scope)
                is_sure = scope.firm or (value is not None and name not in scope.variables)
                scope.variables[name] = value if is_sure else Derived()
            case tree.Index(array):
                self._rewrite(array, scope)
            case tree.Group(parts):
                for part in parts:
                    self._assign(part, value and Derived(), scope)
            case tree.Fetch(_, str() as name):
                self._rewritten.add(name)

    def _rewrite(self, target: tree.Node, scope: _Scope) -> None:
        """It is changed in place, and may be a reference to the property or its very object."""
        while isinstance(target, tree.Index):
            target = target.target
        match target:
            case tree.Fetch(_, str() as name):
                self._rewritten.add(name)
            case tree.Variable(name):
                if isinstance(held := scope.variables.get(name), Origin):
                    self._rewritten.add(held.field)
                scope.variables[name] = Derived()

    def _fetch(self, node: tree.Fetch, scope: _Scope) -> Known:
        holder = self._as_object(self._run(node.target, scope), node.nullsafe, scope)
        if holder is None or node.name is None:
            return None
        if not holder.stored:
            facts = self.code.find(holder.name)
            found = facts.property(node.name) if facts else None
            return _of(found.type) if found and found.type else None
        origin = Origin(holder.name, node.name)
        if any(slot.held and slot.held.model for slot in self.slots(origin)):
            return Row()
        self._looks += 1
        return origin

    def _as_object(self, value: Known, nullsafe: bool, scope: _Scope) -> Of | None:
        self._looks += isinstance(value, Row)
        if not isinstance(value, Origin):
            return value if isinstance(value, Of) else None
        self._demand(value, "type", ("object", "null") if nullsafe else ("object",), scope)
        names = (slot.held.name for slot in self.slots(value) if slot.held and not value.steps)
        return next((Of(name, True) for name in names if name in self._restored), None)

    def _call(self, node: Call, scope: _Scope) -> Known:
        receiver = self._run(node.target, scope) if isinstance(node, tree.MethodCall) else None
        name = "__construct" if isinstance(node, tree.New) else node.name or ""
        looks, values = self._looks, [argument.value for argument in node.arguments]
        skippable = isinstance(node, tree.MethodCall) and node.nullsafe
        with _perhaps(scope) if skippable else nullcontext():
            given = [None if isinstance(v, tree.Function) else self._run(v, scope) for v in values]
        self._looks += _reads_setting(node) or tree.THIS in values
        if name in _REWRITES and values and _changes_its_argument(node):
            self._rewrite(values[0], scope)
        elif name in _CHANGES_ITEMS and isinstance(receiver, Origin | Collected):
            self._rewritten.add(
                (receiver if isinstance(receiver, Origin) else receiver.origin).field
            )
        if any(argument.name or argument.spread for argument in node.arguments):
            given = [Derived()] * len(given)
        for closure in (it for it in values if isinstance(it, tree.Function)):
            if name in _FOR_EACH or name == "array_map":
                item = _item(given[-1] if name == "array_map" and given[2:] == [] else receiver)
                self._closure(closure, [item], scope, firm=isinstance(item, Origin))
            else:
                self._closure(closure, [], scope, firm=name in RUNS_AT_ONCE)
        match node, values, given:
            case tree.FunctionCall("collect"), _, [Origin() as origin]:
                return Collected(origin)
            case tree.FunctionCall("app" | "resolve"), [tree.ClassName(made)], _:
                return _of(made)
            case tree.MethodCall(nullsafe=nullsafe), _, _ if name != "__invoke":
                self._follow(self._as_object(receiver, nullsafe, scope), name, given, scope)
            case tree.StaticCall("Illuminate\\Queue\\Middleware\\Skip"), _, _:
                self._screened |= looks < self._looks
            case tree.New(str() as owner), _, _ if scope.method.name == "middleware":
                self._follow(_of(owner), "handle", [scope.this], scope)  # it may repair the job
            case tree.StaticCall("self" | "static"), _, _:
                self._follow(scope.this, name, given, scope)
            case tree.StaticCall(str() as owner), _, [Origin() as origin] if name == "from" and (
                backing := self._backing(owner)
            ):
                self._demand(origin, "choice", backing, scope)
            case tree.StaticCall(str() as owner) | tree.New(str() as owner), _, _:
                self._follow(_of(owner), name, given, scope)
                return _of(owner) if isinstance(node, tree.New) else None
        return None

    def _backing(self, name: str) -> tuple[str, ...]:
        facts = self.code.find(name)
        return tuple(sorted(facts.backing)) if facts else ()

    def _follow(self, target: Of | None, name: str, given: list[Known], scope: _Scope) -> None:
        handed = any(isinstance(it, Origin) or (isinstance(it, Of) and it.stored) for it in given)
        if target and (target.stored or handed):
            self.call(target, name, given, firm=scope.firm)

    def _closure(
        self, closure: tree.Function, given: list[Known], scope: _Scope, *, firm: bool
    ) -> None:
        inner = replace(scope, firm=scope.firm and firm, variables=dict(scope.variables))
        self._enter(closure, given + [Derived()] * len(closure.parameters), inner)

    def _demand(self, value: Known, kind: Kind, wanted: tuple[str, ...], scope: _Scope) -> None:
        if isinstance(value, Origin):
            place = Place(scope.method.file, scope.method.line)
            self.note(Demand(value, kind, wanted, scope.firm), Site(place, scope.text))


@contextmanager
def _perhaps(scope: _Scope) -> Iterator[None]:
    """For code that only some jobs run. If they leave there, only some run the rest."""
    firm, leaves = scope.firm, scope.leaves
    scope.firm = False
    yield
    scope.firm = firm and leaves == scope.leaves


def _item(items: Known) -> Known:
    origin = items.origin if isinstance(items, Collected) else items
    return origin.then(EACH) if isinstance(origin, Origin) else Derived()


def _of(*types: str) -> Of | None:
    """The framework's own code is not followed."""
    is_followed = len(types) == 1 and "\\" in types[0] and not types[0].startswith("Illuminate\\")
    return Of(types[0].lstrip("?")) if is_followed else None


def _gives_up(caught: tree.Node) -> bool:
    """A catch block that throws, returns nothing, or fails or releases the job."""
    for node in tree.descendants(caught):
        match node:
            case tree.Leave(returns=False) | tree.Leave(tree.NOTHING):
                return True
            case tree.MethodCall(tree.THIS, "fail" | "release"):
                return True
    return False


def _reads_setting(node: Call) -> bool:
    match node:
        case tree.FunctionCall("config" | "env") | tree.MethodCall(name="environment"):
            return True
        case tree.StaticCall(str() as owner):
            return short(owner) in ("Config", "Feature")
    return False


def _changes_its_argument(node: Call) -> bool:
    """Unlike `Cache::forget($key)`."""
    is_helper = isinstance(node, tree.StaticCall) and short(str(node.owner)) == "Arr"
    return is_helper or isinstance(node, tree.FunctionCall)


def _is_query(node: tree.Node) -> bool:
    while isinstance(node, tree.MethodCall):
        node = node.target
    return isinstance(node, tree.StaticCall) and "\\Models\\" in str(node.owner)

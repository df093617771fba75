"""What a job's code takes for granted about the values in its payload, which no type declares.

`flow.py` mixes values freely, so as to miss no read. This follows only values whose place in the
payload is known exactly, and tells code that runs for every payload from code that does not.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace

from deploykit.audit import idioms
from deploykit.audit.code import ClassFacts, Code, Method, Recipe
from deploykit.audit.constructors import changed_later
from deploykit.audit.flow import RUNS_AT_ONCE, Call
from deploykit.audit.origins import EACH, Demand, Derived, Items, Kind, Known, Of, Origin, Row, Site
from deploykit.audit.problems import Place
from deploykit.audit.restoring import Restored, Slot
from deploykit.audit.shapes import Held
from deploykit.php import tree

_MAX_CALLS = 200
# In a function's tokens: `as &$row`, `use (&$rows)` and `$rows = &...`.
_REFERENCE = re.compile(r"(?<= & \$ )\w+|\w+(?= = & )")

_Passed = Sequence[tuple[tree.Argument, Known]]


@dataclass
class _Scope:
    this: Of | None
    method: Method
    function: tree.Function
    firm: bool
    loops: frozenset[Origin] = frozenset()
    references: frozenset[str] = frozenset()  # variables through which a write reaches others
    work: tree.Node | None = None  # the body of handle()
    variables: dict[str, Known] = field(default_factory=dict)
    returned: list[Known] = field(default_factory=list)
    leaves: int = 0  # the returns, throws and breaks so far


class Demands:
    def __init__(self, code: Code, restored: Iterable[Restored]) -> None:
        self.code = code
        self.handed_on: set[Origin] = set()  # to code that may read any of their keys
        self._found: dict[Demand, Site] = {}
        self._restored: dict[str, list[Restored]] = {}
        for one in restored:
            self._restored.setdefault(one.instance.name, []).append(one)
        self._rewritten: set[str] = set()  # names of properties
        self._extended: set[str] = set()  # of those that may have gained items
        self._looks = 0  # how often the code has looked at the payload or at a setting
        self._calls = 0
        self._screened = False  # some jobs are skipped before their handler runs
        self._work: list[str] = []  # the names of the calls so far
        self._trying: list[list[tuple[Demand, int]]] = []  # of each open try, with places in that
        self._skips: dict[Demand, Counter[str]] = {}  # the calls left out if its error is caught

    def standing(self, earlier: "Demands | None" = None) -> dict[Demand, Site]:
        """Code that assigns to a property may have repaired it.

        An error that is caught does harm if it skips work that the `earlier` release did.
        """
        found = dict(self._found)
        for demand, skipped in self._skips.items():
            if earlier and demand not in earlier._skips:
                undone = Counter(earlier._work) - (Counter(self._work) - skipped)
                if undone & skipped:
                    found.setdefault(demand._replace(firm=True), found.pop(demand))
        for name in {origin.name for it in found for origin in (it.origin, *it.loops)}:
            self._rewritten |= changed_later(self._restored[name][0].facts, self.code)
        filled = self._rewritten | self._extended
        return {
            it._replace(loops=frozenset(o for o in it.loops if o.field not in filled)): at
            for it, at in found.items()
            if it.origin.field not in self._rewritten
        }

    def slots(self, origin: Origin) -> Iterator[Slot]:
        """Where the payload's objects have the property just as it was stored."""
        for one in self._restored.get(origin.name, ()):
            found = one.facts.property(origin.field)
            if found and not (one.way == "custom" or found.hooks or one.facts.vendor):
                yield from filter(None, [one.slot_like(found)])

    def call(
        self, target: Of, name: str, given: list[Known], caller: _Scope | None = None
    ) -> Known:
        facts = self.code.find(target.name)
        method = facts.method(name) if facts else None
        if not facts or not method or method.vendor or self._calls > _MAX_CALLS:
            return None
        self._calls += 1
        if (function := self.code.body(facts, method)) is None:
            return None
        firm, loops = (caller.firm, caller.loops) if caller else (True, frozenset())
        looks, scope = self._looks, _Scope(target, method, function, firm, loops)
        self._start(scope, given)
        self._screened |= name == "shouldSend" and looks < self._looks
        is_getter = len(scope.returned) == 1 and b"yield" not in function.tokens
        return scope.returned[0] if is_getter else None

    def render(self, mail: ClassFacts, view: tree.Function, *, firm: bool) -> None:
        method = Method("", mail.name, file=mail.file, line=mail.line or 0)
        self._start(_Scope(Of(mail.name, True), method, view, firm), [])

    def _start(self, scope: _Scope, given: list[Known]) -> None:
        function = scope.function
        scope.references = frozenset(_REFERENCE.findall(function.tokens.decode(errors="replace")))
        scope.work = function.body if scope.method.name == "handle" else None
        with suppress(RecursionError):  # what was found until then still holds
            self._enter(function, given, scope)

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
                self._looks += isinstance(value, Origin | Items | Derived)
                return value
            case tree.Fetch():
                return self._fetch(node, scope)
            case tree.Index(target, tree.Group((tree.Text(key),))):
                array = self._run(target, scope)
                self._demand(array, "key", (key,), scope)
                return array.then(key) if isinstance(array, Origin) else None
            case tree.Index(target, key):
                self.handed_on |= _origins([self._run(target, scope)])
                self._run(key, scope)
            case tree.Assign(target, value):
                looks, known = self._looks, self._run(value, scope)
                if known is None and looks < self._looks:
                    known = Row() if idioms.is_query(value) else Derived()
                self._assign(target, known, scope)
            case tree.Each(subject, target, body):
                items = self._run(subject, scope)
                self._demand(items, "type", ("iterable", "object"), scope)
                if isinstance(target, tree.Variable):
                    scope.variables[target.name] = _item(items)
                else:
                    self._assign(target, Derived(), scope)
                with _over(items, scope):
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
                if test == tree.IsSet(then) and otherwise == tree.Literal(()):
                    with _perhaps(scope):
                        items = self._run(then, scope)
                    return Items(items) if isinstance(items, Origin) else None
            case tree.Both(left, right):
                self._if(left, right, tree.NOTHING, scope)
            case tree.Finally(tree.OneOf((body, *caught)), always, catches_errors):
                optional = catches_errors and not all(map(idioms.gives_up, caught))
                optional &= node is not scope.work  # a job that skips all its work is lost
                with self._catching(scope) if optional else nullcontext():
                    self._run(body, scope)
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
            case tree.Leave(tree.Group((value,)), returns=True):
                scope.returned.append(self._run(value, scope))
                scope.leaves += 1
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

    @contextmanager
    def _catching(self, scope: _Scope) -> Iterator[None]:
        leaves = scope.leaves
        self._trying.append([])
        try:
            yield
        finally:
            for demand, start in self._trying.pop():
                self._skips.setdefault(demand, Counter(self._work[start:]))
        scope.firm &= leaves == scope.leaves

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
        models = [slot.held.model for slot in self.slots(origin) if slot.held and slot.held.model]
        if not all(model.many for model in models):
            return Row()
        self._looks += 1
        return Items(origin, intact=False) if models else origin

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
        looks, values = self._looks, list(map(_unspread, node.arguments))
        skippable = isinstance(node, tree.MethodCall) and node.nullsafe
        with _perhaps(scope) if skippable else nullcontext():
            given = [None if isinstance(v, tree.Function) else self._run(v, scope) for v in values]
        self._looks += idioms.reads_setting(node) or tree.THIS in values
        if name in idioms.REWRITES and values and idioms.changes_its_argument(node):
            self._rewrite(values[0], scope)
        elif name in idioms.CHANGES_ITEMS and isinstance(receiver, Origin | Items):
            self._rewritten.add(_origin(receiver).field)
        elif name == "extract" and isinstance(node, tree.FunctionCall):
            scope.variables = dict.fromkeys(scope.variables, Derived())
        elif name in idioms.ADDS_ITEMS:
            lists = [receiver] if isinstance(node, tree.MethodCall) else given[:1]
            self._extended.update(it.field for it in _origins(lists))
        self._work += [] if idioms.writes_log(node) else [name]
        if lookup := idioms.looked_up(node):
            array = receiver if isinstance(node, tree.MethodCall) else given[0]
            if isinstance(array, Origin) or (isinstance(array, Items) and array.intact):
                self._as_object(receiver, skippable, scope)
                if isinstance(values[-1], tree.Function):  # the default
                    self._closure(values[-1], [], scope, firm=False)
                return self._look_up(_origin(array), lookup[1], values[-1], scope)
        if not idioms.writes_log(node) and name != "collect":
            self.handed_on |= _origins([*given, receiver])
        passed = list(zip(node.arguments, given, strict=True))
        if any(argument.name or argument.spread for argument in node.arguments):
            given = [Derived()] * len(given)
        for closure in (it for it in values if isinstance(it, tree.Function)):
            if name in idioms.FOR_EACH or name == "array_map":
                items = given[-1] if name == "array_map" and given[2:] == [] else receiver
                with _over(items, scope):
                    item = _item(items)
                    self._closure(closure, [item], scope, firm=isinstance(item, Origin))
            else:
                self._closure(closure, [], scope, firm=name in RUNS_AT_ONCE)
        match node, values, given:
            case tree.FunctionCall("collect"), _, [Origin() | Items() as items]:
                return Items(items) if isinstance(items, Origin) else items
            case tree.FunctionCall(), _, [Origin() | Items() as items, *_] if (
                name in idioms.OF_A_LIST
            ):
                return Items(_origin(items), intact=False)
            case tree.FunctionCall("app" | "resolve"), [tree.ClassName(made)], _:
                return _of(made)
            case tree.MethodCall(nullsafe=nullsafe), _, _ if name != "__invoke":
                self._demand_method(receiver, name, scope)
                if isinstance(receiver, Items) and name in idioms.OF_A_LIST:
                    return receiver._replace(intact=False)
                return self._follow(self._as_object(receiver, nullsafe, scope), name, passed, scope)
            case tree.StaticCall("Illuminate\\Queue\\Middleware\\Skip"), _, _:
                self._screened |= looks < self._looks
            case tree.New(str() as owner), _, _ if scope.method.name == "middleware":
                job = [(tree.Argument(tree.THIS), scope.this)]
                self._follow(_of(owner), "handle", job, scope)  # it may repair the job
            case tree.StaticCall("self" | "static"), _, _:
                return self._follow(scope.this, name, passed, scope)
            case tree.StaticCall(str() as owner), _, [Origin() as origin] if name == "from" and (
                backing := self._backing(owner)
            ):
                self._demand(origin, "choice", backing, scope)
            case tree.StaticCall(str() as owner) | tree.New(str() as owner), _, _:
                self._follow(_of(owner), name, passed, scope)
                return _of(owner) if isinstance(node, tree.New) else None
        return None

    def _look_up(self, array: Origin, keys: list[str], last: tree.Node, scope: _Scope) -> Known:
        with _perhaps(scope):
            for key in keys:
                self._demand(array, "key", (key,), scope)
                array = array.then(key)
        return Items(array) if last == tree.Literal(()) else None

    def _backing(self, name: str) -> tuple[str, ...]:
        facts = self.code.find(name)
        return tuple(sorted(facts.backing)) if facts else ()

    def _follow(self, target: Of | None, name: str, passed: _Passed, scope: _Scope) -> Known:
        handed = any(isinstance(v, Origin) or (isinstance(v, Of) and v.stored) for _, v in passed)
        facts = self.code.find(target.name) if target and (target.stored or handed) else None
        if target is None or facts is None:
            return None
        if facts.kind == "interface" and not facts.vendor:
            recipe = self.code.recipe(facts.name)
            if isinstance(recipe, Recipe) and recipe.concrete:
                target, facts = Of(recipe.concrete), self.code.find(recipe.concrete) or facts
        method = facts.method(name)
        if method and method.vendor and method.static and name in idioms.DISPATCHES:
            method = facts.method("__construct")
        if method is None:
            return None
        return self.call(target, method.name, self._bind(method, passed, scope), scope)

    def _bind(self, method: Method, passed: _Passed, scope: _Scope) -> list[Known]:
        """The values in the order of the parameters. A spread array's keys are their names."""
        listed = [value for it, value in passed if not (it.name or it.spread)]
        named = {it.name: value for it, value in passed if it.name}
        spread = [value for it, value in passed if it.spread]
        rest = method.parameters[len(listed) :]
        left = [it for it in rest if it.name not in named and not it.variadic]
        match spread:
            case [Origin() as array]:
                if not any(it.variadic for it in method.parameters):
                    self._demand(array, "names", tuple(it.name for it in left), scope)
                for position, parameter in enumerate(left):
                    named[parameter.name] = array.then(parameter.name)
                    if not parameter.optional:
                        self._demand(array, "argument", (parameter.name, str(position)), scope)
            case [] if not named:
                return listed
        return listed + [named.get(it.name, Derived() if spread else None) for it in rest]

    def _demand_method(self, value: Known, name: str, scope: _Scope) -> None:
        slots = self.slots(value) if isinstance(value, Origin) and name else ()
        for owner in sorted({it for slot in slots if slot.held for it in classes_in(slot.held)}):
            facts = self.code.find(owner)
            if facts and not (facts.vendor or facts.method(name) or facts.method("__call")):
                self._demand(value, "method", (name, owner), scope)

    def _closure(
        self, closure: tree.Function, given: list[Known], scope: _Scope, *, firm: bool
    ) -> None:
        inner = replace(scope, firm=scope.firm and firm, variables=dict(scope.variables))
        inner.returned = []
        self._enter(closure, given + [Derived()] * len(closure.parameters), inner)

    def _demand(self, value: Known, kind: Kind, wanted: tuple[str, ...], scope: _Scope) -> None:
        if not isinstance(value, Origin) or not any(self.slots(value)):
            return
        firm = scope.firm and not self._screened
        loops = frozenset(it for it in scope.loops if not it.then(EACH).leads_to(value))
        demand = Demand(value, kind, wanted, firm and not self._trying, loops)
        site = Site(Place(scope.method.file, scope.method.line), scope.function)
        self._found.setdefault(demand, site)
        if firm and self._trying:
            self._trying[-1].append((demand, len(self._work)))


@contextmanager
def _over(items: Known, scope: _Scope) -> Iterator[None]:
    """For code that runs once for each item."""
    loops = scope.loops
    scope.loops |= _origins([items])
    yield
    scope.loops = loops


@contextmanager
def _perhaps(scope: _Scope) -> Iterator[None]:
    """For code that only some jobs run. If they leave there, only some run the rest."""
    firm, leaves = scope.firm, scope.leaves
    scope.firm = False
    yield
    scope.firm = firm and leaves == scope.leaves


def classes_in(held: Held) -> frozenset[str]:
    return held.classes | held.items.classes if held.items else held.classes


def _origin(items: Origin | Items) -> Origin:
    return items.origin if isinstance(items, Items) else items


def _origins(values: list[Known]) -> set[Origin]:
    return {_origin(it) for it in values if isinstance(it, Origin | Items)}


def _item(items: Known) -> Known:
    origin = items.origin if isinstance(items, Items) and items.intact else items
    return origin.then(EACH) if isinstance(origin, Origin) else Derived()


def _unspread(argument: tree.Argument) -> tree.Node:
    match argument:
        case tree.Argument(tree.FunctionCall(_, (inner,)), spread=True):
            return inner.value
    return argument.value


def _of(*types: str) -> Of | None:
    """The framework's own code is not followed."""
    is_followed = len(types) == 1 and "\\" in types[0] and not types[0].startswith("Illuminate\\")
    return Of(types[0].lstrip("?")) if is_followed else None

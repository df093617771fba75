"""Follows the statements of one function for `demands.py`, noting what each asks of a value."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from deploykit.audit.analysis import idioms
from deploykit.audit.analysis.flow import Call
from deploykit.audit.analysis.origins import (
    BAGS,
    EACH,
    FLUENT,
    CodeSite,
    Demand,
    Derived,
    Items,
    Kind,
    Known,
    Of,
    Origin,
    Row,
)
from deploykit.audit.classes.code import Code, Method
from deploykit.audit.classes.restoring import Restored, Slot
from deploykit.audit.payloads.problems import Place
from deploykit.audit.payloads.shapes import Held
from deploykit.php import tree


@dataclass
class Scope:
    """One call of a function, while its statements are followed."""

    this: Of | None
    method: Method
    function: tree.Function
    firm: bool
    loops: frozenset[Origin] = frozenset()
    references: frozenset[str] = frozenset()  # variables through which a write reaches others
    work: tree.Node | None = None  # the body of handle()
    variables: dict[str, Known] = field(default_factory=dict)
    returned: list[Known] = field(default_factory=list)
    told: dict[str, CodeSite] = field(default_factory=dict)  # where its caller wrote these keys
    data: Origin | None = None  # of a view: the array whose keys are its other variables
    leaves: int = 0  # the returns, throws and breaks so far

    @property
    def site(self) -> CodeSite:
        return CodeSite(Place(self.method.file, self.method.line), self.function)


class Statements(ABC):
    """Walks statements and keeps the demands found. A subclass evaluates the expressions."""

    def __init__(self, code: Code, restored: Iterable[Restored]) -> None:
        self.code = code
        self.handed_on: set[Origin] = set()  # to code that may read any of their keys
        self.carried: set[Origin] = set()  # lists that are spread over a method as they were stored
        self._found: dict[Demand, CodeSite] = {}
        self._restored: dict[str, list[Restored]] = {}
        for one in restored:
            self._restored.setdefault(one.instance.name, []).append(one)
        self._rewritten: set[str] = set()  # names of properties
        self._extended: set[str] = set()  # of those that may have gained items
        self._looks = 0  # how often the code has looked at the payload or at a setting
        self._screened = False  # some jobs are skipped before their handler runs
        self._work: list[str] = []  # the names of the calls so far
        self._trying: list[list[tuple[Demand, int]]] = []  # of each open try, with places in that
        self._skips: dict[Demand, Counter[str]] = {}  # the calls left out if its error is caught

    def slots(self, origin: Origin) -> Iterator[Slot]:
        """Where the payload's objects have the property just as it was stored."""
        for one in self._restored.get(origin.name, ()):
            found = one.facts.property(origin.field)
            is_hidden = one.way == "custom" or one.facts.vendor
            if found and not found.hooks and (not is_hidden or Origin(*origin[:2]) in self.carried):
                yield from filter(None, [one.slot_like(found)])

    @abstractmethod
    def _call(self, node: Call, scope: Scope) -> Known: ...

    @abstractmethod
    def _get(self, holder: Of, name: str, scope: Scope) -> Known:
        """A member that `__get()` serves."""

    def _enter(self, function: tree.Function, given: list[Known], scope: Scope) -> None:
        for position, parameter in enumerate(function.parameters):
            value = given[position] if position < len(given) else object_of(*parameter.types)
            if parameter.by_reference:
                scope.references |= {parameter.name}
            is_carried = isinstance(value, Origin) and value._replace(steps=()) in self.carried
            if parameter.types and not parameter.optional and not is_carried:
                self._demand(value, "type", parameter.types, scope)
            scope.variables[parameter.name] = Derived() if parameter.variadic else value
        self._run(function.body, scope)

    def _run(self, node: tree.Node, scope: Scope) -> Known:
        match node:
            case tree.Variable(name) if scope.data and name not in scope.variables:
                with perhaps(scope):  # a view may get it in other ways too
                    self._demand(scope.data, "key", (name,), scope)
                self._looks += 1
                return scope.data.then(name)
            case tree.Variable(name):
                value = scope.this if name == "this" else scope.variables.get(name)
                self._looks += isinstance(value, Origin | Items | Derived)
                return value
            case tree.Fetch():
                return self._fetch(node, scope)
            case tree.Index(target, tree.Group((tree.Text(key),))):
                array = self._run(target, scope)
                return self._key(array, key, scope) if isinstance(array, Origin) else None
            case tree.Index(target, key):
                self.handed_on |= origins_of([self._run(target, scope)])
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
                    scope.variables[target.name] = item_of(items)
                else:
                    self._assign(target, Derived(), scope)
                with over(items, scope):
                    self._run(body, scope)
                if isinstance(target, tree.Variable):
                    scope.variables[target.name] = Derived()
            case tree.Unset(targets):
                for target in targets:
                    if isinstance(target, tree.Index):
                        self._write_into(target.target, scope)
            case tree.Among(value, choices):
                wanted = tuple(sorted(str(choice.value) for choice in choices))
                self._demand(self._run(value, scope), "choice", wanted, scope)
            case tree.If(test, then, otherwise):
                self._if(test, then, otherwise, scope)
                if test == tree.IsSet(then) and otherwise == tree.Literal(()):
                    with perhaps(scope):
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
                with perhaps(scope):
                    self._run(tree.Group(parts), scope)
            case tree.IsSet(value):
                with perhaps(scope):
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

    def _if(self, test: tree.Node, then: tree.Node, otherwise: tree.Node, scope: Scope) -> None:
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

    def _aside(self, node: tree.Node, scope: Scope) -> None:
        """Code that may not run, whatever the payload. Leaving there spares no kind of job."""
        firm, leaves = scope.firm, scope.leaves
        self._run(tree.OneOf((node,)), scope)
        scope.firm, scope.leaves = firm, leaves

    @contextmanager
    def _catching(self, scope: Scope) -> Iterator[None]:
        leaves = scope.leaves
        self._trying.append([])
        try:
            yield
        finally:
            for demand, start in self._trying.pop():
                self._skips.setdefault(demand, Counter(self._work[start:]))
        scope.firm &= leaves == scope.leaves

    def _assign(self, target: tree.Node, value: Known, scope: Scope) -> None:
        match target:
            case tree.Variable(name):
                if name in scope.references:
                    self._rewrite(target, scope)
                is_sure = scope.firm or (value is not None and name not in scope.variables)
                scope.variables[name] = value if is_sure else Derived()
            case tree.Index(array):
                self._write_into(array, scope)
            case tree.Group(parts):
                for part in parts:
                    self._assign(part, value and Derived(), scope)
            case tree.Fetch(_, str() as name):
                self._rewritten.add(name)

    def _write_into(self, array: tree.Node, scope: Scope) -> None:
        """PHP copies an array, so a write to a local one leaves earlier reads as they were."""
        while isinstance(array, tree.Index):
            array = array.target
        if isinstance(array, tree.Variable) and array.name not in scope.references:
            value = scope.variables.get(array.name)
            if isinstance(value, Origin) and all(_is_plain(it.held) for it in self.slots(value)):
                self.handed_on.add(value)  # later reads are not followed
                scope.variables[array.name] = Derived()
        self._rewrite(array, scope)

    def _rewrite(self, target: tree.Node, scope: Scope) -> None:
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

    def _fetch(self, node: tree.Fetch, scope: Scope) -> Known:
        value = self._run(node.target, scope)
        holder = self._as_object(value, node.nullsafe, scope)
        if node.name and isinstance(value, Origin) and self._bags_at(value):
            return self._key(value, node.name, scope, arrow=True)
        if holder is None or node.name is None:
            return None
        if holder.stored and self._is_magic(holder, node.name, scope):
            return self._get(holder, node.name, scope)
        if not holder.stored:
            facts = self.code.find(holder.name)
            found = facts.property(node.name) if facts else None
            return object_of(found.type) if found and found.type else None
        origin = Origin(holder.name, node.name)
        models = [slot.held.model for slot in self.slots(origin) if slot.held and slot.held.model]
        if not all(model.many for model in models):
            return Row()
        self._looks += 1
        return Items(origin, intact=False) if models else origin

    def _key(self, array: Origin, key: str, scope: Scope, *, arrow: bool = False) -> Origin:
        with perhaps(scope) if FLUENT in self._bags_at(array) else nullcontext():  # it gives null
            self._demand(array, "key", (key,), scope, arrow=arrow)
        return array.then(key)

    def _bags_at(self, value: Origin) -> frozenset[str]:
        held = [slot.held for slot in self.slots(value) if slot.held]
        inside = (classes_in(it) if value.steps else {it.name} for it in held)
        return BAGS.intersection(name for names in inside for name in names)

    def _is_magic(self, holder: Of, name: str, scope: Scope) -> bool:
        facts = self.code.find(holder.name)
        found = facts.property(name) if facts else None
        is_hidden = found is None or (found.visibility != "public" and scope.this != holder)
        return bool(is_hidden and facts and facts.method("__get") and scope.method.name != "__get")

    def _as_object(self, value: Known, nullsafe: bool, scope: Scope) -> Of | None:
        self._looks += isinstance(value, Row)
        if not isinstance(value, Origin):
            return value if isinstance(value, Of) else None
        self._demand(value, "type", ("object", "null") if nullsafe else ("object",), scope)
        names = (slot.held.name for slot in self.slots(value) if slot.held and not value.steps)
        return next((Of(name, True) for name in names if name in self._restored), None)

    def _closure(
        self, closure: tree.Function, given: list[Known], scope: Scope, *, firm: bool
    ) -> None:
        inner = replace(scope, firm=scope.firm and firm, variables=dict(scope.variables))
        inner.returned = []
        self._enter(closure, given + [Derived()] * len(closure.parameters), inner)

    def _demand(
        self,
        value: Known,
        kind: Kind,
        wanted: tuple[str, ...],
        scope: Scope,
        *,
        arrow: bool = False,
    ) -> None:
        if not isinstance(value, Origin) or not any(self.slots(value)):
            return
        firm = scope.firm and not self._screened
        loops = frozenset(it for it in scope.loops if not it.then(EACH).leads_to(value))
        demand = Demand(value, kind, wanted, firm and not self._trying, loops, arrow)
        told = scope.told.get(wanted[0]) if kind == "key" else None
        self._found.setdefault(demand, told or scope.site)
        if firm and self._trying:
            self._trying[-1].append((demand, len(self._work)))


@contextmanager
def over(items: Known, scope: Scope) -> Iterator[None]:
    """For code that runs once for each item."""
    loops = scope.loops
    scope.loops |= origins_of([items])
    yield
    scope.loops = loops


@contextmanager
def perhaps(scope: Scope) -> Iterator[None]:
    """For code that only some jobs run. If they leave there, only some run the rest."""
    firm, leaves = scope.firm, scope.leaves
    scope.firm = False
    yield
    scope.firm = firm and leaves == scope.leaves


def _is_plain(held: Held | None) -> bool:
    """An array with no object in it, which a copy would share."""
    return held is not None and held.type == "array" and not held.classes


def classes_in(held: Held) -> frozenset[str]:
    return held.classes | held.items.classes if held.items else held.classes


def origin_of(items: Origin | Items) -> Origin:
    return items.origin if isinstance(items, Items) else items


def origins_of(values: list[Known]) -> set[Origin]:
    return {origin_of(it) for it in values if isinstance(it, Origin | Items)}


def item_of(items: Known) -> Known:
    origin = items.origin if isinstance(items, Items) and items.intact else items
    return origin.then(EACH) if isinstance(origin, Origin) else Derived()


def object_of(*types: str) -> Of | None:
    """The framework's own code is not followed."""
    is_followed = len(types) == 1 and "\\" in types[0] and not types[0].startswith("Illuminate\\")
    return Of(types[0].lstrip("?")) if is_followed else None

"""What a job's code takes for granted about the values in its payload, which no type declares.

`flow.py` mixes values freely, so as to miss no read. This follows only values whose place in the
payload is known exactly, and tells code that runs for every payload from code that does not.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress

from deploykit.audit.analysis import blade, idioms
from deploykit.audit.analysis.constructors import changed_later
from deploykit.audit.analysis.flow import RUNS_AT_ONCE, Call
from deploykit.audit.analysis.origins import (
    CodeSite,
    Demand,
    Derived,
    Items,
    Known,
    Of,
    Origin,
    Page,
)
from deploykit.audit.analysis.statements import (
    Scope,
    Statements,
    classes_in,
    item_of,
    object_of,
    origin_of,
    origins_of,
    over,
    perhaps,
)
from deploykit.audit.classes.code import ClassFacts, Code, Method, Recipe
from deploykit.audit.classes.restoring import Restored
from deploykit.php import tree

_MAX_CALLS = 200
# In a function's tokens: `as &$row`, `use (&$rows)` and `$rows = &...`.
_REFERENCE = re.compile(r"(?<= & \$ )\w+|\w+(?= = & )")

_Passed = Sequence[tuple[tree.Argument, Known]]


class Demands(Statements):
    """Collects what one release's code asks of the values in one shape of payload."""

    def __init__(self, code: Code, restored: Iterable[Restored]) -> None:
        super().__init__(code, restored)
        self._calls = 0

    def standing(self, earlier: "Demands | None" = None) -> dict[Demand, CodeSite]:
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

    def call(
        self,
        target: Of,
        name: str,
        given: list[Known],
        caller: Scope | None = None,
        words: Sequence[str | None] = (),  # those of the arguments that are written as strings
    ) -> Known:
        facts = self.code.find(target.name)
        method = facts.method(name) if facts else None
        if not facts or not method or method.vendor or self._calls > _MAX_CALLS:
            return None
        self._calls += 1
        if (function := self.code.body(facts, method)) is None:
            return None
        firm, loops = (caller.firm, caller.loops) if caller else (True, frozenset())
        told = _told(function, words)
        function = tree.with_words(function, told) if told else function
        looks, scope = self._looks, Scope(target, method, function, firm, loops)
        scope.told = {it: caller.told.get(it, caller.site) for it in told.values() if caller}
        self._start(scope, given)
        self._screened |= name == "shouldSend" and looks < self._looks
        is_getter = len(scope.returned) == 1 and b"yield" not in function.tokens
        return scope.returned[0] if is_getter else None

    def render(self, mail: ClassFacts, view: tree.Function, *, firm: bool) -> None:
        method = Method("", mail.name, file=mail.file, line=mail.line or 0)
        self._start(Scope(Of(mail.name, True), method, view, firm), [])

    def _get(self, holder: Of, name: str, scope: Scope) -> Known:
        return self.call(holder, "__get", [None], scope, [name])

    def _page(self, node: Call, receiver: Known, scope: Scope) -> Page | None:
        """Follows each view that the call names, or that it gives more variables to."""
        named = [node.arguments[at].value for at in idioms.view_arguments(node)]
        data = idioms.view_data(node)
        if not named and data == tree.NOTHING:
            return receiver if isinstance(receiver, Page) else None
        page = receiver if isinstance(receiver, Page) else Page((), {})
        views = (*page.views, *(it.value for it in named if isinstance(it, tree.Text)))
        given = {name: self._run(it, scope) for name, it in _entries(data) if _is_plain(it)}
        variables = page.variables | given
        whole = self._run(data, scope) if _is_plain(data) else None
        stored = [it for it in variables.values() if isinstance(it, Of) and it.stored]
        for name in views if stored or origins_of([whole, *variables.values()]) else ():
            if view := blade.as_method(name, (), self.code):
                inner = Scope(None, scope.method, view, scope.firm, scope.loops)
                inner.variables = dict(variables)
                inner.data = whole if isinstance(whole, Origin) else None
                self._start(inner, [])
        return Page(views, variables)

    def _start(self, scope: Scope, given: list[Known]) -> None:
        function = scope.function
        scope.references = frozenset(_REFERENCE.findall(function.tokens.decode(errors="replace")))
        scope.work = function.body if scope.method.name == "handle" else None
        with suppress(RecursionError):  # what was found until then still holds
            self._enter(function, given, scope)

    def _call(self, node: Call, scope: Scope) -> Known:
        receiver = self._run(node.target, scope) if isinstance(node, tree.MethodCall) else None
        name = "__construct" if isinstance(node, tree.New) else node.name or ""
        looks, values = self._looks, list(map(_unspread, node.arguments))
        skippable = isinstance(node, tree.MethodCall) and node.nullsafe
        with perhaps(scope) if skippable else nullcontext():
            given = [None if isinstance(v, tree.Function) else self._run(v, scope) for v in values]
        self._looks += idioms.reads_setting(node) or tree.THIS in values
        if name in idioms.REWRITES and values and idioms.changes_its_argument(node):
            self._rewrite(values[0], scope)
        elif name in idioms.CHANGES_ITEMS and isinstance(receiver, Origin | Items):
            self._rewritten.add(origin_of(receiver).field)
        elif name == "extract" and isinstance(node, tree.FunctionCall):
            scope.variables = dict.fromkeys(scope.variables, Derived())
        elif name in idioms.ADDS_ITEMS:
            lists = [receiver] if isinstance(node, tree.MethodCall) else given[:1]
            self._extended.update(it.field for it in origins_of(lists))
        self._work += [] if idioms.writes_log(node) else [name]
        if lookup := idioms.looked_up(node):
            array = receiver if isinstance(node, tree.MethodCall) else given[0]
            if isinstance(array, Origin) or (isinstance(array, Items) and array.intact):
                self._as_object(receiver, skippable, scope)
                if isinstance(values[-1], tree.Function):  # the default
                    self._closure(values[-1], [], scope, firm=False)
                return self._look_up(origin_of(array), lookup[1], values[-1], scope)
        if not idioms.writes_log(node) and name != "collect":
            self.handed_on |= origins_of([*given, receiver])
        passed = list(zip(node.arguments, given, strict=True))
        if any(argument.name or argument.spread for argument in node.arguments):
            given = [Derived()] * len(given)
        for closure in (it for it in values if isinstance(it, tree.Function)):
            if name in idioms.FOR_EACH or name == "array_map":
                items = given[-1] if name == "array_map" and given[2:] == [] else receiver
                with over(items, scope):
                    item = item_of(items)
                    self._closure(closure, [item], scope, firm=isinstance(item, Origin))
            else:
                self._closure(closure, [], scope, firm=name in RUNS_AT_ONCE)
        if (page := self._page(node, receiver, scope)) and not isinstance(receiver, Origin):
            facts = self.code.find(receiver.name) if isinstance(receiver, Of) else None
            if not (facts and (own := facts.method(name)) and not own.vendor):
                return page
        match node, values, given:
            case tree.FunctionCall("collect"), _, [Origin() | Items() as items]:
                return Items(items) if isinstance(items, Origin) else items
            case tree.FunctionCall(), _, [Origin() | Items() as items, *_] if (
                name in idioms.OF_A_LIST
            ):
                return Items(origin_of(items), intact=False)
            case tree.FunctionCall("app" | "resolve"), [tree.ClassName(made)], _:
                return object_of(made)
            case tree.MethodCall(nullsafe=nullsafe), _, _ if name != "__invoke":
                self._demand_method(receiver, name, scope)
                if isinstance(receiver, Items) and name in idioms.OF_A_LIST:
                    return receiver._replace(intact=False)
                return self._follow(self._as_object(receiver, nullsafe, scope), name, passed, scope)
            case tree.StaticCall("Illuminate\\Queue\\Middleware\\Skip"), _, _:
                self._screened |= looks < self._looks
            case tree.New(str() as owner), _, _ if scope.method.name == "middleware":
                job = [(tree.Argument(tree.THIS), scope.this)]
                self._follow(object_of(owner), "handle", job, scope)  # it may repair the job
            case tree.StaticCall("self" | "static"), _, _:
                return self._follow(scope.this, name, passed, scope)
            case tree.StaticCall(str() as owner), _, [Origin() as origin] if name == "from" and (
                backing := self._backing(owner)
            ):
                self._demand(origin, "choice", backing, scope)
            case tree.StaticCall(str() as owner) | tree.New(str() as owner), _, _:
                self._follow(object_of(owner), name, passed, scope)
                return object_of(owner) if isinstance(node, tree.New) else None
        return None

    def _look_up(self, array: Origin, keys: list[str], last: tree.Node, scope: Scope) -> Known:
        with perhaps(scope):
            for key in keys:
                self._demand(array, "key", (key,), scope)
                array = array.then(key)
        return Items(array) if last == tree.Literal(()) else None

    def _backing(self, name: str) -> tuple[str, ...]:
        facts = self.code.find(name)
        return tuple(sorted(facts.backing)) if facts else ()

    def _follow(self, target: Of | None, name: str, passed: _Passed, scope: Scope) -> Known:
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
        in_order = target.stored and not any(it.name or it.spread for it, _ in passed)
        words = [it.value.value if isinstance(it.value, tree.Text) else None for it, _ in passed]
        given = self._bind(method, passed, scope)
        return self.call(target, method.name, given, scope, words if in_order else ())

    def _bind(self, method: Method, passed: _Passed, scope: Scope) -> list[Known]:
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

    def _demand_method(self, value: Known, name: str, scope: Scope) -> None:
        slots = self.slots(value) if isinstance(value, Origin) and name else ()
        for owner in sorted({it for slot in slots if slot.held for it in classes_in(slot.held)}):
            facts = self.code.find(owner)
            if facts and not (facts.vendor or facts.method(name) or facts.method("__call")):
                self._demand(value, "method", (name, owner), scope)


def _told(function: tree.Function, words: Sequence[str | None]) -> dict[str, str]:
    """The parameters that stand for those strings all the way through."""
    told = {it.name: word for it, word in zip(function.parameters, words, strict=False) if word}
    for node in tree.descendants(function.body) if told else ():
        match node:
            case tree.Assign(tree.Variable(name)) | tree.Each(_, tree.Variable(name)):
                told.pop(name, None)
            case tree.Function(parameters):
                told = {
                    name: it for name, it in told.items() if all(name != p.name for p in parameters)
                }
    return told


def _entries(array: tree.Node) -> Iterator[tuple[str, tree.Node]]:
    """Of one that is written out."""
    for part in tree.children(array):
        match array, part:
            case tree.FunctionCall("compact"), tree.Text(name):
                yield name, tree.Variable(name)
            case tree.Group(), tree.Group((tree.Text(name), value)):
                yield name, value


def _is_plain(node: tree.Node) -> bool:
    """Looking at it again calls nothing."""
    while isinstance(node, tree.Fetch | tree.Index):
        node = node.target
    return isinstance(node, tree.Variable)


def _unspread(argument: tree.Argument) -> tree.Node:
    match argument:
        case tree.Argument(tree.FunctionCall(_, (inner,)), spread=True):
            return inner.value
    return argument.value

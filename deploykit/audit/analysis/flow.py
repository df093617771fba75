"""Follows control flow through PHP code, noting each property read before the code has set it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from deploykit.audit.analysis.heap import NONE, Heap, Thing, Things
from deploykit.audit.analysis.trace import Need, Path, Read, Trace, Use
from deploykit.audit.classes.code import ClassFacts, Method, Property
from deploykit.audit.payloads.problems import Place
from deploykit.php import tree
from deploykit.php.types import BUILTIN

# The properties that are known to be set. None where the code cannot be reached.
Settled = frozenset[tuple[str, str]] | None
Call = tree.MethodCall | tree.StaticCall | tree.New | tree.FunctionCall
RUNS_AT_ONCE = {"transaction", "tap", "retry", "withoutEvents", "unguarded"}  # their closures
# As in `$lines->filter->isOpen()`, which gives back some of the lines.
SELECTING_PROXIES = {"each", "filter", "reject", "first", "last", "unique", "sortBy", "sortByDesc"}
SELECTING_PROXIES |= {"groupBy", "keyBy", "partition"}
FALSY = (tree.Null(), tree.Literal(False), tree.Literal(()), tree.Text(""))
_CALLS = (tree.MethodCall, tree.StaticCall, tree.New, tree.FunctionCall)
_INERT = {tree.Text, tree.Literal, tree.Null}
_PROXIES = SELECTING_PROXIES | {"map", "flatMap", "sum", "avg", "min", "max", "every", "contains"}


@dataclass
class Frame:
    """One function, while it is being followed."""

    settled: Settled = frozenset()
    path: Path = field(default_factory=Path)
    this: Thing | None = None
    scope: str | None = None
    method: Method | None = None
    stored_code: bool = False  # a closure out of the payload
    variables: dict[str, Things] = field(default_factory=dict)
    written: dict[str, tree.Node] = field(default_factory=dict)  # what variables were set to
    returned: Things = NONE
    exits: list[Settled] = field(default_factory=list)
    true_exits: list[Settled] = field(default_factory=list)  # those that may return something true

    def place(self, line: int | None = None) -> Place:
        return Place(self.method.file, line or self.method.line) if self.method else Place()

    def perhaps(self, *, vague: bool = False) -> "Frame":
        """For code that may or may not run. What it sets is forgotten."""
        path = Path(False, vague or self.path.vague, self.path.on_failure)
        code = self.this, self.scope, self.method, self.stored_code
        return Frame(self.settled, path, *code, self.variables, self.written)  # replace() is slow


def meet(*states: Settled) -> Settled:
    reached = [state for state in states if state is not None]
    return frozenset.intersection(*reached) if reached else None


def union(groups: Iterable[Things]) -> Things:
    return NONE.union(*groups)


class Flow(ABC):
    """Walks a function's statements in order. Its subclasses follow conditions and calls."""

    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.trace = Trace()

    @abstractmethod
    def test(self, node: tree.Node, frame: Frame) -> tuple[Settled, Settled]:
        """What is known to be set if the condition is true, and if it is false."""

    @abstractmethod
    def call(self, node: Call, frame: Frame) -> Things: ...

    @abstractmethod
    def invoke(self, thing: Thing, method: Method, given: list[Things], frame: Frame) -> Things: ...

    @abstractmethod
    def escape(self, things: Things, frame: Frame) -> None: ...

    def run(self, node: tree.Node, frame: Frame, need: Need = Need.VALUE) -> Things:
        if frame.settled is None or type(node) in _INERT:
            return NONE
        if type(node) is tree.Variable:  # the commonest come first, since each case takes time
            if node.name == "this":
                return frozenset({frame.this}) if frame.this else NONE
            return frame.variables.get(node.name, NONE)
        if isinstance(node, _CALLS):
            return self.call(node, frame)
        match node:
            case tree.Group(parts):
                return union([self.run(part, frame) for part in parts])
            case tree.Fetch():
                return self._fetch(node, frame, need)
            case tree.Index(target, key):
                self.run(key, frame)
                things = self.run(target, frame, need if need == Need.NOTHING else Need.OBJECT)
                return things | self.call_if_there(things, "offsetGet", frame.perhaps())
            case tree.Printed(parts):
                things = union([self.run(part, frame) for part in parts])
                self.call_if_there(things, "__toString", frame)
            case tree.Assign(target, value):
                things = self.run(value, frame)
                self._assign(target, things, frame)
                if isinstance(target, tree.Variable):
                    # After a second assignment, a variable no longer stands for one test.
                    stands = target.name not in frame.written or isinstance(value, tree.Function)
                    frame.written[target.name] = value if stands else tree.NOTHING
                return things
            case tree.IsSet() | tree.NotNull() | tree.Not() | tree.Both():
                frame.settled = meet(*self.test(node, frame))
            case tree.If(test, then, otherwise):
                yes, no = self.test(test, frame)
                return self._branch([(then, yes), (otherwise, no)], frame)
            case tree.OneOf(arms):
                before = frame.settled
                return self._branch([(arm, before) for arm in arms], frame)
            case tree.Each(subject, target, body, line):
                items = tree.FunctionCall("iterator_to_array", (tree.Argument(subject),), line)
                self._assign(target, self.run(items, frame), frame)
                return self.run(tree.OneOf((body, tree.NOTHING)), frame)
            case tree.Among(value):
                self.run(value, frame)
            case tree.Finally(body, always):
                entry, earlier = frame.settled, len(frame.exits)
                self.run(body, frame)
                if frame.settled is None:
                    left = meet(*frame.exits[earlier:])
                    self.run(always, replace(frame, settled=entry if left is None else left))
                self.run(always, frame)
            case tree.Leave(value, returns):
                things = self.run(value, frame)
                if returns:
                    frame.returned |= things
                    frame.exits.append(frame.settled)
                    if value not in [tree.Group((it,)) for it in FALSY]:
                        frame.true_exits.append(frame.settled)
                frame.settled = None
            case tree.Function():
                # One that middleware() returns is called with the job.
                piped = frame.method is not None and frame.method.name == "middleware"
                return self.run_closure(node, self.run(tree.THIS, frame) if piped else NONE, frame)
            case tree.Constant(owner, name) if frame.stored_code:
                self.use("constant", self.resolve(owner, frame), name, None, frame)
            case tree.Constant("self" | "static", name) if frame.this:
                if (frame.this.name, name) in self.heap.focus.properties and name.startswith("$"):
                    self.read(frame.this, name, need, frame)
            case tree.ClassName(name):
                return frozenset({Thing(self.resolve(name, frame))})
        return NONE

    def run_closure(
        self, closure: tree.Function, offered: Things, frame: Frame, *, surely: bool = False
    ) -> Things:
        """Where it is written, with any of `offered` for each parameter that could take it."""
        inner = frame.perhaps()
        inner.variables = dict(frame.variables)
        inner.written = {name: it for name, it in frame.written.items() if it is not closure}
        for parameter in closure.parameters:
            inner.written[parameter.name] = tree.NOTHING
            fitting = (thing for thing in offered if self._may_be(thing, parameter.types))
            inner.variables[parameter.name] = frozenset(fitting) or declared(parameter.types)
        self.run(closure.body, inner)
        if surely and (settled := meet(inner.settled, *inner.exits)) is not None:
            frame.settled = settled
        return inner.returned

    def call_if_there(self, things: Things, name: str, frame: Frame) -> Things:
        found = NONE
        for thing in sorted(thing for thing in things if thing.stored):
            facts = self.heap.facts(thing.name)
            method = facts.method(name) if facts else None
            if method is not None and not self.heap.is_container(thing):
                found |= self.invoke(thing, method, [], frame)
        return found

    def read(self, thing: Thing, name: str, need: Need, frame: Frame, line: int = 0) -> Things:
        facts = self.heap.facts(thing.name)
        if facts is None or frame.settled is None:
            return NONE
        found = facts.property(name, frame.scope)
        found = None if found and found.static else found
        denied = found is not None and not visible(found, facts, frame.scope, self.heap)
        if (found is None or denied) and (magic := facts.method("__get")) and frame.method != magic:
            self.invoke(thing, magic, [], frame.perhaps())
            frame = frame.perhaps(vague=True)  # __get() may stand in for it, or may not
        hook = found.hooks.get("get") if found else None
        if hook is not None and not _in_hook_of(name, frame):
            return self.invoke(thing, hook, [], frame)
        key = (thing.name, found.key if found else name)
        in_question = thing.stored and (thing.name, name) in self.heap.focus.properties
        if in_question and key not in (frame.settled or ()):
            written = (thing.name, name) in self.heap.written
            read = Read(need, frame.path, frame.place(line), denied, written)
            self.trace.reads.setdefault(key, set()).add(read)
        if not thing.stored and found and found.type:
            return self.heap.get(thing, name) or declared([found.type.lstrip("?")])
        return self.heap.get(thing, name)

    def read_all(self, thing: Thing, need: Need, frame: Frame, line: int = 0) -> Things:
        """Every property that the code can see, as `get_object_vars()` reads them."""
        facts = self.heap.facts(thing.name)
        for found in facts.properties if facts and thing.stored else ():
            if facts and not found.static and visible(found, facts, frame.scope, self.heap):
                self.read(thing, found.name, need, frame, line)
        return self.heap.get(thing, None)

    def settle(self, thing: Thing, name: str, frame: Frame) -> None:
        if thing.stored and frame.settled is not None:
            facts = self.heap.facts(thing.name)
            found = facts.property(name, frame.scope) if facts else None
            if (thing.name, name) in self.heap.focus.properties:
                frame.settled |= {(thing.name, found.key if found else name)}

    def use(
        self, kind: str, owner: str, member: str, call: Call | None, frame: Frame, line: int = 0
    ) -> None:
        arguments = call.arguments if call else ()
        count = len(arguments) if call and not any(it.spread for it in arguments) else None
        named = tuple(it.name for it in arguments if it.name)
        use = Use(kind, owner, member, count, frame.scope, frame.path, frame.place(line), named)
        self.trace.uses.add(use)

    def resolve(self, name: str, frame: Frame) -> str:
        if name == "parent":
            facts = self.heap.facts(frame.scope) if frame.scope else None
            return facts.parents[0] if facts and facts.parents else name
        if name == "static" and frame.this:
            return frame.this.name
        return frame.scope or name if name in ("self", "static") else name

    def _fetch(self, node: tree.Fetch, frame: Frame, need: Need) -> Things:
        of_target = Need.INITIALIZED if node.nullsafe else Need.OBJECT
        targets = self.run(node.target, frame, need if need == Need.NOTHING else of_target)
        found = NONE
        classes = filter(None, (self.heap.facts(thing.name) for thing in targets if thing.stored))
        is_property = any(facts.property(node.name or "") for facts in classes)
        if node.name in _PROXIES and not is_property:  # collect($lines) stands for its items
            found = frozenset(thing for thing in targets if thing.stored)
        for thing in sorted(targets):
            if frame.stored_code and node.name:
                self.use("attribute", thing.name, node.name, None, frame.perhaps(), node.line)
            if self.heap.is_container(thing):
                found |= NONE if is_property else targets  # as in $items->each->send()
            elif not self.heap.matters(frozenset({thing})) and thing != frame.this:
                continue
            if node.name is None:
                found |= self._read_any(thing, need, frame.perhaps(vague=True), node.line)
            elif len(targets) > 1:
                found |= self.read(thing, node.name, need, frame.perhaps(), node.line)
            else:
                found |= self.read(thing, node.name, need, frame, node.line)
        return found

    def _read_any(self, thing: Thing, need: Need, frame: Frame, line: int) -> Things:
        """By a computed name. In Laravel's classes, it is none that a subclass adds.

        One with `__get()`, such as a model, is handed the names by the app.
        """
        is_laravels = thing == frame.this and (frame.scope or "").startswith("Illuminate\\")
        base = self.heap.facts(frame.scope or "") if is_laravels else None
        if base is None or base.method("__get") or base.name == thing.name:
            return self.read_all(thing, need, frame, line)
        return union(self.read(thing, it.name, need, frame, line) for it in base.properties)

    def _assign(self, target: tree.Node, things: Things, frame: Frame) -> None:
        match target:
            case tree.Variable(name):
                # On a path that is not always taken, the old value may still be there.
                kept = NONE if frame.path.certain else frame.variables.get(name, NONE)
                frame.variables[name] = kept | things
            case tree.Group(parts):
                for part in parts:
                    self._assign(part, things, frame)
            case tree.Index(array, key):
                self.run(key, frame)
                # Appending to an uninitialized array starts one.
                self._assign(array, things | self.run(array, frame, Need.NOTHING), frame)
            case tree.Fetch(holder, name):
                holders = self.run(holder, frame, Need.OBJECT)
                if not holders:
                    self.escape(things, frame)
                for thing in sorted(holders):
                    self.heap.put(thing, name or "", things)
                    self.heap.note_write(thing, name)
                    self.heap.written.add((thing.name, name))
                    if name is not None:
                        # Setting it on one item of a list says nothing of the others.
                        is_item = not isinstance(holder, tree.Variable | tree.Fetch)
                        self.write(thing, name, things, frame.perhaps() if is_item else frame)
            case tree.Constant():
                self.escape(things, frame)

    def write(self, thing: Thing, name: str, things: Things, frame: Frame) -> None:
        facts = self.heap.facts(thing.name) if thing.stored else None
        found = facts.property(name, frame.scope) if facts else None
        if found and "set" in found.hooks and not _in_hook_of(name, frame):
            self.invoke(thing, found.hooks["set"], [things], frame)
        self.settle(thing, name, frame)

    def peek(self, node: tree.Node, frame: Frame) -> Things:
        """The value of a plain chain of properties, without counting as a read."""
        match node:
            case tree.Variable():
                return self.run(node, frame)
            case tree.Index(target):
                return self.peek(target, frame)
            case tree.Fetch(target, name):
                return union(self.heap.get(thing, name) for thing in self.peek(target, frame))
        return NONE

    def _branch(self, arms: list[tuple[tree.Node, Settled]], frame: Frame) -> Things:
        path, found, ends = frame.path, NONE, []
        frame.path = path._replace(certain=False)
        for arm, settled in arms:
            frame.settled = settled
            found |= self.run(arm, frame)
            ends.append(frame.settled)
        frame.settled = meet(*ends)
        if None not in ends and not frame.exits:
            frame.path = path
        return found

    def _may_be(self, thing: Thing, types: tuple[str, ...]) -> bool:
        if not types or {"mixed", "object", "array", "iterable", "self"}.intersection(types):
            return True
        facts = self.heap.facts(thing.name) if thing.stored else None
        return facts is None or any(map(facts.is_a, types))


def declared(types: Iterable[str]) -> Things:
    """What a declared type says of a value that did not come out of the payload."""
    return frozenset(Thing(n) for n in types if n not in BUILTIN and "|" not in n and "&" not in n)


def visible(member: Property | Method, facts: ClassFacts, scope: str | None, heap: Heap) -> bool:
    if member.visibility == "public" or scope == member.owner:
        return True
    if member.visibility == "private" or scope is None:
        return False
    caller = heap.facts(scope)
    return facts.is_a(scope) or (caller is not None and caller.is_a(member.owner))


def _in_hook_of(name: str, frame: Frame) -> bool:
    return frame.method is not None and frame.method.name.startswith(f"${name}::")

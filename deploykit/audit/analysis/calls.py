"""Follows calls: into the payload's own classes, and into app code that is handed their objects.

An object that goes where it cannot be followed *escapes*: whatever could be read of it from
outside is then noted as a vague read, which rules report as undecided.
"""

import re

from deploykit.audit.analysis.callbacks import BUILDS, HANDS_BACK, run_arguments
from deploykit.audit.analysis.flow import (
    SELECTING_PROXIES,
    Call,
    Frame,
    Settled,
    declared,
    meet,
    union,
    visible,
)
from deploykit.audit.analysis.guards import GuardedFlow
from deploykit.audit.analysis.heap import NONE, Heap, Thing, Things
from deploykit.audit.analysis.idioms import DISPATCHES
from deploykit.audit.analysis.trace import Need
from deploykit.audit.classes.code import ClassFacts, Method, NotYetKnown, Recipe
from deploykit.audit.payloads.problems import short
from deploykit.php import tree

NEXT = Thing("$next")  # what a middleware calls to let the job run

_MAX_DEPTH = 24
_MAX_CALLS = 20_000
_MAKES = {"app", "resolve", "make", "makeWith"}
# These read whichever properties are initialized, and fail on none.
_DUMPS = {"json_encode", "get_object_vars", "serialize", "print_r", "var_export", "var_dump"}
_DUMPS |= {"logger", "info", "http_build_query", "toarray", "tojson", "jsonserialize"}
_PRINTS = {"implode", "join", "sprintf", "strval", "e", "trim", "printf"}
_TAKES_TEXT = re.compile(r"(str|mb_)\w*")
_QUEUES_MORE = re.compile(r"dispatch|event$|notify|queue$|send$|broadcast$")
_BY_CONVENTION = re.compile(r"__|to|json|handle|render")
_ENTRY_POINTS = {"handle", "__invoke", "failed", "middleware"}
_NEVER_FROM_OUTSIDE = {"__construct", "__destruct", "__wakeup", "__unserialize", "__get", "__set"}
_NEVER_FROM_OUTSIDE |= {"__serialize", "__sleep", "__call"}


class Calls(GuardedFlow):
    """Follows each call that may reach an object of the payload, and notes what it reads."""

    def __init__(self, heap: Heap, jobs: frozenset[str]) -> None:
        super().__init__(heap)
        self.at_next: list[Settled] = []
        self._jobs = jobs  # classes whose entry points only the worker calls
        self._followed: dict[object, tuple[Things, Settled]] = {}
        self._unfinished: set[object] = set()  # those that lacked a fact
        self._escaped: set[object] = set()
        self._asked_for: set[str] = set()  # methods that the code knows may be absent
        self._depth = 0

    def go_on_from(self, other: "Calls") -> None:
        """As if this had followed what the other has. That one stays as it is."""
        self._followed |= other._followed
        self._escaped |= other._escaped
        self._asked_for |= other._asked_for
        self._set_if_true |= other._set_if_true
        self.trace.uses |= other.trace.uses
        self.trace.reads |= {key: set(reads) for key, reads in other.trace.reads.items()}
        self.heap.go_on_from(other.heap)

    def reopen(self) -> None:
        """From now on, the calls that lacked a fact are followed again, and no others."""
        while self._unfinished:
            del self._followed[self._unfinished.pop()]
        self._escaped.clear()
        self.heap.gaps = 0

    def call(self, node: Call, frame: Frame) -> Things:
        if not isinstance(node, tree.New) and _QUEUES_MORE.match(node.name or ""):
            self.escape(self.heap.context, frame)  # which those jobs inherit
        if isinstance(node, tree.MethodCall):
            return self._method_call(node, frame)
        if isinstance(node, tree.FunctionCall):
            return self._function_call(node, frame)
        given = run_arguments(self, node, NONE, frame)
        owner = self.resolve(node.owner, frame) if isinstance(node.owner, str) else None
        if not isinstance(node.owner, str):
            self._make(self.run(node.owner, frame), frame, node.line)
        if isinstance(node, tree.New):
            return self._new(node, owner, given, frame)
        return self._static_call(node, owner, given, frame)

    def invoke(
        self,
        thing: Thing,
        method: Method,
        given: list[Things],
        frame: Frame,
        written: tuple[tree.Argument, ...] = (),
    ) -> Things:
        if frame.settled is None:
            return NONE
        names = tuple((argument.name, argument.spread) for argument in written)
        key = (thing, method.owner, method.name, tuple(given), names, frame.settled, frame.path)
        if key not in self._followed:
            gaps = self.heap.gaps
            self._followed[key] = NONE, frame.settled  # what a recursive call sees
            self._followed[key] = self._follow(thing, method, given, frame, written)
            if self.heap.gaps > gaps:
                self._unfinished.add(key)
        self.heap.gaps += key in self._unfinished  # what it returns may be lacking too
        returned, settled = self._followed[key]
        frame.settled = frame.settled if settled is None else settled
        return returned

    def escape(self, things: Things, frame: Frame) -> None:
        if not things:
            return
        outside = frame.perhaps(vague=True)
        outside.scope = None
        for thing in sorted(self.heap.within(things)):
            key = (thing, frame.settled, outside.path)
            facts = self.heap.facts(thing.name) if thing.stored else None
            if facts is None or key in self._escaped or not self._has_question(thing):
                continue
            self._escaped.add(key)
            self.heap.note_write(thing, None)
            self.read_all(thing, Need.NOTHING, outside)
            for owner, name in sorted(self.heap.focus.properties):
                found = facts.property(name) if owner == thing.name else None
                if found and found.visibility == "public" and self._is_used_somewhere(name, facts):
                    self.read(thing, name, Need.VALUE, outside)
            self._call_any(frozenset({thing}), outside, only_named=True)

    def _call_any(self, things: Things, frame: Frame, *, only_named: bool = False) -> None:
        """Every method that the code can see, for a call whose name is not known."""
        for thing in sorted(things):
            facts = self.heap.facts(thing.name) if self.heap.matters(frozenset({thing})) else None
            for name, method in facts.methods.items() if facts else ():
                if facts is None or method.static or method.vendor > facts.vendor:
                    continue
                worker_only = name in _ENTRY_POINTS and thing.name in self._jobs
                implicit = worker_only or name in _NEVER_FROM_OUTSIDE
                if implicit or not visible(method, facts, frame.scope, self.heap):
                    continue
                if not only_named or self._is_called_somewhere(method, facts):
                    self.invoke(thing, method, [], frame.perhaps(vague=True))

    def dump(self, things: Things, frame: Frame, line: int = 0) -> Things:
        inside = self.heap.within(things)
        for thing in sorted(inside):
            self.read_all(thing, Need.NOTHING, frame.perhaps(), line)
        self.call_if_there(inside, "jsonSerialize", frame.perhaps())
        return inside - things

    def method_call(
        self, thing: Thing, name: str, given: list[Things], frame: Frame, node: Call | None = None
    ) -> Things:
        """A method of one class, if there is reason to look into it."""
        passed = union(given)
        lost = thing.stored and (thing.name, name.lower()) in self.heap.focus.lost_methods
        lost = lost and name.lower() not in self._asked_for
        if isinstance(node, tree.MethodCall) and (lost or frame.stored_code):
            self.use("call", thing.name, name, node, frame.perhaps(), node.line)
        if not self.heap.matters(passed | {thing}):
            return NONE
        thing = self._concrete(thing)
        facts = self.heap.facts(thing.name)
        method = facts.method(name) if facts else None
        if facts and frame.scope and frame.scope != facts.name and facts.is_a(frame.scope):
            own = (self.heap.facts(frame.scope) or facts).method(name)
            method = own if own and own.visibility == "private" else method
        if method is None and thing.stored and not (facts and facts.method("__call")):
            return NONE  # the variable holds another class here
        if method is None or facts is None or not self._worth_following(thing, facts, method):
            unseen = NONE if thing.stored and method else frozenset({thing})
            self.escape(passed | unseen, frame)
            return frozenset({thing})  # it may be fluent
        return self.invoke(thing, method, given, frame, node.arguments if node else ())

    def _worth_following(self, thing: Thing, facts: ClassFacts, method: Method) -> bool:
        if not thing.stored:
            return not method.vendor and facts.kind == "class"
        # A framework parent or trait knows nothing of the properties that an app's class adds.
        return not method.vendor or facts.vendor or self._inherits_question(thing, facts)

    def _inherits_question(self, thing: Thing, facts: ClassFacts) -> bool:
        return any(not it.startswith("Illuminate\\") for it in facts.parents + facts.traits) or any(
            (thing.name, found.name) in self.heap.focus.properties and found.owner != facts.name
            for found in facts.properties
        )

    def _has_question(self, thing: Thing) -> bool:
        return any(owner == thing.name for owner, _ in self.heap.focus.properties)

    def _is_used_somewhere(self, name: str, facts: ClassFacts) -> bool:
        return facts.vendor or self.heap.mentions(rf"(?<!\$this)->{re.escape(name)}\b")

    def _is_called_somewhere(self, method: Method, facts: ClassFacts) -> bool:
        """A package knows nothing of the methods of a class that is all the app's own."""
        if facts.vendor or facts.parents or facts.interfaces or facts.traits:
            return True
        name = re.escape(method.name)
        called = rf"""(?i)(?<!\$this)(->|::){name}\s*\(|['"@]{name}['"]|->(\{{|\$\w+\s*\()"""
        return bool(_BY_CONVENTION.match(method.name)) or self.heap.mentions(called)

    def _concrete(self, thing: Thing) -> Thing:
        facts = None if thing.stored else self.heap.facts(thing.name)
        if facts is None or facts.kind == "class" or facts.vendor:
            return thing
        try:
            recipe = self.heap.code.recipe(thing.name)
        except NotYetKnown:
            self.heap.gaps += 1
            return thing
        return Thing(recipe.concrete) if isinstance(recipe, Recipe) and recipe.concrete else thing

    def _follow(
        self,
        thing: Thing,
        method: Method,
        given: list[Things],
        caller: Frame,
        written: tuple[tree.Argument, ...],
    ) -> tuple[Things, Settled]:
        facts = self.heap.facts(thing.name)
        if facts is None or method.file is None:
            return union(given), caller.settled
        frame = Frame(caller.settled, caller.path, thing, method.owner, method)
        try:
            function = self.heap.code.body(facts, method)
        except NotYetKnown:
            self.heap.gaps += 1
            return NONE, caller.settled
        if function is None or self._depth > _MAX_DEPTH or len(self._followed) > _MAX_CALLS:
            for held in sorted(self.heap.within(union(given) | {thing})):
                self._assume_all_read(held, frame)
            return NONE, caller.settled
        self.bind(function, given, frame, written)
        self._depth += 1
        try:
            self.run(function.body, frame)
        except RecursionError:
            self._assume_all_read(thing, Frame(caller.settled, caller.path, method=method))
        self._depth -= 1
        self.note_outcome(caller.settled, frame)
        return frame.returned, meet(frame.settled, *frame.exits)

    def _assume_all_read(self, thing: Thing, frame: Frame) -> None:
        facts = self.heap.facts(thing.name) if thing.stored else None
        for found in facts.properties if facts else ():
            if (thing.name, found.name) in self.heap.focus.properties and not found.hooks:
                inside = frame.perhaps(vague=True)
                inside.scope = found.owner
                self.read(thing, found.name, Need.VALUE, inside)

    def bind(
        self,
        function: tree.Function,
        given: list[Things],
        frame: Frame,
        written: tuple[tree.Argument, ...] = (),
    ) -> None:
        named = {a.name: things for a, things in zip(written, given, strict=False) if a.name}
        positional = given[: len(given) - len(named)]
        spread = union(given) if any(argument.spread for argument in written) else NONE
        for position, parameter in enumerate(function.parameters):
            last = position == len(function.parameters) - 1
            taken = positional[position:] if last else positional[position : position + 1]
            things = union(taken) | named.get(parameter.name, NONE) | spread
            frame.variables[parameter.name] = things or declared(parameter.types)
            if parameter.promoted and frame.this:
                self.heap.put(frame.this, parameter.name, things)
                self.heap.note_write(frame.this, parameter.name)
                self.settle(frame.this, parameter.name, frame)

    def _method_call(self, node: tree.MethodCall, frame: Frame) -> Things:
        targets = self.run(node.target, frame, Need.INITIALIZED if node.nullsafe else Need.OBJECT)
        if node.target == tree.THIS and self._is_inherited(frame.this, node.name):
            targets = self.heap.opened(targets)  # a collection's own code, at work on its items
        containers = frozenset(filter(self.heap.is_container, targets))
        if self._none_has(containers, node.name) and self._all_have(
            targets - containers, node.name
        ):
            targets, containers = targets - containers, NONE  # it is called on an item
        made_here = not isinstance(node.target, tree.Fetch)
        # collect($this->lines) is a collection too, though only its items are known.
        listlike = bool(containers) or (made_here and self._none_has(targets, node.name))
        given = run_arguments(self, node, targets if listlike else NONE, frame)
        if NEXT in targets:
            self.at_next.append(frame.settled)
            return NONE
        if node.name is None:
            self._call_any(targets, frame)
            self.escape(targets | union(given), frame)
            return NONE
        found = self._collection_call(node, targets, given, frame) if listlike else NONE
        if isinstance(node.target, tree.Fetch) and node.target.name in SELECTING_PROXIES:
            found |= frozenset(thing for thing in targets if thing.stored)
        if node.name in BUILDS or (node.name in _MAKES and not listlike):
            found |= self._make(union(given[:1]), frame, node.line)
        if any(thing.name.endswith("\\Context\\Repository") for thing in targets):
            return self.heap.context
        # A variable that holds a closure stands for what the closure returns.
        if not targets or (listlike and node.name == "__invoke"):
            self.escape(union(given), frame)
        for thing in sorted(targets):
            facts = self.heap.facts(thing.name) if thing in containers else None
            own = facts.method(node.name) if facts else None
            if facts and (own is None or own.vendor) and not self._has_question(thing):
                continue
            inner = frame if len(targets) == 1 and not node.nullsafe else frame.perhaps()
            found |= self.method_call(thing, node.name, given, inner, node)
        return found

    def _is_inherited(self, thing: Thing | None, name: str | None) -> bool:
        facts = self.heap.facts(thing.name) if thing else None
        method = facts.method(name or "") if facts else None
        return method is not None and method.vendor

    def _all_have(self, things: Things, name: str | None) -> bool:
        return bool(things) and not any(self._none_has(frozenset({it}), name) for it in things)

    def _none_has(self, things: Things, name: str | None) -> bool:
        classes = [self.heap.facts(thing.name) for thing in things if thing.stored]
        return bool(classes) and not any(facts and facts.method(name or "") for facts in classes)

    def _collection_call(
        self, node: Call, items: Things, given: list[Things], frame: Frame
    ) -> Things:
        """`pluck('total')` and its like read a property by name, and tolerate its absence."""
        found = items | union(given)
        name = "" if isinstance(node, tree.New) else (node.name or "").lower()
        if name in _DUMPS:
            self.dump(items, frame, node.line)
        if name in ("toarray", "tojson", "jsonserialize"):
            found |= self.call_if_there(items, "toArray", frame.perhaps())
        if name in _PRINTS:
            self.call_if_there(items, "__toString", frame.perhaps())
        for argument in node.arguments:
            if isinstance(argument.value, tree.Text):
                holders = items
                for step in argument.value.value.split("."):
                    stored = sorted(thing for thing in holders if thing.stored)
                    holders = union(self._pluck(thing, step, frame, node.line) for thing in stored)
                found |= holders
        return found

    def _pluck(self, thing: Thing, name: str, frame: Frame, line: int) -> Things:
        facts = self.heap.facts(thing.name)
        if facts is None or facts.property(name) is None:
            return NONE
        return self.read(thing, name, Need.VALUE, frame.perhaps(vague=True), line)

    def _function_call(self, node: tree.FunctionCall, frame: Frame) -> Things:
        given = run_arguments(self, node, NONE, frame)
        name, passed = node.name.lower(), union(given)
        if frame.stored_code and name != "iterator_to_array":
            self.use("function", "", node.name, None, frame)
        match name, [argument.value for argument in node.arguments]:
            case "method_exists", [_, tree.Text(method)]:
                self._asked_for.add(method.lower())
            case "count" | "collect", [tree.Fetch() as value] if self._is_object(value, frame):
                method = "count" if name == "count" else "toArray"
                passed |= self.call_if_there(passed, method, frame)
        if _TAKES_TEXT.fullmatch(name):
            self.call_if_there(passed, "__toString", frame.perhaps())
        if name == "context":
            return self.heap.context
        if name.startswith("call_user_func"):
            self._call_any(union(given[:1]), frame)
        if name == "compact":
            texts = [n.value for n in tree.descendants(node) if isinstance(n, tree.Text)]
            return union(frame.variables.get(text, NONE) for text in texts)
        if name == "func_get_args":
            return union(frame.variables.values())
        if name == "get_object_vars":
            self._read_as_keys(passed, frame, node.line)
        if name in _DUMPS or (name == "iterator_to_array" and passed == {frame.this}):
            return self.dump(passed, frame, node.line)
        if name == "iterator_to_array":
            return passed | self.call_if_there(passed, "getIterator", frame)
        if name in _PRINTS:
            self.call_if_there(passed, "__toString", frame)
        elif name in ("array_column", "data_get"):
            return self._collection_call(node, passed, given, frame)
        elif HANDS_BACK.fullmatch(name):
            return passed
        else:
            self.escape(passed, frame)
        return self._make(union(given[:1]), frame, node.line) if name in _MAKES else NONE

    def _is_object(self, value: tree.Fetch, frame: Frame) -> bool:
        """By its declared type, since an array stands for its items here."""
        classes = (self.heap.facts(thing.name) for thing in self.peek(value.target, frame))
        properties = (facts.property(value.name or "") for facts in classes if facts)
        return any(found and "\\" in (found.type or "") for found in properties)

    def _make(self, named: Things, frame: Frame, line: int) -> Things:
        """The code takes these for the names of classes."""
        for thing in named:
            if thing.name in self.heap.focus.lost_classes or (
                frame.stored_code and not thing.stored
            ):
                self.use("make", thing.name, "", None, frame.perhaps(), line)
        return frozenset(thing for thing in named if not thing.stored)

    def _read_as_keys(self, things: Things, frame: Frame, line: int) -> None:
        """An uninitialized property is missing from the array, which matters if its key is used."""
        for owner, name in sorted(self.heap.focus.properties):
            key = rf"""['"]{re.escape(name)}['"]|\bextract\("""
            if Thing(owner, True) in things and self.heap.mentions(key):
                self.read(Thing(owner, True), name, Need.VALUE, frame.perhaps(vague=True), line)

    def _new(self, node: tree.New, owner: str | None, given: list[Things], frame: Frame) -> Things:
        if owner and frame.stored_code:
            self.use("new", owner, "__construct", node, frame)
        if owner is None:
            self.escape(union(given), frame)
            return NONE
        if owner.startswith("Illuminate\\") and owner.endswith("Collection"):
            return union(given)
        self.method_call(Thing(owner), "__construct", given, frame, node)
        return frozenset({Thing(owner)})

    def _static_call(
        self, node: tree.StaticCall, owner: str | None, given: list[Things], frame: Frame
    ) -> Things:
        passed = union(given)
        if owner and node.name and frame.stored_code:
            self.use("static call", owner, node.name, node, frame)
        own = frame.this is not None and node.owner in ("self", "static", "parent")
        if short(owner or "") == "Context":
            return self.heap.context
        if short(owner or "") == "Log":
            return self.dump(passed, frame, node.line)
        if owner in ("Illuminate\\Support\\Arr", "Illuminate\\Support\\Collection"):
            return self._collection_call(node, passed, given, frame)
        facts = self.heap.facts(owner) if owner and (own or self.heap.matters(passed)) else None
        method = facts.method(node.name) if facts and node.name else None
        if owner and facts and method:
            this = frame.this if own and frame.this and not method.static else Thing(owner)
            if not method.vendor or (this.stored and self._worth_following(this, facts, method)):
                return self.invoke(this, method, given, frame, node.arguments)
            if node.name in DISPATCHES and not facts.vendor and facts.method("handle"):
                return self._dispatch(facts, given, frame, node)
        self.escape(passed, frame)
        return self._make(union(given[:1]), frame, node.line) if node.name in _MAKES else NONE

    def _dispatch(self, job: ClassFacts, given: list[Things], frame: Frame, node: Call) -> Things:
        """Another job of the app is built from these, and any of its methods may then run."""
        thing = Thing(job.name)
        self.method_call(thing, "__construct", given, frame, node)
        for method in job.methods.values():
            if not method.vendor and method.visibility == "public" and method.name != "__construct":
                inner = frame.perhaps()
                inner.path = inner.path._replace(
                    on_failure=frame.path.on_failure or method.name == "failed"
                )
                returned = self.invoke(thing, method, [], inner)
                if method.name == "middleware" and returned:
                    self.escape(frozenset({thing}), frame)
        return NONE

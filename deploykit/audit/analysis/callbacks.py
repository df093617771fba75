"""Follows the arguments of a call, and the callbacks among them, however they are written."""

import re

from deploykit.audit.analysis.flow import RUNS_AT_ONCE, Call, Flow, Frame, meet, union
from deploykit.audit.analysis.heap import NONE, Heap, Things
from deploykit.audit.analysis.trace import Need
from deploykit.php import tree
from deploykit.php.lowering import PASSED_ON, deferred

# These take a class's name, and build it.
BUILDS = {"through", "pipe", "mapInto", "pipeInto"}
# These give back what they are given, or hand it to a callback.
HANDS_BACK = re.compile(
    r"(array_|is_|str|mb_|class_|get_class|get_debug|gettype|spl_object|iterator_|u[ak]?sort)\w*"
    r"|count|collect|tap|with|optional|value|reset|end|current|head|last|min|max|in_array|data_get"
    r"|method_exists|property_exists|throw_if|throw_unless|assert|rescue|retry|transform"
)


def run_arguments(flow: Flow, node: Call, receiver: Things, frame: Frame) -> list[Things]:
    """A closure among them is taken to be called with the others, or with the receiver."""
    name = None if isinstance(node, tree.New) else node.name
    values = [argument.value for argument in node.arguments]
    if name in ("when", "unless") and values[1:] and not isinstance(values[0], tree.Function):
        return _conditionally(flow, values, name == "when", receiver, frame)
    plain = [NONE if isinstance(v, tree.Function) else flow.run(v, frame) for v in values]
    offered, given = receiver | union(plain), []
    for value, things in zip(values, plain, strict=True):
        if isinstance(value, tree.Function):
            things = flow.run_closure(value, offered, frame, surely=name in RUNS_AT_ONCE)
        elif flow.heap.matters(offered - things) and (receiver or _calls_back(node)):
            closure = _as_closure(value, things, name, frame, flow.heap)
            things |= flow.run_closure(closure, offered - things, frame) if closure else NONE
        given.append(things)
    return given


def _conditionally(
    flow: Flow, values: list[tree.Node], when: bool, receiver: Things, frame: Frame
) -> list[Things]:
    """`when($test, $then, $otherwise)` calls one of its closures, with what it tested."""
    yes, no = flow.test(values[0], frame)
    frame.settled = meet(yes, no)
    given = [flow.run(values[0], frame.perhaps(), Need.INITIALIZED)]
    for position, value in enumerate(values[1:]):
        if isinstance(value, tree.Function):
            inner = frame.perhaps()
            inner.settled = yes if when == (position == 0) else no
            given.append(flow.run_closure(value, receiver | given[0], inner))
        else:
            given.append(flow.run(value, frame))
    return given


def _as_closure(
    value: tree.Node, things: Things, callee: str | None, frame: Frame, heap: Heap
) -> tree.Function | None:
    """The other ways to give a callback."""
    match value:
        case tree.Variable(name) if isinstance(held := frame.written.get(name), tree.Function):
            return held
        case tree.ClassName(owner) if callee in BUILDS:
            return deferred(tree.New(owner, PASSED_ON, 0))
        case tree.Group((tree.ClassName(owner), tree.Text(method))):
            return deferred(tree.StaticCall(owner, method, PASSED_ON, 0))
        case tree.Group((target, tree.Text(method))) if things:
            return deferred(tree.MethodCall(target, method, PASSED_ON, 0))
    classes = filter(None, (heap.facts(thing.name) for thing in sorted(things)))
    if any(facts.method("__invoke") for facts in classes):
        return deferred(tree.MethodCall(value, "__invoke", PASSED_ON, 0))
    return None


def _calls_back(node: Call) -> bool:
    if isinstance(node, tree.FunctionCall):
        return bool(HANDS_BACK.fullmatch(node.name.lower()))
    return isinstance(node, tree.StaticCall) and node.owner == "Illuminate\\Support\\Arr"

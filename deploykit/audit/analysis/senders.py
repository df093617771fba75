"""Who gives a property its value: code that runs before the job is queued, or the job itself."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from deploykit.audit.analysis.constructors import constructors, own_property
from deploykit.audit.classes.code import ClassFacts, Code, Method, Property
from deploykit.audit.payloads.problems import short
from deploykit.php import tree

_RUN_BY_A_WORKER = re.compile(
    r"handle|__invoke|failed|middleware|__wakeup|__unserialize|__destruct"
    r"|build|envelope|content|attachments|headers|to[A-Z]\w*|shouldSend|broadcast\w*"
)


class Senders(NamedTuple):
    """Of the functions that make an object, how many there are, and how many fill a property."""

    making: int
    filling: int


def is_sent(found: Property, facts: ClassFacts, code: Code) -> bool:
    """Whether anything may set it before the queue. If not, it is a constant or working state."""
    if found.promoted or facts.vendor or _setters(found.name, facts, code):
        return True
    if _assign(found.name, constructors(facts, code), facts, code):
        return True
    if found.visibility != "public":
        return False
    parents = filter(None, map(code.find, facts.parents))
    if any(it.vendor and not it.name.startswith("Illuminate\\") for it in parents):
        return True  # as a package of data objects does, by reflection
    assigned = rf"(?<!\$this)->{re.escape(found.name)}\s*(\[[^\]]*\]\s*)*(\?\?|[.+-])?=(?![=>])"
    return code.mentions(rf"(?s)\A(?=.*{_naming(facts)}).*{assigned}")


def senders_of(found: Property, facts: ClassFacts, code: Code) -> Senders:
    setters = {it.name.lower() for it in _setters(found.name, facts, code)}
    if found.visibility != "public" and not setters:
        return Senders(0, 0)

    def fills(node: tree.Node) -> bool:
        match node:
            case tree.Assign(tree.Fetch(holder, name)):
                return name == found.name and holder != tree.THIS
            case tree.MethodCall(_, str() as name) | tree.StaticCall(_, str() as name):
                return name.lower() in setters
        return False

    making = filling = 0
    for file, source in code.sources_with(_naming(facts)).items():
        names = {facts.name, *(("self", "static") if file == facts.file else ())}
        for _, function in source.functions:
            if any(_makes(it, names) for it in tree.descendants(function)):
                making += 1
                filling += any(map(fills, _beside_the_making(function, names)))
    return Senders(making, filling)


def _naming(facts: ClassFacts) -> str:
    return rf"\b{re.escape(short(facts.name))}\b"


def _makes(node: tree.Node, names: set[str]) -> bool:
    match node:
        case tree.New(str() as owner):
            return owner in names
        case tree.StaticCall(str() as owner, str() as name):
            return owner in names and name.startswith(("dispatch", "make"))
    return False


def _beside_the_making(node: tree.Node, names: set[str]) -> Iterator[tree.Node]:
    """Less what lies under a condition of its own."""
    is_choice = isinstance(node, tree.If | tree.OneOf | tree.Both)
    if not is_choice or any(_makes(it, names) for it in tree.descendants(node)):
        yield node
        for child in tree.children(node):
            yield from _beside_the_making(child, names)


def _setters(name: str, facts: ClassFacts, code: Code) -> list[Method]:
    """Public methods that set it, but for those that are there for the job's own work."""
    own = [it for it in facts.methods.values() if not it.vendor and it.name != "__construct"]
    entries = [it for it in own if _RUN_BY_A_WORKER.fullmatch(it.name)]
    public = [it for it in own if it.visibility == "public" and it not in entries]
    setters = [it for it in public if _assign(name, [it], facts, code)]
    working = [method for method, _ in _reached(entries, facts, code)] if setters else []

    def is_called(method: Method) -> bool:
        called = rf"(?<!\$this)->{re.escape(method.name)}\s*\("
        return code.mentions(rf"(?s)\A(?=.*{_naming(facts)}).*{called}")

    return [it for it in setters if it not in working or is_called(it)]


def _assign(name: str, methods: Iterable[Method], facts: ClassFacts, code: Code) -> bool:
    """A static method sets it on the object that it makes."""
    return any(
        own_property(node.target) == name
        or (isinstance(node.target, tree.Fetch) and node.target.name is None)
        or (method.static and isinstance(node.target, tree.Fetch) and node.target.name == name)
        for method, nodes in _reached(methods, facts, code)
        for node in nodes
        if isinstance(node, tree.Assign)
    )


def _reached(
    start: Iterable[Method], facts: ClassFacts, code: Code
) -> Iterator[tuple[Method, list[tree.Node]]]:
    """These, and the class's own methods that they call, each with its code."""
    methods = list(start)
    for method in methods:
        nodes = tree.descendants(code.body(facts, method) or tree.NOTHING)
        yield method, nodes
        for node in nodes:
            if isinstance(node, tree.MethodCall) and (node.target == tree.THIS or method.static):
                helper = facts.method(node.name or "")
                if helper and not helper.vendor and helper not in methods:
                    methods.append(helper)

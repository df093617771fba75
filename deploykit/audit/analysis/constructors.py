"""What a class's own code puts into a property."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from deploykit.audit.classes.code import ClassFacts, Code, Method, Parameter, Property
from deploykit.audit.payloads.problems import short
from deploykit.php import tree
from deploykit.php.types import alternatives
from deploykit.php.unserialize import Value, unserialize


class Given(NamedTuple):
    """What a new object gets when its constructor is told nothing about the property."""

    known: bool = False
    value: Value = None
    may_be_null: bool = False
    type: str | None = None  # of the parameter that it comes from


def given_by_constructor(name: str, facts: ClassFacts, code: Code) -> Given | None:
    """None if no constructor sets it."""
    found = facts.property(name)
    for constructor in constructors(facts, code):
        parameters = {parameter.name: parameter for parameter in constructor.parameters}
        if found and found.promoted and found.owner == constructor.owner and name in parameters:
            return _from_parameter(parameters[name])
        for value in _assignments(name, constructor, facts, code, helpers=True):
            match value:
                case tree.Variable(variable) if variable in parameters:
                    given = _from_parameter(parameters[variable])
                    reworked = _sets(value, code.body(facts, constructor))
                    return given._replace(type=None) if reworked else given
                case tree.Text(text) if re.fullmatch(r"[^\\]*", text):
                    return Given(known=True, value=text.encode())
                case tree.Fetch(tree.Variable(), "id") | tree.MethodCall(tree.Variable(), "getKey"):
                    return Given(type="int|string")
                case tree.Null():
                    return Given(known=True)
            return Given()
    return None


def inputs_of(name: str, facts: ClassFacts, code: Code) -> set[str]:
    """The variables and the other properties from which its own constructor works it out."""
    constructor = next(constructors(facts, code), None)
    body = constructor and code.body(facts, constructor)
    if not constructor or not body:
        return set()
    statements = body.body.parts if isinstance(body.body, tree.Group) else (body.body,)
    wanted = {name}
    for statement in reversed(statements):
        nodes = tree.descendants(statement)
        helpers = (facts.method(it.name or "") for it in nodes if _is_own_call(it))
        bodies = (code.body(facts, it) for it in helpers if it and not it.vendor)
        nodes += [node for it in bodies if it for node in tree.descendants(it)]
        if wanted & {_name_of(it.target) for it in nodes if isinstance(it, tree.Assign)}:
            wanted |= set(map(_name_of, nodes))
    return {it.removeprefix("$") for it in wanted - {name, "", "$this"}}


def _is_own_call(node: tree.Node) -> TypeGuard[tree.MethodCall]:
    return isinstance(node, tree.MethodCall) and node.target == tree.THIS


def _name_of(node: tree.Node) -> str:
    return f"${node.name}" if isinstance(node, tree.Variable) else own_property(node) or ""


def is_always_filled(name: str, facts: ClassFacts, code: Code) -> bool:
    """By a statement of a constructor that is under no condition."""
    bodies = (it.body for one in constructors(facts, code) if (it := code.body(facts, one)))
    parts = (
        it for body in bodies for it in (body.parts if isinstance(body, tree.Group) else [body])
    )
    found = facts.property(name)
    targets = (it.target for it in parts if isinstance(it, tree.Assign))
    return bool(found and found.promoted) or name in map(own_property, targets)


def changed_later(facts: ClassFacts, code: Code) -> set[str]:
    """The properties that a class assigns to once it has been built."""
    nodes = (node for body in _later(facts, code).values() for node in tree.descendants(body))
    return {own_property(node.target) or "" for node in nodes if isinstance(node, tree.Assign)}


def tests_type(name: str, facts: ClassFacts, code: Code) -> bool:
    """Whether the class asks what type the property holds, and so expects more than one."""
    own = (method for method in facts.methods.values() if method.vendor <= facts.vendor)
    return any(
        isinstance(node, tree.NotNull)
        and node.type is not None
        and isinstance(node.value, tree.Fetch)
        and node.value.name == name
        for function in filter(None, (code.body(facts, method) for method in own))
        for node in tree.descendants(function)
    )


def later_code(facts: ClassFacts, code: Code) -> dict[str, bytes]:
    """The tokens of the methods that can run once it has been built."""
    return {name: function.tokens for name, function in _later(facts, code).items()}


def is_set_only_when_built(static: Property, facts: ClassFacts, code: Code) -> bool:
    """No method but the constructor sets or tests the static property, and no other class."""
    name = f"${static.name}"
    for node in (it for body in _later(facts, code).values() for it in tree.descendants(body)):
        if isinstance(node, tree.Assign | tree.IsSet):
            target = node.target if isinstance(node, tree.Assign) else node.value
            parts = tree.descendants(target)
            if any(isinstance(it, tree.Constant) and it.name == name for it in parts):
                return False
    owners = "|".join(short(it) for it in (facts.name, *facts.parents))
    return not code.mentions(rf"\b({owners})::\{name}\b")


def undeclared(facts: ClassFacts, code: Code) -> set[str]:
    """Dynamic properties that the constructors create."""
    bodies = filter(None, (code.body(facts, method) for method in constructors(facts, code)))
    targets = (
        n.target for body in bodies for n in tree.descendants(body) if isinstance(n, tree.Assign)
    )
    names = {t.name for t in targets if isinstance(t, tree.Fetch) and t.target == tree.THIS}
    return {name for name in names if name and not facts.property(name)}


def _later(facts: ClassFacts, code: Code) -> dict[str, tree.Function]:
    later = (it for it in facts.methods.values() if not it.vendor and it.name != "__construct")
    return {it.name: function for it in later if (function := code.body(facts, it))}


def _sets(variable: tree.Node, function: tree.Function | None) -> bool:
    nodes = tree.descendants(function) if function else ()
    return any(isinstance(node, tree.Assign) and node.target == variable for node in nodes)


def _from_parameter(parameter: Parameter) -> Given:
    if parameter.default is not None:
        return Given(known=True, value=unserialize(parameter.default), type=parameter.type)
    nullable = not {"null", "mixed"}.isdisjoint(alternatives(parameter.type or "mixed"))
    return Given(may_be_null=nullable, type=parameter.type)


def constructors(facts: ClassFacts, code: Code) -> Iterator[Method]:
    for level in (facts, *map(code.find, facts.parents)):
        method = level.method("__construct") if level else None
        if level and method and method.owner == level.name and method.vendor <= facts.vendor:
            yield method


def _assignments(
    name: str, method: Method, facts: ClassFacts, code: Code, *, helpers: bool = False
) -> Iterator[tree.Node]:
    function = code.body(facts, method)
    for node in tree.descendants(function) if function else ():
        match node:
            case tree.Assign(target, value) if own_property(target) == name:
                yield value
            case tree.MethodCall(tree.THIS, str() as called) if helpers:
                helper = facts.method(called)
                if helper and helper.vendor <= facts.vendor:
                    for _ in _assignments(name, helper, facts, code):
                        yield tree.NOTHING  # a value that only the helper knows


def own_property(target: tree.Node) -> str | None:
    while isinstance(target, tree.Index):
        target = target.target
    return target.name if isinstance(target, tree.Fetch) and target.target == tree.THIS else None

"""What a class's own code puts into a property."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deploykit.audit.code import ClassFacts, Code, Method, Parameter
from deploykit.php import tree
from deploykit.php.types import alternatives
from deploykit.php.unserialize import Value, unserialize


class Given(NamedTuple):
    """What a new object gets when its constructor is told nothing about the property."""

    known: bool = False
    value: Value = None
    may_be_null: bool = False


def given_by_constructor(name: str, facts: ClassFacts, code: Code) -> Given | None:
    """None if no constructor sets it."""
    found = facts.property(name)
    for constructor in _constructors(facts, code):
        parameters = {parameter.name: parameter for parameter in constructor.parameters}
        if found and found.promoted and found.owner == constructor.owner and name in parameters:
            return _from_parameter(parameters[name])
        for value in _assignments(name, constructor, facts, code, helpers=True):
            match value:
                case tree.Variable(variable) if variable in parameters:
                    return _from_parameter(parameters[variable])
                case tree.Text(text) if re.fullmatch(r"[^\\]*", text):
                    return Given(known=True, value=text.encode())
                case tree.Null():
                    return Given(known=True)
            return Given()
    return None


def assigned_by_class(name: str, facts: ClassFacts, code: Code) -> bool:
    found = facts.property(name)
    if found and found.promoted:
        return True
    own = [method for method in facts.methods.values() if method.vendor <= facts.vendor]
    methods = [*own, *_constructors(facts, code)]
    return any(True for method in methods for _ in _assignments(name, method, facts, code))


def undeclared(facts: ClassFacts, code: Code) -> set[str]:
    """Dynamic properties that the constructors create."""
    bodies = filter(None, (code.body(facts, method) for method in _constructors(facts, code)))
    targets = (
        n.target for body in bodies for n in tree.descendants(body) if isinstance(n, tree.Assign)
    )
    names = {t.name for t in targets if isinstance(t, tree.Fetch) and t.target == tree.THIS}
    return {name for name in names if name and not facts.property(name)}


def _from_parameter(parameter: Parameter) -> Given:
    if parameter.default is not None:
        return Given(known=True, value=unserialize(parameter.default))
    return Given(
        may_be_null=not {"null", "mixed"}.isdisjoint(alternatives(parameter.type or "mixed"))
    )


def _constructors(facts: ClassFacts, code: Code) -> Iterator[Method]:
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
            case tree.Assign(target, value):
                while isinstance(target, tree.Index):
                    target = target.target
                if isinstance(target, tree.Fetch) and (target.target, target.name) == (
                    tree.THIS,
                    name,
                ):
                    yield value
            case tree.MethodCall(tree.THIS, str() as called) if helpers:
                helper = facts.method(called)
                if helper and helper.vendor <= facts.vendor:
                    for _ in _assignments(name, helper, facts, code):
                        yield tree.NOTHING  # a value that only the helper knows

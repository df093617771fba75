"""PHP code, reduced to what decides which members it touches and in which order."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias

from msgspec import Struct


class Variable(Struct, frozen=True):
    """`$name`."""

    name: str


class Text(Struct, frozen=True):
    """A string literal."""

    value: str


class Null(Struct, frozen=True):
    """`null`."""


class Literal(Struct, frozen=True):
    """A boolean, a whole number or `[]`."""

    value: bool | int | tuple[()]


class ClassName(Struct, frozen=True):
    """`Name::class`. Here and below, a name is fully qualified, or self, static or parent."""

    name: str


class Constant(Struct, frozen=True):
    """A class constant, an enum case or, with a leading `$`, a static property."""

    owner: str
    name: str


class Fetch(Struct, frozen=True):
    """`$target->name`. Here and below, a name that is computed at run time is None."""

    target: "Node"
    name: str | None
    line: int
    nullsafe: bool = False


class Index(Struct, frozen=True):
    """`$target[key]`."""

    target: "Node"
    key: "Node"


class Argument(Struct, frozen=True):
    """One argument of a call."""

    value: "Node"
    name: str | None = None
    spread: bool = False


class MethodCall(Struct, frozen=True):
    """`$target->name(...)`."""

    target: "Node"
    name: str | None
    arguments: tuple[Argument, ...]
    line: int
    nullsafe: bool = False


class StaticCall(Struct, frozen=True):
    """`Owner::name(...)`."""

    owner: "str | Node"  # a name, or the code that computes one
    name: str | None
    arguments: tuple[Argument, ...]
    line: int


class New(Struct, frozen=True):
    """`new Owner(...)`."""

    owner: "str | Node"
    arguments: tuple[Argument, ...]
    line: int


class FunctionCall(Struct, frozen=True):
    """`name(...)`."""

    name: str
    arguments: tuple[Argument, ...]
    line: int


class Assign(Struct, frozen=True):
    """`target = value`."""

    target: "Node"
    value: "Node"


class IsSet(Struct, frozen=True):
    """A look that is safe even at an uninitialized property."""

    value: "Node"


class NotNull(Struct, frozen=True):
    """A test that holds only if the value is not null."""

    value: "Node"
    type: str | None = None  # that `instanceof` or a function such as `is_int()` asks for


class Not(Struct, frozen=True):
    """`!value`."""

    value: "Node"


class Both(Struct, frozen=True):
    """`left && right`."""

    left: "Node"
    right: "Node"


class If(Struct, frozen=True):
    """An `if`, or any other choice between two branches by a test."""

    test: "Node"
    then: "Node"
    otherwise: "Node"


class OneOf(Struct, frozen=True):
    """Exactly one arm runs. A loop is its body or nothing."""

    arms: tuple["Node", ...]


class Each(Struct, frozen=True):
    """A foreach loop. `target` takes each value."""

    subject: "Node"
    target: "Node"
    body: "Node"
    line: int


class Among(Struct, frozen=True):
    """The subject of a `match` that throws for anything but these."""

    value: "Node"
    choices: tuple[Text | Literal, ...]


class Finally(Struct, frozen=True):
    """A `try`, with the part that runs however it ends."""

    body: "Node"
    always: "Node"
    catches_errors: bool = False  # PHP's own, such as a missing key


class Unset(Struct, frozen=True):
    """`unset(...)`."""

    targets: tuple["Node", ...]


class Leave(Struct, frozen=True):
    """A return; without `returns`, a throw, break or continue."""

    value: "Node"
    returns: bool = False


class Group(Struct, frozen=True):
    """Parts that run in order. Its value may be any of theirs, as an array's is."""

    parts: tuple["Node", ...] = ()


class Printed(Struct, frozen=True):
    """Parts that are turned into text."""

    parts: tuple["Node", ...]


class Parameter(Struct, frozen=True):
    """A parameter, as it is written in the source."""

    name: str
    types: tuple[str, ...] = ()  # the members of its declared type
    optional: bool = False
    promoted: bool = False
    attributed: bool = False
    variadic: bool = False
    by_reference: bool = False


class Function(Struct, frozen=True, dict=True):
    """A function, a method or a closure."""

    parameters: tuple[Parameter, ...]
    body: "Node"
    tokens: bytes = b""  # its text, less comments and layout

    @cached_property
    def _nodes(self) -> list["Node"]:
        return _walk(self)


Node: TypeAlias = (
    Variable
    | Text
    | Null
    | Literal
    | ClassName
    | Constant
    | Fetch
    | Index
    | MethodCall
    | StaticCall
    | New
    | FunctionCall
    | Assign
    | IsSet
    | NotNull
    | Not
    | Both
    | If
    | OneOf
    | Each
    | Among
    | Finally
    | Unset
    | Leave
    | Group
    | Printed
    | Function
)

NOTHING = Group()
THIS = Variable("this")


def descendants(node: Node) -> list[Node]:
    """The node and all under it, in source order."""
    return list(node._nodes) if isinstance(node, Function) else _walk(node)


def _walk(node: Node) -> list[Node]:
    found: list[Node] = []
    waiting: list[object] = [node]
    while waiting:
        item = waiting.pop()
        if isinstance(item, tuple):
            waiting.extend(reversed(item))
        elif isinstance(item, Argument):
            waiting.append(item.value)
        elif isinstance(item, Node):
            found.append(item)
            waiting.extend(getattr(item, name) for name in reversed(item.__struct_fields__))
    return found


def children(node: Node) -> list[Node]:
    fields = (getattr(node, name) for name in node.__struct_fields__)
    parts = (it for field in fields for it in (field if isinstance(field, tuple) else [field]))
    values = (it.value if isinstance(it, Argument) else it for it in parts)
    return [it for it in values if isinstance(it, Node)]


def with_words(node: Any, words: Mapping[str, str]) -> Any:
    """The same code, with these strings written where their variables stood."""
    if isinstance(node, Variable):
        return Text(words[node.name]) if node.name in words else node
    if isinstance(node, tuple):
        return tuple(with_words(it, words) for it in node)
    if isinstance(node, Node | Argument):
        return type(node)(*(with_words(getattr(node, it), words) for it in node.__struct_fields__))
    return node

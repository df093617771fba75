"""PHP code, reduced to what decides which members it touches and in which order."""

from typing import TypeAlias

from msgspec import Struct


class Variable(Struct, frozen=True):
    name: str


class Text(Struct, frozen=True):
    value: str


class Null(Struct, frozen=True):
    pass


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
    target: "Node"
    key: "Node"


class Argument(Struct, frozen=True):
    value: "Node"
    name: str | None = None
    spread: bool = False


class MethodCall(Struct, frozen=True):
    target: "Node"
    name: str | None
    arguments: tuple[Argument, ...]
    line: int
    nullsafe: bool = False


class StaticCall(Struct, frozen=True):
    owner: "str | Node"  # a name, or the code that computes one
    name: str | None
    arguments: tuple[Argument, ...]
    line: int


class New(Struct, frozen=True):
    owner: "str | Node"
    arguments: tuple[Argument, ...]
    line: int


class FunctionCall(Struct, frozen=True):
    name: str
    arguments: tuple[Argument, ...]
    line: int


class Assign(Struct, frozen=True):
    target: "Node"
    value: "Node"


class IsSet(Struct, frozen=True):
    """A look that is safe even at an uninitialized property."""

    value: "Node"


class NotNull(Struct, frozen=True):
    value: "Node"
    type: str | None = None  # that `instanceof` or a function such as `is_int()` asks for


class Not(Struct, frozen=True):
    value: "Node"


class Both(Struct, frozen=True):
    left: "Node"
    right: "Node"


class If(Struct, frozen=True):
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
    body: "Node"
    always: "Node"
    catches_errors: bool = False  # PHP's own, such as a missing key


class Unset(Struct, frozen=True):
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
    name: str
    types: tuple[str, ...] = ()  # the members of its declared type
    optional: bool = False
    promoted: bool = False
    attributed: bool = False
    variadic: bool = False
    by_reference: bool = False


class Function(Struct, frozen=True):
    parameters: tuple[Parameter, ...]
    body: "Node"
    tokens: bytes = b""  # its text, less comments and layout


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

"""What `demands.py` can know of a value, and what it finds that the code asks of one."""

from typing import Literal, NamedTuple

from deploykit.audit.payloads.problems import Place
from deploykit.php import tree

EACH = None  # as a step: every item
FLUENT = "Illuminate\\Support\\Fluent"
BAGS = frozenset({"stdClass", FLUENT})  # objects whose members are keys

# What `Demand.wanted` holds for each:
Kind = Literal[
    "key",  # the key that the value has to have
    "type",  # the types, and
    "choice",  # the values, of which it has to be one
    "names",  # the parameters over which it is spread
    "argument",  # the name and position of one that it has to fill
    "method",  # a method that is called on it, and a class in the payload that has none
]


class Origin(NamedTuple):
    """A property of a class in the payload, and the keys that lead from there to a value."""

    name: str
    field: str
    steps: tuple[str | None, ...] = ()

    def then(self, step: str | None) -> "Origin":
        return self._replace(steps=(*self.steps, step))

    def leads_to(self, other: "Origin") -> bool:
        return other._replace(steps=other.steps[: len(self.steps)]) == self


class Demand(NamedTuple):
    """One thing that the code asks of a value in the payload, such as having a key."""

    origin: Origin
    kind: Kind
    wanted: tuple[str, ...]
    firm: bool = True  # False if it has a fallback, or lies on a path that the payload chooses
    loops: frozenset[Origin] = frozenset()  # it is made only if each of these has items
    arrow: bool = False  # the key is read as `->key`


class CodeSite(NamedTuple):
    """Where a demand is made."""

    place: Place
    function: tree.Function


class Of(NamedTuple):
    """An object whose class is known."""

    name: str
    stored: bool = False


class Items(NamedTuple):
    """A list that is empty if that value is, such as what collect() makes of it."""

    origin: Origin
    intact: bool = True  # it has the very items, and all of them


class Derived:
    """A value that was worked out from the payload, in a way that is not followed."""


class Row:
    """A model. That it exists says nothing of the payload's form, but its state may."""


class Page(NamedTuple):
    """A view or a mail that is being put together: its views' names, and their variables."""

    views: tuple[str, ...]
    variables: "dict[str, Known]"


Known = Origin | Of | Items | Derived | Row | Page | None

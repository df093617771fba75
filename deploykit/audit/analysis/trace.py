"""What following a job's code found out."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from deploykit.audit.payloads.problems import Place


class Focus(NamedTuple):
    """The members in question, as (class, name), and the classes that lead to them."""

    properties: frozenset[tuple[str, str]]
    lost_methods: frozenset[tuple[str, str]]
    lost_classes: frozenset[str]  # that a string in the payload spells
    classes: frozenset[str]

    def only(self, names: frozenset[str]) -> "Focus":
        """The part that concerns these classes."""
        properties = frozenset(it for it in self.properties if it[0] in names)
        methods = frozenset(it for it in self.lost_methods if it[0] in names)
        return Focus(properties, methods, self.lost_classes, self.classes & names)


class Need(IntEnum):
    """How much a read asks of the value."""

    NOTHING = 0  # isset() and ??
    INITIALIZED = 1  # a test for null
    VALUE = 2
    OBJECT = 3  # a member of it is used


class Path(NamedTuple):
    """How the worker gets to a piece of code."""

    certain: bool = True  # on every run
    vague: bool = False  # through code that could not be followed
    on_failure: bool = False


class Read(NamedTuple):
    """One place where the code reads a property."""

    need: Need
    path: Path
    place: Place
    denied: bool = False  # the property is not visible from there
    after_a_write: bool = False  # the code has set it on some path before


class Use(NamedTuple):
    """A call or reference, by a stored closure or of a method that is gone."""

    kind: str  # call, static call, new, make, instanceof, attribute, constant or function
    owner: str
    member: str
    arguments: int | None  # None if they are spread
    scope: str | None
    path: Path
    place: Place
    named: tuple[str, ...] = ()  # the arguments that are given by name


@dataclass
class Trace:
    """All the reads and uses that a worker may reach for one shape of payload."""

    # By class and mangled name. A read after the code itself has set the property is left out.
    reads: dict[tuple[str, str], set[Read]] = field(default_factory=dict)
    uses: set[Use] = field(default_factory=set)

    def strongest(
        self, name: str, key: str, need: Need = Need.NOTHING, *, denied: bool = False
    ) -> Read | None:
        """Of the reads that ask this much, the one that matters most."""
        reads = [read for read in self.reads.get((name, key), ()) if read.need >= need]
        reads = [read for read in reads if read.denied == denied]
        return min(reads, key=_rank, default=None)


def _rank(read: Read) -> tuple[object, ...]:
    path, place = read.path, read.place
    return (
        path.on_failure,
        path.vague,
        not path.certain,
        -read.need,
        place.file or "",
        place.line or 0,
    )

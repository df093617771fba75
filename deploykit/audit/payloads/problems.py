"""What a rule says about a shape, before it is known how many jobs have it."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from deploykit.findings import Severity
from deploykit.php.unserialize import Object, Value

UNTIL_RUN = "until these jobs have run"
_EVERYDAY: dict[str, tuple[Value, ...]] = {
    "null": (None,),
    "bool": (True, False),
    "int": (0, 42),
    "float": (1.0, 19.75),
    "string": (b"", b"text", b"007"),
}


class ValueTest(Struct, frozen=True):
    """Narrows a problem to the payloads in which one property has certain values."""

    name: str
    key: str
    type: str
    test: Callable[[Value], bool]
    also: tuple["ValueTest", ...] = ()  # of other properties

    def holds(self, objects: Sequence[Object]) -> bool:
        key = self.key.encode()
        return all(other.holds(objects) for other in self.also) and any(
            found.name == self.name and key in found.fields and self.test(found.fields[key])
            for found in objects
        )

    def could_hold(self) -> bool:
        """For an everyday value of the type."""
        return self.type not in _EVERYDAY or any(map(self.test, _EVERYDAY[self.type]))


class Place(Struct, frozen=True):
    """A line in a release's code."""

    file: str | None = None
    line: int | None = None


class Problem(Struct, frozen=True):
    """One way in which a release harms a shape of payload. `Tally` makes findings of these."""

    rule: str
    severity: Severity
    name: str | None  # the class at fault, as the payload spells it
    problem: str
    fix: str
    property: str | None = None
    subject: str = ""  # tells apart one rule's problems with one class: a case, a method
    place: Place = Place()
    certain: bool = True  # False if it lies on a path that the job may never take
    on_failure: bool = False
    when: ValueTest | None = None
    array_key: str | None = None  # that the code reads, and that the jobs' arrays lack
    dropped_keys: tuple[str, ...] = ()  # no longer taken, whose values would suit a new key
    former_key: str | None = None  # the one of those that was put to the very same uses

    def key(self) -> tuple[str, str | None, str | None, str]:
        return self.rule, self.name, self.property, self.subject


def short(name: str) -> str:
    return name.rpartition("\\")[2]

"""Where a payload's values land when a release restores an object."""

from typing import Literal, NamedTuple

from deploykit.audit.classes.code import ClassFacts, Property
from deploykit.audit.payloads.shapes import Held, Instance
from deploykit.php.unserialize import unmangle

SERIALIZES_MODELS = "Illuminate\\Queue\\SerializesModels"

Way = Literal["native", "models", "custom"]


class Slot(NamedTuple):
    """A declared property, with the payload's value that lands in it."""

    property: Property
    key: str | None = None  # in the payload; None if the payload has no value for it
    held: Held | None = None

    def is_uninitialized(self) -> bool:
        found = self.property
        return self.key is None and found.type is not None and found.default is None


class Restored(NamedTuple):
    """An object of the payload, as one release would restore it."""

    instance: Instance
    facts: ClassFacts
    way: Way
    slots: tuple[Slot, ...]
    left_over: dict[str, Held]  # values that no declared property takes

    def fetches_models(self) -> bool:
        return self.way != "native" and SERIALIZES_MODELS in self.facts.traits

    def slot_like(self, other: Property) -> Slot | None:
        """The slot that stands for another release's property."""
        named = [slot for slot in self.slots if slot.property.name == other.name]
        return next(iter([slot for slot in named if slot.property.key == other.key] or named), None)


def restore(instance: Instance, facts: ClassFacts) -> Restored:
    way = way_of(facts, instance)
    declared = [found for found in facts.properties if not found.static]
    values = dict(instance.fields)
    spelled = {facts.former_keys.get(key, key): key for key in values}
    present = {key: values[former] for key, former in spelled.items()}
    if way != "native" and SERIALIZES_MODELS in facts.traits:
        keys = _as_serializes_models(declared, facts, present)
    else:
        keys = _as_php(declared, facts, present)
    keys = {found: spelled[key] for found, key in keys.items()}
    slots = tuple(
        Slot(found, keys[found.key], values[keys[found.key]]) if found.key in keys else Slot(found)
        for found in declared
    )
    taken = set(keys.values())
    left_over = {key: held for key, held in values.items() if key not in taken}
    return Restored(instance, facts, way, slots, left_over)


def stand_in_for(static: str) -> str:
    """The property in which `fix` keeps an old job's own value of one that became static."""
    return f"former{static[0].upper()}{static[1:]}"


def static_behind(slot: Slot, facts: ClassFacts) -> Property | None:
    """That static property, if this is its stand-in and the job is old. New jobs hold null."""
    if slot.property.key not in facts.former_keys.values():
        return None
    if slot.held.type == "null" if slot.held else slot.property.default_value is None:
        return None
    statics = (found for found in facts.properties if found.static)
    return next((it for it in statics if stand_in_for(it.name) == slot.property.name), None)


def way_of(facts: ClassFacts, instance: Instance | None = None) -> Way:
    method = facts.method("__unserialize")
    if instance is not None and instance.custom:
        return "custom"
    if method is None:
        return "native"
    return "models" if (method.file or "").endswith("/SerializesModels.php") else "custom"


def _as_serializes_models(
    declared: list[Property], facts: ClassFacts, values: dict[str, Held]
) -> dict[str, str]:
    """It looks each property up under its exact key, and cannot see a parent's private ones."""
    return {
        found.key: found.key
        for found in declared
        if found.key in values and (found.visibility != "private" or found.owner == facts.name)
    }


def _as_php(declared: list[Property], facts: ClassFacts, values: dict[str, Held]) -> dict[str, str]:
    """PHP forgives a change of visibility, unless the key is private to another class."""
    exact = {found.key for found in declared}
    keys = {}
    for key in values:
        scope, name = unmangle(key)
        if key in exact:
            keys[key] = key
        elif scope is None or scope == "*" or scope.lower() == facts.name.lower():
            found = facts.property(name)
            if found is not None and not found.static:
                keys[found.key] = key
    return keys

"""The class that a generated case changes, and what it depends on."""

from dataclasses import dataclass, field

from tests.conformance.generator.values import (
    Value,
    holds,
    pick_default,
    pick_type,
    pick_value,
)

NAMES = ("amount", "code", "label", "owner", "region", "stage", "tag", "unit", "window", "zone")
VISIBILITIES = ("public", "protected", "private")
HOMES = ("class", "parent", "trait")
# How the property is used when the job runs; see `source.py`.
READS = ("direct", "getter", "helper", "closure", "alias", "formatter", "coalesce", "isset")
NON_READS = ("never", "on failure")


@dataclass
class Property:
    slot: int  # labels its line of output, which a rename leaves alone
    name: str
    value: Value  # what the job is queued with
    type: str | None
    visibility: str
    home: str
    promoted: bool
    default: Value | None  # the parameter's if promoted, else the property's
    readonly: bool
    read: str
    fallback: str = "'absent'"  # for the reads that cope with no value
    static: bool = False
    set_hook: bool = False


@dataclass
class Subject:
    name: str
    properties: list[Property]
    serializes_models: bool
    literals: dict[int, Value] = field(default_factory=dict)  # output that no property feeds
    readonly: bool = False
    shim: tuple[str, str] | None = None  # "alias" or "subclass", and the name that it keeps alive
    enum_cases: dict[str, str] = field(default_factory=lambda: {"Open": "open", "Paid": "paid"})
    # Names that the code spells differently from `values.py`.
    renamed: dict[str, str] = field(default_factory=dict)

    def unused_name(self, random):
        return random.choice([n for n in NAMES if n not in {p.name for p in self.properties}])


def pick_subject(random, kind):
    subject = Subject("Original", [], serializes_models=kind.needs_trait or random.random() < 0.55)
    for slot in range(random.randint(1, 3)):
        picked = pick_property(random, slot, subject.unused_name(random), pick_value(random))
        if random.random() < 0.3:
            picked.default = random.choice([picked.value, pick_default(random, picked.type)])
        # SerializesModels never stores a parent's private property, so the old code would fail.
        if picked.home == "parent" and picked.visibility == "private":
            picked.visibility = "protected" if subject.serializes_models else "private"
        subject.properties.append(picked)
    subject.readonly = kind.may_be_readonly and random.random() < 0.15
    return make_valid(subject)


def pick_property(random, slot, name, value):
    return Property(
        slot=slot,
        name=name,
        value=value,
        type=pick_type(random, value),
        visibility=random.choice(("public", *VISIBILITIES)),
        home=random.choice(("class", "class", "class", *HOMES)),
        promoted=random.random() < 0.55,
        default=None,
        readonly=random.random() < 0.15,
        read=random.choice(("direct",) * 4 + READS + NON_READS),
    )


def make_valid(subject):
    """Drops what PHP would refuse to compile, so that a case is about its change alone."""
    for prop in subject.properties:
        if prop.default and not (prop.default.constant and holds(prop.type, prop.default)):
            prop.default = None
        if prop.home == "trait" or prop.static:
            prop.promoted = False
        has_default = prop.default and not prop.promoted
        if not prop.type or has_default or prop.static or prop.set_hook:
            prop.readonly = subject.readonly = False
    for prop in subject.properties:
        prop.readonly |= subject.readonly and prop.home == "trait"
    return subject

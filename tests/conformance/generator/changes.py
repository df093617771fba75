"""Edits that a release makes. Each changes `new` and says what it did, or returns None.

None of them predicts a verdict: that is the worker's job. The new code is written to print what
the old code printed, so any difference comes from how the payload was restored.
"""

from tests.conformance.generator import subject as subjects
from tests.conformance.generator.subject import HOMES, NON_READS, READS, VISIBILITIES
from tests.conformance.generator.values import SCALAR_TYPES, TYPES, pick_default, pick_value


def _other(random, choices, current):
    return random.choice([choice for choice in choices if choice != current])


def _kept(old, new):
    """The properties that payloads hold. An added one must go on printing its old literal."""
    return [prop for prop in new.properties if prop.slot in {p.slot for p in old.properties}]


def add_property(random, old, new, kind):
    """What was a literal in the old code becomes a property."""
    slot = 1 + max([p.slot for p in old.properties + new.properties] + [*old.literals])
    name = new.unused_name(random)
    if name in {prop.name for prop in old.properties}:
        return None
    value = pick_value(random, constant=True)
    prop = subjects.pick_property(random, slot, name, value)
    prop.default = value if random.random() < 0.7 else None
    prop.fallback = value.php
    new.properties.append(prop)
    if prop.read not in NON_READS:
        old.literals[slot] = value
    return f"add ${name}"


def remove_property(random, old, new, kind):
    kept = _kept(old, new)
    if len(kept) == 1:
        return None
    prop = random.choice(kept)
    new.properties.remove(prop)
    next(p for p in old.properties if p.slot == prop.slot).read = "never"
    return f"remove ${prop.name}"


def rename_property(random, old, new, kind):
    prop = random.choice(new.properties)
    before, prop.name = prop.name, f"{prop.name}Given"
    return f"rename ${before}"


def retype(random, old, new, kind):
    prop = random.choice(_kept(old, new))
    wider = (*prop.value.types, "mixed", None)
    prop.type = _other(random, random.choice([wider, SCALAR_TYPES, SCALAR_TYPES, TYPES]), prop.type)
    return f"retype ${prop.name} to {prop.type or 'no type'}"


def change_visibility(random, old, new, kind):
    prop = random.choice(new.properties)
    prop.visibility = _other(random, VISIBILITIES, prop.visibility)
    return f"make ${prop.name} {prop.visibility}"


def move_property(random, old, new, kind):
    prop = random.choice(new.properties)
    prop.home = _other(random, HOMES, prop.home)
    return f"move ${prop.name} to the {prop.home}"


def change_default(random, old, new, kind):
    kept = _kept(old, new)
    prop = random.choice([p for p in kept if p.default] or kept)
    default = random.choice([None, pick_default(random, prop.type)])
    if default == prop.default:
        return None
    prop.default = default
    return f"{'change' if default else 'drop'} the default of ${prop.name}"


def toggle_promotion(random, old, new, kind):
    prop = random.choice(new.properties)
    prop.promoted = not prop.promoted
    return f"{'promote' if prop.promoted else 'declare'} ${prop.name}"


def toggle_readonly(random, old, new, kind):
    if kind.may_be_readonly and random.random() < 0.5:
        new.readonly = not new.readonly
        return "toggle readonly on the class"
    prop = random.choice(new.properties)
    prop.readonly = not prop.readonly
    return f"toggle readonly on ${prop.name}"


def make_static(random, old, new, kind):
    prop = random.choice(new.properties)
    prop.static = True
    return f"make ${prop.name} static"


def add_set_hook(random, old, new, kind):
    strings = [p for p in new.properties if p.type == "string" and not p.static]
    if not strings:
        return None
    prop = random.choice(strings)
    prop.set_hook = True
    return f"give ${prop.name} a set hook"


def toggle_serializes_models(random, old, new, kind):
    if kind.needs_trait:
        return None
    new.serializes_models = not new.serializes_models
    return f"{'adopt' if new.serializes_models else 'drop'} SerializesModels"


def rename_class(random, old, new, kind):
    shim = random.choice([None, "alias", "alias", "subclass", "subclass"])
    new.name, new.shim = "Successor", shim and (shim, old.name)
    return f"rename the class, leaving {f'an old-name {shim}' if shim else 'no shim'}"


def change_enum(random, old, new, kind):
    case = random.choice(sorted(new.enum_cases))
    how = random.choice(["rename", "rename", "revalue", "extend"])
    if how == "rename":
        cases = new.enum_cases.items()
        new.enum_cases = {f"Now{name}" if name == case else name: text for name, text in cases}
        new.renamed[f"Status::{case}"] = f"Status::Now{case}"
    elif how == "revalue":
        new.enum_cases[case] += "_v2"
    else:
        new.enum_cases["Void"] = "void"
    return f"{how} Status at {case}"


def rename_dependency(random, old, new, kind):
    name, successor = random.choice([("Customer", "Client"), ("Status", "Phase")])
    new.renamed[name] = successor
    return f"rename {name}"


def reorder(random, old, new, kind):
    new.properties.reverse()
    return "reorder the properties"


def rewrite_read(random, old, new, kind):
    prop = random.choice(new.properties)
    plain = [read for read in READS if read not in ("coalesce", "isset")]
    if prop.read not in plain:
        return None
    prop.read = _other(random, plain, prop.read)
    return f"read ${prop.name} another way ({prop.read})"


WEIGHTS = {
    add_property: 12,
    remove_property: 4,
    rename_property: 5,
    retype: 10,
    change_visibility: 6,
    move_property: 5,
    change_default: 6,
    toggle_promotion: 3,
    toggle_readonly: 3,
    make_static: 1,
    add_set_hook: 2,
    toggle_serializes_models: 4,
    rename_class: 6,
    change_enum: 3,
    rename_dependency: 2,
    reorder: 1,
    rewrite_read: 2,
}

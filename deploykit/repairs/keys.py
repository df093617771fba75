"""Hands a payload's values to properties that were renamed, moved, or given another visibility."""

from collections.abc import Iterator

from deploykit.audit.classes import former
from deploykit.audit.classes.code import ClassFacts, Property
from deploykit.audit.classes.restoring import SERIALIZES_MODELS, restore, way_of
from deploykit.audit.payloads.problems import short
from deploykit.audit.payloads.shapes import Held, Instance
from deploykit.audit.shims import mark
from deploykit.php.types import SCALARS, alternatives
from deploykit.repairs import statics, successors
from deploykit.repairs.classfile import ClassFile, child, code_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair

MISPLACED = ("unset-property", "added-property", "lost-value", "renamed-property")


def take_former_keys(name: str, context: RepairContext) -> str:
    """For all of the class's properties at once: a later job may hold one that none holds now."""
    before, after = context.both(name)
    if "custom" in (way_of(before), way_of(after)) or after.is_a("Serializable"):
        raise CannotRepair(f"{short(name)} restores itself with code of its own.")
    keys, said, doubts = {}, [], []
    for old in strays(name, before, after):
        files = dict(context.draft.files)
        try:
            new, how = _heir(old, before, after, context)
            key = new.key
            if new.static:
                key, outcome = _unshare(old, new, before, after, context)
                how += outcome
            if key == new.key and (
                way_of(after) == "models"
                and new.visibility == "private"
                and new.owner != after.name
            ):
                set_visibility(new, "protected", after, context)
                key = f"\0*\0{new.name}"
                how += ", and becomes protected, as SerializesModels skips a parent's private ones"
        except CannotRepair as doubt:  # the audit will say whether a job needs this one
            context.draft.files = files
            doubts.append(doubt)
            continue
        keys[old.key] = key
        said.append(f"${old.name} {how}")
    if not keys:
        raise successors.most_telling(doubts)
    if changed := {old: new for old, new in keys.items() if old != new}:
        _write_hook(changed, after, context)
    return f"{short(after.name)} restores the values of waiting jobs: {'; '.join(said)}."


def _unshare(
    old: Property, new: Property, before: ClassFacts, after: ClassFacts, context: RepairContext
) -> tuple[str, str]:
    """The key under which each job has its own value again, and how."""
    file, files = declaring(new, after, context), dict(context.draft.files)
    try:
        statics.make_instance(new, file, after, context)
    except CannotRepair:
        context.draft.files = files
        omits_default = way_of(before) == "models"
        if name := statics.keep_beside(old, new, file, after, context, omits_default=omits_default):
            return f"\0*\0{name}", f" as a static, and they read their own value from ${name}"
        raise
    return new.key, ", and is no longer static, as jobs would share one value"


def convert_scalars(name: str, property_name: str, context: RepairContext) -> str:
    """As SerializesModels would. The audit still refuses each value that would not survive it."""
    before, after = context.both(name)
    types = [it.type for facts in (before, after) if (it := facts.property(property_name))]
    scalar = all(not SCALARS.isdisjoint(alternatives(it)) for it in types if it)
    if not scalar or way_of(after) != "native" or after.converts or after.is_a("Serializable"):
        raise CannotRepair
    _write_hook({}, after, context)
    return f"{short(after.name)} converts ${property_name} of waiting jobs, which loses nothing."


def strays(name: str, before: ClassFacts, after: ClassFacts) -> Iterator[Property]:
    """The live release's properties whose values the candidate has no place for."""
    stored = [
        it
        for it in before.properties
        if not (it.static or it.virtual)
        if way_of(before) != "models" or it.visibility != "private" or it.owner == before.name
    ]
    instance = Instance(name, tuple((it.key, Held("mixed")) for it in stored))
    left_over = restore(instance, after).left_over
    return (it for it in stored if it.key in left_over)


def _is_still_read(old: Property, before: ClassFacts, context: RepairContext) -> bool:
    """As it was, so its value has to stay where it is."""
    return old.name in context.properties_with(("unreadable-property",), before.name)


def declaring(found: Property, facts: ClassFacts, context: RepairContext) -> ClassFile:
    """The class, parent or trait in which a property is written."""
    for name in dict.fromkeys([found.owner, *facts.traits]):
        holder = context.candidate.code.find(name)
        if holder and not holder.vendor:
            file = ClassFile.of(holder, context.draft)
            if file.member(f"${found.name}"):
                return file
    raise CannotRepair(f"${found.name} is not declared in the app's own code.")


def _heir(
    old: Property, before: ClassFacts, after: ClassFacts, context: RepairContext
) -> tuple[Property, str]:
    new = after.property(old.name, old.owner)
    if _is_still_read(old, before, context) and not (new and new.static):
        raise CannotRepair
    if new is None:
        successor = successors.of_property(old, before, after, context)
        new, how = after.property(successor.name), f"is now ${successor.name} ({successor.because})"
    elif new.visibility != old.visibility:
        how = f"is now {new.visibility}"
    elif new.static and new.owner == old.owner:
        how = "keeps its name"
    else:
        how = f"is now {short(new.owner)}'s"
    if new is None or new.virtual:
        raise CannotRepair
    return new, how


def set_visibility(
    found: Property, visibility: str, facts: ClassFacts, context: RepairContext
) -> None:
    file = declaring(found, facts, context)
    node = file.member(f"${found.name}")
    node = node.parent if node and node.type == "property_element" else node
    if modifier := child(node, "visibility_modifier"):
        file.replace(modifier, visibility)


def _write_hook(keys: dict[str, str], facts: ClassFacts, context: RepairContext) -> None:
    file = ClassFile.of(facts, context.draft)
    inherited = facts.method("__unserialize")
    then: former.Then
    if earlier := file.method("__unserialize"):
        if (read := former.read_hook(code_of(earlier))) is None:
            raise CannotRepair
        known, then = read[0], "itself" if read[1] == "unchecked" else read[1]
        keys = {old: keys.get(new, new) for old, new in known.items()} | keys
        file.replace(
            earlier, former.hook(keys, then).replace("\n", "\n    ").replace("    \n", "\n")
        )
        return
    if inherited and inherited.owner == facts.name:
        then = "trait"
        alias = f"\\{SERIALIZES_MODELS}::__unserialize as private {former.TRAITS_METHOD};"
        file.add_trait(f"use \\{SERIALIZES_MODELS} {{\n    {alias}\n}}")
    else:
        then = "parent" if inherited or facts.former_keys or facts.converts else "itself"
    why = "" if keys else "// Unlike PHP's own restoring, reflection converts between scalars.\n"
    file.add_method(f"// {mark(f'{facts.name}::__unserialize()')}\n{why}{former.hook(keys, then)}")

"""Puts back what a class has lost, and what waiting jobs still need."""

from deploykit.audit.analysis.fingerprints import changed_method
from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.classes.restoring import way_of
from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import mark
from deploykit.repairs.classfile import ClassFile, child
from deploykit.repairs.context import RepairContext
from deploykit.repairs.defaults import is_tested_for
from deploykit.repairs.draft import CannotRepair
from deploykit.repairs.keys import MISPLACED, set_visibility
from deploykit.repairs.literals import literal

_QUEUE_TRAITS = (
    "Illuminate\\Bus\\Batchable",
    "Illuminate\\Bus\\Queueable",
    "Illuminate\\Queue\\InteractsWithQueue",
)


def declare_again(name: str, property_name: str, context: RepairContext) -> str:
    before, after = context.both(name)
    old = before.property(property_name)
    if old is None or after.property(property_name):
        raise CannotRepair
    if context.properties_with(MISPLACED, name):
        raise CannotRepair  # another property may need the value, which this would hide
    if old.visibility == "public" and _reads_every_property(after):
        raise CannotRepair(f"New events would broadcast ${old.name}, which nothing sets.")
    default = ""
    if way_of(before) == "models" and old.default is not None:  # payloads leave it out
        if after.readonly or is_tested_for(old, after, context):
            raise CannotRepair(f"New jobs could not do without the old default of ${old.name}.")
        default = f" = {literal(old.default_value)}"
    # With a type it stays unset in new jobs, so that their payloads leave it out.
    any_type = "" if context.may_run_on_php_7 and not after.readonly else "mixed "
    ClassFile.of(after, context.draft).add_field(
        f"// {mark(f'{name}::${old.name}')}\n{old.visibility} {any_type}${old.name}{default};"
    )
    why = "a readonly class cannot ignore a value" if after.readonly else "waiting jobs read it"
    return f"{short(after.name)} declares ${old.name} again: {why}."


def show_again(name: str, property_name: str, context: RepairContext) -> str:
    old, new = (facts.property(property_name) for facts in context.both(name))
    if not (old and new) or new.static or old.visibility in (new.visibility, "private"):
        raise CannotRepair
    _, after = context.both(name)
    if new.visibility == "public" or _reads_every_property(after):
        raise CannotRepair
    set_visibility(new, old.visibility, after, context)
    return f"{short(after.name)}::${old.name} is {old.visibility} again: waiting jobs read it."


def use_traits_again(name: str, context: RepairContext) -> str:
    before, after = context.both(name)
    lost = [it for it in _QUEUE_TRAITS if it in before.traits and it not in after.traits]
    if not lost:
        raise CannotRepair
    ClassFile.of(after, context.draft).add_trait("\n".join(f"use \\{it};" for it in lost))
    traits = " and ".join(map(short, lost))
    return f"{short(after.name)} uses {traits} again, for the chains and batches that are waiting."


def make_concrete(name: str, context: RepairContext) -> str:
    """Only with all of its code in place: a subclass may have taken over the work."""
    before, after = context.both(name)
    if after.kind != "abstract class":
        raise CannotRepair
    was, now = ([it for it in facts.methods.values() if not it.vendor] for facts in (before, after))
    if method := changed_method(context.live.code, before, was, context.candidate.code, after, now):
        raise CannotRepair(f"{short(name)}::{method.name}() has changed as well.")
    file = ClassFile.of(after, context.draft)
    file.drop(child(file.node, "abstract_modifier"))
    return f"{short(name)} is no longer abstract. Its code is the same as before."


def _reads_every_property(facts: ClassFacts) -> bool:
    broadcasts = facts.is_a("Illuminate\\Contracts\\Broadcasting\\ShouldBroadcast")
    return broadcasts and not facts.method("broadcastWith")

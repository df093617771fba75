"""The rule for a model that lands where its id is expected, and for the reverse."""

from collections.abc import Iterator

from deploykit.audit.analysis.identities import Kind, Purpose, by_use, purpose_of, swapped
from deploykit.audit.classes.code import Code
from deploykit.audit.classes.restoring import Restored, Slot
from deploykit.audit.payloads.problems import UNTIL_RUN, Problem
from deploykit.audit.payloads.shapes import Held, Instance
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity


def model_or_id(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """A property without a type takes either, and `find($model)` then finds the wrong thing."""
    after, before, live = context.after(instance), context.before(instance), context.live
    if not (after and before and live) or after.way == "custom" or after.facts.vendor:
        return
    if before.facts.digests == after.facts.digests:
        return
    for slot in after.slots:
        held = slot.held and slot.property.type in (None, "mixed") and _kind(slot.held, live)
        if not held or not (former := _former_name(slot, before, live)):
            continue
        name = slot.property.name
        if former != name:
            now = swapped(Purpose(former, held), purpose_of(name, after.facts, context.code))
        elif held == "model" and by_use(name, after.facts, context.code) == "id":
            now = "id" if by_use(name, before.facts, live) != "id" else None
        else:
            continue
        if now:
            wanted, stored = ("an id", "a model") if now == "id" else ("a model", "an id")
            yield Problem(
                "changed-type",
                Severity.CHANGES,
                instance.name,
                f"${name} is for {wanted}, but waiting jobs would give it {stored}.",
                f"Let the code that reads ${name} take {stored} as well {UNTIL_RUN}.",
                property=name,
                place=context.place_of(after.facts, name),
            )


def _kind(held: Held, live: Code) -> Kind | None:
    facts = live.find(held.name) if held.name and not held.model else None
    if held.model or (facts and facts.model):
        return "model"
    return "id" if held.type in ("int", "string") else None


def _former_name(slot: Slot, before: Restored, live: Code) -> str | None:
    """Of the live release's property that takes the same value."""
    old = next((it.property for it in before.slots if it.key == slot.key), None)
    return live.written_name(before.facts, old) if old else None

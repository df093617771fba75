"""Rules for the code and modifiers that take part in restoring an object."""

from collections.abc import Iterable, Iterator

from deploykit.audit.analysis.fingerprints import changed_method
from deploykit.audit.classes.code import Method
from deploykit.audit.classes.restoring import Restored
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem, short
from deploykit.audit.payloads.shapes import Instance
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity
from deploykit.php.types import widens
from deploykit.php.unserialize import unmangle

_OVERRIDABLE = (
    "getRestoredPropertyValue",
    "restoreModel",
    "restoreCollection",
    "getQueryForModelRestoration",
)


def changed_restoration(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """Only running it could tell what changed code makes of an old payload."""
    after, before = context.after(instance), context.before(instance)
    if after is None or before is None or context.live is None:
        return
    old, new = list(_restorers(before)), list(_restorers(after))
    if method := changed_method(context.live, before.facts, old, context.code, after.facts, new):
        hooked = method.name[1:].partition("::")[0] if method.name.startswith("$") else None
        what = f"The set hook of ${hooked}" if hooked else f"{method.name}()"
        yield _undecided(
            after,
            f"{what} takes part in restoring these jobs, and has changed",
            hooked,
            method if method in new else None,
        )
    elif after.way == "custom":
        for slot in after.slots:
            was = before.slot_like(slot.property)
            if was and not widens(was.property.type, slot.property.type):
                what = f"The class's own code restores ${slot.property.name}, whose type changed"
                yield _undecided(after, what, slot.property.name, new[0] if new else None)


def unwritable_property(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """PHP throws when it cannot store a value, whether or not anything would read it."""
    after = context.after(instance)
    if after is None or after.way == "custom":
        return
    for field, why in _unwritable(after):
        yield Problem(
            "unwritable-property",
            Severity.BREAKS,
            instance.name,
            f"Waiting jobs hold a value for ${field}, which cannot be set: {why}.",
            f"Keep ${field} a plain declared property {UNTIL_RUN}.",
            property=field,
            place=context.place_of(after.facts, field),
        )


def _unwritable(after: Restored) -> Iterator[tuple[str, str]]:
    for found, key, _ in after.slots:
        if key is None:
            continue
        if found.virtual and (after.way == "native" or "set" not in found.hooks):
            yield found.name, "it is now virtual"
        elif after.way == "models" and found.owner_sets and found.owner != after.facts.name:
            yield found.name, f"only {short(found.owner)} itself may set it"
    if after.way == "native" and after.facts.readonly:
        for key in after.left_over:
            yield unmangle(key)[1], "a readonly class takes no undeclared property"


def _restorers(restored: Restored) -> Iterator[Method]:
    facts = restored.facts
    names: Iterable[str] = ()
    if restored.way == "native":
        names = ("__wakeup",)
    elif restored.way == "custom":
        names = ("unserialize" if restored.instance.custom else "__unserialize",)
    yield from (method for method in map(facts.method, names) if method and method.file)
    if restored.fetches_models():
        if any(held.model for _, held in restored.instance.fields):
            names = _OVERRIDABLE
        else:
            names = _OVERRIDABLE[:1]
        yield from (method for method in map(facts.method, names) if method and not method.vendor)
        hooked = (slot.property.hooks for slot in restored.slots if slot.key is not None)
        yield from (hooks["set"] for hooks in hooked if "set" in hooks)


def _undecided(after: Restored, what: str, field: str | None, method: Method | None) -> Problem:
    name = after.instance.name
    return Problem(
        "changed-restoration",
        Severity.UNKNOWN,
        name,
        f"{what}; only running it could tell whether it copes.",
        f"Test it on a payload of the live release, then pass --allow '{name}'.",
        property=field,
        place=Place(method.file, method.line)
        if method
        else Place(after.facts.file, after.facts.line),
    )

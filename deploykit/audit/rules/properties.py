"""Rules for properties that the code reads, and that an old payload no longer fills as it did."""

from collections.abc import Iterator

from msgspec.structs import replace

from deploykit.audit.analysis.constructors import given_by_constructor, inputs_of
from deploykit.audit.analysis.senders import is_sent, senders_of
from deploykit.audit.analysis.trace import Need, Read
from deploykit.audit.classes.code import Property
from deploykit.audit.classes.restoring import Restored, Slot, static_behind
from deploykit.audit.payloads.problems import UNTIL_RUN, Problem, ValueTest, short
from deploykit.audit.payloads.shapes import Instance
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.reading import through
from deploykit.audit.rules.types import admits, fetched
from deploykit.findings import Severity
from deploykit.php.types import SCALARS, alike
from deploykit.php.unserialize import EnumCase, Value


def unset_property(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """No constructor runs on unserializing, so only a property's own default can fill a gap."""
    after, before = context.after(instance), context.before(instance)
    for slot in after.slots if after else ():
        if after and (read := _fatal_read(slot, instance, context)):
            field = slot.property.name
            old = before.slot_like(slot.property) if before else None
            if not old and _is_working_state(slot, after, context):
                continue
            if before and old and old.key is not None:
                why, fix = _why_not_found(old.property, slot.property, before, after)
            elif old and old.property.default is not None:
                why, fix = "they relied on its default", f"Keep the default of ${field}"
            elif before and not old and (former := _former(slot, before, after, context)):
                why = f"it seems to be ${former} renamed, and they hold it under that name"
                fix = f"Keep the name ${former}"
            else:
                why = "a constructor's default is never applied to them"
                fix = f"Give ${field} a default where it is declared, or read it with ??,"
            problem = Problem(
                "unset-property",
                Severity.BREAKS,
                instance.name,
                f"${field} is read, but waiting jobs leave it uninitialized: {why}.",
                f"{fix} {UNTIL_RUN}.",
                property=field,
                place=context.place_of(after.facts, field),
            )
            yield through(read, problem)


def undeclared_property(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    for field in sorted(context.new_dynamic(instance)):
        why = f"${field} is read, but only the constructor creates it, which old jobs skip."
        yield from _if_read(field, instance, context, why, f"Declare ${field} with a default.")


def unset_static(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    for field in context.new_statics(instance):
        why = f"The static {field} is read, but a worker runs no code that sets it."
        fix = f"Give {field} a default where it is declared, or read it with ??."
        yield from _if_read(field, instance, context, why, fix)


def _if_read(
    field: str, instance: Instance, context: RuleContext, why: str, fix: str
) -> Iterator[Problem]:
    """For a property that nothing sets. A static one comes with its `$`."""
    if read := context.trace().strongest(instance.name, field, Need.INITIALIZED):
        name = field.removeprefix("$")
        problem = Problem("unset-property", Severity.BREAKS, instance.name, why, fix, property=name)
        yield through(read, problem)


def unreadable_property(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """It was removed or hidden, but code that the job runs still reads it."""
    after, before = context.after(instance), context.before(instance)
    for old in before.slots if before else ():
        field = old.property.name
        if after is None or old in after.slots:
            continue
        new = after.slot_like(old.property)
        static = any(found.static and found.name == field for found in after.facts.properties)
        if new is None and after.way == "native" and field in after.left_over and not static:
            continue  # it lives on as a dynamic property
        key = new.property.key if new else field
        reads = context.trace().reads.get((instance.name, key), ())
        if new is None or any(read.denied for read in reads):
            read = context.trace().strongest(instance.name, key, denied=new is not None)
            if read and (read.need > Need.NOTHING or old.key or old.property.default_value):
                state = f"is now {new.property.visibility}" if new else "is no longer declared"
                state = "is now static" if static else state
                problem = Problem(
                    "unreadable-property",
                    Severity.BREAKS if read.need > Need.NOTHING else Severity.CHANGES,
                    instance.name,
                    f"${field} {state}, but code that these jobs run still reads it.",
                    f"Keep ${field} as it was {UNTIL_RUN}.",
                    property=field,
                    place=context.place_of(after.facts, field),
                )
                yield through(read, problem)


def lost_value(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """The payload has a value, under a key that this release no longer looks for."""
    after, before = context.after(instance), context.before(instance)
    if after is None or before is None:
        return
    for old, slot, read in _read_without_value(before, after, context):
        if old is not None and old.key is not None:
            why, fix = _why_not_found(old.property, slot.property, before, after)
            problem = _changed("lost-value", old, slot.property, after, context, why, fix)
            yield through(read, problem)
    statics = [found for found in after.facts.properties if found.static]
    new = [found for found in statics if not before.facts.property(found.name)]
    for old in before.slots:
        field = old.property.name
        if after.slot_like(old.property) or _is_handed_on(old, after):
            continue
        shared = static_behind(old, before.facts) or old.property
        heirs = [found for found in statics if found.name == shared.name]
        heirs += [found for found in new if old.key and found.type == old.property.type]
        if heirs and _differs(old, heirs[0]) and _was_read(old, instance, context):
            why, fix = f"${heirs[0].name} is static", f"Keep ${field} an instance property"
            yield _changed("lost-value", old, heirs[0], after, context, why, fix)


def changed_default(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """SerializesModels leaves out a value that equals its default, so the default is the value."""
    after, before = context.after(instance), context.before(instance)
    if after is None or before is None:
        return
    for old, slot, read in _read_without_value(before, after, context):
        if old is None or old.key is not None or old.is_uninitialized() or old.property.virtual:
            continue
        defaults = old.property.default_value, slot.property.default_value
        if not _differs(old, slot.property) or _only_enums_renamed(*defaults, context):
            continue
        was_sent = context.live and is_sent(old.property, before.facts, context.live)
        if was_sent or is_sent(slot.property, after.facts, context.code):  # or it is a constant
            field = slot.property.name
            problem = Problem(
                "changed-default",
                Severity.CHANGES,
                instance.name,
                f"Waiting jobs rely on the default of ${field}, and would get another value.",
                f"Keep the old default {UNTIL_RUN}, and set the new value in the constructor.",
                property=field,
                place=context.place_of(after.facts, field),
            )
            yield through(read, problem)


def added_or_renamed(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """A new property that is read, where old payloads get its default and no error."""
    after, before = context.after(instance), context.before(instance)
    if after is None or before is None:
        return
    added = [
        (new, read) for old, new, read in _read_without_value(before, after, context) if not old
    ]
    gone = [old for old in before.slots if not after.facts.property(old.property.name)]
    gone += [old for old in before.slots if old not in gone and _is_handed_on(old, after)]
    for old in gone if added else ():
        if taken_by := after.facts.former_keys.get(old.property.key):
            heirs = [pair for pair in added if pair[0].property.key == taken_by]
        else:
            heirs = [pair for pair in added if _may_replace(pair[0], old, before, after, context)]
        if heirs and _was_read(old, instance, context):
            new, read = min(heirs, key=lambda pair: pair[0].property.type != old.property.type)
            added.remove((new, read))
            if _differs(old, new.property):
                why = f"${new.property.name} seems to replace it"
                fix = f"Keep the name ${old.property.name}"
                problem = _changed("renamed-property", old, new.property, after, context, why, fix)
                yield through(read, problem)
    for new, _ in added:
        yield from _misses_its_constructor(new, after, context)
        yield from _misses_its_working_out(new, before, after, context)
        yield from _misses_its_sender(new, after, context)
    # The code used to set these itself before it read them, or had no use for them.
    begun = {name for name, (old, _) in context.reassigned(instance).items() if old is None}
    for slot in after.slots:
        is_empty = slot.held is None or slot.held.type == "null"
        if slot.property.name in begun and is_empty and not _was_read(slot, instance, context):
            yield from _misses_its_constructor(slot, after, context)


def _misses_its_constructor(slot: Slot, after: Restored, context: RuleContext) -> Iterator[Problem]:
    name, found = after.instance.name, slot.property
    if not context.trace().strongest(name, found.key, Need.INITIALIZED) or slot.is_uninitialized():
        return
    given = given_by_constructor(found.name, after.facts, context.code)
    # A test copes with null, unless it is of a switch that is on for new jobs and was never off.
    is_switch = given is not None and given.value is True and found.default_value is None
    read = context.trace().strongest(name, found.key, Need.INITIALIZED if is_switch else Need.VALUE)
    if given is None or read is None:
        return
    if given.known:
        differs = not alike(given.value, found.default_value)
    else:  # any default that the author chose will do, and null if new jobs may have it too
        _, written = context.code.declaration(after.facts, found.name)
        chosen = written is not None and written.has_default and not found.promoted
        differs = found.default_value is None and not (given.may_be_null and chosen)
    if differs or (read.need is Need.OBJECT and found.default_value is None):
        yield _added(slot, after, read, "set by the constructor")


def _misses_its_working_out(
    slot: Slot, before: Restored, after: Restored, context: RuleContext
) -> Iterator[Problem]:
    """A default suits an old job that was not given the value, but not one that has its inputs."""
    found = slot.property
    need = Need.INITIALIZED if isinstance(found.default_value, bool) else Need.VALUE
    read = context.trace().strongest(after.instance.name, found.key, need)
    if read and found.default_value is not None:
        inputs, old = inputs_of(found.name, after.facts, context.code), _parameters(before)
        new = set(_parameters(after)).difference(old)
        if inputs.isdisjoint(new) and inputs & {*old, *(it.property.name for it in before.slots)}:
            fix = f"Work ${found.name} out where it is read {UNTIL_RUN}."
            yield replace(_added(slot, after, read, "worked out by the constructor"), fix=fix)


def _misses_its_sender(slot: Slot, after: Restored, context: RuleContext) -> Iterator[Problem]:
    """Null will do where new jobs may have it too, unless the code takes it for an object."""
    found = slot.property
    read = context.trace().strongest(after.instance.name, found.key, Need.VALUE)
    if not read or found.default_value is not None or slot.is_uninitialized():
        return
    if read.path.vague or read.after_a_write:
        return
    if given_by_constructor(found.name, after.facts, context.code) is None:
        if read.need is Need.OBJECT:
            is_missed = is_sent(found, after.facts, context.code)
        else:
            making, filling = senders_of(found, after.facts, context.code)
            is_missed = filling == making > 0
        if is_missed:
            yield _added(slot, after, read, "set by the code that sends the job")


def _added(slot: Slot, after: Restored, read: Read, how: str) -> Problem:
    name, null = slot.property.name, slot.property.default_value is None
    problem = Problem(
        "added-property",
        Severity.BREAKS if null and read.need is Need.OBJECT else Severity.CHANGES,
        after.instance.name,
        f"${name} is {how}, which waiting jobs never run: "
        f"they would read {'null' if null else 'its declared default'} instead.",
        f"Declare ${name} with the default that old jobs need, or read it with ??.",
        property=name,
    )
    return through(read, problem)


def _is_working_state(slot: Slot, after: Restored, context: RuleContext) -> bool:
    """The job sets it for itself, so a new job is no better off than an old one."""
    reads = context.trace().reads[after.instance.name, slot.property.key]
    is_set_first = all(it.after_a_write for it in reads if it.need and not it.path.on_failure)
    return is_set_first and not is_sent(slot.property, after.facts, context.code)


def _former(new: Slot, before: Restored, after: Restored, context: RuleContext) -> str | None:
    """The property that is gone, and whose value it would have taken."""
    gone = [it for it in before.slots if it.key and not after.facts.property(it.property.name)]
    gone = [it for it in gone if _may_replace(new, it, before, after, context)]
    place = _position(new.property, after)
    same = [it for it in gone if place is not None and _position(it.property, before) == place]
    likely = same or [it for it in gone if it.property.type == new.property.type]
    return likely[0].property.name if len(likely) == 1 else None


def _fatal_read(slot: Slot, instance: Instance, context: RuleContext) -> Read | None:
    if not slot.is_uninitialized() or slot.property.virtual:
        return None
    return context.trace().strongest(instance.name, slot.property.key, Need.INITIALIZED)


def _read_without_value(
    before: Restored, after: Restored, context: RuleContext
) -> Iterator[tuple[Slot | None, Slot, Read]]:
    """Changed properties that the payload does not fill, and that are read without an error."""
    for slot in after.slots:
        if slot.key is None and not slot.property.virtual and slot not in before.slots:
            read = context.trace().strongest(after.instance.name, slot.property.key)
            fatal = _fatal_read(slot, after.instance, context)
            if read and not (fatal and not fatal.path.on_failure):
                yield before.slot_like(slot.property), slot, read


def _is_handed_on(old: Slot, after: Restored) -> bool:
    """By the hook that `fix` writes, to an instance property."""
    heir = after.facts.former_keys.get(old.property.key)
    return heir is not None and any(slot.property.key == heir for slot in after.slots)


def _was_read(old: Slot, instance: Instance, context: RuleContext) -> bool:
    read = context.live_trace().strongest(instance.name, old.property.key)
    return read is not None and not read.path.on_failure


def _may_replace(
    new: Slot, old: Slot, before: Restored, after: Restored, context: RuleContext
) -> bool:
    """A property that nothing ever sets is a constant, and takes over no value."""
    found = new.property
    if old.held and found.type and old.held.type not in SCALARS | {"null"}:
        held = fetched(old.held, found.type, context.code)
        fits = admits(found.type, held, found.owner, context.code)
        position = _position(old.property, before)
        if not fits and (position is None or position != _position(found, after)):
            return False
    if is_sent(found, after.facts, context.code):
        return True
    set_from_outside = context.live and not is_sent(old.property, before.facts, context.live)
    return found.visibility == "public" and old.key is not None and bool(set_from_outside)


def _parameters(restored: Restored) -> list[str]:
    constructor = restored.facts.method("__construct")
    return [it.name for it in constructor.parameters] if constructor else []


def _position(found: Property, restored: Restored) -> int | None:
    """Of the constructor's parameter of that name."""
    names = _parameters(restored)
    return names.index(found.name) if found.name in names else None


def _differs(old: Slot, new: Property) -> bool:
    """Whether the job's value may differ from the default that it would get."""
    same_default = alike(old.property.default_value, new.default_value)
    return old.key is not None or not same_default or _is_unset_static(new)


def _only_enums_renamed(old: Value, new: Value, context: RuleContext) -> bool:
    if isinstance(old, EnumCase) and isinstance(new, EnumCase):
        return old.case == new.case and (old == new or context.code.find(old.enum) is None)
    if isinstance(old, dict) and isinstance(new, dict) and list(old) == list(new):
        return all(_only_enums_renamed(old[key], new[key], context) for key in old)
    return alike(old, new)


def _is_unset_static(found: Property) -> bool:
    """Reading it throws, so not even a null survives the move into it."""
    return found.static and found.default is None


def _changed(
    rule: str, old: Slot, new: Property, after: Restored, context: RuleContext, why: str, fix: str
) -> Problem:
    name, default = after.instance.name, new.default_value

    def test(value: Value) -> bool:
        return _is_unset_static(new) or not alike(value, default)

    return Problem(
        rule,
        Severity.CHANGES,
        name,
        f"Waiting jobs would run without their value of ${old.property.name}: {why}.",
        f"{fix} {UNTIL_RUN}.",
        property=old.property.name,
        place=context.place_of(after.facts, new.name),
        when=ValueTest(name, old.key, old.held.type, test) if old.key and old.held else None,
    )


def _why_not_found(
    old: Property, new: Property, before: Restored, after: Restored
) -> tuple[str, str]:
    field = f"${old.name}"
    if old.visibility != new.visibility and after.way != "native":
        why = f"it was {old.visibility}, and SerializesModels looks values up by visibility"
        return why, f"Keep {field} {old.visibility}"
    if old.owner != new.owner:
        why = f"they hold it as private to {short(old.owner)}, and it is now {short(new.owner)}'s"
        return why, f"Keep {field} declared and used in a real class {short(old.owner)}"
    why = "SerializesModels does not restore a parent's private properties"
    return why, f"Keep {short(before.facts.name)} as it was"

"""Whether a declared type takes what a payload holds."""

from collections.abc import Iterator

from deploykit.audit.analysis.constructors import later_code, tests_type
from deploykit.audit.analysis.trace import Need
from deploykit.audit.classes.code import ClassFacts, Code
from deploykit.audit.classes.lookups import model_class
from deploykit.audit.classes.restoring import Restored, Slot
from deploykit.audit.payloads.problems import UNTIL_RUN, Problem, ValueTest, short
from deploykit.audit.payloads.shapes import Held, Instance, an_object
from deploykit.audit.rules.classes import unrestorable
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.models import COLLECTION
from deploykit.audit.rules.reading import through
from deploykit.findings import Severity
from deploykit.php.types import BUILTIN, SCALARS, Fit, alternatives, fit, type_of
from deploykit.php.unserialize import EnumCase, Value


def changed_type(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """Native unserialize is strict. SerializesModels assigns by reflection, which converts."""
    after = context.after(instance)
    if after is None or after.way == "custom":
        return
    for slot in after.slots:
        if slot.held is None or slot.property.virtual:
            continue
        if after.way == "models" and "set" in slot.property.hooks:
            hook = slot.property.hooks["set"]  # it may take more than the property holds
            declared = hook.parameters[0].type if hook.parameters else slot.property.type
        else:
            declared = slot.property.type
        if slot.held.model and after.way == "native":
            yield from _identifier_left(slot, after, context)
        elif declared is not None and "mixed" not in (declared, slot.held.type):
            yield from _assignment(declared, slot, after, context)


def changed_parameter(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """A property without a type holds, as far as its code knows, what the constructor takes."""
    after = context.after(instance)
    changed = context.reassigned(instance)
    for found, _, stored in after.slots if after else ():
        given = changed[found.name][1].type if found.name in changed else None
        if not (after and stored and given) or found.type not in (None, "mixed"):
            continue
        held = fetched(stored, given, context.code)
        if admits(given, held, found.owner, context.code) or _serves_for(given, held, context.code):
            continue
        if held.type not in SCALARS and _is_only_declared(found.name, instance, context):
            continue
        read = context.trace().strongest(instance.name, found.key, Need.VALUE)
        if read and not tests_type(found.name, after.facts, context.code):
            was = short(held.name or held.type)
            problem = Problem(
                "changed-type",
                Severity.BREAKS if read.need is Need.OBJECT else Severity.CHANGES,
                instance.name,
                f"The constructor now sets ${found.name} to {given}, but waiting jobs hold {was}.",
                f"Let the code that reads ${found.name} take {was} as well {UNTIL_RUN}.",
                property=found.name,
            )
            yield through(read, problem)


def refused_default(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """PHP checks a default that names a constant or a case only when it makes an object."""
    after, before = context.after(instance), context.before(instance)
    if after is None or before is None or after.facts.digests == before.facts.digests:
        return
    for found in after.facts.properties:
        if found.type is None or found.default is None or found in before.facts.properties:
            continue
        value = found.default_value
        held = an_object(value.enum) if isinstance(value, EnumCase) else Held(type_of(value))
        if (
            held.type in SCALARS
            and fit(value, alternatives(found.type), strict=True) != Fit.REFUSED
        ):
            continue
        if not admits(found.type, held, found.owner, context.code):
            reason = f"has a default for ${found.name} that is not {found.type}"
            yield unrestorable(instance.name, after.facts, reason)


def admits(declared: str | None, held: Held, owner: str, code: Code) -> bool:
    """Without any conversion. What is not known is admitted: another rule speaks for it."""
    members = alternatives(declared or "mixed")
    if "mixed" in members or held.type == "mixed":
        return True
    if held.type == "array":
        return not {"array", "iterable", "callable"}.isdisjoint(members)
    if held.name is None:
        return held.type in members or (held.type == "string" and "callable" in members)
    facts = code.find(held.name)
    return facts is None or any(_is_a(facts, member, owner, code) for member in members)


def fetched(held: Held, declared: str, code: Code) -> Held:
    """What a model identifier turns into."""
    model = held.model
    if model is None:
        return held
    name = model_class(model, code)
    if not model.many:
        return an_object(name) if name else Held("mixed")
    if name is None:
        return an_object(model.collection or COLLECTION)
    # The model chooses its collection's class, so any subclass may be the right one.
    for member in alternatives(declared):
        facts = None if member in BUILTIN else code.find(member)
        if facts and facts.is_a(COLLECTION):
            return an_object(member)
    return an_object(COLLECTION)


def _is_only_declared(name: str, instance: Instance, context: RuleContext) -> bool:
    """The parameter had no type, and the class still does with its value what it did."""
    old, _ = context.reassigned(instance)[name]
    before, after = context.before(instance), context.after(instance)
    if not (old and before and after and context.live) or old.type is not None:
        return False
    return later_code(before.facts, context.live) == later_code(after.facts, context.code)


def _serves_for(declared: str, held: Held, code: Code) -> bool:
    """Whether most code that is written for the type copes with the value too."""
    members = alternatives(declared)
    if held.type in SCALARS or held.type == "null":
        return held.type == "null" or not SCALARS.isdisjoint(members)
    classes = [facts for it in members if it not in BUILTIN and (facts := code.find(it))]
    if held.name is None:  # changed-contents sees where an array is taken for an object
        return any(facts.is_a("Illuminate\\Support\\Enumerable") for facts in classes)
    both = [code.find(held.name), *classes[:1]]
    return bool(classes) and all(it and it.is_a("Carbon\\CarbonInterface") for it in both)


def _is_a(facts: ClassFacts, member: str, owner: str, code: Code) -> bool:
    if "&" in member:
        return all(_is_a(facts, part, owner, code) for part in member.split("&"))
    if member in BUILTIN:
        special = {"iterable": facts.is_a("Traversable"), "callable": "__invoke" in facts.methods}
        return member == "object" or special.get(member, False)
    if member == "parent" or facts.is_a(owner if member in ("self", "static") else member):
        return True
    if member == "Closure" and facts.name.startswith("Laravel\\SerializableClosure\\"):
        return True
    aliased = code.find(member)
    return aliased is not None and facts.is_a(aliased.name)


def _assignment(
    declared: str, slot: Slot, after: Restored, context: RuleContext
) -> Iterator[Problem]:
    assert slot.held is not None and slot.key is not None
    held = fetched(slot.held, declared, context.code)
    if admits(declared, held, slot.property.owner, context.code):
        return
    name, field, members = after.instance.name, slot.property.name, alternatives(declared)
    strict = after.way == "native" and not after.facts.converts
    was = short(held.name or held.type)
    facts = context.code.find(held.name) if held.name else None
    stringified = not strict and "string" in members and facts and facts.is_a("Stringable")

    def problem(outcome: Fit) -> Problem:
        def test(value: Value) -> bool:
            return fit(value, members, strict=strict) is outcome

        refused = outcome is Fit.REFUSED
        result = "PHP refuses" if refused else "is converted with loss"
        return Problem(
            "changed-type",
            Severity.BREAKS if refused else Severity.CHANGES,
            name,
            f"${field} is now {declared}, but waiting jobs hold {was}, which {result}.",
            f"Let ${field} take {was} as well {UNTIL_RUN}, and convert it where it is used.",
            property=field,
            subject=outcome.value,
            place=context.place_of(after.facts, field),
            when=ValueTest(name, slot.key or "", held.type, test) if held.type in SCALARS else None,
        )

    if not stringified:
        yield problem(Fit.REFUSED)
    converts = stringified or held.type in SCALARS
    if held.type in SCALARS and after.facts.refuses_loss:
        yield problem(Fit.ALTERED)
    elif converts and (read := context.trace().strongest(name, slot.property.key)):
        yield through(read, problem(Fit.ALTERED))


def _identifier_left(slot: Slot, after: Restored, context: RuleContext) -> Iterator[Problem]:
    name, field, declared = after.instance.name, slot.property.name, slot.property.type
    assert slot.held is not None
    before = context.before(after.instance)
    was_fetched = before is not None and before.fetches_models()
    problem = Problem(
        "changed-type",
        Severity.BREAKS,
        name,
        f"${field} holds a model's identifier, and without SerializesModels nothing fetches it.",
        f"Keep SerializesModels on {short(name)} {UNTIL_RUN}.",
        property=field,
        place=context.place_of(after.facts, field),
    )
    if not admits(declared, slot.held, slot.property.owner, context.code):
        yield problem
    elif was_fetched and (read := context.trace().strongest(name, slot.property.key)):
        yield through(read, problem)

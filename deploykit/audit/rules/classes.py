"""Rules for classes and enum cases: every one that a payload names has to be there."""

from collections.abc import Iterator

from deploykit.audit.classes.code import ClassFacts, Unloadable
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem, short
from deploykit.audit.payloads.shapes import Case, Closure, Handler, Instance
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity


def object_class(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    """An object of a missing class is only harmless if no property takes it any more."""
    found = context.code.load(instance.name)
    if problem := absent(instance.name, context):
        if isinstance(found, Unloadable) or instance.name in context.kept:
            yield problem
    elif isinstance(found, ClassFacts) and (reason := _refusal(instance, found)):
        yield unrestorable(instance.name, found, reason)


def enum_case(case: Case, context: RuleContext) -> Iterator[Problem]:
    """PHP refuses the whole payload when one enum case in it no longer exists."""
    facts = context.code.find(case.name)
    if problem := absent(case.name, context):
        yield problem
    elif facts and facts.kind != "enum":
        yield unrestorable(case.name, facts, "is no longer an enum")
    elif facts and case.case not in facts.cases:
        yield Problem(
            "removed-enum-case",
            Severity.BREAKS,
            case.name,
            f"{short(case.name)}::{case.case} is queued, but is no longer a case.",
            f"Keep the case {case.case} {UNTIL_RUN}; a constant of that name does not help.",
            subject=case.case,
            place=Place(facts.file, facts.line),
        )


def closure_scope(closure: Closure, context: RuleContext) -> Iterator[Problem]:
    """A closure is bound to the class that defined it as soon as it is unserialized."""
    if closure.scope and (problem := absent(closure.scope, context)):
        yield problem


def absent(name: str, context: RuleContext) -> Problem | None:
    """Why a worker could not load this class, if it could not."""
    found = context.code.load(name)
    if isinstance(found, Unloadable):
        return unloadable(name, found)
    if found is not None and (found.autoloads or _loaded_with_another(name, found, context)):
        return None
    return Problem(
        "missing-class",
        Severity.BREAKS,
        name,
        f"{name} is in waiting jobs, but this release has no such class.",
        f"Keep {short(name)} {UNTIL_RUN}, and remove it in a later release.",
    )


def unloadable(name: str, found: Unloadable) -> Problem:
    return Problem(
        "unloadable-class",
        Severity.BREAKS,
        name,
        f"{name} cannot be loaded: {found.reason}.",
        f"Repair {short(name)}; loading it in `php artisan tinker` shows PHP's own message.",
    )


def unrestorable(name: str, facts: ClassFacts, reason: str) -> Problem:
    return Problem(
        "unrestorable-class",
        Severity.BREAKS,
        name,
        f"{name} {reason}, so PHP cannot restore it.",
        f"Keep {short(name)} as it was {UNTIL_RUN}, and give the new code another name.",
        place=Place(facts.file, facts.line),
    )


def _refusal(instance: Instance, facts: ClassFacts) -> str | None:
    serializable = facts.is_a("Serializable")
    if facts.kind != "class":
        return f"is now {'a' if facts.kind == 'trait' else 'an'} {facts.kind}"
    if instance.custom and not serializable:
        return "no longer implements Serializable"
    if serializable and not instance.custom and not facts.method("__unserialize"):
        return "now implements Serializable, which reads another format"
    return None


def _loaded_with_another(name: str, facts: ClassFacts, context: RuleContext) -> bool:
    """It shares a file with a class that the worker loads for this payload anyway."""
    names = {part.name for part in context.shape if isinstance(part, Instance | Handler)} - {name}
    others = filter(None, map(context.code.find, names))
    return any(other.autoloads and facts.file in other.digests for other in others)

"""Rules for a stored closure, which is old code: all that it names has to be there still."""

from collections.abc import Iterator

from msgspec.structs import replace

from deploykit.audit.analysis.trace import Use
from deploykit.audit.classes.code import ClassFacts, Code, Method, Parameter
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem, short
from deploykit.audit.rules.classes import absent
from deploykit.audit.rules.container import injection, why_not_made
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.handlers import arguments_fit
from deploykit.audit.rules.reading import through
from deploykit.findings import Severity
from deploykit.php.source import parse_closure
from deploykit.php.types import BUILTIN, widens

CLOSURE_JOB = "Illuminate\\Queue\\CallQueuedClosure"
_CALLS = ("call", "static call", "new")


def closure_parameters(closure: shapes.Closure, context: RuleContext) -> Iterator[Problem]:
    function = parse_closure(closure.code)
    if function is None:
        yield Problem(
            "unreadable-closure",
            Severity.WARNING,
            closure.scope or CLOSURE_JOB,
            "A queued closure uses syntax that cannot be read, so what it calls was not checked.",
            "Check that the classes and methods which it uses are still there.",
        )
        return
    parameters = []
    for written in function.parameters:
        classes = [name for name in written.types if name not in BUILTIN]
        service = classes[0] if len(classes) == 1 else None
        supplied = written.attributed or written.name == "job"
        declared = "|".join(written.types) or None
        parameters.append(
            Parameter(written.name, declared, service, written.optional, False, supplied)
        )
    problems: list[Problem] = []
    if closure.injected:
        for parameter in parameters:
            name = parameter.service or CLOSURE_JOB
            problems += injection(name, [parameter], "a queued closure", Place(), context.code)
    elif closure.arguments:
        method = Method("{closure}", closure.scope or "Closure", parameters=tuple(parameters))
        name = closure.arguments[0].name or CLOSURE_JOB
        problems += arguments_fit(name, method, closure.arguments, context.code)
    yield from (replace(problem, on_failure=closure.on_failure) for problem in problems)


def missing_members(context: RuleContext) -> Iterator[Problem]:
    """What closures name, and methods of the payload's classes that are gone but still called."""
    for use in context.trace().uses:
        if problem := _broken(use, context):
            yield through(use, problem)


def _broken(use: Use, context: RuleContext) -> Problem | None:
    code = context.code
    if use.kind == "function":
        if code.has_function(use.member) or code.has_function(short(use.member)):
            return None
        return missing_member(
            use.member, use.scope or CLOSURE_JOB, f"the function {use.member}() is gone"
        )
    if use.owner in ("self", "static", "parent"):
        return None
    facts = code.find(use.owner)
    if use.kind == "make":
        return absent(use.owner, context) if why_not_made(use.owner, code) else None
    if use.kind == "instanceof":  # which is silently false from now on
        problem = absent(use.owner, context)
        return problem and replace(problem, severity=Severity.CHANGES)
    if use.kind in ("call", "attribute"):
        if facts is None:
            return None  # whatever gave the object is at fault
    elif (problem := absent(use.owner, context)) or facts is None:
        return problem
    was = context.live.find(use.owner) if context.live else None
    place = Place(facts.file, facts.line)
    if reason := _gone(use, facts, was) or _not_callable(use, facts):
        return missing_member(use.member, use.owner, reason, place)
    if was and _narrowed(use, facts, was, code):
        reason = f"the parameters of {short(use.owner)}::{use.member}() have other types now"
        return replace(
            missing_member(use.member, use.owner, reason, place), severity=Severity.UNKNOWN
        )
    return None


def _gone(use: Use, facts: ClassFacts, was: ClassFacts | None) -> str | None:
    member = f"{short(use.owner)}::{use.member}"
    if use.kind == "constant":
        there = (
            facts.property(use.member[1:])
            if use.member[0] == "$"
            else use.member in facts.constants
        )
        return None if there else f"{member} is gone"
    if use.kind == "new":
        return None if facts.kind == "class" else f"{short(use.owner)} cannot be instantiated"
    # Eloquent answers to a scope's, an accessor's or a relation's name as well.
    name = use.member.replace("_", "")
    if use.kind == "attribute":
        spellings = [use.member, name, f"get{name}Attribute"] if facts.model else []
    else:
        spellings = [use.member, f"scope{use.member}"] if facts.model else [use.member]
    if any(map(facts.method, spellings)):
        return None
    if was and any(map(was.method, spellings)):
        return f"{member} is gone"
    magic = facts.method("__callStatic") or facts.method("__call")
    return f"{member}() does not exist" if use.kind == "static call" and not magic else None


def _not_callable(use: Use, facts: ClassFacts) -> str | None:
    method = facts.method(use.member) if use.kind in _CALLS else None
    if method is None:
        return None
    member = f"{short(use.owner)}::{use.member}()"
    magic = use.kind != "new" and (facts.method("__call") or facts.method("__callStatic"))
    related = use.scope is not None and (facts.is_a(use.scope) or use.scope == method.owner)
    hidden = {"public": False, "protected": not related, "private": use.scope != method.owner}
    if hidden[method.visibility]:
        return None if magic else f"{member} is now {method.visibility}"
    if use.kind == "static call" and not method.static and not related:
        return f"{member} is no longer static"
    if use.arguments is not None and use.arguments < method.required:
        return f"{member} now needs {method.required} arguments"
    if not any(parameter.variadic for parameter in method.parameters):
        for name in sorted(set(use.named) - {parameter.name for parameter in method.parameters}):
            return f"{member} has no parameter ${name}"
    return None


def _narrowed(use: Use, facts: ClassFacts, was: ClassFacts, code: Code) -> bool:
    old, new = was.method(use.member), facts.method(use.member)
    if old is None or new is None or new.vendor or use.kind not in _CALLS:
        return False
    pairs = list(zip(old.parameters, new.parameters, strict=False))[: use.arguments]
    changed = (pair for pair in pairs if pair[0].type and not widens(pair[0].type, pair[1].type))
    return not all(_stands_in(one, other, code) for one, other in changed)


def _stands_in(old: Parameter, new: Parameter, code: Code) -> bool:
    """The class that it took is now an alias or a subclass of the one that it takes."""
    if not (old.service and new.service and new.type and old.type):
        return False
    facts = code.find(old.service)
    respelled = old.type.replace(old.service, new.service)
    return facts is not None and facts.is_a(new.service) and widens(respelled, new.type)


def missing_member(member: str, name: str, reason: str, place: Place | None = None) -> Problem:
    return Problem(
        "missing-member",
        Severity.BREAKS,
        name,
        f"Code that waiting jobs run uses {member}, but {reason}.",
        f"Keep it as it was {UNTIL_RUN}; it can call the new code.",
        subject=member,
        place=place or Place(),
    )

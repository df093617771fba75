"""A stored closure is old code: all that it names has to be there still."""

from collections.abc import Iterator

from msgspec.structs import replace

from deploykit.audit import shapes
from deploykit.audit.code import ClassFacts, Code, Method, Parameter
from deploykit.audit.problems import UNTIL_RUN, Place, Problem, short
from deploykit.audit.rules.classes import absent
from deploykit.audit.rules.container import injection
from deploykit.audit.rules.handlers import arguments_fit
from deploykit.audit.rules.reading import through
from deploykit.audit.scene import Scene
from deploykit.audit.trace import Use
from deploykit.findings import Severity
from deploykit.php.source import parse_closure
from deploykit.php.types import BUILTIN

CLOSURE_JOB = "Illuminate\\Queue\\CallQueuedClosure"


def closure_parameters(closure: shapes.Closure, scene: Scene) -> Iterator[Problem]:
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
            problems += injection(name, [parameter], "a queued closure", Place(), scene.code)
    elif closure.arguments:
        method = Method("{closure}", closure.scope or "Closure", parameters=tuple(parameters))
        name = closure.arguments[0].name or CLOSURE_JOB
        problems += arguments_fit(name, method, closure.arguments, scene.code)
    yield from (replace(problem, on_failure=closure.on_failure) for problem in problems)


def missing_members(scene: Scene) -> Iterator[Problem]:
    """What closures name, and methods of the payload's classes that are gone but still called."""
    for use in scene.trace().uses:
        if problem := _broken(use, scene.code):
            yield through(use, problem)


def _broken(use: Use, code: Code) -> Problem | None:
    if use.kind == "function":
        if code.has_function(use.member) or code.has_function(short(use.member)):
            return None
        return _missing(use, use.scope or CLOSURE_JOB, f"the function {use.member}() is gone")
    if use.owner in ("self", "static", "parent"):
        return None
    facts = code.find(use.owner)
    if (problem := absent(use.owner, code)) or facts is None:
        return problem
    reason = _why_not(use, facts)
    return _missing(use, use.owner, reason, Place(facts.file, facts.line)) if reason else None


def _why_not(use: Use, facts: ClassFacts) -> str | None:
    member = f"{short(use.owner)}::{use.member}"
    if use.kind == "constant":
        there = (
            facts.property(use.member[1:])
            if use.member[0] == "$"
            else use.member in facts.constants
        )
        return None if there else f"{member} is gone"
    if use.kind == "new" and facts.kind != "class":
        return f"{short(use.owner)} can no longer be instantiated"
    method = facts.method(use.member)
    magic = use.kind != "new" and (facts.method("__call") or facts.method("__callStatic"))
    if method is None:
        return None if magic or use.kind == "new" else f"{member}() is gone"
    related = use.scope is not None and (facts.is_a(use.scope) or use.scope == method.owner)
    hidden = {"public": False, "protected": not related, "private": use.scope != method.owner}
    if hidden[method.visibility] and not magic:
        return f"{member}() is now {method.visibility}"
    if use.kind == "static call" and not method.static and not related:
        return f"{member}() is no longer static"
    if use.arguments is not None and use.arguments < method.required:
        return f"{member}() now needs {method.required} arguments"
    return None


def _missing(use: Use, name: str, reason: str, place: Place | None = None) -> Problem:
    return Problem(
        "missing-member",
        Severity.BREAKS,
        name,
        f"Code that waiting jobs run uses {use.member}, but {reason}.",
        f"Keep it as it was {UNTIL_RUN}; it can call the new code.",
        subject=use.member,
        place=place or Place(),
    )

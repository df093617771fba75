"""Whether Laravel's container can supply something, judged without building it."""

from collections.abc import Iterable, Iterator

from deploykit.audit.classes.code import ClassFacts, Code, Method, Parameter, Unloadable
from deploykit.audit.payloads.problems import Place, Problem, short
from deploykit.findings import Severity
from deploykit.php.types import alternatives


def why_not_made(name: str, code: Code) -> str | None:
    return _obstacle(name, code, (), set())


def injected_method(name: str, facts: ClassFacts, method: Method, code: Code) -> Iterator[Problem]:
    if f"{facts.name}@{method.name}" not in code.app().bound_methods:
        place = Place(method.file, method.line)
        yield from injection(name, method.parameters, f"{method.name}()", place, code)


def injection(
    name: str, parameters: Iterable[Parameter], where: str, place: Place, code: Code
) -> Iterator[Problem]:
    """For a method or closure that the container calls."""
    for parameter in parameters:
        if parameter.optional or parameter.supplied:
            continue
        if parameter.service is None:
            reason: str | None = "it is not a class and has no default"
        else:
            reason = why_not_made(parameter.service, code)
        if reason:
            yield unresolvable(name, f"${parameter.name} of {where}", reason, place)


def unresolvable(name: str, what: str, reason: str, place: Place) -> Problem:
    return Problem(
        "unresolvable-dependency",
        Severity.BREAKS,
        name,
        f"The container cannot supply {what}: {reason}.",
        "Bind it in a service provider, or give the parameter a default.",
        subject=what,
        place=place,
        certain=False,  # the app may bind it while the worker runs
    )


def _obstacle(name: str, code: Code, building: tuple[str, ...], sound: set[str]) -> str | None:
    if name in sound:
        return None
    if name in building:
        return f"{short(name)} depends on itself"
    recipe = code.recipe(name)
    if isinstance(recipe, Unloadable):
        return f"{name} cannot be loaded ({recipe.reason})"
    if recipe.concrete:
        return _obstacle(recipe.concrete, code, (*building, name), sound)
    if not recipe.bound and not recipe.instantiable:
        return f"nothing is bound to {name}" if recipe.exists else f"{name} does not exist"
    for parameter in recipe.parameters:
        if parameter.optional or parameter.supplied:
            continue
        if parameter.service:
            if reason := _obstacle(parameter.service, code, (*building, name), sound):
                return reason
        elif {"null", "mixed"}.isdisjoint(alternatives(parameter.type or "")):
            return f"nothing gives {short(name)} its ${parameter.name}"
    sound.add(name)
    return None

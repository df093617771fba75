"""Which argument of a carried call goes to which parameter."""

from deploykit.audit.classes.code import ClassFacts, Method, Parameter
from deploykit.audit.payloads.problems import short
from deploykit.audit.payloads.shapes import Call, Held

Argument = tuple[str | int, Held]
GIVEN: Argument = (-1, Held("mixed"))  # by the job itself, or by the container


def bound(call: Call, method: Method) -> list[Argument | None]:
    """One for each parameter, or more if the last is variadic. None where it gets nothing."""
    arguments = call.arguments or ()
    named = {it[0]: it for it in arguments if isinstance(it[0], str)}
    listed = [it for it in arguments if isinstance(it[0], int)]
    found: list[Argument | None] = []
    for at, parameter in enumerate(method.parameters):
        has_room = len(method.parameters) > len(arguments)
        is_the_job = at == 0 and has_room and is_for_the_job(parameter, call.carrier)
        is_a_service = call.injects and parameter.service and not (listed and listed[0][1].name)
        if parameter.variadic:
            return [*found, *listed]
        if parameter.name in named:
            found.append(named.pop(parameter.name))
        elif is_the_job or is_a_service:
            found.append(GIVEN)
        else:
            found.append(listed.pop(0) if listed else None)
    return found


def is_for_the_job(parameter: Parameter, carrier: str = "") -> bool:
    """A wrapper may hand itself, or its batch, to a method that asks for that first."""
    asked = parameter.service or ""
    return asked in ("Illuminate\\Bus\\Batch", carrier or None) or "JobDecorator" in short(asked)


def action_method(facts: ClassFacts) -> str | None:
    """The one that the job of an action would call, as far as can be told without that job."""
    names = ("__invoke", "execute") if facts.method("queueMethod") else ("asJob", "handle")
    return next(filter(facts.method, (*names, "__invoke")), None)

"""Words and grades a problem by how the code reaches the thing at fault."""

from msgspec.structs import replace

from deploykit.audit.analysis.trace import Read, Use
from deploykit.audit.payloads.problems import Problem
from deploykit.findings import Severity


def through(reached: Read | Use, problem: Problem) -> Problem:
    path = reached.path
    if path.vague:
        doubt = " The object goes to code that cannot be followed, which may read it."
        problem = replace(problem, severity=Severity.UNKNOWN, problem=problem.problem + doubt)
    place = reached.place if reached.place.file else problem.place
    return replace(problem, place=place, certain=path.certain, on_failure=path.on_failure)

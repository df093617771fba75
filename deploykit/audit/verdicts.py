"""Judges a shape on both releases. Only what the candidate makes worse can block."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from deploykit.audit.classes.code import Code, NotYetKnown
from deploykit.audit.payloads.problems import Problem, ValueTest
from deploykit.audit.payloads.shapes import Shape
from deploykit.audit.rules import RULES, WHOLE_SHAPE_RULES
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity
from deploykit.php.unserialize import Object

_NOTHING_OF_THE_CLASS_RUNS = {"missing-class", "unloadable-class", "unrestorable-class"}


class Verdict:
    """The problems of one shape on the candidate, set against those on the live release."""

    def __init__(self, candidate: list[Problem], live: list[Problem]) -> None:
        self._candidate, self._live = candidate, live
        self._tests = [problem.when for problem in candidate + live if problem.when]
        self._by_outcome: dict[tuple[bool, ...], list[Problem]] = {}

    @property
    def tests_values(self) -> bool:
        return bool(self._tests)

    def problems(self, objects: Sequence[Object]) -> list[Problem]:
        """For one payload of the shape. Its objects matter only where a rule tests a value."""
        outcome = tuple(test.holds(objects) for test in self._tests)
        if outcome not in self._by_outcome:
            held = [test for test, holds in zip(self._tests, outcome, strict=True) if holds]
            candidate, live = (
                [problem for problem in problems if problem.when is None or problem.when in held]
                for problems in (self._candidate, self._live)
            )
            self._by_outcome[outcome] = _compare(candidate, live)
        return self._by_outcome[outcome]

    def watching(self, tests: Iterable[ValueTest]) -> "Verdict":
        """These see the values of each payload too."""
        self._tests += tests
        return self

    def adding(self, problems: Iterable[Problem]) -> "Verdict":
        return Verdict([*self._candidate, *problems], self._live)

    def without_doubts(self) -> "Verdict":
        """Only what would happen on every run."""
        return Verdict(list(filter(_is_sure, self._candidate)), self._live)

    def new_for_some_value(self) -> list[Problem]:
        """For a job that does not exist yet, whose values could be anything."""
        known = {problem.key() for problem in self._live}
        new = [p for p in self._candidate if p.key() not in known and not p.on_failure]
        return [problem for problem in new if problem.when is None or problem.when.could_hold()]


def judge(shape: Shape, candidate: Code, live: Code | None) -> Verdict:
    """Raises NotYetKnown after noting every fact that it can tell it will need."""
    found = _apply_rules(RuleContext(shape, candidate, live))
    found += live.left_behind(shape) if live else []
    if not found or live is None:
        return Verdict(found, [])
    return Verdict(
        found, list(filter(live.can_excuse, _apply_rules(RuleContext(shape, live, live))))
    )


def on_failure_only(problems: Iterable[Problem]) -> list[Problem]:
    return [
        _warning(replace(problem, on_failure=True), "Only when a job fails: ")
        for problem in problems
    ]


def _apply_rules(context: RuleContext) -> list[Problem]:
    rules: list[Callable[[RuleContext], Iterable[Problem]]] = [*WHOLE_SHAPE_RULES]
    rules += [partial(rule, part) for part in context.shape for rule in RULES[type(part)]]
    found: list[Problem] = []
    complete = True
    for rule in rules:
        try:
            found.extend(rule(context))
        except NotYetKnown:
            complete = False
    if not complete:
        raise NotYetKnown
    return found


def _compare(candidate: list[Problem], live: list[Problem]) -> list[Problem]:
    dead = {p.name for p in live if p.rule in _NOTHING_OF_THE_CLASS_RUNS and _is_sure(p)}
    found: dict[object, Problem] = {}
    # Of several that say the same, the gravest stands.
    for problem in sorted(candidate, key=lambda p: (p.on_failure, not p.certain, p.problem)):
        same = [p for p in live if p.key() == problem.key() and p.on_failure <= problem.on_failure]
        if problem.name in dead or any(map(_is_sure, same)):
            problem = _warning(problem, "Already so on the live release: ")
        elif same and not _is_sure(problem):
            continue  # as doubtful as it was, on code that has been running
        elif problem.on_failure:
            [problem] = on_failure_only([problem])
        found.setdefault(problem.key(), problem)
    return list(found.values())


def _is_sure(problem: Problem) -> bool:
    return problem.certain and not problem.on_failure


def _warning(problem: Problem, because: str) -> Problem:
    if problem.severity is Severity.WARNING:
        return problem
    return replace(problem, severity=Severity.WARNING, problem=because + problem.problem)

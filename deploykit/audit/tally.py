"""Counts jobs by problem, so that any number of alike jobs are one finding."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from deploykit.audit.problems import Problem
from deploykit.findings import Finding, Severity

_ORDER = list(Severity)


@dataclass
class _Group:
    problem: Problem
    count: int = 0
    queues: set[str] = field(default_factory=set)


class Tally:
    def __init__(self) -> None:
        self.jobs = 0
        self._groups: dict[object, _Group] = {}

    def add(self, queue: str, problems: Iterable[Problem]) -> None:
        self.jobs += 1
        for key, problem in {(p.key(), p.severity): p for p in problems}.items():
            group = self._groups.get(key) or self._groups.setdefault(key, _Group(problem))
            group.count += 1
            group.queues.add(queue)

    def findings(
        self, allow: Collection[str], possible: Iterable[Problem] = ()
    ) -> tuple[Finding, ...]:
        """`possible` are the problems of jobs that could be queued, whether or not any waits."""
        waiting = {group.problem.key()[:3] for group in self._groups.values()}
        unseen = {p.key(): _Group(p) for p in possible if p.key()[:3] not in waiting}
        allowed = {name.lstrip("\\").lower() for name in allow}
        found = [_finding(group, allowed) for group in (*self._groups.values(), *unseen.values())]
        return tuple(sorted(found, key=_importance))


def _finding(group: _Group, allowed: set[str]) -> Finding:
    problem = group.problem
    preamble = "" if group.count else "None waits now, but the live release can queue such jobs: "
    severity = problem.severity if group.count else Severity.WARNING
    return Finding(
        rule=problem.rule,
        severity=severity,
        class_name=problem.name,
        property=problem.property,
        count=group.count,
        queues=tuple(sorted(group.queues)),
        problem=preamble + problem.problem,
        fix=problem.fix,
        file=problem.place.file,
        line=problem.place.line,
        allowed=severity is not Severity.WARNING
        and (problem.name or problem.rule).lower() in allowed,
    )


def _importance(finding: Finding) -> tuple[object, ...]:
    return _ORDER.index(finding.severity), -finding.count, finding.class_name or "", finding.problem

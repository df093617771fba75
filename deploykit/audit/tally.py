"""Counts jobs by problem, so that any number of alike jobs are one finding."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from deploykit.audit.payloads.problems import Problem
from deploykit.audit.rules.ways import way_forward
from deploykit.findings import Finding, Severity
from deploykit.spelling import class_key

_ORDER = list(Severity)


@dataclass
class _Group:
    problem: Problem
    count: int = 0
    queues: set[str] = field(default_factory=set)


class Tally:
    """Adds up the jobs that have each problem, and turns the totals into findings."""

    def __init__(self) -> None:
        self.jobs = 0
        self._groups: dict[object, _Group] = {}

    def add(self, queue: str, problems: Iterable[Problem], jobs: int = 1) -> None:
        self.jobs += jobs
        for key, problem in {(p.key(), p.severity): p for p in problems}.items():
            group = self._groups.get(key) or self._groups.setdefault(key, _Group(problem))
            group.count += jobs
            group.queues.add(queue)

    def findings(
        self, allow: Collection[str], possible: Iterable[Problem] = (), unread: Collection[str] = ()
    ) -> tuple[Finding, ...]:
        """`possible` are the problems of jobs that could be queued, whether or not any waits.

        Any of them may be waiting on the connections in `unread`, so then they count in full.
        """
        waiting = {group.problem.key()[:3] for group in self._groups.values()}
        unseen = {
            p.key(): _Group(p, 0, set(unread)) for p in possible if p.key()[:3] not in waiting
        }
        allowed = {class_key(name) for name in allow}
        found = [_finding(group, allowed) for group in (*self._groups.values(), *unseen.values())]
        return tuple(sorted([*found, *map(_not_read, unread)], key=_importance))


def if_queued(problems: Iterable[Problem], allow: Collection[str], ref: str) -> list[Finding]:
    """The findings of jobs that the commit `ref` can queue. With no queue to read, all count."""
    allowed = {class_key(name) for name in allow}
    found = (
        replace(
            _finding(_Group(problem, 0, {ref}), allowed),
            queues=(),
            problem=f"With a job that {ref} queued: {problem.problem}",
            fix=problem.fix,
        )
        for problem in {it.key(): it for it in problems}.values()
    )
    return sorted(found, key=_importance)


def _finding(group: _Group, allowed: set[str]) -> Finding:
    problem = group.problem
    severity = problem.severity if group.queues else Severity.WARNING
    preamble = ""
    if not group.count:
        waits = "The queue cannot be read, and" if group.queues else "None waits now, but"
        preamble = f"{waits} the live release can queue such jobs: "
    return Finding(
        rule=problem.rule,
        severity=severity,
        class_name=problem.name,
        property=problem.property,
        count=group.count,
        queues=tuple(sorted(group.queues)),
        problem=preamble + problem.problem,
        subject=problem.subject,
        array_key=problem.array_key,
        dropped_keys=problem.dropped_keys,
        former_key=problem.former_key,
        fix=problem.fix if severity is Severity.WARNING else way_forward(problem),
        file=problem.place.file,
        line=problem.place.line,
        allowed=severity is not Severity.WARNING
        and (problem.name or problem.rule).lower() in allowed,
        possible=not group.count,
    )


def _not_read(queues: str) -> Finding:
    return Finding(
        rule="queue-not-read",
        severity=Severity.WARNING,
        class_name=None,
        queues=(queues,),
        problem="These jobs were not read, since that would take them from the queue. Every kind "
        "of job that the live release can queue was judged instead.",
        fix="Check by other means that no job from an earlier release or another app waits.",
    )


def _importance(finding: Finding) -> tuple[object, ...]:
    return _ORDER.index(finding.severity), -finding.count, finding.class_name or "", finding.problem

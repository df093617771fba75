"""What the doctor concludes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct

from deploykit.findings import Finding, Report, Severity


class Diagnosis(Finding, frozen=True, kw_only=True):
    """A fault is `breaks`, and advice is `warning`."""

    hosts: tuple[str, ...] = ()  # where it was seen; none for what the hosts share


class NotChecked(Struct, frozen=True, kw_only=True):
    rules: tuple[str, ...]
    reason: str


class Checkup(Report, frozen=True, kw_only=True):
    """`jobs` is the number of those that wait or run."""

    hosts: tuple[str, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    passed: tuple[str, ...] = ()  # the rules that saw all that they need, and found nothing


@dataclass(frozen=True)
class Unchecked:
    reason: str


Verdicts = Iterator[Diagnosis | Unchecked]

MID_DEPLOY = Unchecked("A deploy is running, so releases and workers are changing.")


def unseen_manager(title: str, host: str) -> Unchecked:
    return Unchecked(
        f"What starts {title} on {host} is not among the Supervisor programs and systemd units "
        "that the SSH user may read."
    )


def fault(
    problem: str,
    fix: str,
    *,
    only_if: bool = True,
    host: str | None = None,
    count: int = 0,
    queues: Iterable[str] = (),
    job: tuple[str, str | None, int | None] | tuple[None, None, None] = (None, None, None),
) -> Diagnosis:
    """A warning unless `only_if` holds. `job` is a class, its file and its line."""
    return Diagnosis(
        rule="",  # the table of checks names it
        severity=Severity.BREAKS if only_if else Severity.WARNING,
        problem=problem,
        fix=fix,
        hosts=(host,) if host else (),
        count=count,
        queues=tuple(queues),
        class_name=job[0],
        file=job[1],
        line=job[2],
    )


def warning(problem: str, fix: str, *, host: str | None = None) -> Diagnosis:
    return fault(problem, fix, only_if=False, host=host)


def roughly(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"

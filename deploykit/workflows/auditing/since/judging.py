"""Judges every kind of job that the old code can queue, and notes those that it cannot."""

from collections.abc import Collection
from dataclasses import dataclass, field

from deploykit.app.client import App
from deploykit.audit.classes.code import ClassFacts, Unloadable
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.possible import is_queueable
from deploykit.audit.unqueued import is_never_queued
from deploykit.findings import Severity
from deploykit.renames.table import RenameTable
from deploykit.workflows.auditing.rig import OpenAudit


@dataclass
class Judged:
    problems: list[Problem]
    classes: int = 0
    gaps: list[str] = field(default_factory=list)


def judge(
    old: App,
    new: App,
    renames: RenameTable,
    ref: str,
    changed: Collection[str],
    removed: Collection[str],
) -> Judged:
    """`changed` and `removed` are the packages that the old code has to do without."""
    audit = OpenAudit(live=old, candidate=new, readers=(), emit=lambda _: None, renames=renames)
    audit.run()
    work_out, (before, after) = audit.rewriter.work_out, audit.codes
    assert before is not None
    at_fault = {it.name for it in audit.possible if it.name}
    spared = work_out(lambda name: is_never_queued(name, before), at_fault)
    judged = Judged([it for it in audit.possible if not spared.get(it.name or "")])
    names = work_out(lambda _: before.queueables(), [""])[""]
    loaded = work_out(lambda name: (before.load(name), after.load(name)), names)
    for name, (was, now) in sorted(loaded.items()):
        if isinstance(was, ClassFacts):
            judged.classes += is_queueable(was)
        elif was and (removed or (changed and not isinstance(now, Unloadable))):
            judged.problems.append(_needs_its_packages(name, ref, was))
        elif was:
            judged.gaps.append(f"{name}, which does not load in {ref}: {was.reason}.")
    return judged


def _needs_its_packages(name: str, ref: str, was: Unloadable) -> Problem:
    """It may well have run with its own packages, so it must not pass unseen."""
    return Problem(
        "unloadable-class",
        Severity.UNKNOWN,
        name,
        f"{name} cannot be compared. As it was, it does not load with the working tree's "
        f"packages: {was.reason}.",
        own_packages(ref),
    )


def own_packages(ref: str) -> str:
    return f"Run `composer install` in a checkout of {ref}, and give its vendor/ as --old-vendor."

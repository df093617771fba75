"""The command that gets a deploy past each kind of finding."""

from shlex import quote

from deploykit.audit.problems import Problem

# `deploykit fix` has a repair for the usual causes of these.
REPAIRABLE = frozenset(
    {
        "added-property",
        "changed-default",
        "lost-value",
        "missing-class",
        "missing-command",
        "missing-handler",
        "missing-member",
        "missing-relation",
        "missing-view",
        "removed-enum-case",
        "renamed-property",
        "unset-property",
        "unwritable-property",
    }
)


def way_forward(problem: Problem) -> str:
    """The advice of a finding that blocks, ending in a command."""
    if problem.rule in REPAIRABLE:
        return f"{problem.fix} To have a repair written: `deploykit fix`."
    return f"{problem.fix} {without_a_repair(problem.name)}"


def without_a_repair(name: str | None) -> str:
    wait = "Or let the old workers finish them first: `deploykit deploy --wait-for-clear 15m`"
    if name is None:
        return f"{wait}."
    return f"{wait}; or move them aside: `deploykit deploy --park {quote(name)}`."

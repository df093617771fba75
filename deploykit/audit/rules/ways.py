"""The command that gets a deploy past each kind of finding."""

from shlex import quote

from deploykit.audit.payloads.problems import Problem

# `deploykit fix` has a repair for the usual causes of these.
REPAIRABLE = frozenset(
    {
        "added-property",
        "changed-default",
        "lost-queue-trait",
        "lost-value",
        "missing-class",
        "missing-command",
        "missing-handler",
        "missing-member",
        "missing-relation",
        "missing-view",
        "removed-enum-case",
        "renamed-property",
        "unreadable-property",
        "unset-property",
        "unwritable-property",
    }
)
_FIX = "To have a repair written: `deploykit fix`."
_WAIT = "Or let the old workers finish them first: `deploykit deploy --wait-for-clear 15m`"


def way_forward(problem: Problem) -> str:
    """The advice of a finding that blocks, ending in a command."""
    if problem.rule in REPAIRABLE:
        return f"{problem.fix} {_FIX}"
    return f"{problem.fix} {without_a_repair(problem.name)}"


def advice_alone(fix: str) -> str:
    return fix.removesuffix(_FIX).partition(_WAIT)[0].strip()


def without_a_repair(name: str | None) -> str:
    if name is None:
        return f"{_WAIT}."
    return f"{_WAIT}; or move them aside: `deploykit deploy --park {quote(name)}`."

"""What to say when the audit blocks: the cause, and the commands that get past it."""

import shlex

from deploykit.audit.parking_policy import subject
from deploykit.errors import Blocked
from deploykit.findings import Finding, Report, Severity
from deploykit.spelling import count

NOT_SWITCHED = "Nothing was switched."
_CAN_PARK = ("deploy", "rollback", "recover")


def require_runnable(report: Report, action: str = "deploy") -> None:
    blocking = [finding for finding in report.findings if finding.blocks()]
    if not blocking:
        return
    first = blocking[0]
    jobs = count(first.count, "waiting job") + " on" if first.count else "jobs that may wait on"
    verb = "might harm" if first.severity is Severity.UNKNOWN else "would harm"
    more = f" There are {len(blocking)} such findings." if len(blocking) > 1 else ""
    raise Blocked(
        f"This release {verb} {jobs} {', '.join(first.queues)} ({subject(first)}).{more}",
        state=NOT_SWITCHED,
        fix="\n".join(_ways_forward(blocking, action)),
    )


def _ways_forward(blocking: list[Finding], action: str) -> list[str]:
    """The safest first. Jobs on a queue that cannot be read can be neither awaited nor parked."""
    readable = all(finding.count for finding in blocking)
    ways = {
        "deploykit fix": action in ("deploy", "guard"),
        "deploykit deploy --wait-for-clear 10m": readable and action == "deploy",
        f"deploykit {action} {flags('--park', blocking)}": readable and action in _CAN_PARK,
        f"deploykit {action} {flags('--allow', blocking)}": True,
    }
    lead = f"Apply each finding's fix, or run one of these (give `{action}` its other flags again):"
    return [lead, *(way for way, is_open in ways.items() if is_open)]


def flags(flag: str, findings: list[Finding]) -> str:
    names = dict.fromkeys(map(subject, findings))
    return " ".join(f"{flag} {shlex.quote(name)}" for name in names)

"""What to say when the audit blocks: the cause, and the commands that get past it."""

import shlex

from deploykit.errors import Blocked
from deploykit.findings import Finding, Report, Severity
from deploykit.spelling import count

NOT_SWITCHED = "Nothing was switched."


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
        fix="\n".join(
            ["Apply each finding's fix, or run one of these.", *ways_forward(blocking, action)]
        ),
    )


def ways_forward(blocking: list[Finding], action: str) -> list[str]:
    """The safest first. Jobs on a queue that cannot be read can be neither awaited nor parked."""
    ways = ["deploykit fix"] if action == "deploy" else []
    if all(finding.count for finding in blocking):
        ways += ["deploykit deploy --wait-for-clear 10m"] if action == "deploy" else []
        ways.append(f"deploykit {action} {flags('--park', blocking)}")
    return [*ways, f"deploykit {action} {flags('--allow', blocking)}"]


def subject(finding: Finding) -> str:
    """What --allow and --park call it."""
    return finding.class_name or finding.rule


def flags(flag: str, findings: list[Finding]) -> str:
    names = dict.fromkeys(map(subject, findings))
    return " ".join(f"{flag} {shlex.quote(name)}" for name in names)

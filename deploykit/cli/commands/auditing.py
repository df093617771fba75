"""The audit on its own."""

from pathlib import Path

from deploykit.cli.command import Flag, command
from deploykit.cli.flags import ALLOW, ARTIFACT, PLAYBOOK, REF
from deploykit.errors import UsageError
from deploykit.events import Emit
from deploykit.findings import Report
from deploykit.loader.source import load

__all__ = ["audit"]


@command(
    PLAYBOOK,
    REF,
    ARTIFACT,
    Flag("live", "DIR", "A checkout here, whose queues are read. Needs --candidate."),
    Flag("candidate", "DIR", "A checkout here, to judge the jobs against. Needs --live."),
    Flag("failed", None, "Also say which failed jobs the candidate could retry."),
    ALLOW,
    only_reads=True,
)
def audit(
    emit: Emit,
    playbook: str | None,
    ref: str | None,
    artifact: str | None,
    live: str | None,
    candidate: str | None,
    failed: bool,
    allow: list[str],
) -> Report:
    """Say whether waiting jobs would survive a deploy. Switches nothing.

    Example:
      deploykit audit --playbook production --ref my-branch
      deploykit audit --live ../shop-main --candidate .
    """
    if live is None and candidate is None:
        loaded = load(playbook, ref, artifact)
        from deploykit.workflows.auditing.remote import audit_ref

        return audit_ref(loaded, ref=ref, allow=allow, failed=failed, emit=emit)

    if live is None or candidate is None or ref or artifact:
        raise UsageError(
            "--live and --candidate go together, and without --ref or --artifact.",
            fix="Run audit --live DIR --candidate DIR, or audit --playbook P --ref REF.",
        )
    from deploykit.workflows.auditing.local import audit_checkouts

    renames = load(playbook, None, None).renames if playbook else None
    return audit_checkouts(
        Path(live), Path(candidate), allow=allow, failed=failed, renames=renames, emit=emit
    )

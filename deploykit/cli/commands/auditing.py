"""The audit on its own."""

from pathlib import Path

from deploykit.cli.command import Flag, command
from deploykit.cli.flags import ALLOW, ARTIFACT, PLAYBOOK, REF
from deploykit.errors import UsageError
from deploykit.events import Emit
from deploykit.findings import Report
from deploykit.loader import load_renames
from deploykit.loader.source import load

__all__ = ["audit"]


@command(
    Flag("since", "REF", "Judge the working tree against the jobs that this commit can queue."),
    Flag("old-vendor", "DIR", "With --since: the vendor folder of that commit, if it differs."),
    PLAYBOOK,
    REF,
    ARTIFACT,
    Flag("live", "DIR", "A checkout here, whose queues are read. Needs --candidate."),
    Flag(
        "candidate", "DIR", "A checkout here, to judge the jobs against. Needs --live or --since."
    ),
    Flag("failed", None, "Also say which failed jobs the candidate could retry."),
    ALLOW,
    only_reads=True,
)
def audit(
    emit: Emit,
    since: str | None,
    old_vendor: str | None,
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
      deploykit audit --since origin/main
      deploykit audit --playbook production --ref my-branch
      deploykit audit --live ../shop-main --candidate .
    """
    if since is not None or old_vendor is not None:
        if since is None or ref or artifact or live or failed:
            raise UsageError(
                "--since reads no queue, so it goes without --live, --ref, --artifact and --failed."
                if since
                else "--old-vendor goes with --since.",
                fix="Run audit --since REF in a clone of the app.",
            )
        from deploykit.workflows.auditing.since.check import audit_since

        return audit_since(
            since,
            Path(candidate or "."),
            old_vendor=Path(old_vendor) if old_vendor else None,
            allow=allow,
            renames=load_renames(playbook) if playbook else None,
            emit=emit,
        )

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

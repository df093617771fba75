"""Putting failed and parked jobs back."""

from msgspec import Struct

from deploykit.cli.command import Flag, command
from deploykit.cli.flags import ALLOW, DRY_RUN, PLAYBOOK, SKIP_HOST, duration
from deploykit.cli.views.retrying import retried
from deploykit.errors import UsageError
from deploykit.events import Emit
from deploykit.loader import load_playbook

__all__ = ["retry"]

NEWER = Flag("newer-than", "DURATION", "Only jobs that failed or were parked within this time.")
OLDER = Flag("older-than", "DURATION", "Only those from before that.")


@command(
    PLAYBOOK,
    Flag("parked", None, "Only parked jobs."),
    Flag("failed", None, "Only failed jobs."),
    Flag("class", "CLASS", "Only jobs of this class. Repeatable.", repeats=True),
    Flag("queue", "QUEUE", "Only this queue, or connection:queue. Repeatable.", repeats=True),
    NEWER,
    OLDER,
    DRY_RUN,
    ALLOW,
    SKIP_HOST,
    view=retried,
)
def retry(
    emit: Emit,
    playbook: str | None,
    parked: bool,
    failed: bool,
    class_: list[str],
    queue: list[str],
    newer_than: str | None,
    older_than: str | None,
    dry_run: bool,
    allow: list[str],
    skip_host: list[str],
) -> Struct:
    """Queue the failed and parked jobs that the live release can run.

    Example:
      deploykit retry --parked
      deploykit retry --class 'App\\Jobs\\SendBill' --newer-than 2h --dry-run
    """
    newer = duration(newer_than, NEWER.name) if newer_than else None
    older = duration(older_than, OLDER.name) if older_than else None
    if newer and older and newer <= older:
        raise UsageError(
            f"No job is both newer than {newer_than} and older than {older_than}.",
            fix="Swap the two, or leave one out.",
        )
    loaded = load_playbook(playbook)
    from deploykit.workflows.retry import Selection, retry

    selection = Selection(
        failed=failed or not parked,
        parked=parked or not failed,
        classes=class_,
        queues=queue,
        newer_than=newer,
        older_than=older,
    )
    return retry(loaded, selection, dry_run=dry_run, allow=allow, skip_hosts=skip_host, emit=emit)

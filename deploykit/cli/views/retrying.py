"""What `retry` queued, and why it left the rest."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli.layout import Width, hanging, label
from deploykit.spelling import count

if TYPE_CHECKING:
    from deploykit.workflows.retry import Jobs, Retried


def retried(result: "Retried", width: Width) -> Iterator[Text]:
    for jobs in result.retried:
        word = "ready" if result.dry_run else "queued"
        yield from hanging(label(word, "green"), _which(jobs), width, lines=False)
    for jobs in result.left:
        yield from hanging(label("left", "yellow"), _which(jobs), width, lines=False)
        why = f"{jobs.reason} ({jobs.rule})"
        yield from hanging(label("  why"), why, width, lines=False)
    if not (result.retried or result.left):
        yield Text("No such job has failed or is parked.")
        return
    left = sum(jobs.count for jobs in result.left)
    text = f"{count(result.queued, 'job')} {'would be ' * result.dry_run}queued"
    text += f" for release {result.release}" + (f"; {left:,} left as before." if left else ".")
    yield Text()
    yield from hanging(label("Dry run" if result.dry_run else "Done", "bold green"), text, width)
    if at_fault := next((it.class_at_fault for it in result.left if it.class_at_fault), None):
        fix = "Deploy code that can run them, or add [renames] to the playbook. To queue them "
        fix += f"as they are, add --allow {shlex.quote(at_fault)}."
        yield from hanging(label("  fix"), fix, width, lines=False)


def _which(jobs: "Jobs") -> str:
    text = f"{jobs.count:,} {jobs.source} {jobs.class_name} on {jobs.queue}"
    return text + ", renamed" * jobs.renamed

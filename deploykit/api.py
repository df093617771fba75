"""deploykit from Python. Nothing here prints, exits or handles a signal."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deploykit.doctor.findings import Checkup
from deploykit.errors import (
    Abandoned,
    Blocked,
    DeploykitError,
    HostLost,
    Locked,
    NeedsAPerson,
    Refused,
    UsageError,
)
from deploykit.events import (
    Audited,
    Emit,
    Event,
    Notice,
    Outcome,
    Output,
    Progress,
    StepEnded,
    StepStarted,
)
from deploykit.findings import Comparison, Finding, Report, Severity
from deploykit.loader import load_renames
from deploykit.loader.source import load
from deploykit.ssh import secrets

if TYPE_CHECKING:
    from deploykit.workflows.operating.history import History
    from deploykit.workflows.operating.status import Status

__all__ = [
    "Abandoned",
    "Audited",
    "Blocked",
    "Checkup",
    "Comparison",
    "DeploykitError",
    "Event",
    "Finding",
    "HostLost",
    "Locked",
    "NeedsAPerson",
    "Notice",
    "Outcome",
    "Output",
    "Progress",
    "Refused",
    "Report",
    "Severity",
    "StepEnded",
    "StepStarted",
    "UsageError",
    "audit",
    "audit_since",
    "deploy",
    "doctor",
    "history",
    "rollback",
    "status",
]

Listener = Callable[[Event], object]


def deploy(
    playbook: str | Path | None = None,
    *,
    ref: str | None = None,
    artifact: str | Path | None = None,
    dry_run: bool = False,
    wait_for_clear: float | None = None,
    park: Sequence[str] = (),
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> Outcome:
    """Builds a release, audits the waiting jobs against it, and switches to it.

    Returns only if it went well. Otherwise it raises a `DeploykitError`.
    """
    from deploykit.workflows.deploy import deploy

    with _running(on_event) as emit:
        return deploy(
            load(playbook, ref, artifact),
            ref=ref,
            dry_run=dry_run,
            wait_for_clear=wait_for_clear,
            park=_names(park),
            allow=_names(allow),
            dead=_names(dead),
            skip_hosts=_names(skip_hosts),
            emit=emit,
        )


def rollback(
    playbook: str | Path | None = None,
    *,
    to: str | None = None,
    now: bool = False,
    across_migrations: bool = False,
    dry_run: bool = False,
    park: Sequence[str] = (),
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> Outcome:
    """Goes back to an earlier release, audit included. It ends as `deploy` does."""
    from deploykit.workflows.rollback import rollback

    with _running(on_event) as emit:
        return rollback(
            load(playbook, None, None),
            to=to,
            now=now,
            across_migrations=across_migrations,
            dry_run=dry_run,
            park=_names(park),
            allow=_names(allow),
            dead=_names(dead),
            skip_hosts=_names(skip_hosts),
            emit=emit,
        )


def audit(
    playbook: str | Path | None = None,
    *,
    ref: str | None = None,
    artifact: str | Path | None = None,
    live: str | Path | None = None,
    candidate: str | Path | None = None,
    failed: bool = False,
    allow: Sequence[str] = (),
    on_event: Listener | None = None,
) -> Report:
    """Says whether the waiting jobs would survive a deploy. Findings do not raise: see `blocked`.

    It judges either a playbook's ref or artifact, or the checkouts `live` and `candidate`.
    """
    from deploykit.workflows.auditing.local import audit_checkouts
    from deploykit.workflows.auditing.remote import audit_ref

    with _running(on_event) as emit:
        if live is None and candidate is None:
            loaded = load(playbook, ref, artifact)
            return audit_ref(loaded, ref=ref, allow=_names(allow), failed=failed, emit=emit)
        if live is None or candidate is None or playbook or ref or artifact:
            raise UsageError(
                "`live` and `candidate` go together, and without a playbook, ref or artifact.",
                fix="Call audit(live=..., candidate=...), or audit(playbook, ref=...).",
            )
        return audit_checkouts(
            Path(live), Path(candidate), allow=_names(allow), failed=failed, emit=emit
        )


def audit_since(
    ref: str,
    *,
    candidate: str | Path = ".",
    old_vendor: str | Path | None = None,
    playbook: str | Path | None = None,
    allow: Sequence[str] = (),
    on_event: Listener | None = None,
) -> Comparison:
    """Says whether a job that `ref` can queue would break on the working tree in `candidate`.

    It needs no server. Of a `playbook`, only the renames are read. Findings do not raise.
    """
    from deploykit.workflows.auditing.since.check import audit_since

    with _running(on_event) as emit:
        return audit_since(
            ref,
            Path(candidate),
            old_vendor=Path(old_vendor) if old_vendor else None,
            allow=_names(allow),
            renames=load_renames(playbook) if playbook else None,
            emit=emit,
        )


def doctor(
    playbook: str | Path | None = None,
    *,
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> Checkup:
    """Finds faults in the queues, workers and Redis. Findings do not raise: see `blocked`."""
    from deploykit.workflows.diagnosing.doctor import doctor

    with _running(on_event) as emit:
        return doctor(load(playbook, None, None), skip_hosts=_names(skip_hosts), emit=emit)


def status(
    playbook: str | Path | None = None,
    *,
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "Status":
    """What the hosts and the queues are doing now."""
    from deploykit.workflows.operating.status import status

    with _running(on_event) as emit:
        return status(load(playbook, None, None), skip_hosts=_names(skip_hosts), emit=emit)


def history(
    playbook: str | Path | None = None,
    *,
    id: str | None = None,
    limit: int = 20,
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "History":
    """The recent runs, newest first. With an `id`, or "last", that run and its output."""
    from deploykit.workflows.operating.history import history

    with _running(on_event) as emit:
        loaded = load(playbook, None, None)
        return history(loaded, id, limit=limit, skip_hosts=_names(skip_hosts), emit=emit)


def _names(given: Sequence[str]) -> list[str]:
    """To a type checker one string is a sequence of them, but nobody means its letters."""
    return [given] if isinstance(given, str) else list(given)


@contextmanager
def _running(listener: Listener | None) -> Iterator[Emit]:
    """The listener has a thread of its own: a slow or broken one must not hold the queues."""

    def tell(event: Event) -> None:
        try:
            if listener:
                listener(event)
        except Exception:
            logging.getLogger("deploykit").exception("on_event failed")

    def emit(event: Event) -> None:
        with suppress(RuntimeError):  # a host's last line may come after the end
            thread.submit(tell, event)

    secrets.take_from_environment()
    with ThreadPoolExecutor(1, "deploykit-events") as thread:
        yield emit

"""deploykit from Python. Nothing here prints, exits or handles a signal."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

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

if TYPE_CHECKING:  # like every workflow, they are imported when they are called
    from deploykit.workflows.everyday.env import EnvChange
    from deploykit.workflows.everyday.env_files import EnvNames
    from deploykit.workflows.everyday.freezing import Frozen
    from deploykit.workflows.everyday.logs import Logs
    from deploykit.workflows.everyday.running import CommandRun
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
    "change_env",
    "deploy",
    "doctor",
    "env",
    "follow_logs",
    "history",
    "lock",
    "logs",
    "rollback",
    "run",
    "status",
    "unlock",
]

Listener = Callable[[Event], object]


def deploy(
    playbook: str | Path | None = None,
    *,
    ref: str | None = None,
    artifact: str | Path | None = None,
    dry_run: bool = False,
    clean_install: bool = False,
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
            clean_install=clean_install,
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


def run(
    playbook: str | Path | None = None,
    *,
    command: Sequence[str],
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    all_hosts: bool = False,
    stdin: bytes = b"",
    raw: bool = False,
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "CommandRun":
    """Runs a list of words in the live release. A failure of theirs is in `exit_status`."""
    from deploykit.workflows.everyday.running import run

    with _running(on_event) as emit:
        where = _where(hosts, roles, skip_hosts)
        loaded, argv = load(playbook, None, None), _names(command)
        return run(loaded, argv, all_hosts=all_hosts, stdin=[stdin], raw=raw, emit=emit, **where)


def logs(
    playbook: str | Path | None = None,
    *,
    lines: int = 50,
    file: str | None = None,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "Logs":
    """The end of each host's log, masked. It raises only if no host has one to show."""
    from deploykit.workflows.everyday.logs import logs

    with _running(on_event) as emit:
        where = _where(hosts, roles, skip_hosts)
        return logs(load(playbook, None, None), lines=lines, file=file, emit=emit, **where)


def follow_logs(
    playbook: str | Path | None = None,
    *,
    lines: int = 50,
    file: str | None = None,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> Generator["Logs", None, None]:
    """Like `logs`, and then the new lines as they come, until it is closed."""
    from deploykit.workflows.everyday.logs import follow

    with _running(on_event) as emit:
        where = _where(hosts, roles, skip_hosts)
        yield from follow(load(playbook, None, None), lines=lines, file=file, emit=emit, **where)


def env(
    playbook: str | Path | None = None,
    *,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "EnvNames":
    """The names in .env, and which differ between hosts. It gives no value."""
    from deploykit.workflows.everyday.env_files import env_names

    with _running(on_event) as emit:
        return env_names(load(playbook, None, None), emit=emit, **_where(hosts, roles, skip_hosts))


def change_env(
    playbook: str | Path | None = None,
    *,
    values: Mapping[str, str] | None = None,
    unset: Sequence[str] = (),
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    dry_run: bool = False,
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "EnvChange":
    """Sets and removes names in .env, and takes that live. It ends as `deploy` does."""
    from deploykit.workflows.everyday.env import change_env
    from deploykit.workflows.everyday.env_edits import by_name

    with _running(on_event) as emit:
        return change_env(
            load(playbook, None, None),
            by_name(values or {}, _names(unset)),
            unset=_names(unset),
            dry_run=dry_run,
            allow=_names(allow),
            dead=_names(dead),
            emit=emit,
            **_where(hosts, roles, skip_hosts),
        )


def lock(
    playbook: str | Path | None = None,
    *,
    reason: str,
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "Frozen":
    """Freezes deploys: until `unlock`, `deploy` raises `Locked`."""
    from deploykit.workflows.everyday.freezing import lock

    with _running(on_event) as emit:
        return lock(load(playbook, None, None), reason, skip_hosts=_names(skip_hosts), emit=emit)


def unlock(
    playbook: str | Path | None = None,
    *,
    skip_hosts: Sequence[str] = (),
    on_event: Listener | None = None,
) -> "Frozen":
    """Lifts the freeze, if there is one."""
    from deploykit.workflows.everyday.freezing import unlock

    with _running(on_event) as emit:
        return unlock(load(playbook, None, None), skip_hosts=_names(skip_hosts), emit=emit)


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


class _Where(TypedDict):
    hosts: list[str]
    roles: list[str]
    skip_hosts: list[str]


def _where(hosts: Sequence[str], roles: Sequence[str], skipped: Sequence[str]) -> _Where:
    return _Where(hosts=_names(hosts), roles=_names(roles), skip_hosts=_names(skipped))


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

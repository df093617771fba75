"""The audit of two checkouts on this machine, against the queues that the live one uses."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path

from deploykit.agent.client import Agent
from deploykit.errors import Refused
from deploykit.events import Emit, Notice, step
from deploykit.facts import Settings
from deploykit.findings import Report
from deploykit.local import LocalTransport
from deploykit.probe.client import Probe, ProbeError
from deploykit.queues.reader import open_readers
from deploykit.workflows import drift
from deploykit.workflows.audit import CANDIDATE, LIVE, Audit


def audit_checkouts(
    live: Path, candidate: Path, *, allow: Collection[str] = (), failed: bool = False, emit: Emit
) -> Report:
    folders = {LIVE: _app_folder(live, LIVE), CANDIDATE: _app_folder(candidate, CANDIDATE)}
    transport = LocalTransport()
    with ExitStack() as stack:
        with step(emit, "boot"):
            agent = stack.enter_context(Agent.start(transport, host="this machine", login=False))
            probes = {name: agent.probe(name, str(folder)) for name, folder in folders.items()}
            old, new = (_settings(probes[name], folder) for name, folder in folders.items())
        with step(emit, "audit") as auditing:
            opened = open_readers(old, transport, (), probes[LIVE])
            readers = [stack.enter_context(closing(reader)) for reader in opened]
            for move in drift.moves(old, new, [reader.names[0] for reader in readers], []):
                emit(Notice(f"A deploy would strand waiting jobs: in the candidate {move.how}."))
            audit = Audit(
                live=probes[LIVE],
                candidate=probes[CANDIDATE],
                readers=readers,
                emit=emit,
                allow=allow,
            )
            report = audit.run()
            auditing.detail = f"{report.jobs} jobs read"
            return audit.judge_failed() if failed else report


def _app_folder(path: Path, flag: str) -> Path:
    folder = path.expanduser().resolve()
    if not (folder / "bootstrap/app.php").is_file():
        raise Refused(
            f"{path} is not a Laravel app: it has no bootstrap/app.php.",
            fix=f"Give --{flag} the folder that holds artisan.",
        )
    return folder


def _settings(probe: Probe, folder: Path) -> Settings:
    try:
        return probe.settings
    except ProbeError as error:
        raise Refused(
            f"The app in {folder} does not boot: {error}",
            fix="Run `composer install` there, and check that `php artisan about` works.",
        ) from error

"""The audit of two checkouts on this machine, against the queues that the live one uses."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deploykit.agent.client import Agent
from deploykit.app.client import App, ProbeError
from deploykit.errors import Refused
from deploykit.events import Emit, Notice, step
from deploykit.facts import Settings
from deploykit.findings import Report
from deploykit.local import LocalTransport
from deploykit.monorepo import apps_in
from deploykit.renames.table import RenameTable

if TYPE_CHECKING:
    from deploykit.workflows.auditing.rig import Rig


def audit_checkouts(
    live: Path,
    candidate: Path,
    *,
    allow: Collection[str] = (),
    failed: bool = False,
    renames: Mapping[str, str] | None = None,
    emit: Emit,
) -> Report:
    """`renames` are the lines of a playbook's table."""
    with local_rig(live, candidate, emit, skims=not renames) as rig:
        table = RenameTable.parse(renames or {})
        return rig.audit(renames=table, allow=allow, failed=failed, emit=emit)


@contextmanager
def local_rig(live: Path, candidate: Path, emit: Emit, *, skims: bool = False) -> Iterator["Rig"]:
    folders = {"live": app_folder(live, "live"), "candidate": app_folder(candidate, "candidate")}
    transport = LocalTransport()
    with ExitStack() as stack:
        with step(emit, "boot"):
            agent = stack.enter_context(Agent.start(transport, host="this machine", login=False))
            probes = {name: agent.boot(name, str(folder)) for name, folder in folders.items()}
            # These take as long to import as the apps take to boot.
            from deploykit.backlog.skim import Skim
            from deploykit.queues.redis import import_ahead
            from deploykit.queues.stores import open_readers
            from deploykit.workers import drift
            from deploykit.workflows.auditing.rig import Rig

            import_ahead()
            old, new = (_settings(probes[name], folder) for name, folder in folders.items())
            open_them = partial(open_readers, old, transport, (), probes["live"])
            readers = [stack.enter_context(closing(reader)) for reader in open_them()]
            skim = None
            if skims:
                skim = stack.enter_context(closing(Skim(lambda: (probes["live"], open_them()))))
        for move in drift.moves(old, new, [reader.names[0] for reader in readers], []):
            emit(Notice(f"A deploy would strand waiting jobs: in the candidate {move.how}."))
        folder = str(folders["candidate"])
        yield Rig(agent, probes["live"], probes["candidate"], folder, readers, skim)


def real_path(path: Path) -> Path:
    """Path's own methods raise on an unknown ~user, and on a loop of links."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def app_folder(path: Path, flag: str) -> Path:
    """That folder, or the one app beneath it."""
    apps = apps_in(folder := real_path(path))
    if len(apps) != 1:
        names = ", ".join(str(path / it.relative_to(folder)) for it in apps)
        raise Refused(
            f"{path} holds several apps: {names}."
            if apps
            else f"{path} is not a Laravel app: it has no bootstrap/app.php.",
            fix=f"Give --{flag} the folder that holds artisan.",
        )
    return apps[0].resolve()


def _settings(probe: App, folder: Path) -> Settings:
    try:
        return probe.settings
    except ProbeError as error:
        raise Refused(
            f"The app in {folder} does not boot: {error}",
            fix="Run `composer install` there, and check that `php artisan about` works.",
        ) from error

"""What Horizon's commands, configuration and records say about its processes."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from deploykit.app.questions.about_horizon import HorizonRecord
from deploykit.facts import Process, Settings
from deploykit.workers.manager import Options, WorkerManager
from deploykit.workers.placing import ELSEWHERE
from deploykit.workers.table import Artisan, Kind, parse

_SECONDS_TO_REGISTER = 10


def _role(options: Options) -> str | None:
    """The supervisor's name in the config. The master has none."""
    return options.get("supervisor", "").rpartition(":")[2] or None


def _plan(options: Options, settings: Settings) -> list[tuple[str, list[str]]]:
    """Horizon takes the first entry whose name matches the environment, where * is any text."""
    if settings.horizon is None:
        return []
    environment = options.get("environment") or settings.horizon.environment
    for pattern, supervisors in settings.horizon.plans:
        if re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), environment):
            return [(it.connection, it.queues.split(",")) for it in supervisors if it.processes > 0]
    return []


MANAGER = WorkerManager(
    title="Horizon",
    command="horizon",
    group_command="horizon:supervisor",
    restart_command="horizon:terminate",
    config_file="config/horizon.php",
    start_seconds=10,  # master, supervisors and workers boot in turn, a second apart
    role=_role,
    plan=_plan,
)


class Replaced(Struct, frozen=True):
    stuck: list[int]  # old processes that did not end
    unpaused: list[str]  # roles whose pause could not be set again


def owed(records: Sequence[HorizonRecord], masters: int) -> Counter[Kind]:
    """Worker counts vary, so each supervisor owes one worker, unless it is paused."""
    known = [record for record in records if not record.role]
    paused = {record.name for record in records if record.paused}
    kinds: Counter[Kind] = Counter(
        (MANAGER.command, role)
        for master in known
        for role in master.plan
        if not paused & {master.name, f"{master.name}:{role}"}
    )
    return kinds + Counter({(MANAGER.command, "records"): masters - len(known)})


def detached(workers: Sequence[Artisan], records: Sequence[HorizonRecord]) -> set[int]:
    """Those that a supervisor has let go of, and those whose supervisor is gone."""
    orphans = {it.pid for it in workers if it.process.ppid == 1}
    return orphans.union(*(record.detached for record in records))


def folder_of(
    process: Process,
    records: Sequence[HorizonRecord] | None,  # None if they could not be read
    *,
    installed: bool,
    live: str,
    configured_at: float,
) -> str | None:
    """For another user's process, which only the app's records can place."""
    if not (parsed := parse(process)) or not parsed[1].startswith(MANAGER.command):
        return None
    if not installed:
        return ELSEWHERE
    if records is None:
        return None
    _, _, arguments, options = parsed
    supervisor = options.get("supervisor") or next(iter(arguments), "")
    if any(it.pid == process.pid or it.name == supervisor.rpartition(":")[0] for it in records):
        return live
    # A master of this app, with the settings that it has now, would be in its records.
    settled = process.started > configured_at and process.age > _SECONDS_TO_REGISTER
    return ELSEWHERE if settled and not supervisor else None

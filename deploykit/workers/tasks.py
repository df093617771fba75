"""The scheduled tasks that are running, which a migration waits for."""

from collections.abc import Sequence

from deploykit.workers.daemons import SCHEDULE_RUN
from deploykit.workers.table import Artisan
from deploykit.workers.wrappers import ancestors


def running_tasks(running: Sequence[Artisan]) -> list[Artisan]:
    """A task in the background outlives its `schedule:run`, under a shell that reports its end.

    One that waits for a process in the gate is held with it, and would never end.
    """
    held = {up.pid for it in running if it.gated for up in (it.process, *ancestors(it.process))}
    return [it for it in running if it.pid not in held and _is_task(it)]


def _is_task(process: Artisan) -> bool:
    starters = (" ".join(it.argv) for it in ancestors(process.process))
    return process.command == SCHEDULE_RUN or any("schedule:finish" in it for it in starters)

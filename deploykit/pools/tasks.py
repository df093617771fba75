"""Scheduled tasks, which only a migration waits for."""

from collections.abc import Sequence

from deploykit.agent import steps
from deploykit.agent.steps import Steps, ask_store
from deploykit.app.questions import about_pauses
from deploykit.app.questions.about_queues import Look, Reservation
from deploykit.fleet.pool import Busy, Stakes, WorkerPool
from deploykit.workers.table import Artisan
from deploykit.workers.tasks import running_tasks


class ScheduledTasks(WorkerPool):
    def ask_to_exit(self, stakes: Stakes) -> Steps:
        """Or tasks that repeat would fill their minute."""
        interrupt = steps.attempt(ask_store(about_pauses.interrupt_schedule()))
        return [interrupt] if self.busy(stakes, None) else []

    def busy(self, stakes: Stakes, queues: Look | None) -> list[Artisan]:
        return running_tasks(self.site.processes.running) if stakes.migration else []

    @staticmethod
    def describe(busy: Sequence[Busy], reserved: Sequence[Reservation]) -> str:
        return f"a scheduled task ({WorkerPool.describe(busy, reserved)})"

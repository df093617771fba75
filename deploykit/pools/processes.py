"""Worker processes, whoever starts them. Only its exit proves that one runs no job."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from deploykit.agent import steps
from deploykit.agent.gate import GATED
from deploykit.agent.steps import Step, Steps, ask_store
from deploykit.app.client import App
from deploykit.app.question import Question
from deploykit.app.questions import about_pauses
from deploykit.app.questions.about_queues import Look, Reservation
from deploykit.fleet.pool import Busy, Stakes, WorkerPool
from deploykit.fleet.site import Site
from deploykit.pools.busy import describe_busy, may_run
from deploykit.pools.long_jobs import may_finish
from deploykit.pools.waking import WAKE_SUPERVISOR, unblock
from deploykit.queues.store import QueueStore
from deploykit.queues.stores import store_of
from deploykit.workers.fitness import Fault, faults, ignores_restart, why_not_signal
from deploykit.workers.table import Artisan, worker_pattern

ROUND_SECONDS = 0.3
BOOT_SECONDS = 3  # a worker that is older, and shows no loop, has no pcntl or runs one job
RETELL_SECONDS = 5


class WorkerProcesses(WorkerPool):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._told: Counter[int] = Counter()  # how often each was in its loop at a restart signal
        self._told_at: float | None = None
        self._telling = False

    def faults(self, candidate: App, hazards: Sequence[str]) -> Iterator[Fault]:
        site = self.site
        if any(it.command == "queue:listen" for it in site.processes.running):
            yield Fault(
                f"`queue:listen` runs on {site.name}. It never restarts, and would count the time "
                "that a deploy holds its next job against that job's timeout.",
                "Run `queue:work` instead.",
            )
        for worker in (*site.processes.masters, *site.workers):
            what = (
                f"{worker.manager.title} master"
                if worker.manager and worker.is_master
                else "worker"
            )
            for fault in faults(worker, site.settings, site.host.paths, hazards):
                cause = f"The {what} with pid {worker.pid} on {site.name} {fault.cause}."
                yield Fault(cause, fault.fix)

    def ask_to_exit(self, stakes: Stakes) -> Steps:
        site, old, self._telling = self.site, self._old, self._must_tell()
        ours = {worker.pid for worker in site.workers}
        others = [process.pid for process in site.processes.rows if process.pid not in ours]
        fresh = [worker for worker in old if not site.is_stale(worker)]
        stale = [worker for worker in old if site.is_stale(worker)]
        return [
            ask_store(about_pauses.restart() if self._telling else about_pauses.keep_restart()),
            *unblock(site, old),
            *self._hurry(stale, stakes, lambda store, _: store.reserved_anywhere()),
            steps.await_exit(
                worker_pattern(site.processes.commands),
                unless_named=GATED,
                but=[*others, *(worker.pid for worker in site.roster.finishing)],
                seconds=ROUND_SECONDS,
                meanwhile=list(
                    self._hurry(fresh, stakes, lambda store, queues: store.reserved_on(queues))
                ),
            ),
            WAKE_SUPERVISOR,  # only now, or the round would wait for replacements to reach the gate
        ]

    def has_asked(self) -> None:
        if self._telling:
            self._told_at = time.monotonic()
            self._told.update(worker.pid for worker in self.site.workers if worker.in_loop)

    def busy(self, stakes: Stakes, queues: Look | None) -> list[Artisan]:
        if queues:
            spared = [it for it in self._old if self._may_finish(it, queues, stakes.let_finish)]
            self.site.roster.finishing += spared
        return self._old

    @staticmethod
    def describe(busy: Sequence[Busy], reserved: Sequence[Reservation]) -> str:
        return describe_busy(busy, reserved)

    @staticmethod
    def advice(busy: Sequence[Busy], stakes: Stakes, let_finish: Sequence[str]) -> str:
        deaf = ""
        if any(ignores_restart(site.settings) or site.is_stale(worker) for site, worker in busy):
            deaf = (
                "These workers may not hear the restart signal, and are stopped only while idle: "
                "restart them once by hand, or deploy when the queue has a quiet moment. "
            )
        for site, worker in busy if stakes.let_finish else ():
            if worker.manager and worker.pid not in site.roster.detached:
                title = worker.manager.title
                known = "in a version that deploykit knows"
                return f"{deaf}A job can outlast {title} only where Supervisor runs it, {known}."
        if not let_finish:
            return f"{deaf}Jobs of the queues in `let_finish` may end on the old release."
        if not stakes.let_finish:
            return (
                f"{deaf}`let_finish` does not apply while a migration is pending, or while a job "
                "that missed its rename would run wrong."
            )
        return deaf.strip()

    @property
    def _old(self) -> list[Artisan]:
        spared = {worker.pid for worker in self.site.roster.finishing}
        return [it for it in self.site.workers if not it.gated and it.pid not in spared]

    def _must_tell(self) -> bool:
        """Each signal also ends the workers that no gate holds, and a manager soon gives those up.

        A worker is told twice, since one that is just entering its loop misses the first signal.
        """
        if self._told_at is None:
            return True
        overdue = time.monotonic() - self._told_at > RETELL_SECONDS
        return any(
            overdue or (self._told[it.pid] < 2 and (it.in_loop or it.process.age < BOOT_SECONDS))
            for it in self._old
        )

    def _hurry(
        self,
        workers: Sequence[Artisan],
        stakes: Stakes,
        reserved: Callable[[QueueStore, list[str]], Question[Any] | None],
    ) -> Iterator[Step]:
        """Wakes the workers that are provably idle, which would otherwise sleep out `--sleep`."""
        settings, pattern = self.site.settings, worker_pattern(self.site.processes.commands)
        looping = [it for it in workers if it.in_loop]
        willing = [it for it in looping if not why_not_signal(it, settings, stakes.hazards)]
        for one in {worker.kind: worker for worker in willing}.values():
            pids = [worker.pid for worker in willing if worker.kind == one.kind]
            connection = settings.worked(one.connection(settings))
            if connection and (busy := reserved(store_of(connection), one.queues(settings))):
                yield steps.terminate_sleepers(pattern, pids, unless=ask_store(busy))

    def _may_finish(self, worker: Artisan, look: Look, let_finish: Sequence[str]) -> bool:
        """Whether it is in a job of a `let_finish` queue, and sure to exit without taking another.

        After two restart signals in its loop, each followed by `unblock`, it can no longer pop.
        """
        site = self.site
        if worker.manager and worker.pid not in site.roster.detached:
            return False  # that signals it when it is replaced itself
        if self._told[worker.pid] < 2 or ignores_restart(site.settings) or site.is_stale(worker):
            return False
        connection = worker.connection(site.settings)
        busy = {job.place[1] for job in look.reserved if may_run(site, worker, job)}
        return bool(busy) and all(may_finish(connection, queue, let_finish) for queue in busy)

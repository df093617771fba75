"""Waiting until every old worker in sight has exited, since nothing less proves that it runs no
job, and then for the jobs that others may be running."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from deploykit.agent import steps
from deploykit.agent.gate import GATED
from deploykit.agent.steps import Step, ask_store
from deploykit.errors import Abandoned
from deploykit.events import Progress
from deploykit.facts import QueueConnection
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.pools.busy import describe_busy, may_run
from deploykit.pools.long_jobs import LongJobWait, may_finish
from deploykit.pools.unseen import Stakes, Unseen, as_look
from deploykit.pools.waking import WAKE_SUPERVISOR, unblock
from deploykit.workers.fitness import ignores_restart, why_not_signal
from deploykit.workers.reservations import Look
from deploykit.workers.table import Artisan, worker_pattern
from deploykit.workers.tasks import running_tasks

ROUND_SECONDS = 0.3
BOOT_SECONDS = 3  # a worker that is older, and shows no loop, has no pcntl or runs one job
RETELL_SECONDS = 5
_Reserved = Callable[[QueueConnection, list[str]], Step | None]


@dataclass
class Drain:
    fleet: Fleet
    facts: FleetFacts
    hazards: Sequence[str]  # reasons why a running job may be missing from `reserved`
    stakes: Stakes
    finishing: dict[Site, list[Artisan]] = field(default_factory=lambda: defaultdict(list))
    _told: Counter[tuple[Site, int]] = field(default_factory=Counter)
    _told_at: dict[Site, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.let_finish = self.stakes.let_finish
        self.long_jobs = LongJobWait(self.fleet, self.facts, self.let_finish)
        self.unseen = Unseen(self.fleet, self.facts, self.stakes)

    def run(self, hold: Callable[[Site], list[Step]]) -> str:
        """Gives what is then known of running jobs."""
        deadline = (
            time.monotonic() + self.fleet.playbook.queue.drain_timeout - self.long_jobs.seconds
        )
        self.long_jobs.seconds = 0
        try:
            self.unseen.wait(self._await_exits(hold, deadline), deadline)
        finally:
            self.long_jobs.end()
        finishing = sum(map(len, self.finishing.values()))
        return f"{finishing} left to finish" if finishing else self.unseen.describe()

    def _await_exits(self, hold: Callable[[Site], list[Step]], deadline: float) -> list[Look]:
        """Each round asserts the hold anew, so a flushed cache or a late worker changes nothing."""
        while True:
            looks = self._round(hold)
            for site, look in looks.items():
                self.finishing[site] += [
                    w for w in self._old(site) if self._may_finish(site, w, look)
                ]
            remaining = [(site, worker) for site in self.facts.sites for worker in self._old(site)]
            tasks = "" if remaining else self._wait_for_tasks()
            if looks and not (remaining or tasks):
                return list(looks.values())
            reserved = next((look.reserved for look in looks.values()), ())
            waiting_for = (
                describe_busy(remaining, reserved) if remaining else tasks or "a locked jobs table"
            )
            self.fleet.emit(Progress(f"waiting for {waiting_for}"))
            if time.monotonic() > deadline:
                timeout = self.fleet.playbook.queue.drain_timeout
                raise self._timed_out(remaining, f"after {timeout:g} s for {waiting_for}")

    def _round(self, hold: Callable[[Site], list[Step]]) -> dict[Site, Look]:
        """Gives what each host saw of the queues at its end, or nothing if one could not look."""
        sites, looks = self.facts.sites, {}
        telling = {site for site in sites if self._must_tell(site)}
        replies = {
            site: site.host.agent.send(
                site.look(),
                *hold(site),  # first, so that it holds the replacement of every worker that exits
                ask_store("restart" if site in telling else "keep_restart"),
                *(self.long_jobs.renew() if site is self.facts.leader else ()),
                *self._see_off(site),
                site.look(),
                self.unseen.look(),
                ordered=True,
            )
            for site in sites
        }
        for site, reply in replies.items():
            before, *_, after, queues = reply.result()
            site.saw(before)
            site.expect_those_seen()
            if site in telling:
                self._told_at[site] = time.monotonic()
                self._told.update((site, worker.pid) for worker in site.workers if worker.in_loop)
            site.saw(after)
            site.place_strangers()
            for fault in site.strangers():  # it has started since preflight
                raise Abandoned(fault.cause, fix=fault.fix)
            site.expect_those_seen()
            if look := as_look(queues):
                looks[site] = look
        return looks if len(looks) == len(sites) else {}

    def _wait_for_tasks(self) -> str:
        """Names the scheduled tasks that a migration waits for, after giving them a moment."""
        sites = self.facts.sites if self.stakes.migration else ()
        tasks = [(site, task) for site in sites for task in running_tasks(site.running)]
        for site in {site for site, _ in tasks}:  # or tasks that repeat would fill their minute
            site.host.agent.send(steps.attempt(ask_store("interrupt_schedule")))
        time.sleep(ROUND_SECONDS / 3 if tasks else 0)
        named = ", ".join(f"{site.name} pid {task.pid}" for site, task in tasks[:4])
        return named and f"a scheduled task ({named})"

    def _must_tell(self, site: Site) -> bool:
        """Each signal also ends the workers that no gate holds, and a manager soon gives those up.

        A worker is told twice, since one that is just entering its loop misses the first signal.
        """
        if site not in self._told_at:
            return True
        overdue = time.monotonic() - self._told_at[site] > RETELL_SECONDS
        return any(
            overdue or (self._told[site, w.pid] < 2 and (w.in_loop or w.process.age < BOOT_SECONDS))
            for w in self._old(site)
        )

    def _old(self, site: Site) -> list[Artisan]:
        spared = {worker.pid for worker in self.finishing[site]}
        return [worker for worker in site.workers if not worker.gated and worker.pid not in spared]

    def _see_off(self, site: Site) -> list[Step]:
        pattern, old = worker_pattern(site.commands), self._old(site)
        ours = {worker.pid for worker in site.workers}
        others = [process.pid for process in site.processes if process.pid not in ours]
        fresh = [worker for worker in old if not site.is_stale(worker)]
        stale = [worker for worker in old if site.is_stale(worker)]
        return [
            *unblock(site, old),
            *self._hurry(site, stale, _reserved_anywhere),
            steps.await_exit(
                pattern,
                unless_named=GATED,
                but=[*others, *(worker.pid for worker in self.finishing[site])],
                seconds=ROUND_SECONDS,
                meanwhile=[*self._hurry(site, fresh, _reserved_on), WAKE_SUPERVISOR],
            ),
            WAKE_SUPERVISOR,
        ]

    def _hurry(self, site: Site, workers: Sequence[Artisan], reserved: _Reserved) -> Iterator[Step]:
        """Wakes the workers that are provably idle, which would otherwise sleep out `--sleep`."""
        settings, pattern = site.settings, worker_pattern(site.commands)
        willing = [
            w for w in workers if w.in_loop and not why_not_signal(w, settings, self.hazards)
        ]
        for one in {worker.kind: worker for worker in willing}.values():
            pids = [worker.pid for worker in willing if worker.kind == one.kind]
            connection = settings.worked(one.connection(settings))
            if connection and (busy := reserved(connection, one.queues(settings))):
                yield steps.terminate_sleepers(pattern, pids, unless=busy)

    def _may_finish(self, site: Site, worker: Artisan, look: Look) -> bool:
        """Whether it is in a job of a `let_finish` queue, and sure to exit without taking another.

        After two restart signals in its loop, each followed by `unblock`, it can no longer pop.
        """
        if worker.of_horizon:
            return False  # its supervisor signals it when Horizon is replaced
        if (
            self._told[site, worker.pid] < 2
            or ignores_restart(site.settings)
            or site.is_stale(worker)
        ):
            return False
        connection = worker.connection(site.settings)
        busy = {job.place[1] for job in look.reserved if may_run(site, worker, job)}
        return bool(busy) and all(may_finish(connection, queue, self.let_finish) for queue in busy)

    def _timed_out(self, remaining: Sequence[tuple[Site, Artisan]], what: str) -> Abandoned:
        playbook = self.fleet.playbook
        fix = f"Let it finish, or raise `drain_timeout` in {playbook.file}."
        if any(
            ignores_restart(site.settings) or site.is_stale(worker) for site, worker in remaining
        ):
            fix += (
                " These workers may not hear the restart signal, and are stopped only while idle:"
                " restart them once by hand, or deploy when the queue has a quiet moment."
            )
        if any(worker.of_horizon for _, worker in remaining):
            fix += " `let_finish` does not apply to Horizon's workers."
        elif remaining and playbook.queue.let_finish and not self.let_finish:
            fix += " `let_finish` does not apply while a migration is pending,"
            fix += " or while a job that missed its rename would run wrong."
        elif remaining and not playbook.queue.let_finish:
            fix += " Jobs of the queues in `let_finish` may end on the old release."
        return Abandoned(f"The drain was still waiting {what}.", fix=fix)


def _reserved_on(connection: QueueConnection, queues: list[str]) -> Step:
    question = "any_row_reserved" if connection.table else "count_reserved"
    return ask_store(question, connection=connection.name, queues=queues)


def _reserved_anywhere(connection: QueueConnection, _: list[str]) -> Step | None:
    """Other databases cannot be searched, so nothing proves a stale worker of one to be idle."""
    if connection.table:
        return None
    return ask_store("find_keys", connection=connection.name, pattern="*queues:*:reserved")

"""Before the window, holding only the queues with a long job, so that the others go on meanwhile.

It only shortens the drain, which proves what it must on its own. So any doubt ends the wait.
"""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.agent.plans import Plan
from deploykit.agent.steps import ask_store
from deploykit.app.client import ProbeError
from deploykit.app.question import Answer
from deploykit.app.questions import about_pauses, about_queues
from deploykit.app.questions.about_queues import Reservation
from deploykit.events import Progress, step
from deploykit.facts import untagged
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site, look_at_all
from deploykit.playbook import EVERY_QUEUE
from deploykit.pools.queue_hold import Queue, QueueHold, can_hold_some, can_pause, served_queues
from deploykit.pools.waking import WAKE_SUPERVISOR, let_workers_come_of_age, unblock
from deploykit.queues.stores import rewritable
from deploykit.workers.fitness import ignores_restart

LONG_SECONDS = 0.25
WORTH_A_RESTART_SECONDS = 1
_WAKING = "wake Supervisor"


class LongJobWait:
    def __init__(self, fleet: Fleet, facts: FleetFacts, let_finish: Sequence[str]) -> None:
        self._fleet, self._facts, self._served = fleet, facts, served_queues(facts)
        # With no pause, only a worker that has come through the gate can leave a queue out.
        self._restarts = not can_pause(facts)
        helps = len(self._served) > 1 and self._heeded()
        readable = rewritable(facts.readers, facts.leader.settings) if helps else []
        self._watched = {
            it for it in self._served if it[0] in readable and not may_finish(*it, let_finish)
        }
        self._workers = {queue: len(self._starts(queue)) for queue in self._watched}
        self._hold: QueueHold | None = None
        self._first_look: Answer[list[Reservation] | None] | None = None
        self.seconds = 0.0

    def look_ahead(self) -> None:
        """While the window is being planned."""
        lasting = WORTH_A_RESTART_SECONDS if self._restarts else LONG_SECONDS
        self._first_look = self._look(lasting) if self._watched else None

    def wait(self, plans: Mapping[Site, Plan]) -> None:
        with suppress(ProbeError, StepFailed):
            running = self._long_jobs(self._first_look.result() or ()) if self._first_look else []
            if running and self._worth_waiting(running):
                self._hold = QueueHold(self._facts, plans)
                try:
                    self._outwait(running, self._hold)
                finally:
                    for site in plans if self._restarts else ():
                        site.host.agent.send(steps.stop(_WAKING), ordered=True)
                if self._restarts:
                    let_workers_come_of_age(self._fleet, self._facts.sites)

    def end(self) -> None:
        """For after the drain. A worker reads the pause of all queues and that of its own one
        after the other, so it could miss both if the one ended as the other began."""
        if self._hold:
            self._hold.lift_pauses()

    def _outwait(self, running: Sequence[Reservation], hold: QueueHold) -> None:
        started, held = time.monotonic(), set[Queue]()
        seen = {job.key: job for job in running}
        with step(self._fleet.emit, "wait") as waiting:
            while running and self._worth_waiting(seen.values()):
                if (slow := {job.place for job in seen.values()}) != held:
                    for reply in hold.cover(slow):
                        reply.result()
                    if self._restarts and not held:
                        self._restart_workers()
                    held = slow
                names = ", ".join(f"{connection}:{queue}" for connection, queue in sorted(slow))
                waiting.detail = f"for long jobs on {names}, while the other queues went on"
                self._fleet.emit(Progress(f"only {names} held, until its running jobs end"))
                jobs = self._look(LONG_SECONDS).result()
                if self._restarts:
                    look_at_all(self._facts.sites)
                running = running if jobs is None else self._long_jobs(jobs)
                seen |= {job.key: job for job in running}
                self.seconds = time.monotonic() - started

    def _restart_workers(self) -> None:
        for site in self._facts.sites:
            site.roster.expect(site.processes)
            restart = [ask_store(about_pauses.restart()), *unblock(site, site.workers)]
            waking = steps.every(_WAKING, 0.02, WAKE_SUPERVISOR)
            site.host.agent.send(steps.attempt(*restart), waking, ordered=True)

    def _look(self, lasting: float) -> Answer[list[Reservation] | None]:
        sites, connections = self._facts.sites, {connection for connection, _ in self._watched}
        queues = {
            name: sorted({it for site in sites for it in site.queues_served_in(name)})
            for name in connections
        }
        return self._facts.leader.store.ask(about_queues.reservations(queues, lasting))

    def _long_jobs(self, jobs: Sequence[Reservation]) -> list[Reservation]:
        return [job for job in jobs if job.place in self._watched and self._has_its_worker(job)]

    def _has_its_worker(self, job: Reservation) -> bool:
        """A worker that is younger than the job may replace one that died holding it. A restart
        settles that, since only the busy ones stay."""
        retry_after = self._facts.leader.settings.connections[job.place[0]].retry_after or 60
        since, starts = job.expires - retry_after, self._starts(job.place)  # in whole seconds
        if self._restarts:
            return any(started < since + 1 for started in starts)
        return all(started < since for started in starts)

    def _starts(self, queue: Queue) -> list[float]:
        """Of each of its workers."""
        return [
            worker.process.started
            for site, duties in ((it, it.duties) for it in self._facts.sites)
            for worker in site.workers
            if not worker.gated and queue[1] in map(untagged, duties.get(worker.kind, ()))
        ]

    def _worth_waiting(self, seen: Iterable[Reservation]) -> bool:
        """A worker may take one more job as the hold begins. More means that it is not heeded."""
        jobs = Counter(job.place for job in seen)
        return (
            self.seconds < self._fleet.playbook.queue.drain_timeout
            and jobs.keys() < self._served
            and all(count <= 2 * self._workers[queue] for queue, count in jobs.items())
        )

    def _heeded(self) -> bool:
        return can_hold_some(self._facts) and not any(
            any(map(site.is_stale, site.workers))
            or (self._restarts and ignores_restart(site.settings))
            for site in self._facts.sites
        )


def may_finish(connection: str, queue: str, let_finish: Sequence[str]) -> bool:
    named = {untagged(it.removeprefix(f"{connection}:")) for it in let_finish}
    return bool(named & {untagged(queue), EVERY_QUEUE})

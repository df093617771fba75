"""Before the window, pausing only the queues with a long job, so that the others go on meanwhile.

It only shortens the drain, which proves what it must on its own. So any doubt ends the wait.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from deploykit.agent import steps
from deploykit.agent.steps import Step, ask_store
from deploykit.app.client import ProbeError
from deploykit.app.question import Answer
from deploykit.app.questions import about_pauses, about_queues
from deploykit.app.questions.about_queues import LongJob
from deploykit.events import Progress, step
from deploykit.facts import untagged
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.playbook import EVERY_QUEUE

LONG_SECONDS = 0.25
PAUSE_SECONDS = 3  # each look renews it, so it soon lapses if we die

Queue = tuple[str, str]  # the connection, and the queue as the workers spell it


class LongJobWait:
    def __init__(self, fleet: Fleet, facts: FleetFacts, let_finish: Sequence[str]) -> None:
        self._fleet, self._store = fleet, facts.leader.store
        self._agent = facts.leader.host.agent
        self._workers: Counter[Queue] = Counter()
        self._youngest: dict[Queue, float] = defaultdict(float)
        for site in facts.sites:
            for worker in site.workers:
                for name in worker.queues(site.settings):
                    queue = worker.connection(site.settings), name
                    self._workers[queue] += 1
                    self._youngest[queue] = max(self._youngest[queue], worker.process.started)
        on_redis = {it.name for it in facts.in_use if it.redis}
        # Balancing is suspended only in the window, so a paused queue's backlog would end a job.
        balanced = any(pool.moves_workers() for site in facts.sites for pool in site.pools)
        helps = len(self._workers) > 1 and _heeded(facts) and not balanced
        self._watched = [
            queue
            for queue in (self._workers if helps else ())
            if queue[0] in on_redis and not may_finish(*queue, let_finish)
        ]
        self._pause: dict[str, Any] = {}
        self.seconds = 0.0
        self._first_look = self._look() if self._watched else None

    def wait(self, token: str) -> None:
        if not (self._first_look and (running := self._long_jobs(self._first_look))):
            return
        started, seen = time.monotonic(), set(running)
        with step(self._fleet.emit, "wait") as waiting:
            while running and self._worth_waiting(seen):
                slow = sorted({job.on for job in seen})
                names = ", ".join(f"{connection}:{queue}" for connection, queue in slow)
                waiting.detail = f"for long jobs on {names}, while the other queues went on"
                self._fleet.emit(Progress(f"only {names} paused, until its running jobs end"))
                self._pause = {"queues": slow, "token": token, "seconds": PAUSE_SECONDS}
                seen.update(running := self._long_jobs(self._look()))
                self.seconds = time.monotonic() - started

    def renew(self) -> list[Step]:
        return (
            [steps.attempt(ask_store(about_pauses.pause_queues(**self._pause)))]
            if self._pause
            else []
        )

    def end(self) -> None:
        """For after the drain. A worker reads the pause of all queues and that of its own one
        after the other, so it could miss both if the one ended as the other began."""
        if pause := self._pause:
            self._agent.send(
                steps.attempt(ask_store(about_pauses.resume_queues(**pause))), ordered=True
            )
            self._pause = {}

    def _look(self) -> Answer[list[LongJob]]:
        pause = {"pause": self._pause} if self._pause else {}
        return self._store.ask(about_queues.reservations(self._watched, LONG_SECONDS, **pause))

    def _long_jobs(self, look: Answer[list[LongJob]]) -> list[LongJob]:
        """A worker younger than a reservation may replace one that died holding it."""
        with suppress(ProbeError):
            return [job for job in look.result() if self._youngest[job.on] < job.since]
        return []

    def _worth_waiting(self, seen: set[LongJob]) -> bool:
        """A worker may take one more job as the pause begins. More means that it is not heeded."""
        jobs = Counter(job.on for job in seen)
        return (
            self.seconds < self._fleet.playbook.queue.drain_timeout
            and jobs.keys() < self._workers.keys()
            and all(count <= 2 * self._workers[queue] for queue, count in jobs.items())
        )


def may_finish(connection: str, queue: str, let_finish: Sequence[str]) -> bool:
    named = {untagged(it.removeprefix(f"{connection}:")) for it in let_finish}
    return bool(named & {untagged(queue), EVERY_QUEUE})


def _heeded(facts: FleetFacts) -> bool:
    return all(
        site.settings.takes_our_pause
        and not site.settings.pops_itself
        and not any(map(site.is_stale, site.workers))
        for site in facts.sites
    )

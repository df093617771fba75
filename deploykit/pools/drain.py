"""The drain: waiting until no pool is busy, and then for the jobs that others may be running."""

import time
from collections.abc import Callable

import msgspec

from deploykit.agent.client import Reply
from deploykit.agent.steps import Step
from deploykit.app.questions.about_queues import Look
from deploykit.errors import Abandoned
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.pool import Stakes, WorkerPool
from deploykit.fleet.site import Site
from deploykit.pools.long_jobs import LongJobWait
from deploykit.pools.unseen import Unseen
from deploykit.pools.waiting import wait_while

_ROUNDS_APART = 0.02  # a round with a worker to wait for takes longer by itself


class Drain:
    def __init__(self, fleet: Fleet, facts: FleetFacts, stakes: Stakes) -> None:
        self.fleet, self.facts, self.stakes = fleet, facts, stakes
        self.long_jobs = LongJobWait(fleet, facts, stakes.let_finish)
        self.unseen = Unseen(fleet, facts, stakes)
        self._looks: dict[Site, Look] = {}  # of the last round; none if a host could not look
        self._advice = ""

    def run(self, hold: Callable[[Site], list[Step]]) -> str:
        """Gives what is then known of running jobs."""
        timeout = self.fleet.playbook.queue.drain_timeout
        deadline = time.monotonic() + timeout - self.long_jobs.seconds
        self.long_jobs.seconds = 0
        try:
            wait_while(
                lambda: self._round(hold),
                emit=self.fleet.emit,
                deadline=deadline,
                every=_ROUNDS_APART,
                timed_out=self._timed_out,
            )
            self.unseen.wait(list(self._looks.values()), deadline)
        finally:
            self.long_jobs.end()
        finishing = sum(len(site.roster.finishing) for site in self.facts.sites)
        return f"{finishing} left to finish" if finishing else self.unseen.describe()

    def _round(self, hold: Callable[[Site], list[Step]]) -> str:
        """Each asserts the hold anew, so a flushed cache or a late worker changes nothing."""
        sites = self.facts.sites
        replies = {site: self._send_round(site, hold(site)) for site in sites}
        looks = {site: _take_in(site, *reply.result()) for site, reply in replies.items()}
        self._looks = {site: it for site, it in looks.items() if it} if all(looks.values()) else {}
        return self._still_busy() or ("" if self._looks else "a locked jobs table")

    def _send_round(self, site: Site, hold: list[Step]) -> Reply:
        return site.host.agent.send(
            site.processes.step(),
            *hold,  # first, so that it holds the replacement of every worker that exits
            *(step for pool in site.pools for step in pool.ask_to_exit(self.stakes)),
            site.processes.step(),
            self.unseen.look(),
            ordered=True,
        )

    def _still_busy(self) -> str:
        """Names the busy processes of the first kind of pool that has any."""
        reserved = next((look.reserved for look in self._looks.values()), ())
        let_finish = self.fleet.playbook.queue.let_finish
        alike: tuple[WorkerPool, ...]
        for alike in zip(*(site.pools for site in self.facts.sites), strict=True):
            busy = [
                (pool.site, process)
                for pool in alike
                for process in pool.busy(self.stakes, self._looks.get(pool.site))
            ]
            if busy:
                self._advice = alike[0].advice(busy, self.stakes, let_finish)
                return alike[0].describe(busy, reserved)
        self._advice = ""
        return ""

    def _timed_out(self, what: str) -> Abandoned:
        playbook = self.fleet.playbook
        fix = f"Let it finish, or raise `drain_timeout` in {playbook.file}. {self._advice}"
        return Abandoned(
            f"The drain was still waiting after {playbook.queue.drain_timeout:g} s for {what}.",
            fix=fix.strip(),
        )


def _take_in(site: Site, before: object, *results: object) -> Look | None:
    """The results of a round: the processes before and after it, and then the queues."""
    *_, after, queues = results
    site.processes.saw(before)
    site.roster.expect(site.processes)
    for pool in site.pools:
        pool.has_asked()
    site.processes.saw(after)
    site.processes.place_strangers()
    for fault in site.processes.strangers():  # it has started since preflight
        raise Abandoned(fault.cause, fix=fault.fix)
    site.roster.expect(site.processes)
    return None if queues is None else msgspec.convert(queues, Look)

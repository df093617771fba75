"""Writing each host's plan for the watch, from what was failing before the switch."""

import time
from collections.abc import Iterable, Mapping

from deploykit.agent import steps
from deploykit.agent.gate import Gate
from deploykit.agent.steps import CANDIDATE
from deploykit.agent.watch import WatchPlan
from deploykit.app.questions import about_watch
from deploykit.backlog.copying import COPYING
from deploykit.facts import Settings
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.holds import new_hold
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.playbook import Queue
from deploykit.queues.stores import is_movable
from deploykit.rollout.watching import rules

_NEXT_JOBS, _PAST_FAILURES, _RETRIED_JOBS = 10_000, 1000, 200  # how many are looked at


class WatchPlanner:
    """Its questions are on their way from the start, and a host that fails one excuses less."""

    def __init__(
        self,
        facts: FleetFacts,
        actor: Actor,
        limits: Queue,
        exempt: Iterable[str],
        renamed: Mapping[str, str] = {},
    ) -> None:
        self._facts, self._actor, self._limits = facts, actor, limits
        self._exempt, self._renamed = list(exempt), renamed
        self.seconds = limits.watch
        self.stamp = int(time.time()) + 1  # of the jobs that it parks; never that of the audit's
        leader = facts.leader
        queues = {it for site in facts.sites for it in _queues(site, leader.settings)}
        readable = sorted(it for it in queues if is_movable(leader.settings.connections[it[0]]))
        self._failures = leader.ask(about_watch.recent_failures(rules.TODAY, _PAST_FAILURES))
        self._retried = leader.ask(about_watch.retried_classes(readable, _RETRIED_JOBS))

    @property
    def keeps_failed_jobs(self) -> bool:
        return bool(self._failures.error) or self._failures.value is not None

    def plan(self, site: Site, gate: Gate) -> WatchPlan:
        park = steps.ask(CANDIDATE, about_watch.park_classes(self.stamp, COPYING))
        hold = new_hold(
            self._actor,
            "failing",
            site.name,
            "Jobs of the live release keep failing, and could not be parked.",
            "Deploy a fix, or run `deploykit rollback`.",
        )
        return WatchPlan(
            gate=gate,
            rules=rules.for_hosts(
                exempt=self._exempt,
                failures=self._failures.value or (),
                retried=self._retried.value or {},
                renamed=self._renamed,
            ),
            users=sorted({it.process.user[0] for it in site.workers if it.process.user}),
            seconds=self.seconds + site.slowness,
            find_waiting=self._find_waiting(site),
            move_aside=steps.persist(park, True, seconds=min(self._limits.lease / 3, 2)),
            if_jobs_stay=[hold.leave(site.host.paths)],
        )

    def _find_waiting(self, site: Site) -> steps.Step:
        settings = self._facts.new_settings[site]
        queues = sorted(_queues(site, settings))
        if not all(is_movable(settings.connections[name]) for name, _ in queues):
            return steps.or_none()
        return steps.or_none(steps.ask(CANDIDATE, about_watch.waiting_classes(queues, _NEXT_JOBS)))


def _queues(site: Site, settings: Settings) -> set[tuple[str, str]]:
    """Those that its workers serve."""
    return {
        (connection.name, queue)
        for (name, _), queues in site.duties.items()
        if (connection := settings.worked(name or settings.default_connection))
        for queue in queues
    }

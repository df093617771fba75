"""The window of a guard: opened as a deploy's is, and then left to another tool."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from deploykit.agent import steps
from deploykit.agent.guard import GuardPlan, detach, processes_of
from deploykit.agent.plans import Phase, Plan
from deploykit.agent.steps import CANDIDATE, Step, Steps, ask_store
from deploykit.app.questions import about_pauses
from deploykit.errors import HostLost, Refused
from deploykit.events import step
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet, in_parallel
from deploykit.fleet.pauses import KEEPER, OperatorPauses
from deploykit.fleet.pool import Stakes
from deploykit.fleet.records import Actor, note, note_once
from deploykit.fleet.site import Site
from deploykit.layouts.checkout import commit_on
from deploykit.pools.drain import Drain
from deploykit.pools.waking import WAKE_SUPERVISOR, let_workers_come_of_age, unblock
from deploykit.releases.replies import script
from deploykit.rollout.planning import holding_plan, pool_steps, token
from deploykit.rollout.watching.planning import WatchPlanner
from deploykit.rollout.watching.watch import Watch
from deploykit.rollout.window import Window
from deploykit.workers.table import worker_pattern

_RESPAWN_SECONDS = 5
_HIDE_FROM_GIT = """echo '*' > "$state/.gitignore"\n"""  # or `git clean` would take our lock


class Hold:
    def __init__(
        self,
        fleet: Fleet,
        actor: Actor,
        facts: FleetFacts,
        stakes: Stakes,
        tidy: Callable[[Site], Steps],
        allow: Sequence[str],
    ) -> None:
        self.fleet, self.actor, self.sites = fleet, actor, facts.sites
        self.pauses = OperatorPauses(facts.leader, token(actor))
        self.plans: dict[Site, GuardPlan] = {}
        self.opened: float | None = None
        self.watch: Watch | None = None
        self._facts, self._allow = facts, allow
        self._drain, self._tidy = Drain(fleet, facts, stakes), tidy
        self.unseen = self._drain.unseen

    def open(self, audit: Callable[[], None]) -> None:
        """Returns with the queues drained and held. Should we die, the hosts hold them for half a
        lease more, and then watch for a switch that the tool may yet make."""
        limits = self.fleet.playbook.queue
        watching = (
            WatchPlanner(self._facts, self.actor, limits, self._allow) if limits.watch else None
        )
        self.unseen.find_queues()
        let_workers_come_of_age(self.fleet, self.sites)
        for site in self.sites:
            site.roster.note_launchers(site.processes)
        crews = {site: sum(not w.short_lived for w in site.workers) for site in self.sites}
        plans = {site: self._plan(site) for site in self.sites}
        gates = {site: plan.gate for site, plan in plans.items()}
        self.watch = Watch(self.fleet.emit, watching, gates) if watching else None
        window = Window(self.fleet, plans, self._drain)
        with window.held():
            self.opened = time.monotonic()
            window.drain()
            in_parallel(lambda site: _await_crew(site, crews[site]), self.sites)
            audit()
            self.plans = {site: self._guard(site, plan) for site, plan in window.plans.items()}
            for reply in [site.host.agent.send(*self._hand_over(site)) for site in self.sites]:
                reply.result()

    def close(self, *, failed: bool, may_go_on: bool) -> dict[Site, Any]:
        """Lets the queues flow. Gives what `settle` found, for each host that still answers."""

        def close_on(site: Site) -> Any:
            plan = self.plans[site]
            after = self.farewell(site, watch=may_go_on)
            *_, settled, _, _ = site.host.agent.send(
                *([plan.linger(0.5)] if failed else []),  # it may have left a migration running
                plan.settle(),
                plan.let_go(),
                steps.when_alone(*after),
                ordered=True,
            ).result()
            return settled

        found = {}

        def unless_lost(site: Site) -> None:
            with suppress(HostLost):
                found[site] = close_on(site)

        with step(self.fleet.emit, "resume"):
            self.unseen.watch()
            with suppress(Refused):  # they are read again, once the queues flow
                self.pauses.now()  # the tool's last act may have been a flush
            in_parallel(unless_lost, self.sites)
        if self.watch:
            self.watch.start()
        return found

    def farewell(self, site: Site, *, watch: bool) -> list[Step]:
        """What a host does last, once it has let go."""
        plan = self.plans[site]
        jobs = [plan.jobs.alone()] if plan.jobs else []
        return [*jobs, *plan.plan.on_end, *([detach(), plan.await_switches()] if watch else [])]

    def _hand_over(self, site: Site) -> list[Step]:
        plan, paths = self.plans[site], site.host.paths
        alone = [detach(), plan.linger(plan.plan.lease / 2), plan.settle(), plan.let_go()]
        hide = steps.run(script(_HIDE_FROM_GIT, state=paths.state))
        return [
            *([hide] if paths.in_place else []),
            *([plan.jobs.prepare()] if plan.jobs else []),
            *pool_steps(self.fleet, site, self.actor, Phase.RESUME),
            steps.when_alone(*alone, *self.farewell(site, watch=True)),
            *plan.hand_over(),
        ]

    def _plan(self, site: Site) -> Plan:
        paths, actor = site.host.paths, self.actor
        releases = [str(site.live), *site.releases_in_use]
        held = holding_plan(self.fleet, site, actor, releases, self._drain.stakes)
        last_words = [*self.pauses.last_look(site.host.agent), ask_store(about_pauses.announce())]
        return replace(
            held,
            phases={**held.phases, Phase.BEGIN: [note(paths, actor, state="held")]},
            on_abandon=pool_steps(self.fleet, site, actor, Phase.RESUME),
            on_end=[
                steps.stop(KEEPER),
                steps.within(held.lease / 8, *last_words),
                note_once(paths, actor, "outcome", outcome="unattended"),
                *self._tidy(site),
            ],
        )

    def _guard(self, site: Site, plan: Plan) -> GuardPlan:
        root, ours = site.host.survey.root, {process.pid for process in site.processes.running}
        replacements = pool_steps(self.fleet, site, self.actor, Phase.REPLACE)
        return GuardPlan(
            plan=plan,
            candidate=CANDIDATE,
            commit=commit_on(site.host) if site.host.paths.in_place else None,
            workers=processes_of(
                root,
                worker_pattern(site.processes.commands),
                blind=site.processes.relative,
                but=[process.pid for process in site.processes.rows if process.pid not in ours],
            ),
            migrations=processes_of(root, worker_pattern(r"migrate(?::\w+)?")),
            alone=len(self.sites) == 1,
            drain_timeout=self.fleet.playbook.queue.drain_timeout,
            unblock=list(unblock(site, site.workers)),
            replace=[once["step"] for once in replacements],  # a late switch needs it again
            jobs=self.watch.plans[site] if self.watch else None,
        )


def _await_crew(site: Site, count: int) -> None:
    """A checkout's gate is taken away for git, so the new workers have to be in it by then."""
    deadline = time.monotonic() + site.roster.restart_delay + _RESPAWN_SECONDS
    while site.host.paths.in_place and sum(worker.gated for worker in site.workers) < count:
        if time.monotonic() > deadline:
            return
        time.sleep(0.02)
        site.processes.look_again(WAKE_SUPERVISOR)

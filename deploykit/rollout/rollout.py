"""All that one attempt to take a release live works with."""

from collections.abc import Callable

from deploykit.backlog.queue_rewrite import QueueRewrite
from deploykit.backlog.rename_history import RenameHistory
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import at_once
from deploykit.fleet.pauses import OperatorPauses
from deploykit.fleet.pool import Stakes
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.layouts.kinds import layout_of
from deploykit.pools.drain import Drain
from deploykit.queues.stores import rewritable
from deploykit.releases.paths import Release
from deploykit.rollout.commit_home import create_record
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.planning import Planner, holding_plan
from deploykit.rollout.preflight import Cleared
from deploykit.rollout.watching.planning import WatchPlanner
from deploykit.rollout.watching.watch import Watch
from deploykit.rollout.window import Window


class Rollout:
    def __init__(
        self,
        actor: Actor,
        release: Release,
        cleared: Cleared,
        hooks: HookRunner,
        pauses: OperatorPauses,
        renamed: RenameHistory,
        leaves: Callable[[Site], SafetyHold] | None = None,  # a hold that outlasts the switch
    ) -> None:
        self.actor, self.release, self.hooks, self.pauses = actor, release, hooks, pauses
        self.renamed, self.leaves = renamed, leaves
        self.backlog, self.migrations, self._hazards = cleared
        self.fleet, self.facts = self.backlog.fleet, self.backlog.facts
        self.sites, self.layout = self.facts.sites, layout_of(self.fleet)
        self.rewrite = QueueRewrite(
            self.fleet,
            self.sites,
            rewritable(self.facts.readers, self.facts.leader.settings),
            self.backlog.auditor.rewriter,
            release.name,
            actor,
            renamed.mark,
            some_are_dead=bool(self.backlog.parking.way.dead),
        )
        self.pruning = self.layout.pruning() if actor.action == "deploy" else None
        self.window: Window | None = None
        self.watch: Watch | None = None
        self.planner: Planner

    @property
    def let_finish(self) -> tuple[str, ...]:
        all_must_end = self.migrations.in_window or self.backlog.silent
        return () if all_must_end else self.fleet.playbook.queue.let_finish

    def open_window(self) -> Window:
        """Plans it. Nothing is held yet."""
        fleet, facts, backlog = self.fleet, self.facts, self.backlog
        stakes = Stakes(
            migration=self.migrations.in_window,
            rewrites=self.rewrite.journaled if self.rewrite else None,
            let_finish=self.let_finish,
            dead=backlog.parking.way.dead,
            hazards=self._hazards,
        )
        drain = Drain(fleet, facts, stakes)
        drain.long_jobs.look_ahead()
        watching = self._begin_watch_plans()
        home, pauses, _ = at_once(
            lambda: create_record(facts, self.actor.id), self.pauses.now, drain.unseen.find_queues
        )
        for site in self.sites:
            site.roster.note_launchers(site.processes)
        held = {
            site: holding_plan(
                fleet, site, self.actor, [*site.releases_in_use, self.release.name], stakes
            )
            for site in self.sites
        }
        gates = {site: plan.gate for site, plan in held.items()}
        self.watch = Watch(fleet.emit, watching, gates) if watching else None
        self.planner = Planner(
            actor=self.actor,
            release=self.release,
            layout=self.layout,
            hooks=self.hooks,
            backlog=backlog,
            rewrite=self.rewrite,
            migrations=self.migrations,
            keeper=self.pauses,
            pauses=pauses,
            home=home,
            stakes=stakes,
            leaves=self.leaves,
            watches=self.watch.plans if self.watch else {},
        )
        plans = {site: self.planner.plan(site, plan) for site, plan in held.items()}
        self.window = Window(fleet, plans, drain)
        return self.window

    @property
    def may_roll_back(self) -> bool:
        """Whether the release that was live would work as it did."""
        sound = all(site.works and not site.holds for site in self.sites)
        alike = len({site.live for site in self.sites}) == 1
        return self.actor.action == "deploy" and sound and alike and not self.migrations.started

    def _begin_watch_plans(self) -> WatchPlanner | None:
        """An automatic rollback is not watched. It is the last resort."""
        limits, renamed = self.fleet.playbook.queue, self.backlog.auditor.rewriter.names.classes
        if not limits.watch or self.hooks.after_failure:
            return None
        stragglers = renamed.keys() - renamed.values()
        exempt = [*self.backlog.allow, *stragglers]  # those are queued again, renamed
        return WatchPlanner(self.facts, self.actor, limits, exempt, renamed)

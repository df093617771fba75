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
from deploykit.rollout.planning import Planner
from deploykit.rollout.preflight import Cleared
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
        self.planner: Planner

    def open_window(self) -> Window:
        """Plans it. Nothing is held yet."""
        fleet, facts, backlog = self.fleet, self.facts, self.backlog
        all_must_end = self.migrations.in_window or backlog.silent
        stakes = Stakes(
            migration=self.migrations.in_window,
            rewrites=self.rewrite.journaled if self.rewrite else None,
            let_finish=() if all_must_end else fleet.playbook.queue.let_finish,
            dead=backlog.parking.way.dead,
            hazards=self._hazards,
        )
        drain = Drain(fleet, facts, stakes)
        home, pauses, _ = at_once(
            lambda: create_record(facts, self.actor.id), self.pauses.now, drain.unseen.find_queues
        )
        for site in self.sites:
            site.roster.note_launchers(site.processes)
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
        )
        self.window = Window(fleet, {site: self.planner.plan(site) for site in self.sites}, drain)
        return self.window

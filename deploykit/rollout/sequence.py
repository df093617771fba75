"""The sequence that deploy, rollback and recover share: from an audited release to a live one."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

from deploykit.agent import steps
from deploykit.agent.steps import ask_store
from deploykit.backlog.queue_rewrite import QueueRewrite
from deploykit.backlog.rename_history import RenameHistory
from deploykit.backlog.stragglers import put_right
from deploykit.errors import HostLost
from deploykit.events import HostOutcome, Notice, Outcome, step
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import at_once
from deploykit.fleet.pauses import OperatorPauses, describe
from deploykit.fleet.records import Actor, note
from deploykit.fleet.site import Site
from deploykit.layouts.checkout import is_in_place
from deploykit.layouts.prune import Pruning
from deploykit.pools.drain import Drain
from deploykit.pools.unseen import Stakes
from deploykit.pools.waking import let_workers_come_of_age
from deploykit.queues.reader import rewritable
from deploykit.releases.paths import Release
from deploykit.rollout import verify
from deploykit.rollout.checks.stranding import require_still_served
from deploykit.rollout.clearing import wait_for_clear
from deploykit.rollout.commit_home import create_record
from deploykit.rollout.dry_run import plan_in_words
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.planning import Planner
from deploykit.rollout.rehearsal import Rehearsal
from deploykit.rollout.safety import for_jobs_at_risk
from deploykit.rollout.window import Window
from deploykit.spelling import workers_in_sight
from deploykit.transport import in_thread


class Rollout:
    def __init__(
        self,
        actor: Actor,
        release: Release,
        rehearsal: Rehearsal,
        hooks: HookRunner,
        pauses: OperatorPauses,
        renamed: RenameHistory,
        leaves: Callable[[Site], SafetyHold] | None = None,  # a hold that outlasts the switch
    ) -> None:
        self.actor, self.release, self.rehearsal = actor, release, rehearsal
        self.hooks, self.pauses = hooks, pauses
        self.fleet, self.sites = rehearsal.fleet, rehearsal.facts.sites
        self.migrations, self.parking = rehearsal.migrations, rehearsal.parking
        self.renaming = QueueRewrite(
            self.fleet,
            self.sites,
            rewritable(rehearsal.facts.readers),
            rehearsal.auditor.rewriter,
            release.name,
            actor,
            renamed.mark,
            some_are_dead=bool(self.parking.way.dead),
        )
        self._stamp, self._leaves = renamed.stamp, leaves
        self.pruning = Pruning(self.fleet)
        self.window: Window | None = None

    def run(self) -> Outcome:
        wait_for_clear(self.rehearsal, self.pauses)
        self.hooks.run("before_pause")
        self.renaming.prepare(self.rehearsal.allow)
        if self.migrations.before_window:
            self._migrate_unpaused()
        let_workers_come_of_age(self.fleet, self.sites)

        planner, window = self._plan()
        with window.held():
            window.drain()
            if not (self.migrations.in_window or self.hooks.at("before_switch")):
                window.prepare()
            self.rehearsal.audit_held()  # jobs kept arriving meanwhile
            if self.migrations.in_window:
                self._run_hooks_in(window, "before_migrate")
                self._migrate(window)
            self._run_hooks_in(window, "before_switch")
            self._switch(window)  # from here the hosts finish even if we die

        with window.going_on():
            self.parking.account()
        with window.going_on():
            if self.migrations.started and self.migrations.outcome.judgement.harms:
                window.drainer.unseen.require_none_beside(self.migrations.outcome.cause)
        hosts = self._verify(planner, window)
        unseen = window.drainer.unseen.account()
        window.require_no_failure(meant=list(map(self._leaves, self.sites)) if self._leaves else ())
        return Outcome(
            action=self.actor.action,
            release=self.release.name,
            commit=self.release.commit,
            hosts=hosts,
            held=window.seconds,
            parked=self.parking.parked,
            unseen=unseen,
        )

    def dry_run(self) -> Outcome:
        plan = tuple(plan_in_words(self.rehearsal, self.hooks, self.pauses, self.renaming))
        return Outcome(
            action=self.actor.action, dry_run=True, commit=self.release.commit, plan=plan
        )

    def _plan(self) -> tuple[Planner, Window]:
        fleet, facts = self.fleet, self.rehearsal.facts
        all_must_end = self.migrations.in_window or self.rehearsal.silent
        stakes = Stakes(
            migration=self.migrations.in_window,
            rewrites=self.renaming.journaled if self.renaming else None,
            let_finish=() if all_must_end else fleet.playbook.queue.let_finish,
            dead=self.parking.way.dead,
        )
        drain = Drain(fleet, facts, self.rehearsal.hazards, stakes)
        home, pauses, _ = at_once(
            lambda: create_record(facts, self.actor.id), self.pauses.now, drain.unseen.find_queues
        )
        for site in self.sites:
            site.remember_who_runs()
        planner = Planner(
            fleet,
            self.actor,
            self.release,
            self.hooks,
            facts,
            self.pauses,
            pauses,
            home,
            self.parking,
            self.renaming,
            stakes,
            self.rehearsal.leftovers,
            self.migrations,
            self._leaves,
        )
        self.window = Window(fleet, {site: planner.plan(site) for site in self.sites}, drain)
        return planner, self.window

    def _run_hooks_in(self, window: Window, point: str) -> None:
        """Hooks take time, and may disturb the hold. Once the schema has changed we go forward."""
        if self.hooks.run(point, despite_lost_hosts=window.migrated) and not window.migrated:
            window.drain()
            self.rehearsal.audit_held()

    def _migrate_unpaused(self) -> None:
        self.hooks.run("before_migrate")
        with step(self.fleet.emit, "migrate"):
            host = self.sites[0].host
            reply = host.agent.send(*self.migrations.steps(), ordered=True, on_line=host.print)
            self.migrations.wait_for(reply)
            self.migrations.succeeded()

    def _migrate(self, window: Window) -> None:
        self.renaming.before_commit()  # the host that migrates may commit without us
        with step(self.fleet.emit, "migrate") as migrating:
            window.migrate(self.migrations)
            migrating.detail = f"{len(self.migrations.pending)} on {self.sites[0].name}"

    def _switch(self, window: Window) -> None:
        for site, workers in window.drainer.finishing.items():
            pids = [worker.pid for worker in workers]
            watch = [steps.every("restart", 0.02, ask_store("keep_restart"))] if pids else []
            noted = note(site.host.paths, self.actor, finishing=pids)
            site.host.agent.send(noted, *watch, ordered=True)
        with window.going_on() if window.migrated else nullcontext():
            self.renaming.before_commit()
        moves_jobs = self.rehearsal.may_have_stragglers or self.renaming or self.parking.marks
        has_hooks = self.hooks.at("reload") or self.hooks.at("after_switch")
        unseen = window.drainer.unseen
        with step(self.fleet.emit, "switch") as switching:
            window.switch(resume=not (moves_jobs or has_hooks or unseen.suspected))
            switching.detail = f"release {self.release.name}"
        with window.going_on():
            unseen.require_no_loss()
        with window.going_on():
            self.renaming.after_switch()
        for point in ("reload", "after_switch"):
            with window.going_on():
                self.hooks.run(point, despite_lost_hosts=True)
        with window.going_on():
            switched = [site for site in self.sites if site not in window.unswitched]
            silent = bool(self.rehearsal.silent)
            self.rehearsal.leftovers.end_before_resume(switched, requests_too=silent)
        if moves_jobs:
            self._move_jobs(window)
        if unseen.suspected:
            with window.going_on():
                window.restart_the_unseen()
        if moves_jobs or has_hooks:
            with window.going_on():
                self.pauses.now()  # a hook or a migration may have flushed them

    def _move_jobs(self, window: Window) -> None:
        """Parks and renames. The workers of a queue on which that fails stay held."""
        rehearsal, parking = self.rehearsal, self.parking
        if rehearsal.may_have_stragglers:
            with window.going_on():
                rehearsal.judge_stragglers()
        with window.going_on() as parked:
            parking.finish()
        with window.going_on() as renamed:
            self.renaming.before_resume(window.unswitched)
        queues = rehearsal.queues_at_risk()
        if parked.ok and renamed.ok and not queues:
            window.jobs_are_seen_to()
            return
        known = renamed.ok and (parked.ok or parking.marks.queues)
        queues |= set(() if parked.ok else parking.marks.queues)
        hold = partial(for_jobs_at_risk, actor=self.actor, park=parking.way.park)
        window.jobs_are_seen_to(partial(hold, queues=queues if known else ()))

    def _verify(self, planner: Planner, window: Window) -> tuple[HostOutcome, ...]:
        fleet, facts, name = self.fleet, self.rehearsal.facts, self.release.name
        sites = [site for site in self.sites if site not in window.unswitched]
        working = [site for site in sites if not window.holds.get(site)]
        runs_commands = bool(self.hooks.at("after_resume") or planner.reload_commands)
        reloads = [(site, site.host.agent.send(*planner.reload(site))) for site in sites]
        with step(fleet.emit, "verify") as verifying:
            reachable = in_thread(verify.require_queues_reachable, facts, sites)
            still_paused = in_thread(self.pauses.now)
            looking_back = in_thread(window.drainer.unseen.look_back)
            prunes = self.actor.action == "deploy" and not is_in_place(fleet)
            prunes_next = prunes and not (runs_commands or fleet.playbook.health_url)
            meanwhile = self.pruning.look if prunes_next else None
            seen = verify.await_workers(fleet, working, name, window.drainer.finishing, meanwhile)
            verifying.detail = f"{workers_in_sight(sum(seen.values()))} on release {name}"
        with window.going_on():
            reachable.result()
        looking_back.result()
        for site, reply in reloads:
            with suppress(HostLost):
                for error in reply.result()[0]:
                    fleet.emit(Notice(f"On {site.name}: a reload failed: {error}"))
        with window.going_on():
            self.hooks.run("after_resume", despite_lost_hosts=True)
        with window.going_on():
            if self.renaming and working:
                put_right(self.renaming, self.rehearsal.auditor, self._stamp)
        if fleet.playbook.health_url:
            with step(fleet.emit, "health"):
                verify.check_health(fleet, sites)
        if runs_commands:  # which may change either
            still_paused = in_thread(self.pauses.now)
            verify.look_at_all(sites)
        with window.going_on():
            require_still_served(fleet, facts)
        with window.going_on():
            self.rehearsal.leftovers.replace(sites)
        with window.going_on():
            if text := describe(still_paused.result()):
                fleet.emit(Notice(text))
        return tuple(HostOutcome(host=s.name, release=name, workers=n) for s, n in seen.items())

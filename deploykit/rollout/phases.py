"""The deployer's work in each phase. `planning.py` has the same phases for a host left alone."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial

from deploykit.agent import steps
from deploykit.agent.plans import AFTER_MIGRATIONS, Phase
from deploykit.agent.steps import ask_store
from deploykit.app.questions import about_pauses
from deploykit.app.questions.about_pauses import Pauses
from deploykit.backlog.stragglers import put_right
from deploykit.backlog.stranding import require_still_served
from deploykit.errors import DeploykitError, HostLost
from deploykit.events import HostOutcome, Notice, Outcome, Watched, step
from deploykit.facts import untagged
from deploykit.fleet.pauses import describe
from deploykit.fleet.records import note
from deploykit.fleet.site import Site, look_at_all
from deploykit.pools.queue_hold import Queue, can_hold_some, served_queues
from deploykit.pools.waking import let_a_worker_boot
from deploykit.rollout import verify
from deploykit.rollout.health import check_health
from deploykit.rollout.hooks import HOOKS
from deploykit.rollout.rollout import Rollout
from deploykit.rollout.safety import for_jobs_at_risk
from deploykit.rollout.watching.watch import JobsFail
from deploykit.rollout.window import Window
from deploykit.spelling import workers_in_sight
from deploykit.transport import in_thread

_MANY_JOBS = 5000  # moving them takes the cores from the workers for longer than one needs to boot


class Phases:
    def __init__(self, rollout: Rollout, window: Window) -> None:
        self.rollout, self.window, self.fleet = rollout, window, rollout.fleet
        self.backlog, self.hooks, self.unseen = (
            rollout.backlog,
            rollout.hooks,
            window.drainer.unseen,
        )
        self._left = deque(AFTER_MIGRATIONS)
        self._workers: dict[Site, int] = {}  # that were seen on the release
        self._still_paused: Future[Pauses]
        self._watched: Watched | None = None

    def advance(self, *, to: Phase) -> None:
        """Does each phase that is left, up to and including that one."""
        work: dict[Phase, Callable[[], None]] = {
            Phase.BEFORE_SWITCH: partial(self._run_hooks_held, "before_switch"),
            Phase.SWITCH: self._switch,
            Phase.REPLACE: lambda: None,  # it has travelled with the switch
            Phase.AFTER_SWITCH: self._after_switch,
            Phase.MOVE_JOBS: self._move_jobs,
            Phase.RESUME: self.window.resume,
            Phase.AFTER_RESUME: self._after_resume,
            Phase.WATCH: self._see_it_work,
            Phase.CONCLUDE: self._conclude,
        }
        while to in self._left:
            work[self._left.popleft()]()

    def audit_held(self) -> None:
        """If the commit is next, what must precede it shares this round trip."""
        if self.rollout.migrations.in_window or self.hooks.at("before_switch"):
            self.backlog.audit_held()
        else:
            self.window.prepare()
            self.backlog.audit_held(meanwhile=self.rollout.rewrite.ask_ahead)

    def migrate(self) -> None:
        migrations = self.rollout.migrations
        self._run_hooks_held("before_migrate")
        self.rollout.rewrite.before_commit()  # the host that migrates may commit without us
        with step(self.fleet.emit, "migrate") as migrating:
            self.window.migrate(migrations)
            migrating.detail = f"{len(migrations.pending)} on {self.rollout.facts.leader.name}"

    def outcome(self) -> Outcome:
        """Raises if anything has failed since the commit."""
        rollout, name, unseen = self.rollout, self.rollout.release.name, self.unseen.account()
        meant = list(map(rollout.leaves, rollout.sites)) if rollout.leaves else ()
        self.window.require_no_failure(meant=meant)
        seen = self._workers.items()
        return Outcome(
            action=rollout.actor.action,
            release=name,
            commit=rollout.release.commit,
            hosts=tuple(HostOutcome(host=site.name, release=name, workers=n) for site, n in seen),
            held=self.window.seconds,
            parked=self.backlog.parking.parked,
            unseen=unseen,
            watched=self._watched,
        )

    def _run_hooks_held(self, point: str) -> None:
        """Hooks take time, and may disturb the hold. Once the schema has changed we go forward."""
        window = self.window
        if self.hooks.run(point, despite_lost_hosts=window.migrated) and not window.migrated:
            window.drain()
            self.backlog.audit_held()

    def _switch(self) -> None:
        rollout, window = self.rollout, self.window
        for site in rollout.sites:
            pids = [worker.pid for worker in site.roster.finishing]
            watch = steps.every("restart", 0.02, ask_store(about_pauses.keep_restart()))
            noted = note(site.host.paths, rollout.actor, finishing=pids)
            site.host.agent.send(noted, *[watch] * bool(pids), ordered=True)
        with window.going_on() if window.migrated else nullcontext():
            rollout.rewrite.before_commit()
        self._moves_jobs = bool(
            self.backlog.may_have_stragglers or rollout.rewrite or self.backlog.parking.marks
        )
        with step(self.fleet.emit, "switch") as switching:
            window.switch(resume=not (self._moves_jobs or self._has_hooks or self.unseen.suspected))
            switching.detail = f"release {rollout.release.name}"
        with window.going_on():
            self.unseen.require_no_loss()
        with window.going_on():
            rollout.rewrite.after_switch()

    def _after_switch(self) -> None:
        for point in HOOKS[Phase.AFTER_SWITCH]:
            with self.window.going_on():
                self.hooks.run(point, despite_lost_hosts=True)
        with self.window.going_on():
            silent = bool(self.backlog.silent)
            self.backlog.leftovers.end_before_resume(self._switched, requests_too=silent)

    def _move_jobs(self) -> None:
        if self._moves_jobs:
            self._park_and_rename()
        if self.unseen.suspected:
            with self.window.going_on():
                self.window.restart_the_unseen()
        if self._moves_jobs or self._has_hooks:
            with self.window.going_on():
                self.rollout.pauses.now()  # a hook or a migration may have flushed them

    def _park_and_rename(self) -> None:
        """The workers of a queue on which that fails stay held."""
        backlog, parking, window = self.backlog, self.backlog.parking, self.window
        if backlog.may_have_stragglers:
            with window.going_on():
                backlog.judge_stragglers()
        with suppress(DeploykitError):  # what follows meets it again, with every queue still held
            self._let_other_queues_go()
        with window.going_on() as parked:
            parking.finish()
        with window.going_on() as renamed:
            self.rollout.rewrite.before_resume(window.unswitched)
        queues = backlog.queues_at_risk()
        if parked.ok and renamed.ok and not queues:
            window.jobs_are_seen_to()
            return
        known = renamed.ok and (parked.ok or parking.marks.queues)
        queues |= set(() if parked.ok else parking.marks.queues)
        hold = partial(for_jobs_at_risk, actor=self.rollout.actor, park=parking.way.park)
        window.jobs_are_seen_to(partial(hold, queues=queues if known else ()))

    def _let_other_queues_go(self) -> None:
        """Those with no job to park or rename. Any doubt about which they are keeps all held."""
        rollout, window, parking = self.rollout, self.window, self.backlog.parking
        doubt = window.failures or self.unseen.suspected or rollout.rewrite.reuses_names
        if doubt or not can_hold_some(rollout.facts):
            return
        served = {name for _, name in served_queues(rollout.facts)}

        def concerned() -> set[Queue]:
            """Empty if that would be all of them."""
            labels = map(
                rollout.facts.split_label, (*parking.marks.labels, *rollout.rewrite.queues)
            )
            queues = {(connection, untagged(name)) for connection, name in labels}
            return queues if served - {name for _, name in queues} else set()

        if not concerned():
            return
        rollout.rewrite.all_but_jobs(window.unswitched)
        if self._has_hooks or rollout.migrations.started:
            rollout.pauses.now()
        if queues := concerned():
            parking.drop_suspects()
            window.let_others_go(but=queues)
            if parking.marks.count + rollout.rewrite.journaled > _MANY_JOBS:
                let_a_worker_boot(rollout.sites)

    def _after_resume(self) -> None:
        rollout, window, migrations = self.rollout, self.window, self.rollout.migrations
        if rollout.watch:
            rollout.watch.start(may_roll_back=rollout.may_roll_back and not window.unswitched)
        with window.going_on():
            self.backlog.parking.account()
        with window.going_on():
            if migrations.started and migrations.outcome.judgement.harms:
                self.unseen.require_none_beside(migrations.outcome.cause)
        reloads = {
            site: site.host.agent.request(*rollout.planner.reload(site), answer=list[str])
            for site in self._switched
        }
        self._see_workers()
        for site, errors in reloads.items():
            with suppress(HostLost):
                for error in errors.result():
                    self.fleet.emit(Notice(f"On {site.name}: a reload failed: {error}"))
        self._require_jobs_sound()
        with window.going_on():
            self.hooks.run("after_resume", despite_lost_hosts=True)
        with window.going_on():
            if rollout.rewrite and self._working:
                put_right(rollout.rewrite, self.backlog.auditor, rollout.renamed.stamp)

    def _see_workers(self) -> None:
        rollout, name = self.rollout, self.rollout.release.name
        with step(self.fleet.emit, "verify") as verifying:
            reachable = in_thread(verify.require_queues_reachable, rollout.facts, self._switched)
            self._still_paused = in_thread(rollout.pauses.now)
            looking_back = in_thread(self.unseen.look_back)
            more_follows = self._runs_commands or self.fleet.playbook.health_url
            meanwhile = rollout.pruning.look if rollout.pruning and not more_follows else None
            self._workers = verify.await_workers(
                self.fleet, self._working, name, meanwhile, rollout.watch
            )
            verifying.detail = f"{workers_in_sight(sum(self._workers.values()))} on release {name}"
        if rollout.watch:
            rollout.watch.count_from_now()
        with self.window.going_on():
            reachable.result()
        looking_back.result()

    def _require_jobs_sound(self) -> None:
        if self.rollout.watch:
            self.rollout.watch.require_sound()

    def _see_it_work(self) -> None:
        fleet, window, watch = self.fleet, self.window, self.rollout.watch
        if fleet.playbook.health_url:
            self._require_jobs_sound()
            with step(fleet.emit, "health"):
                check_health(fleet, self._switched)
        if watch:
            with window.going_on(unless=JobsFail) as watching:
                self._watched = watch.finish()
            if not watching.ok:
                window.look_at_holds()

    def _conclude(self) -> None:
        fleet, window, sites = self.fleet, self.window, self._switched
        if self._runs_commands:  # which may change either
            self._still_paused = in_thread(self.rollout.pauses.now)
            look_at_all(sites)
        with window.going_on():
            require_still_served(fleet, self.rollout.facts)
        with window.going_on():
            self.backlog.leftovers.replace(sites)
        with window.going_on():
            if text := describe(self._still_paused.result()):
                fleet.emit(Notice(text))

    @property
    def _has_hooks(self) -> bool:
        return any(map(self.hooks.at, HOOKS[Phase.AFTER_SWITCH]))

    @property
    def _runs_commands(self) -> bool:
        return bool(self.hooks.at("after_resume") or self.rollout.planner.reload_commands)

    @property
    def _switched(self) -> list[Site]:
        return [site for site in self.rollout.sites if site not in self.window.unswitched]

    @property
    def _working(self) -> list[Site]:
        return [site for site in self._switched if not self.window.holds.get(site)]

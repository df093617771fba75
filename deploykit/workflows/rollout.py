"""The sequence that deploy, rollback and recover share: from a built release to a live one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from deploykit.errors import DeploykitError, HostLost, NeedsAPerson
from deploykit.events import HostOutcome, Notice, Outcome, step
from deploykit.findings import Report
from deploykit.releases.layout import Release
from deploykit.workflows import pauses, preflight, verify
from deploykit.workflows.audit import Audit, require_runnable
from deploykit.workflows.drain import Drain, let_workers_come_of_age
from deploykit.workflows.fleet import Fleet
from deploykit.workflows.hooks import Hooks
from deploykit.workflows.migrations import Migrations, find_pending
from deploykit.workflows.pauses import OperatorPauses
from deploykit.workflows.planning import Planner
from deploykit.workflows.records import Actor, note
from deploykit.workflows.site import Site
from deploykit.workflows.window import Window


@dataclass
class Rollout:
    fleet: Fleet
    actor: Actor
    release: Release
    sites: list[Site]
    hooks: Hooks
    pauses: OperatorPauses
    allow: Sequence[str]
    migrates: bool
    window: Window | None = None
    migrations: Migrations | None = None
    report: Report = field(default_factory=Report)
    troubles: list[NeedsAPerson] = field(default_factory=list)  # those that came after the commit

    def run(self) -> Outcome:
        with self.rehearsed() as (audit, migrations):
            self.hooks.run("before_pause")
            if migrations.before_window:
                self._migrate_unpaused(migrations)

            let_workers_come_of_age(self.fleet, self.sites)
            window = self._plan(migrations)
            with window.held():
                window.drain()
                self._audit(audit)  # jobs kept arriving meanwhile
                if migrations.in_window:
                    self._migrate(window, audit, migrations)
                if self.hooks.run("before_switch"):
                    window.drain()  # a hook may have disturbed the hold
                    if not migrations.in_window:
                        self._audit(audit)
                self._switch(window, audit, migrations)

            return self._see_it_through(window)

    def dry_run(self) -> Outcome:
        with self.rehearsed() as (_, migrations):
            plan = tuple(self._describe(migrations))
            return Outcome(
                action=self.actor.action, dry_run=True, commit=self.release.commit, plan=plan
            )

    @contextmanager
    def rehearsed(self) -> Iterator[tuple[Audit, Migrations]]:
        """Preflight and the full audit: all the slow work, done while the queues flow."""
        fleet, release = self.fleet, self.release
        with ExitStack() as stack:
            with step(fleet.emit, "preflight") as checking:
                self._checked = checked = stack.enter_context(
                    preflight.check(fleet, self.sites, release)
                )
                pending = find_pending(fleet, checked, release) if self.migrates else []
                preflight.require_lasting_database(checked, fleet.playbook.shared, bool(pending))
                self.migrations = Migrations(fleet, checked, release, pending)
                workers = sum(len(site.workers) for site in self.sites)
                checking.detail = f"{workers} workers, {len(pending) or 'no'} pending migrations"
            audit = open_audit(fleet, checked, self.allow)
            self._audit(audit)
            waits = [it.retry_after or 0 for it in checked.in_use if it.redis]
            self._hazards = audit.signal_hazards(min(waits)) if waits and workers else []
            preflight.require_replaceable_workers(self.sites, self._hazards)
            yield audit, self.migrations

    def _audit(self, audit: Audit) -> None:
        with step(self.fleet.emit, "audit") as auditing:
            preflight.require_nothing_stranded(self._checked)
            before, self.report = self.report.jobs, audit.run()
            auditing.detail = f"{self.report.jobs - before} {'more ' if before else ''}jobs read"
            require_runnable(self.report)

    def _plan(self, migrations: Migrations) -> Window:
        fleet, checked = self.fleet, self._checked
        preflight.require_same_queues(checked, self.actor.id)
        for site in self.sites:
            site.remember_who_runs()
        self._planner = Planner(
            fleet, self.actor, self.release, self.hooks, checked, self.pauses.now()
        )
        let_finish = () if migrations.in_window else fleet.playbook.queue.let_finish
        plans = {site: self._planner.plan(site) for site in self.sites}
        self.window = Window(fleet, plans, Drain(fleet, checked, self._hazards, let_finish))
        return self.window

    def _migrate_unpaused(self, migrations: Migrations) -> None:
        self.hooks.run("before_migrate")
        with step(self.fleet.emit, "migrate"):
            host = self._checked.leader.host
            migrations.wait_for(
                host.agent.send(*migrations.steps(), ordered=True, on_line=host.print)
            )

    def _migrate(self, window: Window, audit: Audit, migrations: Migrations) -> None:
        if self.hooks.run("before_migrate"):
            window.drain()
            self._audit(audit)
        with step(self.fleet.emit, "migrate") as migrating:
            window.migrate(migrations)
            migrating.detail = f"{len(migrations.pending)} on {self._checked.leader.name}"

    def _switch(self, window: Window, audit: Audit, migrations: Migrations) -> None:
        stragglers = audit.may_harm_stragglers or migrations.in_window
        more = stragglers or self.hooks.at("reload") or self.hooks.at("after_switch")
        for site, workers in window.drainer.finishing.items():
            pids = [worker.pid for worker in workers]
            site.host.agent.send(note(site.host.layout, self.actor, finishing=pids), ordered=True)
        with step(self.fleet.emit, "switch") as switching:
            window.switch(resume=not more)
            switching.detail = f"release {self.release.name}"
        for point in ("reload", "after_switch"):
            with self._too_late_to_stop():
                if self.hooks.run(point, despite_lost_hosts=True):
                    self.pauses.now()
        if stragglers:
            with self._too_late_to_stop():
                self._judge_stragglers(audit)

    def _judge_stragglers(self, audit: Audit) -> None:
        """The old web code went on queueing jobs between the last audit and the switch."""
        with step(self.fleet.emit, "audit") as auditing:
            before, self.report = self.report.jobs, audit.run()
            auditing.detail = f"{self.report.jobs - before} last-moment jobs read"
        blocking = {it.class_name or "?" for it in self.report.findings if it.blocks()}
        if harmed := ", ".join(sorted(blocking)):
            raise NeedsAPerson(
                "The old release queued jobs in its last moment that this one will harm: "
                f"{harmed}.",
                fix="Deploy the fix that each finding gives, then `php artisan queue:retry` them.",
            )

    def _see_it_through(self, window: Window) -> Outcome:
        fleet, name = self.fleet, self.release.name
        sites = [site for site in self.sites if site not in window.failures]
        reloads = [(site, site.host.agent.send(*self._planner.reload(site))) for site in sites]
        with step(fleet.emit, "verify") as verifying:
            seen = verify.await_workers(fleet, sites, name, window.drainer.finishing)
            verifying.detail = f"{sum(seen.values())} workers on release {name}"
        for site, reply in reloads:
            with suppress(HostLost):
                for error in reply.result()[0]:
                    fleet.emit(Notice(f"On {site.name}: a reload failed: {fleet.mask(error)}"))
        with self._too_late_to_stop():
            self.hooks.run("after_resume", despite_lost_hosts=True)
        if url := fleet.playbook.health_url:
            with step(fleet.emit, "health"):
                verify.check_health(fleet, sites, url)
        verify.report_leftovers(fleet, sites, name)
        if still_paused := pauses.describe(self.pauses.now()):
            fleet.emit(Notice(still_paused))
        if self._checked.readers and not any(site.expected for site in self.sites):
            fleet.emit(Notice("No worker is running on these hosts, so none was restarted."))
        self._require_no_trouble(window)
        hosts = tuple(HostOutcome(host=s.name, release=name, workers=n) for s, n in seen.items())
        return Outcome(
            action=self.actor.action,
            release=name,
            commit=self.release.commit,
            hosts=hosts,
            held=window.seconds,
        )

    def _require_no_trouble(self, window: Window) -> None:
        self.fleet.require_every_host()
        for site, error in window.failures.items():
            raise NeedsAPerson(
                f"{site.name} could not switch: {error}",
                fix="Put that right, then run `deploykit recover`.",
            )
        for trouble in self.troubles:
            raise trouble

    @contextmanager
    def _too_late_to_stop(self) -> Iterator[None]:
        """After the commit a failure is kept for the end, and the sequence goes on."""
        try:
            yield
        except DeploykitError as error:
            self.troubles.append(NeedsAPerson(error.cause, fix=error.fix, output=error.output))

    def _describe(self, migrations: Migrations) -> Iterator[str]:
        def hooks(*points: str) -> Iterator[str]:
            for point in points:
                yield from (f"run the {point} hook `{hook.run}`" for hook in self.hooks.at(point))

        def migrate() -> Iterator[str]:
            yield from hooks("before_migrate")
            yield f"migrate on {self._checked.leader.name}: {', '.join(migrations.pending)}"

        yield from hooks("before_pause")
        yield from migrate() if migrations.before_window else ()
        yield f"pause the queues and wait for {sum(len(s.workers) for s in self.sites)} workers"
        yield from migrate() if migrations.in_window else ()
        yield from hooks("before_switch")
        yield f"switch {', '.join(site.name for site in self.sites)} to {self.release.commit[:10]}"
        yield from hooks("reload", "after_switch")
        yield "resume the queues and see the workers come back"
        yield from hooks("after_resume", "on_success")


def open_audit(fleet: Fleet, checked: preflight.Checked, allow: Sequence[str]) -> Audit:
    leader = checked.leader
    live = None
    if leader.works and leader.live:
        live = leader.host.agent.probe("live", leader.host.layout.release(leader.live))
    return Audit(
        live=live,
        candidate=checked.candidate,
        readers=checked.readers,
        emit=fleet.emit,
        allow=allow,
    )

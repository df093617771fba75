"""Preflight and the full audit: the slow checks, made while the queues still flow."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from deploykit.backlog.audit import Audit
from deploykit.backlog.blocked import require_runnable
from deploykit.backlog.old_code import check_silent_renames, classes_at_risk
from deploykit.backlog.parking import Parking, WayForward
from deploykit.errors import NeedsAPerson
from deploykit.events import Notice, step
from deploykit.findings import Report
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet, at_once, in_parallel
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.layouts.flushes import commands_after_the_build, refuse_flushes
from deploykit.pools.leftovers.replacing import Leftovers
from deploykit.pools.leftovers.sight import Sight
from deploykit.pools.replaceable import require_replaceable_workers
from deploykit.releases.paths import Release
from deploykit.renames.silent import Silent
from deploykit.renames.table import RenameTable
from deploykit.rollout.checks import preflight
from deploykit.rollout.checks.flushing_migrations import refuse_flushing_migrations
from deploykit.rollout.checks.gate_trial import require_working_gate
from deploykit.rollout.checks.redis import require_fit_redis
from deploykit.rollout.checks.stranding import require_nothing_stranded
from deploykit.rollout.migrating.migrations import Migrations, find_pending
from deploykit.spelling import count, workers_in_sight
from deploykit.workers.comeback import census


@dataclass
class Rehearsal:
    fleet: Fleet
    facts: FleetFacts
    migrations: Migrations
    auditor: Audit
    parking: Parking
    action: str
    leftovers: Leftovers
    allow: Sequence[str] = ()
    hazards: Sequence[str] = ()  # reasons why a running job may be missing from `reserved`
    silent: Sequence[Silent] = ()  # renames under which a straggler would run wrong, and not fail
    report: Report = field(default_factory=Report)

    def audit(self) -> None:
        """Judges the jobs that have not been judged yet."""
        with self._reading():
            require_runnable(self.report, self.action)

    def audit_held(self) -> None:
        """The same once the workers are held, which is the last chance to stop."""
        self.leftovers.outwait_commands(held=True)
        self.parking.expect_stragglers()
        self.audit()
        self.parking.require_none_held()

    @property
    def may_have_stragglers(self) -> bool:
        """Whether a job that the old web code queues just before the switch could come to harm."""
        moved = bool(self.facts.moves)
        return self.auditor.may_harm_stragglers or self.migrations.in_window or moved

    def judge_stragglers(self) -> None:
        """Marks those that the release would harm, for `parking.finish`."""
        with self._reading(stragglers=True):
            blocking = {it.class_name or "?" for it in self.report.findings if it.blocks()}
            if harmed := ", ".join(sorted(blocking)):
                raise NeedsAPerson(
                    f"In its last moment the old code queued jobs that the new harms: {harmed}.",
                    fix="Deploy each finding's fix.",
                )

    def queues_at_risk(self) -> set[str]:
        """Those with jobs that the last audit found harmed, and that cannot be parked."""
        return {queue for it in self.report.findings if it.blocks() for queue in it.queues}

    def _mention_renames_in_vain(self) -> None:
        """A misspelt line would otherwise look as if it had been ignored."""
        missing = self.auditor.rewriter.names.in_vain if self.report.blocked else {}
        for old, new in sorted(missing.items())[:5]:
            self.fleet.emit(Notice(f"{old} is not renamed, because this release has no {new}."))

    @contextmanager
    def _reading(self, *, stragglers: bool = False) -> Iterator[None]:
        with step(self.fleet.emit, "audit") as auditing:
            require_nothing_stranded(self.facts)
            before = self.report.jobs
            self.report = self.parking.audit(self.auditor, stragglers=stragglers)
            self._mention_renames_in_vain()
            auditing.detail = (
                f"{count(self.report.jobs - before, 'new job' if before else 'job')} read"
            )
            yield


@contextmanager
def rehearse(
    fleet: Fleet,
    sites: list[Site],
    release: Release,
    *,
    actor: Actor,
    dry_run: bool,
    allow: Sequence[str],
    way: WayForward,
    migrates: bool,
    renames: Sequence[RenameTable] = (),
) -> Iterator[Rehearsal]:
    action = actor.action
    sights = [Sight(it, fleet.playbook, release.name, action == "restart") for it in sites]
    leftovers = Leftovers(fleet, sights)
    with ExitStack() as stack:
        with step(fleet.emit, "preflight") as checking:
            facts = stack.enter_context(preflight.check(fleet, sites, release))
            auditor = open_audit(fleet, facts, allow, renames)  # it boots the live release
            *_, pending = at_once(
                lambda: require_fit_redis(fleet, facts),
                lambda: require_working_gate(sites),
                lambda: _refuse_flushing_hooks(fleet, facts, release),
                lambda: find_pending(fleet, facts, release) if migrates else [],
            )
            refuse_flushing_migrations(fleet.playbook, facts, pending)
            preflight.require_lasting_database(facts, fleet.playbook.shared, bool(pending))
            preflight.require_cache_table(facts, bool(pending))
            workers = sum(census(site.workers).total() for site in sites)
            checking.detail = f"{workers_in_sight(workers)}, {count(len(pending), 'migration')}"
        _mention_missing_workers(fleet, facts)

        migrations = Migrations(fleet, facts, release, pending, actor)
        parking = Parking(fleet, facts, way, dry_run)
        rehearsal = Rehearsal(fleet, facts, migrations, auditor, parking, action, leftovers, allow)
        rehearsal.audit()
        rehearsal.silent = check_silent_renames(fleet, auditor.rewriter, action, allow)
        if facts.retry_after is not None and any(site.workers for site in sites):
            rehearsal.hazards = rehearsal.auditor.signal_hazards(facts.retry_after)
        require_replaceable_workers(facts, rehearsal.hazards)
        if action != "guard":  # whose tool may restart anything
            leftovers.require_replaceable(facts.candidate.settings.reload_commands)
        leftovers.at_risk = classes_at_risk(auditor, rehearsal.silent, allow)
        if not dry_run:
            leftovers.outwait_commands()
        yield rehearsal


def open_audit(
    fleet: Fleet, facts: FleetFacts, allow: Sequence[str], renames: Sequence[RenameTable] = ()
) -> Audit:
    return Audit(
        live=facts.leader.boot_live(),
        candidate=facts.candidate,
        readers=[*facts.readers, *facts.arrivals],
        emit=fleet.emit,
        allow=allow,
        renames=renames,
    )


def _refuse_flushing_hooks(fleet: Fleet, facts: FleetFacts, release: Release) -> None:
    def check(site: Site) -> None:
        folder, known = (
            site.host.paths.folder(release),
            [site.settings, facts.new_settings[site]],
        )
        refuse_flushes(
            site, fleet.playbook, folder, commands_after_the_build(fleet.playbook), known
        )

    in_parallel(check, facts.sites)


def _mention_missing_workers(fleet: Fleet, facts: FleetFacts) -> None:
    if facts.readers and not any(site.workers or site.masters for site in facts.sites):
        fleet.emit(Notice("No worker is in sight on these hosts, so none can be verified."))
        return
    for site in facts.sites:
        now, then = site.kept.total(), site.workers_on_record.total()
        if now < then:
            text = f"{workers_in_sight(now)}, where the last deploy saw {then}."
            fleet.emit(Notice(f"On {site.name}: {text}"))

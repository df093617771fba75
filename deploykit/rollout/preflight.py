"""Preflight and the full audit: the slow checks, made while the queues still flow."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from deploykit.backlog.audit import Audit
from deploykit.backlog.backlog import Backlog
from deploykit.backlog.old_code import check_silent_renames, classes_at_risk
from deploykit.backlog.parking import Parking, WayForward
from deploykit.backlog.skim import Skim
from deploykit.events import Notice, step
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet, at_once, in_parallel
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.layouts.flushes import commands_after_the_build, refuse_flushes
from deploykit.pools.leftovers.replacing import Leftovers
from deploykit.pools.leftovers.sight import Sight
from deploykit.releases.paths import Release
from deploykit.renames.table import RenameTable
from deploykit.rollout.checks import booting, sqlite
from deploykit.rollout.checks.flushing_migrations import refuse_flushing_migrations
from deploykit.rollout.checks.gate_trial import GateTrials
from deploykit.rollout.checks.redis import require_fit_redis
from deploykit.rollout.migrating.migrations import Migrations, find_pending
from deploykit.spelling import count, workers_in_sight
from deploykit.workers.comeback import census


class Cleared(NamedTuple):
    """A release that may go live, as far as can be told before the queues are held."""

    backlog: Backlog
    migrations: Migrations
    hazards: Sequence[str]  # reasons why a running job may be missing from `reserved`


@contextmanager
def preflight(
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
    check_flags: bool = True,  # not where they were given for another run
    skim: Skim | None = None,
) -> Iterator[Cleared]:
    action = actor.action
    trials = GateTrials(sites)
    trials.start()
    sights = [Sight(it, fleet.playbook, release.name, action == "restart") for it in sites]
    leftovers = Leftovers(fleet, sights)
    with ExitStack() as stack:
        with step(fleet.emit, "preflight") as checking:
            facts = stack.enter_context(booting.check(fleet, sites, release))
            auditor = open_audit(fleet, facts, allow, renames, skim)
            *_, pending = at_once(
                lambda: require_fit_redis(fleet, facts),
                trials.require_passed,
                lambda: _refuse_flushing_hooks(fleet, facts, release),
                lambda: sqlite.make_writable(fleet, facts, migrates),
                lambda: find_pending(fleet, facts, release) if migrates else [],
            )
            refuse_flushing_migrations(fleet.playbook, facts, pending)
            sqlite.require_lasting(facts, fleet.playbook.shared, bool(pending))
            booting.require_cache_table(facts, bool(pending))
            workers = sum(census(site.workers).total() for site in sites)
            checking.detail = f"{workers_in_sight(workers)}, {count(len(pending), 'migration')}"
        _mention_missing_workers(fleet, facts)

        migrations = Migrations(fleet, facts, release, pending, actor)
        parking = Parking(fleet, facts, way, dry_run)
        backlog = Backlog(
            fleet, facts, auditor, parking, action, leftovers, allow, migrations.in_window
        )
        backlog.audit(check_flags=check_flags)
        backlog.silent = check_silent_renames(fleet, auditor.rewriter, action, allow)
        hazards: Sequence[str] = ()
        if facts.retry_after is not None and any(site.workers for site in sites):
            hazards = auditor.signal_hazards(facts.retry_after)
        booting.require_replaceable_workers(facts, hazards)
        for site in facts.sites:
            for remark in (it for pool in site.pools for it in pool.remarks()):
                fleet.emit(Notice(f"On {site.name}: {remark}"))
        if action != "guard":  # whose tool may restart anything
            leftovers.require_replaceable(facts.candidate.settings.reload_commands)
        leftovers.at_risk = classes_at_risk(auditor, backlog.silent, allow)
        if not dry_run:
            leftovers.outwait_commands()
        yield Cleared(backlog, migrations, hazards)


def open_audit(
    fleet: Fleet,
    facts: FleetFacts,
    allow: Sequence[str],
    renames: Sequence[RenameTable] = (),
    skim: Skim | None = None,
) -> Audit:
    return Audit(
        live=facts.leader.boot_live(),
        candidate=facts.candidate,
        readers=[*facts.readers, *facts.arrivals],
        emit=fleet.emit,
        allow=allow,
        renames=renames,
        skim=skim,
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
    if facts.readers and not any(site.workers or site.processes.masters for site in facts.sites):
        fleet.emit(Notice("No worker is in sight on these hosts, so none can be verified."))
        return
    for site in facts.sites:
        now, then = site.processes.kept.total(), site.workers_on_record.total()
        if now < then:
            text = f"{workers_in_sight(now)}, where the last deploy saw {then}."
            fleet.emit(Notice(f"On {site.name}: {text}"))

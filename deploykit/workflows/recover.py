"""Recover: read the real state of the hosts, and bring them all to one release."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from deploykit.agent.gate import BACKUP
from deploykit.agent.record import ABANDON, COMMIT, CommitRecord
from deploykit.app.client import ProbeError
from deploykit.backlog.parking import WayForward
from deploykit.backlog.rename_history import for_recovery
from deploykit.backlog.stragglers import finish_renames
from deploykit.errors import NeedsAPerson, Refused
from deploykit.events import Emit, HostOutcome, Notice, Outcome, step
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import in_parallel
from deploykit.fleet.records import RunRecord
from deploykit.fleet.site import Site
from deploykit.layouts.build import rebuild
from deploykit.layouts.kinds import layout_of
from deploykit.playbook import Playbook
from deploykit.pools.leftovers.replacing import left_behind
from deploykit.releases.paths import Release
from deploykit.rollout.candidate import build_ref
from deploykit.rollout.health import Unhealthy, check_health
from deploykit.rollout.migrating.schema import behind_the_holds
from deploykit.rollout.run import Run, start_run
from deploykit.shell import Script
from deploykit.workers.comeback import census


def recover(
    playbook: Playbook,
    *,
    dry_run: bool = False,
    allow: Sequence[str] = (),
    park: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Outcome:
    way = WayForward(park, dead=dead)
    with start_run(
        playbook, "recover", dry_run=dry_run, allow=allow, way=way, skip_hosts=skip_hosts, emit=emit
    ) as run:
        layout, emit = layout_of(run.fleet), run.fleet.emit
        with step(emit, "inspect") as inspecting:
            release = _rightful_release(run)
            found = in_parallel(lambda site: list(_faults(run, site, release)), run.sites)
            faults = [fault for of_a_site in found for fault in of_a_site]
            inspecting.detail = f"release {release.name} should be live"
        renamed = for_recovery(run.sites, release)
        if not faults:
            run.quiet = True
            _require_health(run)
            if not finish_renames(run.fleet, run.sites, run.actor, renamed, dry_run=dry_run):
                emit(Notice("Nothing to do: every host and worker is on that release."))
            return _as_found(run, release)
        plan = (*faults, "replace the workers, with every host on that release")
        if dry_run:
            return Outcome(action="recover", dry_run=True, release=release.name, plan=plan)
        emit(Notice(f"Will {'; '.join(plan)}."))
        if any(layout.has_impostor(site, release) for site in run.sites):
            release = _build_anew(run, release)
        else:
            run.aim_at(release)
            _build_where_missing(run, release)
            layout.refresh(release)
        return run.go_live(
            release, migrates=False, renamed=renamed, check=partial(_require_schema_undone, release)
        )


def _require_health(run: Run) -> None:
    try:
        check_health(run.fleet, run.sites)
    except Unhealthy as fault:
        fault.fix += " To go back, run `deploykit rollback`."
        raise


def _require_schema_undone(release: Release, facts: FleetFacts) -> None:
    for migrated in behind_the_holds(facts, release, mends=False):
        cause = f"{migrated.cause} Release {release.name} may not survive that."
        raise NeedsAPerson(cause, fix=migrated.ways_out)


def _rightful_release(run: Run) -> Release:
    """That of the last deploy that committed or migrated, unless another tool switched since."""
    hosts = run.fleet.hosts
    records = sorted((r for site in run.sites for r in site.records), key=lambda r: r.began)
    migrated = {record.id for record in records if record.migrated and record.state}
    decided = {record.id for record in records if record.verdict}
    for record in reversed(records):
        undecided = record.id not in decided
        if record.verdict == COMMIT or (
            undecided and (record.id in migrated or _was_committed(run, record))
        ):
            if release := layout_of(run.fleet).rightful(record):
                return release
            break
    current = [r for host in hosts for r in host.survey.releases if r.name == host.survey.current]
    if not current:
        raise Refused("No host has a live release.", fix="Run `deploykit deploy`.")
    newest = max(current, key=lambda release: (release.built, release.name))
    return Release(newest.name, newest.commit or "")


def _was_committed(run: Run, record: RunRecord) -> bool:
    """Asks the store about a deploy whose hosts all stopped before they heard the verdict."""
    leader = run.sites[0]
    if not (leader.works and record.connection):
        return False
    stored = CommitRecord(record.id, record.connection, leader.name)
    with suppress(ProbeError):
        ask = stored.read() if run.dry_run else stored.decide(ABANDON, 1)
        return leader.host.agent.send(ask).result() == [COMMIT]
    return False


def _faults(run: Run, site: Site, release: Release) -> Iterator[str]:
    host = site.host
    site.processes.look_again()
    site.processes.place_strangers()
    if not site.workers:  # fewer than before may be on purpose, but none means that they are down
        site.roster.expected = site.workers_on_record
    if differences := list(layout_of(run.fleet).differences(site, release)):
        yield from differences
    elif any(worker.release not in (None, release.name) for worker in site.workers):
        yield f"stop the workers that run old code on {site.name}"
    elif managers := _old_managers(site, release):
        yield f"replace the {managers[0]} that runs old code on {site.name}"
    elif site.holds:
        yield f"end the safety hold on {site.name}, if its cause is gone"
    elif site.roster.expected - site.processes.kept:
        yield f"wait for the workers that are missing on {site.name}"
    elif site.works and (left := left_behind(run.fleet, site, release.name)):
        yield f"replace the old code on {site.name}: {', '.join(left)}"
    elif host.agent.run(Script(f"test -e {BACKUP}", cwd=host.paths.current)).status == 0:
        yield f"remove the gate that was left on {site.name}"


def _old_managers(site: Site, release: Release) -> list[str]:
    old = (it for it in site.processes.masters if it.release not in (None, release.name))
    return [it.manager.title for it in old if it.manager]


def _build_anew(run: Run, release: Release) -> Release:
    if run.fleet.playbook.artifact or not release.commit:
        raise Refused(
            f"The hosts have different code as release {release.name}.",
            fix="Run `deploykit deploy`.",
        )
    return build_ref(run, release.commit)


def _build_where_missing(run: Run, release: Release) -> None:
    layout = layout_of(run.fleet)
    if hosts := [site.host for site in run.sites if layout.must_build(site, release)]:
        with step(run.fleet.emit, "build"):
            rebuild(run.fleet, release, hosts, run.guard_build)


def _as_found(run: Run, release: Release) -> Outcome:
    hosts = tuple(
        HostOutcome(host=site.name, release=site.live, workers=census(site.workers).total())
        for site in run.sites
    )
    return Outcome(
        action="recover",
        dry_run=run.dry_run,
        release=release.name,
        commit=release.commit,
        hosts=hosts,
    )

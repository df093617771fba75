"""Recover: read the real state of the hosts, and bring them all to one release."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from deploykit.agent.gate import BACKUP
from deploykit.agent.record import ABANDON, COMMIT, CommitRecord
from deploykit.errors import NeedsAPerson, Refused
from deploykit.events import Emit, HostOutcome, Notice, Outcome, step
from deploykit.playbook import Playbook
from deploykit.probe.client import ProbeError
from deploykit.releases.layout import Release
from deploykit.shell import Script
from deploykit.workers.comeback import census
from deploykit.workflows.building import in_place
from deploykit.workflows.building.build import rebuild
from deploykit.workflows.building.candidate import build_ref
from deploykit.workflows.checking.preflight import Checked
from deploykit.workflows.hosts.records import Record
from deploykit.workflows.hosts.site import Site
from deploykit.workflows.jobs.parking import WayForward
from deploykit.workflows.jobs.renames import for_recovery
from deploykit.workflows.jobs.stragglers import finish_renames
from deploykit.workflows.leftovers.replacing import left_behind
from deploykit.workflows.rollback import refresh
from deploykit.workflows.switching.schema import behind_the_holds
from deploykit.workflows.switching.session import Session, session
from deploykit.workflows.switching.verify import Unhealthy, check_health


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
    with session(
        playbook, "recover", dry_run=dry_run, allow=allow, way=way, skip_hosts=skip_hosts, emit=emit
    ) as run:
        with step(emit, "inspect") as inspecting:
            release = _rightful_release(run)
            faults = [fault for site in run.sites for fault in _faults(run, site, release)]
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
        if any(_has_impostor(site, release) for site in run.sites):
            release = _build_anew(run, release)
        else:
            run.aim_at(release)
            _build_where_missing(run, release)
            refresh(run.fleet, release)
        return run.go_live(
            release, migrates=False, renamed=renamed, check=partial(_require_schema_undone, release)
        )


def _require_health(run: Session) -> None:
    try:
        check_health(run.fleet, run.sites)
    except Unhealthy as fault:
        fault.fix += " To go back, run `deploykit rollback`."
        raise


def _require_schema_undone(release: Release, checked: Checked) -> None:
    for migrated in behind_the_holds(checked, release, mends=False):
        cause = f"{migrated.cause} Release {release.name} may not survive that."
        raise NeedsAPerson(cause, fix=migrated.ways_out)


def _rightful_release(run: Session) -> Release:
    """That of the last deploy that committed or migrated, unless another tool switched since."""
    hosts = run.fleet.hosts
    records = sorted((r for site in run.sites for r in site.records), key=lambda r: r.began)
    live = {host.survey.current for host in hosts}
    never_live = {r.name for host in hosts for r in host.survey.releases if not r.ever_live}
    migrated = {record.id for record in records if record.migrated and record.state}
    decided = {record.id for record in records if record.verdict}
    for record in reversed(records):
        undecided = record.id not in decided
        if record.verdict == COMMIT or (
            undecided and (record.id in migrated or _was_committed(run, record))
        ):
            if in_place.is_in_place(run.fleet):
                return in_place.rightful_release(run.fleet, record)
            if record.release in live | never_live:
                return Release(record.release, record.commit)
            break
    current = [r for host in hosts for r in host.survey.releases if r.name == host.survey.current]
    if not current:
        raise Refused("No host has a live release.", fix="Run `deploykit deploy`.")
    newest = max(current, key=lambda release: (release.built, release.name))
    return Release(newest.name, newest.commit or "")


def _was_committed(run: Session, record: Record) -> bool:
    """Asks the store about a deploy whose hosts all stopped before they heard the verdict."""
    leader = run.sites[0]
    if not (leader.works and record.connection):
        return False
    stored = CommitRecord(record.id, record.connection, leader.name)
    with suppress(ProbeError):
        ask = stored.read() if run.dry_run else stored.decide(ABANDON, 1)
        return leader.host.agent.send(ask).result() == [COMMIT]
    return False


def _faults(run: Session, site: Site, release: Release) -> Iterator[str]:
    host = site.host
    site.look_again()
    site.place_strangers()
    if not site.workers:  # fewer than before may be on purpose, but none means that they are down
        site.expected = site.workers_on_record
    if _has_impostor(site, release):
        yield f"build it again under a new name, since {site.name} has another {release.name}"
    if _lacks(site, release):
        yield f"build release {release.name} on {site.name}"
    if host.layout.in_place and (commit := in_place.commit_on(host)) != release.commit:
        yield f"update {site.name} from commit {commit[:10]} to {release.commit[:10]}"
    elif site.live != release.name:
        yield f"switch {site.name} from release {site.live or 'none'}"
    elif any(worker.release not in (None, release.name) for worker in site.workers):
        yield f"stop the workers that run old code on {site.name}"
    elif any(master.release not in (None, release.name) for master in site.masters):
        yield f"replace the Horizon that runs old code on {site.name}"
    elif site.holds:
        yield f"end the safety hold on {site.name}"
    elif site.expected - site.kept:
        yield f"wait for the workers that are missing on {site.name}"
    elif site.works and (left := left_behind(run.fleet, site, release.name)):
        yield f"replace the old code on {site.name}: {', '.join(left)}"
    elif host.agent.run(Script(f"test -e {BACKUP}", cwd=host.layout.current)).status == 0:
        yield f"remove the gate that was left on {site.name}"


def _lacks(site: Site, release: Release) -> bool:
    return all(known.name != release.name for known in site.host.survey.releases)


def _has_impostor(site: Site, release: Release) -> bool:
    """A host that was away may have the name on other code, or on a build that was cut short."""
    built = any(it.release == release.name and it.state for it in site.records)
    return not site.host.layout.in_place and any(
        (known.commit or "") != release.commit or not (known.ever_live or built)
        for known in site.host.survey.releases
        if known.name == release.name
    )


def _build_anew(run: Session, release: Release) -> Release:
    if run.fleet.playbook.artifact or not release.commit:
        raise Refused(
            f"The hosts have different code as release {release.name}.",
            fix="Run `deploykit deploy`.",
        )
    return build_ref(run, release.commit)


def _build_where_missing(run: Session, release: Release) -> None:
    if hosts := [
        site.host for site in run.sites if _lacks(site, release) or site.host.layout.in_place
    ]:
        with step(run.fleet.emit, "build"):
            rebuild(run.fleet, release, hosts, run.guard_build)


def _as_found(run: Session, release: Release) -> Outcome:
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

"""Rollback: the same sequence, audit included, towards an earlier release."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from deploykit.backlog.parking import WayForward
from deploykit.backlog.rename_history import for_rollback
from deploykit.errors import Abandoned, DeploykitError, NeedsAPerson, Refused
from deploykit.events import Emit, Notice, Outcome, step
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.holds import describe_holds
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.records import Actor
from deploykit.layouts.checkout import commit_on, is_in_place, previous_commit
from deploykit.playbook import Playbook
from deploykit.releases.paths import Release
from deploykit.releases.replies import last_lines
from deploykit.releases.scripts import refresh_caches
from deploykit.releases.survey import Survey
from deploykit.rollout.candidate import build_ref
from deploykit.rollout.failures import RolledBack
from deploykit.rollout.migrating.schema import crossed_by_rollback
from deploykit.rollout.run import Run, start_run
from deploykit.rollout.safety import for_schema
from deploykit.rollout.verify import REVIVE, CannotBoot, Unhealthy


def rollback(
    playbook: Playbook,
    *,
    to: str | None = None,
    across_migrations: bool = False,
    dry_run: bool = False,
    allow: Sequence[str] = (),
    park: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Outcome:
    way = WayForward(park, dead=dead)
    with start_run(
        playbook,
        "rollback",
        dry_run=dry_run,
        allow=allow,
        way=way,
        skip_hosts=skip_hosts,
        emit=emit,
    ) as run:
        release = _aim(run, to)
        if not dry_run and not is_in_place(run.fleet):
            refresh(run.fleet, release)
        check = partial(_check_schema, emit, release, across_migrations)
        return run.go_live(
            release, migrates=False, renamed=for_rollback(run.sites, release), check=check
        )


def _check_schema(emit: Emit, release: Release, go_anyway: bool, facts: FleetFacts) -> None:
    names, harmful = crossed_by_rollback(facts, release)
    if names:
        emit(Notice(f"These migrations stay applied: {', '.join(names)}."))
    if harmful and not go_anyway:
        raise Refused(
            f"{' '.join(it.cause for it in harmful)} A rollback does not undo that, and the "
            "earlier release may not survive it.",
            fix="Deploy a fix instead, or pass --across-migrations to roll back all the same.",
        )


def roll_back_after(fault: Unhealthy, deploy: Run) -> NoReturn:
    """Takes back a deploy whose release does not work, and raises the account of both."""
    fleet, failed = deploy.fleet, deploy.rollout
    before = {site.live for site in deploy.sites}
    if failed is None or failed.window is None or len(before) > 1 or None in before:
        raise fault
    fleet.require_every_host()
    others = [error.cause for error in failed.window.failures]
    if isinstance(fault, CannotBoot):
        failed.window.hold_new_workers()
    fleet.emit(Notice(f"{fault.cause} Rolling back."))
    earlier = commit_on(fleet.hosts[0])[:12] if is_in_place(fleet) else before.pop()
    fleet.each(lambda host: host.look())
    way = WayForward(dead=deploy.way.dead)
    back = Run(fleet, Actor.now("rollback"), False, deploy.allow, deploy.skipped, way, quiet=True)
    migrations = failed.migrations
    harmful = migrations.started and migrations.outcome.judgement.harms
    hold = partial(for_schema, actor=deploy.actor, migrated=migrations.outcome) if harmful else None
    try:
        with back.accounted_for():
            release = _aim(back, earlier)
            for site in back.sites:
                site.expected |= next(it.expected for it in deploy.sites if it.host is site.host)
            back.go_live(
                release, migrates=False, renamed=for_rollback(back.sites, release), leaves=hold
            )
    except DeploykitError as error:
        if not (back.rollout and back.rollout.window):
            failed.window.let_go()
        cause = "\n".join([f"{fault.cause} The rollback failed too: {error.cause}", *others])
        fix = error.fix if REVIVE in error.fix else f"{error.fix} If workers are down: {REVIVE}"
        raise RolledBack(NeedsAPerson(cause, state=error.state, fix=fix)) from None
    holds = [hold(site) for site in back.sites] if hold else []
    workers = f". {describe_holds(holds)}" if holds else ", and its workers were seen on it."
    state = f"Rolled back: release {earlier} is live again{workers}"
    state += migrations.aftermath() + failed.parking.put_back()
    causes = [fault.cause, *others, *(it.cause for it in holds[:1])]
    fixes = filter(None, [fault.fix, holds[0].fix if holds else migrations.how_to_undo()])
    kind = NeedsAPerson if holds else Abandoned
    raise RolledBack(kind("\n".join(causes), state=state, fix="\n".join(fixes)))


def _aim(run: Run, wanted: str | None) -> Release:
    """A checkout keeps no earlier release, so its earlier commit is built again."""
    if is_in_place(run.fleet):
        return build_ref(run, wanted or previous_commit(run.fleet))
    release = choose({host.name: host.survey for host in run.fleet.hosts}, wanted)
    run.aim_at(release)
    return release


def choose(surveys: dict[str, Survey], wanted: str | None) -> Release:
    """The named release, or the last good one before the live one. Every host must have it."""
    first = next(iter(surveys.values()))
    everywhere = set.intersection(
        *({(it.name, it.commit) for it in o.releases if it.ever_live} for o in surveys.values())
    )
    usable = [release for release in first.releases if (release.name, release.commit) in everywhere]
    if wanted is None:
        names = [release.name for release in first.releases]
        live = [names.index(it.current) for it in surveys.values() if it.current in names]
        earlier = names[: max(live, default=0)]
        found = [release for release in usable if release.name in earlier and not release.bad]
    else:
        found = [release for release in usable if release.name == wanted]
    if not found:
        known = ", ".join(release.name for release in usable) or "none"
        raise Refused(
            f"Release {wanted} is not the same on every host, or was never live."
            if wanted
            else "There is no earlier release to roll back to.",
            fix=f"Name one with --to (every host has: {known}), or deploy an earlier ref.",
        )
    return Release(found[-1].name, found[-1].commit or "")


def refresh(fleet: Fleet, release: Release) -> None:
    """The release's config cache may be from before .env last changed. A live one is left alone."""
    with step(fleet.emit, "config") as refreshing:
        hosts = [host for host in fleet.hosts if host.survey.current != release.name]
        runs = fleet.each(lambda h: h.run(refresh_caches(h.paths, release, h.spec.php)), hosts)
        for host, ran in zip(hosts, runs, strict=True):
            if ran.status:
                raise Refused(
                    f"On {host.name}, release {release.name} could not rebuild its config cache.",
                    fix="Correct what the output shows, or choose another release.",
                    output=last_lines(ran.output),
                )
        refreshing.detail = f"release {release.name}"

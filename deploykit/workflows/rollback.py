"""Rollback: the same sequence, audit included, towards an earlier release."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from deploykit.backlog.parking import WayForward
from deploykit.backlog.rename_history import for_rollback
from deploykit.errors import Abandoned, DeploykitError, NeedsAPerson, Refused
from deploykit.events import Emit, Event, Notice, Outcome, Progress, StepStarted
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.holds import describe_holds
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Candidate
from deploykit.layouts.kinds import layout_of
from deploykit.layouts.layout import Layout
from deploykit.playbook import EVERY_QUEUE, Playbook
from deploykit.releases.paths import Release
from deploykit.rollout.candidate import build_ref
from deploykit.rollout.failures import RolledBack
from deploykit.rollout.health import Unhealthy
from deploykit.rollout.migrating.schema import crossed_by_rollback
from deploykit.rollout.parked_jobs import mentioning_parked_jobs
from deploykit.rollout.run import Run, start_run
from deploykit.rollout.safety import for_schema
from deploykit.rollout.verify import REVIVE, CannotBoot
from deploykit.rollout.watching.watch import JobsFail

_PATIENCE = 2  # seconds
_TRY_NOW = (
    "Jobs are still running. To switch without waiting for them, press Ctrl-C and run "
    "`deploykit rollback --now`. They then finish on the release that they started on."
)


def rollback(
    playbook: Playbook,
    *,
    to: str | None = None,
    now: bool = False,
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
        _letting_all_finish(playbook) if now else playbook,
        "rollback",
        dry_run=dry_run,
        allow=allow,
        way=way,
        skip_hosts=skip_hosts,
        emit=emit if now else _suggesting_now(emit),
    ) as run:
        layout, release = layout_of(run.fleet), _aim(run, to)
        if not dry_run:
            layout.refresh(release)
        check = partial(_check_schema, layout, release, across_migrations)
        renamed = for_rollback(layout, run.sites, release)
        with mentioning_parked_jobs(run):
            return run.go_live(release, migrates=False, renamed=renamed, check=check)


def _letting_all_finish(playbook: Playbook) -> Playbook:
    return replace(playbook, queue=replace(playbook.queue, let_finish=(EVERY_QUEUE,)))


def _suggesting_now(emit: Emit) -> Emit:
    """Says so, once, when the wait for running jobs drags on."""
    due = math.inf
    told = False

    def watching(event: Event) -> None:
        nonlocal due, told
        emit(event)
        if isinstance(event, StepStarted):
            due = time.monotonic() + _PATIENCE if event.name in ("wait", "drain") else math.inf
        elif isinstance(event, Progress) and not told and time.monotonic() > due:
            told = True
            emit(Notice(_TRY_NOW))

    return watching


def _check_schema(layout: Layout, release: Release, go_anyway: bool, facts: FleetFacts) -> None:
    names, harmful = crossed_by_rollback(layout, facts, release)
    if names:
        layout.fleet.emit(Notice(f"These migrations stay applied: {', '.join(names)}."))
    if harmful and not go_anyway:
        # A migration that was undone and run again is on record more than once. The newest stands.
        newest = {it.judgement.harms: it.cause for it in reversed(harmful)}
        raise Refused(
            f"{' '.join(reversed(newest.values()))} A rollback does not undo that, and the "
            "earlier release may not survive it.",
            fix="Deploy a fix instead, or pass --across-migrations to roll back all the same.",
        )


def roll_back_after(fault: Unhealthy, deploy: Run) -> NoReturn:
    """Takes back a deploy whose release does not work, and raises the account of both."""
    fleet, failed = deploy.fleet, deploy.rollout
    before = {site.live for site in deploy.sites}
    if failed is None or failed.window is None or len(before) > 1 or None in before:
        raise fault
    watch = failed.watch
    if watch:
        watch.leave_to_the_hosts()  # it holds until the rollback's switch
    fleet.require_every_host()
    others = [error.cause for error in failed.window.failures]
    if isinstance(fault, CannotBoot):
        failed.window.hold_new_workers()
    fleet.emit(Notice(f"{fault.cause.splitlines()[0]} Rolling back."))
    earlier = failed.layout.was_live(deploy.sites[0])
    fleet.each(lambda host: host.look())
    way = WayForward(dead=deploy.way.dead)
    if not failed.layout.overwrites:
        fleet.playbook = _letting_all_finish(fleet.playbook)
    actor, undoes = Actor.now("rollback"), deploy.actor.id
    back = Run(fleet, actor, False, deploy.allow, deploy.skipped, way, undoes=undoes)
    migrations = failed.migrations
    harmful = migrations.started and migrations.outcome.judgement.harms
    hold = partial(for_schema, actor=deploy.actor, migrated=migrations.outcome) if harmful else None
    try:
        with back.accounted_for():
            release = _aim(back, earlier)
            for site in back.sites:
                was = next(it for it in deploy.sites if it.host is site.host)
                site.roster.expected |= was.roster.expected
                if watch:
                    site.candidate = Candidate(at_switch=[watch.plans[was].end(in_a_window=True)])
            back.go_live(
                release,
                migrates=False,
                renamed=for_rollback(failed.layout, back.sites, release),
                leaves=hold,
            )
    except DeploykitError as error:
        window = back.rollout and back.rollout.window
        if not window:
            failed.window.let_go()
        stays = not window or window.state == "abandoned"
        if watch and isinstance(fault, JobsFail) and stays:
            parked = watch.park_instead()
            failed.window.look_at_holds()
            cause = "\n".join(
                [parked.cause, f"It could not be rolled back: {error.cause}", *others]
            )
            raise NeedsAPerson(cause, fix=parked.fix) from None
        cause = "\n".join([f"{fault.cause} The rollback failed too: {error.cause}", *others])
        fix = error.fix if REVIVE in error.fix else f"{error.fix} If workers are down: {REVIVE}"
        raise RolledBack(NeedsAPerson(cause, state=error.state, fix=fix)) from None
    holds = [hold(site) for site in back.sites] if hold else []
    workers = f". {describe_holds(holds)}" if holds else ", and its workers were seen on it."
    state = f"Rolled back: release {earlier} is live again{workers}"
    state += migrations.aftermath() + failed.backlog.parking.put_back()
    causes = [fault.cause, *others, *(it.cause for it in holds[:1])]
    fixes = filter(None, [fault.fix, holds[0].fix if holds else migrations.how_to_undo()])
    kind = NeedsAPerson if holds else Abandoned
    raise RolledBack(kind("\n".join(causes), state=state, fix="\n".join(fixes)))


def _aim(run: Run, wanted: str | None) -> Release:
    earlier = layout_of(run.fleet).earlier(wanted)
    if isinstance(earlier, str):
        return build_ref(run, earlier)
    run.aim_at(earlier)
    return earlier

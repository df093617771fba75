"""Whether a release may run on the schema that later migrations have left, and the ways out."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from deploykit.agent.client import StepFailed
from deploykit.agent.record import COMMIT
from deploykit.app.client import ProbeError
from deploykit.app.questions import about_migrations
from deploykit.errors import HostLost
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Host, at_once
from deploykit.fleet.records import RunRecord
from deploykit.fleet.site import Site
from deploykit.layouts.layout import Layout
from deploykit.releases.paths import Release
from deploykit.rollout.migrating.statements import parse_statements, read_statements
from deploykit.schema.judging import Judgement, judge

_MOST_NAMED = 3


class Migrated(NamedTuple):
    """What one run's migrations did, as far as that still stands."""

    host: Host  # that ran them
    release: Release
    judgement: Judgement

    @property
    def cause(self) -> str:
        harms = self.judgement.harms
        more = f", and {len(harms) - _MOST_NAMED} more" if harms[_MOST_NAMED:] else ""
        return f"A migration of release {self.release.name} {', '.join(harms[:_MOST_NAMED])}{more}."

    @property
    def undo(self) -> str:
        """Empty if Laravel could undo nothing: with no steps, it would undo other migrations."""
        if not (steps := len(self.judgement.applied)):
            return ""
        artisan = f"{self.host.paths.folder(self.release)}/artisan"
        return shlex.join(
            [self.host.spec.php, artisan, "migrate:rollback", "--force", f"--step={steps}"]
        )

    @property
    def ways_out(self) -> str:
        partial, undo = self.judgement.partial, self.undo
        first = (
            f"{partial} stopped half-way, so first put its tables right by hand. "
            if partial
            else ""
        )
        back = (
            f"undo it on {self.host.name}, and then resume:\n{undo}"
            if undo
            else "undo it by hand, and then resume:"
        )
        return (
            f"{first}To go forward, mend the cause and deploy:\ndeploykit deploy\n"
            f"To stay on this release, {back}\ndeploykit resume"
        )


class Crossing(NamedTuple):
    names: list[str]  # the applied migrations that a release does not have
    harmful: list[Migrated]  # newest first


def read_judgement(host: Host, run_id: str) -> Judgement:
    """Raises HostLost."""
    try:
        [log] = host.agent.send(read_statements(host.paths, run_id)).result()
    except StepFailed:
        log = None
    return judge(parse_statements(log))


def crossed_by_rollback(layout: Layout, facts: FleetFacts, release: Release) -> Crossing:
    """Records without migrations, as those of 0.3.0 are, stand in nobody's way."""
    records = list(_since_live(layout, facts.sites, release))
    ahead, also_from_live = at_once(
        lambda: _unknown_to(facts, records, live=False),
        lambda: _unknown_to(facts, [], live=True),
    )
    on_record = {name for record, _ in records for name in record.migrations}
    names = sorted(name for name in ahead if name in on_record or name not in also_from_live)
    held = _under_hold(facts.sites)
    went_through = held | {record.id for record, _ in records if record.verdict == COMMIT}
    return Crossing(names, list(_standing(records, ahead, went_through)))


def behind_the_holds(facts: FleetFacts, release: Release, *, mends: bool) -> list[Migrated]:
    """The causes of safety holds that this release would not remove. One that `mends` runs its
    own migrations, which is the person's answer to those that stopped half-way."""
    held = _under_hold(facts.sites)
    records = [
        (record, site)
        for record, site in (_records(facts.sites) if held else ())
        if record.id in held and record.commit != release.commit
    ]
    ahead = _unknown_to(facts, records, live=False) if records else ()
    return list(_standing(records, ahead, () if mends else held))


def still_stands(
    migrations: Collection[str],
    judgement: Judgement,
    ahead: Collection[str],
    *,
    unsure_counts: bool,
) -> bool:
    """Laravel's own table shows what has been undone since, but only for whole migrations."""
    unsure = bool(judgement.partial or not judgement.applied)
    return bool(judgement.harms) and (
        any(name in ahead for name in migrations) or (unsure and unsure_counts)
    )


def _standing(
    records: Iterable[tuple[RunRecord, Site]], ahead: Collection[str], unsure: Collection[str]
) -> Iterator[Migrated]:
    for record, site in records:
        judgement = _judgement_of(record, site.host)
        if still_stands(record.migrations, judgement, ahead, unsure_counts=record.id in unsure):
            left = tuple(name for name in judgement.applied if name in ahead)
            release = Release(record.release, record.commit)
            yield Migrated(site.host, release, Judgement(left, judgement.partial, judgement.harms))


def _judgement_of(record: RunRecord, host: Host) -> Judgement:
    """A deployer that died has written none, but the host has the statements."""
    if record.harms is None:
        return read_judgement(host, record.id)
    return Judgement(tuple(record.applied), record.partial, tuple(record.harms))


def _records(sites: Sequence[Site]) -> list[tuple[RunRecord, Site]]:
    """Newest first, each from the host that migrated. A hold may name one whose host is away."""
    found = [(record, site) for site in sites for record in site.records]
    fullest = {it.id: (it, site) for it, site in sorted(found, key=lambda it: it[0].migrating)}
    committed = {it.id for it, _ in found if it.verdict == COMMIT}
    merged = [
        (replace(it, verdict=COMMIT) if it.id in committed else it, site)
        for it, site in fullest.values()
    ]
    return sorted(merged, key=lambda it: it[0].began, reverse=True)


def _since_live(
    layout: Layout, sites: Sequence[Site], release: Release
) -> Iterator[tuple[RunRecord, Site]]:
    for record, site in _records(sites):
        ours = layout.is_of(record, release)
        if ours and record.verdict == COMMIT and record.action == "deploy":
            return
        if record.migrations and not ours:
            yield record, site


def _under_hold(sites: Sequence[Site]) -> set[str]:
    return {hold.id for site in sites for hold in site.holds if hold.reason == "schema"}


def _unknown_to(
    facts: FleetFacts, records: Sequence[tuple[RunRecord, Site]], *, live: bool
) -> set[str]:
    """If the database does not answer, nothing on record is taken for undone."""
    with suppress(ProbeError, HostLost):
        probe = facts.leader.store if live else facts.candidate
        return set(probe.answer(about_migrations.foreign_migrations()))
    return {name for record, _ in records for name in record.migrations}

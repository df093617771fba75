"""Which renames a run applies. Only a deploy reads the playbook's: the rest go by the records."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from deploykit.agent.record import COMMIT
from deploykit.app.questions.about_jobs import FailureMark
from deploykit.errors import Refused
from deploykit.fleet.records import RunRecord
from deploykit.fleet.site import Site
from deploykit.layouts.layout import Layout
from deploykit.playbook import Playbook
from deploykit.releases.paths import Release
from deploykit.renames.table import RenameTable, reused_name


class RenameHistory(NamedTuple):
    stages: Sequence[RenameTable] = ()
    mark: FailureMark | None = None  # when an earlier run began them, and this one finishes
    previous: str | None = None  # the release that that run left
    stamp: int | None = None  # on the jobs that its hosts parked without us


NOTHING_RENAMED = RenameHistory()


def for_deploy(playbook: Playbook) -> RenameHistory:
    return RenameHistory([RenameTable.parse(playbook.renames)] if playbook.renames else [])


def for_rollback(layout: Layout, sites: Sequence[Site], release: Release) -> RenameHistory:
    """Takes back, last first, all that was renamed since the release was last live."""
    stages: list[RenameTable] = []
    for record in _switches(sites):
        if layout.is_of(record, release):
            break
        for stage in reversed(_stages(record)):
            # A deploy that was rolled back has left nothing to take back.
            stages = stages[:-1] if stages[-1:] == [stage] else [*stages, stage.reversed()]
    if name := reused_name(stages):
        raise Refused(
            f"Since release {release.name}, [renames] has given the name {name} to something "
            "else, so one step back could run jobs as the wrong code.",
            fix="Roll back one release at a time.",
        )
    return RenameHistory(_without_repeats(stages))


def for_recovery(sites: Sequence[Site], release: Release) -> RenameHistory:
    """Those of the last run that made the release live and renamed anything."""
    for record in _newest_first(sites):
        if record.commit == release.commit and record.failure_mark and record.verdict != "abandon":
            stages = [replace(it, backwards=record.action != "deploy") for it in _stages(record)]
            stamp = record.stamp if record.outcome in (None, "unattended") else None
            return RenameHistory(stages, record.failure_mark, record.previous, stamp)
    return NOTHING_RENAMED


def recorded_renames(sites: Sequence[Site]) -> list[tuple[float, RenameTable]]:
    """All on record, oldest first, each with the end of the first run that applied it."""
    dated = ((record.at, it) for record in _switches(sites)[::-1] for it in _stages(record))
    return [next(repeats) for _, repeats in groupby(dated, key=lambda it: it[1])]


def _newest_first(sites: Sequence[Site]) -> list[RunRecord]:
    """Of a run's records, one that knows the verdict."""
    records = sorted((it for site in sites for it in site.records), key=lambda it: bool(it.verdict))
    return sorted({it.id: it for it in records}.values(), key=lambda it: it.began, reverse=True)


def _switches(sites: Sequence[Site]) -> list[RunRecord]:
    return [record for record in _newest_first(sites) if record.verdict == COMMIT]


def _stages(record: RunRecord) -> list[RenameTable]:
    return [RenameTable.parse(lines, checked=False) for lines in record.renames]


def _without_repeats(stages: Iterable[RenameTable]) -> list[RenameTable]:
    return [stage for stage, _ in groupby(stages)]

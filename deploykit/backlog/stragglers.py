"""Jobs that old code queued under their old names after the last rewrite."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_release
from deploykit.app.questions.about_jobs import FailureMark, IdleJob
from deploykit.backlog.audit import Audit
from deploykit.backlog.parked import idle_jobs, requeue
from deploykit.backlog.queue_rewrite import QueueRewrite
from deploykit.backlog.rename_history import RenameHistory
from deploykit.events import Notice, step
from deploykit.facts import Page
from deploykit.findings import Finding
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.queues.stores import open_readers, rewritable
from deploykit.spelling import count

_ROUNDS, _BETWEEN = 10, 0.2  # one that a worker holds is about to fail, and is waited for


def put_right(rewrite: QueueRewrite, audit: Audit, stamp: int | None = None) -> bool:
    """Rewrites those that wait, and queues again those that failed. Gives whether any was found.

    `stamp` is that of a run whose deployer died, and whose hosts parked what they could not rename.
    """
    if not rewrite.mark:
        return False
    site, before, queued = rewrite.leader, rewrite.journaled, 0
    for _ in range(_ROUNDS):
        so_far = rewrite.journaled
        running = rewrite.sweep()
        for now, jobs in failed_stragglers(site, audit, rewrite.mark):
            queued += requeue(site.store, site.settings, jobs, now)
        if not running and rewrite.journaled == so_far:
            break
        time.sleep(_BETWEEN)
    rewrite.close()
    portions = parked_stragglers(site, audit, stamp)
    if back := sum(requeue(site.store, site.settings, jobs, now) for now, jobs in portions):
        rewrite.fleet.emit(Notice(f"Put back {count(back, 'parked job')}, renamed."))
    if waiting := rewrite.journaled - before:
        rewrite.fleet.emit(Notice(f"Renamed {count(waiting, 'job')} that old code queued late."))
    if queued:
        text = f"Queued again, renamed: {count(queued, 'job')} that had failed under an old name."
        rewrite.fleet.emit(Notice(text))
    return bool(waiting or queued or back)


def finish_renames(
    fleet: Fleet, sites: Sequence[Site], actor: Actor, renamed: RenameHistory, *, dry_run: bool
) -> bool:
    """The same for a run that was killed, on a fleet that is otherwise in order."""
    site = sites[0]
    if not (renamed.mark and site.live and site.works):
        return False
    old = _old_release(site, renamed.previous)
    audit = Audit(
        live=old, candidate=site.store, readers=[], emit=fleet.emit, renames=renamed.stages
    )
    audit.rewriter.after_switch()
    if dry_run:
        portions = failed_stragglers(site, audit, renamed.mark, dry_run=True)
        if found := sum(len(jobs) for _, jobs in portions):
            fleet.emit(Notice(f"Would queue {count(found, 'failed job')} again, renamed."))
        portions = parked_stragglers(site, audit, renamed.stamp)
        if parked := sum(len(jobs) for _, jobs in portions):
            fleet.emit(Notice(f"Would put back {count(parked, 'parked job')}, renamed."))
        return bool(found or parked)
    named = {it.connection(site.settings) for each in sites for it in each.workers}
    readers = open_readers(
        site.settings, site.host.transport, [*fleet.playbook.queue.connections, *named], site.store
    )
    for reader in readers:
        reader.close()
    rewrite = QueueRewrite(
        fleet,
        [site],
        rewritable(readers, site.settings),
        audit.rewriter,
        site.live,
        actor,
        renamed.mark,
    )
    with step(fleet.emit, "stragglers"):
        rewrite.open()
        return put_right(rewrite, audit, renamed.stamp)


def failed_stragglers(
    site: Site, audit: Audit, mark: FailureMark, *, dry_run: bool = False
) -> Iterator[tuple[int, list[tuple[IdleJob, bytes]]]]:
    """With the host's time and their new payloads. Once renamed, a job is never among them."""

    def harms(finding: Finding) -> bool:
        """With no old release to compare, a job that has always run may look broken."""
        return finding.blocks() and audit.rewriter.live is not None

    for portion in idle_jobs(
        site.store,
        site.settings,
        failed=True,
        parked=False,
        since=mark,
        dry_run=dry_run,
    ):
        recent = [job for job in portion.jobs if mark.id is not None or job.at >= mark.at]
        new = audit.rewriter.rewrite([job.payload for job in recent])
        renamed = [(job, it) for job, it in zip(recent, new, strict=True) if it != job.payload]
        judged = audit.findings_of(Page(job.label, "failed", [job.payload]) for job, _ in renamed)
        harmed = {raw for _, raw, findings in judged if any(map(harms, findings))}
        yield portion.now, [(job, it) for job, it in renamed if job.payload not in harmed]


def parked_stragglers(
    site: Site, audit: Audit, stamp: int | None
) -> Iterator[tuple[int, list[tuple[IdleJob, bytes]]]]:
    """Like `failed_stragglers`."""
    if stamp is None:
        return
    for portion in idle_jobs(site.store, site.settings, failed=False, parked=True, dry_run=True):
        ours = [job for job in portion.jobs if job.at == stamp]
        new = audit.rewriter.rewrite([job.payload for job in ours])
        judged = audit.findings_of(Page(job.label, "failed", [job.payload]) for job in ours)
        sound = [
            (job, payload)
            for job, payload, (_, _, findings) in zip(ours, new, judged, strict=True)
            if not any(it.blocks() for it in findings)
        ]
        yield portion.now, sound


def _old_release(site: Site, name: str | None) -> App | None:
    """If it is still there, and boots."""
    if name and name != site.live:
        probe = site.host.agent.boot("live", site.host.paths.release(name))
        with suppress(ProbeError):
            probe.answer(about_release.ready())
            return probe
    return None

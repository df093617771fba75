"""Whether the live release can run a failed or parked job, once that has been renamed.

A lost value shows only beside the code that wrote it, so each job is also compared with the release
that was live when it was dispatched, while the host still has that.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from deploykit.agent.record import COMMIT
from deploykit.app.client import App, BootFailed
from deploykit.app.questions import about_release
from deploykit.app.questions.about_jobs import IdleJob
from deploykit.audit.parking_policy import identify, subject
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.payloads.shapes import Shape
from deploykit.audit.strays import stray_values
from deploykit.audit.verdicts import Verdict, judge
from deploykit.backlog.audit import Audit, Batches
from deploykit.backlog.belongings import Belongings
from deploykit.backlog.parked import dispatched_at
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.backlog.rename_history import for_deploy, recorded_renames
from deploykit.facts import Page
from deploykit.findings import Finding
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.php.unserialize import Object
from deploykit.renames.table import last_name
from deploykit.spelling import class_key


class Obstacle(NamedTuple):
    rule: str
    class_name: str | None  # what --allow takes
    reason: str


Judged = tuple[IdleJob, bytes, Obstacle | None]  # with its payload as the renames leave it


class _Past(NamedTuple):
    origin: str | None  # the oldest other release still there that has been live since its dispatch
    same_code: bool  # it was dispatched on the release that is live now
    renames: int  # how many of those on record were applied before it left its queue


class _Uncompared(Audit):
    """For jobs of a release that is gone."""

    def _judge(self, shape: Shape) -> Verdict:
        return super()._judge(shape).adding(stray_values(shape, self._candidate))


class _Compared(Audit):
    """A deploy excuses what the live release would do to a job too. That does not make it run."""

    def _judge(self, shape: Shape) -> Verdict:
        alone = judge(shape, self._candidate, None).without_doubts()
        return _Both(super()._judge(shape), alone)


class _Both(Verdict):
    def __init__(self, *verdicts: Verdict) -> None:
        super().__init__([], [])
        self._verdicts = verdicts

    @property
    def tests_values(self) -> bool:
        return any(it.tests_values for it in self._verdicts)

    def problems(self, objects: Sequence[Object]) -> list[Problem]:
        return [problem for it in self._verdicts for problem in it.problems(objects)]


class Runnable:
    def __init__(
        self, fleet: Fleet, sites: Sequence[Site], allow: Sequence[str], store: App
    ) -> None:
        site = sites[0]
        self._fleet, self._site, self._allow = fleet, site, allow
        self.findings: dict[str, Finding] = {}  # one for each class that --allow could name
        self._recorded = recorded_renames(sites)
        self._planned = for_deploy(fleet.playbook).stages
        self._switches = [
            record
            for record in reversed(site.records)
            if record.verdict == COMMIT and record.previous
        ]
        self._live = self._boot(str(site.live))
        self._origins: dict[str, App | None] = {}  # None for one that does not boot
        self._audits: dict[_Past, Audit] = {}
        self._belongings = Belongings(store, site.settings.cache.name)
        self._batches = cache(self._batches_from)

    def judge(self, jobs: Sequence[IdleJob]) -> Iterator[Judged]:
        """In order."""
        past_of = cache(self._past)
        pasts = [past_of(dispatched_at(job), job.at) for job in jobs]
        by_past: dict[_Past, list[IdleJob]] = defaultdict(list)
        for job, past in zip(jobs, pasts, strict=True):
            by_past[past].append(job)
        judged = {past: iter(self._judge(alike, past)) for past, alike in by_past.items()}
        return (next(judged[past]) for past in pasts)

    def prepare(self, jobs: Iterable[bytes]) -> None:
        """Renames the batches and locks of judged jobs, which are about to be queued."""
        self._belongings.rename(jobs, [audit.rewriter for audit in self._audits.values()])

    def _judge(self, jobs: list[IdleJob], past: _Past) -> list[Judged]:
        audit, stored = self._audit(past), [job.payload for job in jobs]
        obstacles = list(self._obstacles(audit, stored))
        renamed = audit.rewriter.rewrite(stored)
        audit.rewriter.changed.clear()  # or it would grow with every job
        judged = []
        for job, payload, found in zip(jobs, renamed, obstacles, strict=True):
            obstacle = found or self._under_reused_name(job, payload, past)
            if not (obstacle or past.origin):
                obstacle = self._as_it_was(job, payload)
            judged.append((job, payload, obstacle))
        return judged

    def _past(self, dispatched: int, left: int) -> _Past:
        survey = self._site.host.survey
        kept = () if survey.in_place else {release.name for release in survey.releases}
        since = [it.previous for it in self._switches if it.at >= dispatched]
        oldest = next((name for name in since if name in kept), None)
        return _Past(
            origin=oldest if oldest and oldest != self._site.live and self._boots(oldest) else None,
            same_code=since[0] == oldest == self._site.live if since else bool(self._switches),
            renames=sum(applied < left for applied, _ in self._recorded),
        )

    def _under_reused_name(self, job: IdleJob, payload: bytes, past: _Past) -> Obstacle | None:
        """Its class was renamed while it was away, and another has the old name now."""
        if past.renames == len(self._recorded):
            return None
        old = job.class_name
        new = last_name((stage for _, stage in self._recorded[past.renames :]), old)
        if new == old or self._is_allowed(job) or old not in identify(payload)[1]:
            return None
        rewriter = self._audit(past).rewriter
        facts = rewriter.work_out(rewriter.target.find, [old, new])
        if not (facts[new] and (other := facts[old])) or other.is_a(new):
            return None
        reason = f"Its class has become {new}, and the name now belongs to another."
        return Obstacle("reused-name", old, reason)

    def _is_allowed(self, job: IdleJob) -> bool:
        return job.class_name.lower() in {class_key(name) for name in self._allow}

    def _as_it_was(self, job: IdleJob, payload: bytes) -> Obstacle | None:
        """With nothing to compare, the verdict of the deploy that parked it stands."""
        last = self._switches[-1] if self._switches else None
        if (
            job.failed
            or self._is_allowed(job)
            or payload != job.payload
            or not (last and last.since)
        ):
            return None
        if job.at < datetime.fromisoformat(last.since).timestamp():
            return None
        reason = "The last deploy parked it, and nothing has changed since."
        return Obstacle("parked-for-this-release", job.class_name, reason)

    def _audit(self, past: _Past) -> Audit:
        """The renames that the job has missed come first. Only a straggler needs earlier ones."""
        if past not in self._audits:
            recorded = [stage for _, stage in self._recorded]
            missed = [*recorded[past.renames :], *self._planned]
            kind = _Compared if past.origin else Audit if past.same_code else _Uncompared
            self._audits[past] = kind(
                live=self._origins[past.origin] if past.origin else None,
                candidate=self._live,
                readers=(),
                emit=self._fleet.emit,
                allow=self._allow,
                renames=[*missed, *recorded, *self._planned] if past.renames else missed,
                # Code that a job may never reach is not questioned if it is as at its dispatch.
                doubts=bool(past.origin) or not past.same_code,
                batches=self._batches(past.origin),
            )
        return self._audits[past]

    def _batches_from(self, origin: str | None) -> Batches:
        """A batch stays in reach of deploys, so their lines change only the names that are gone."""
        recorded = [stage for _, stage in self._recorded]
        unapplied = [stage for stage in self._planned if stage not in recorded]
        rewriters = [
            PayloadRewriter([*recorded, *self._planned], self._live),
            PayloadRewriter(unapplied, self._live, self._origins[origin] if origin else None),
        ]
        return partial(self._belongings.renamed_batches, rewriters)

    def _boots(self, release: str) -> bool:
        if release not in self._origins:
            self._origins[release] = None
            with suppress(BootFailed):
                probe = self._boot(release)
                probe.answer(about_release.ready())
                self._origins[release] = probe
        return self._origins[release] is not None

    def _boot(self, release: str) -> App:
        """Apart from the probe that reads the jobs, since loading a class can end PHP."""
        host = self._site.host
        return host.agent.boot(f"release {release}", host.paths.release(release))

    def _obstacles(self, audit: Audit, payloads: list[bytes]) -> Iterator[Obstacle | None]:
        for _, _, findings in audit.findings_of([Page("", "failed", payloads)]):
            found = None
            for it in reversed(findings):  # the gravest last
                self.findings[subject(it)] = it
                found = it if it.blocks() else found
            yield Obstacle(found.rule, subject(found), found.problem) if found else None

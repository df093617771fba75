"""Whether the live release can run a failed or parked job, once that has been renamed.

A lost value shows only beside the code that wrote it, so each job is also compared with the release
that was live when it was dispatched, while the host still has that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from deploykit.agent.plans import COMMIT
from deploykit.audit.aside import identify, subject
from deploykit.facts import Page
from deploykit.probe.client import BootFailed, Probe
from deploykit.renames.table import last_name
from deploykit.workflows.audit import Audit
from deploykit.workflows.fleet import Fleet
from deploykit.workflows.parked import IdleJob, dispatched_at
from deploykit.workflows.renames import for_deploy, recorded_renames
from deploykit.workflows.site import Site


class Obstacle(NamedTuple):
    rule: str
    class_name: str | None  # what --allow takes
    reason: str


class _Past(NamedTuple):
    origin: str | None  # the release to compare a job with
    renames: int  # how many of those on record were applied before it left its queue


class Runnable:
    def __init__(self, fleet: Fleet, sites: Sequence[Site], allow: Sequence[str]) -> None:
        site = sites[0]
        self._fleet, self._site, self._allow = fleet, site, allow
        self._recorded = recorded_renames(sites)
        self._planned = for_deploy(fleet.playbook).stages
        self._switches = [
            record
            for record in reversed(site.records)
            if record.verdict == COMMIT and record.previous
        ]
        self._live = self._boot(str(site.live))
        self._origins: dict[str, Probe | None] = {}  # None for one that does not boot
        self._audits: dict[_Past, Audit] = {}
        self._alone = Audit(
            live=None, candidate=self._live, readers=(), emit=fleet.emit, allow=allow
        )

    def judge(self, jobs: Sequence[IdleJob]) -> Iterator[tuple[IdleJob, bytes, Obstacle | None]]:
        """In order, each with its payload as the renames leave it."""
        by_past: dict[_Past, list[int]] = defaultdict(list)
        for number, job in enumerate(jobs):
            by_past[self._past(job)].append(number)
        payloads = [job.payload for job in jobs]
        found: dict[int, Obstacle | None] = {}
        for past, numbers in by_past.items():
            audit, stored = self._audit(past), [payloads[number] for number in numbers]
            compared = _obstacles(audit, stored) if past.origin else [None] * len(stored)
            renamed = audit.rewriter.rewrite(stored)
            for number, payload, obstacle in zip(numbers, renamed, compared, strict=True):
                job, payloads[number] = jobs[number], payload
                found[number] = (
                    obstacle
                    or self._under_reused_name(job, payload, past)
                    or (None if past.origin else self._as_it_was(job, payload))
                )
            audit.rewriter.changed.clear()  # or it would grow with every job
        for number, obstacle in enumerate(_obstacles(self._alone, payloads)):
            yield jobs[number], payloads[number], obstacle or found[number]

    def _past(self, job: IdleJob) -> _Past:
        return _Past(self._origin(job), sum(at < job.at for at, _ in self._recorded))

    def _origin(self, job: IdleJob) -> str | None:
        """The oldest release still there that has been live since the job was dispatched."""
        at, survey = dispatched_at(job), self._site.host.survey
        kept = () if survey.in_place else {release.name for release in survey.releases}
        later = (it.previous for it in self._switches if it.at >= at and it.previous in kept)
        origin = next(later, None)
        if origin is None or origin == self._site.live:
            return None
        if origin not in self._origins:
            self._origins[origin] = self._boot_if_able(origin)
        return origin if self._origins[origin] else None

    def _under_reused_name(self, job: IdleJob, payload: bytes, past: _Past) -> Obstacle | None:
        """Its class was renamed while it was away, and another has the old name now."""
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
        return job.class_name.lower() in {name.lstrip("\\").lower() for name in self._allow}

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
            self._audits[past] = Audit(
                live=self._origins[past.origin] if past.origin else None,
                candidate=self._live,
                readers=(),
                emit=self._fleet.emit,
                allow=self._allow,
                renames=[*missed, *recorded, *self._planned] if past.renames else missed,
            )
        return self._audits[past]

    def _boot_if_able(self, release: str) -> Probe | None:
        try:
            probe = self._boot(release)
            probe.ask("ready", bool)
        except BootFailed:
            return None
        return probe

    def _boot(self, release: str) -> Probe:
        """Apart from the probe that reads the jobs, since loading a class can end PHP."""
        host = self._site.host
        return host.agent.probe(f"release {release}", host.layout.release(release))


def _obstacles(audit: Audit, payloads: list[bytes]) -> Iterator[Obstacle | None]:
    for _, _, findings in audit.findings_of([Page("", "failed", payloads)]):
        found = next((it for it in findings if it.blocks()), None)
        yield Obstacle(found.rule, subject(found), found.problem) if found else None

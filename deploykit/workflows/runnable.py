"""Whether the live release can run a failed or parked job, once that has been renamed.

A lost value shows only beside the code that wrote it, so each job is also compared with the release
that was live when it was dispatched, while the host still has that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from deploykit.agent.plans import COMMIT
from deploykit.audit.aside import subject
from deploykit.facts import Page
from deploykit.probe.client import BootFailed, Probe
from deploykit.workflows.audit import Audit
from deploykit.workflows.fleet import Fleet
from deploykit.workflows.parked import IdleJob, dispatched_at
from deploykit.workflows.renames import for_deploy, recorded_renames
from deploykit.workflows.site import Site


class Obstacle(NamedTuple):
    rule: str
    class_name: str | None  # what --allow takes
    reason: str


class Runnable:
    def __init__(self, fleet: Fleet, sites: Sequence[Site], allow: Sequence[str]) -> None:
        site = sites[0]
        self._fleet, self._site, self._allow = fleet, site, allow
        self._renames = [*recorded_renames(sites), *for_deploy(fleet.playbook).stages]
        self._switches = [
            record
            for record in reversed(site.records)
            if record.verdict == COMMIT and record.previous
        ]
        self._live = self._boot(str(site.live))
        self._audits: dict[str | None, Audit] = {
            None: self._audit(None)
        }  # by the release to compare with
        self._alone = Audit(
            live=None, candidate=self._live, readers=(), emit=fleet.emit, allow=allow
        )

    def judge(self, jobs: Sequence[IdleJob]) -> Iterator[tuple[IdleJob, bytes, Obstacle | None]]:
        """In order, each with its payload as the renames leave it."""
        by_origin: dict[str | None, list[int]] = defaultdict(list)
        for number, job in enumerate(jobs):
            by_origin[self._origin(job)].append(number)
        payloads = [job.payload for job in jobs]
        compared: dict[int, Obstacle | None] = {}
        for origin, numbers in by_origin.items():
            audit, stored = self._audits[origin], [payloads[number] for number in numbers]
            if origin:
                compared.update(zip(numbers, _obstacles(audit, stored), strict=True))
            for number, renamed in zip(numbers, audit.rewriter.rewrite(stored), strict=True):
                payloads[number] = renamed
            audit.rewriter.changed.clear()  # or it would grow with every job
        for number, obstacle in enumerate(_obstacles(self._alone, payloads)):
            job, payload = jobs[number], payloads[number]
            other = compared[number] if number in compared else self._as_it_was(job, payload)
            yield job, payload, obstacle or other

    def _origin(self, job: IdleJob) -> str | None:
        """The oldest release still there that has been live since the job was dispatched."""
        at, survey = dispatched_at(job), self._site.host.survey
        kept = () if survey.in_place else {release.name for release in survey.releases}
        later = (it.previous for it in self._switches if it.at >= at and it.previous in kept)
        origin = next(later, None)
        if origin == self._site.live:
            return None
        if origin and origin not in self._audits:
            self._audits[origin] = self._compared_with(origin)
        return None if self._audits[origin] is self._audits[None] else origin

    def _as_it_was(self, job: IdleJob, payload: bytes) -> Obstacle | None:
        """With nothing to compare, the verdict of the deploy that parked it stands."""
        last = self._switches[-1] if self._switches else None
        allowed = job.class_name.lower() in {name.lstrip("\\").lower() for name in self._allow}
        if job.failed or allowed or payload != job.payload or not (last and last.since):
            return None
        if job.at < datetime.fromisoformat(last.since).timestamp():
            return None
        reason = "The last deploy parked it, and nothing has changed since."
        return Obstacle("parked-for-this-release", job.class_name, reason)

    def _compared_with(self, release: str) -> Audit:
        try:
            probe = self._boot(release)
            probe.ask("ready", bool)
        except BootFailed:
            return self._audits[None]
        return self._audit(probe)

    def _audit(self, origin: Probe | None) -> Audit:
        return Audit(
            live=origin,
            candidate=self._live,
            readers=(),
            emit=self._fleet.emit,
            allow=self._allow,
            renames=self._renames,
        )

    def _boot(self, release: str) -> Probe:
        """Apart from the probe that reads the jobs, since loading a class can end PHP."""
        host = self._site.host
        return host.agent.probe(f"release {release}", host.layout.release(release))


def _obstacles(audit: Audit, payloads: list[bytes]) -> Iterator[Obstacle | None]:
    for _, _, findings in audit.findings_of([Page("", "failed", payloads)]):
        found = next((it for it in findings if it.blocks()), None)
        yield Obstacle(found.rule, subject(found), found.problem) if found else None

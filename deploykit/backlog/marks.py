"""Marks: a list of the jobs to park, kept on every host.

They are written before the commit, and touch no job. So a deploy that is abandoned has nothing to
undo, and after a commit any host can park them all, with us or without.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from deploykit.agent import steps
from deploykit.agent.steps import CANDIDATE, STORE, Step
from deploykit.app.client import ProbeError, without_query
from deploykit.app.questions import about_jobs
from deploykit.app.questions.about_jobs import Marked
from deploykit.backlog.copying import COPYING
from deploykit.errors import NeedsAPerson, Refused
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.site import Site, on_any_host
from deploykit.queues.stores import rewritable

_AT_ONCE = 10_000


class Marks:
    def __init__(self, facts: FleetFacts, lease: float, dry_run: bool) -> None:
        self.count = 0
        self.stamp = int(time.time())  # each job that they park bears it
        self._facts, self._lease, self._dry_run = facts, lease, dry_run
        self._run = secrets.token_hex(8)
        self._unsent: dict[tuple[str, bool], list[str]] = defaultdict(list)
        self._suspects: Collection[str] = ()
        self.labels: set[str] = set()  # of the queues with marked jobs
        self._on_hosts = False

    def __bool__(self) -> bool:
        return bool(self.count or self._suspects)

    @property
    def queues(self) -> Collection[str]:
        """Those that hold marked jobs. None are named if any may."""
        return () if self._suspects else self.labels

    def add(self, queue: str, fingerprint: str, *, awaited: bool) -> None:
        self._unsent[queue, awaited].append(fingerprint)
        self.labels.add(queue)
        self.count += 1
        if self.count % _AT_ONCE == 0:
            self.send()

    def send(self) -> None:
        if self._unsent and not self._dry_run:
            replies = self._append(self._lines())
            self._unsent.clear()
            for reply in replies:
                reply.result()

    def suspect(self, classes: Collection[str]) -> None:
        """Marks each job with one of these that is queued from now on, until the next call.

        A host cannot judge a job, so this is what it goes by if we die before we have.
        """
        if classes or self._suspects:
            self._suspects = classes
            names = rewritable(self._facts.readers, self._facts.leader.settings)
            self._append([{"suspects": sorted(classes), "connections": names}])

    def look(self, *, awaited: bool = False, only_reserved: bool = False) -> list[Marked]:
        """A dry run writes nothing to the hosts, so it sends its marks along."""
        facts = self._facts
        which = {"marks": self._lines()} if self._dry_run else self._on(facts.leader)
        which |= {"awaited": awaited, "only_reserved": only_reserved}
        probes = [facts.leader.store, *([facts.candidate] if facts.arrivals else [])]
        try:
            found = [it.answer(about_jobs.count_marked(**which)) for it in probes]
        except ProbeError as error:
            raise Refused(
                f"The affected jobs cannot be awaited or parked: {without_query(error)}",
                fix="Check that the queue's store answers, and lets the app's user write to it.",
            ) from None
        return [queue for queues in found for queue in queues if queue.waiting or queue.held]

    def park(self) -> None:
        """Any one host that gets to the end has parked them all."""
        if error := on_any_host(self._facts.sites, self.sweep):
            raise NeedsAPerson(
                f"Jobs that the new release would harm could not be parked: {without_query(error)}",
                fix="`deploykit retry --dry-run` lists what was parked.",
            )

    def sweep(self, site: Site) -> list[Step]:
        """A host parks once, whether it is told to or left alone."""

        def through(probe: str) -> Step:
            park = about_jobs.park_marked(self.stamp, COPYING, **self._on(site))
            ask = steps.ask(probe, park)
            return steps.once(
                f"{self._run} park {probe}", steps.persist(ask, True, seconds=self._lease / 3)
            )

        return list(map(through, [STORE, CANDIDATE] if self._facts.arrivals else [STORE]))

    def remove(self, site: Site) -> Step:
        return steps.remove(_file(site))

    def _lines(self) -> list[dict[str, Any]]:
        lines = []
        for (label, awaited), jobs in self._unsent.items():
            name, queue = self._facts.split_label(label)
            lines.append({"connection": name, "queue": queue, "awaited": awaited, "jobs": jobs})
        return lines

    def _append(self, lines: list[dict[str, Any]]) -> list[Future[Any]]:
        head, replies = {"format": 1, "run": self._run}, []
        for site in self._facts.sites:
            if not site.host.agent.lost:  # or else the commit is refused, or is behind us
                fresh = [] if self._on_hosts else [self.remove(site)]
                added = (steps.append(_file(site), head | line) for line in lines)
                replies.append(site.host.agent.send(*fresh, *added, ordered=True))
        self._on_hosts = True
        return replies

    def _on(self, site: Site) -> dict[str, Any]:
        return {"file": _file(site), "run": self._run}


def _file(site: Site) -> str:
    return f"{site.host.paths.state}/marks"

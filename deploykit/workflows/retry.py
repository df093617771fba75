"""Retry: put failed and parked jobs back on their queues, if the live release can run them."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from deploykit.agent.client import StepFailed
from deploykit.app.questions.about_jobs import IdleJob, Portion
from deploykit.audit.parking_policy import identify
from deploykit.audit.unmatched import allowed_in_vain
from deploykit.backlog.parked import begin_requeue, home_of, idle_jobs
from deploykit.backlog.pipeline import IN_FLIGHT, Pipeline
from deploykit.backlog.runnable import Judged, Obstacle, Runnable
from deploykit.errors import Abandoned, Interrupted, Refused
from deploykit.events import Emit, Notice, Progress, step
from deploykit.facts import untagged
from deploykit.fleet.hosts import Fleet, connected, hosts_without
from deploykit.fleet.lock import lock
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.pools.inspecting import inspect
from deploykit.rollout.failures import as_error
from deploykit.spelling import class_key, count, nearest_class

_JUDGED_AT_ONCE = IN_FLIGHT // 2  # portions, which share round trips while the next are read
_NO_HOME = Obstacle(
    "unsupported-queue",
    None,
    "Its connection is gone, or is neither Redis nor a database, so it could be queued twice. "
    "Use `php artisan queue:retry`.",
)


class Selection(NamedTuple):
    """A job must meet all that is given."""

    failed: bool = True
    parked: bool = True
    classes: Sequence[str] = ()  # by the old name or the new
    queues: Sequence[str] = ()  # "queue" or "connection:queue"
    newer_than: float | None = None  # seconds since it failed, or was parked
    older_than: float | None = None

    def takes(self, job: IdleJob, now: int) -> bool:
        age = now - job.at
        return (
            (not self.queues or not _queue_names(job).isdisjoint(self.queues))
            and (self.newer_than is None or age <= self.newer_than)
            and (self.older_than is None or age >= self.older_than)
        )


class Jobs(msgspec.Struct, frozen=True, kw_only=True):
    """Alike jobs, and for those that stay, why."""

    class_name: str = msgspec.field(name="class")
    queue: str
    source: str  # failed or parked
    count: int = 0
    renamed: bool = False
    rule: str | None = None
    class_at_fault: str | None = None
    reason: str | None = None


class Retried(msgspec.Struct, frozen=True, kw_only=True):
    action: str = "retry"
    dry_run: bool
    release: str
    queued: int  # in a dry run, how many would be
    retried: tuple[Jobs, ...]
    left: tuple[Jobs, ...]


EVERY_JOB = Selection()


def retry(
    playbook: Playbook,
    selection: Selection = EVERY_JOB,
    *,
    dry_run: bool = False,
    allow: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Retried:
    """It holds the deploy lock, so that the release that was judged stays live."""
    run = None
    try:
        with connected(playbook, hosts_without(playbook, skip_hosts), emit) as fleet:
            if dry_run:
                fleet.each(lambda host: host.look())
            else:
                lock(fleet, Actor.now("retry"))
            run = _Run(fleet, inspect(fleet), selection, allow, dry_run)
            return run.go()
    except (Refused, Interrupted, StepFailed, MemoryError) as cause:
        error = as_error(cause)
        if run and run.has_written:
            state = (
                f"At least {count(run.queued, 'job')} went back on the queues, and none is lost. "
                "Running it again queues the rest, and none twice."
            )
            error = Abandoned(error.cause, fix=error.fix, state=state)
        raise error from None


class _Run:
    def __init__(
        self,
        fleet: Fleet,
        sites: list[Site],
        selection: Selection,
        allow: Sequence[str],
        dry_run: bool,
    ) -> None:
        _require_one_working_release(fleet, sites)
        self.queued, self.has_written = 0, False
        self._emit, self._site = fleet.emit, sites[0]
        self._selection, self._dry_run, self._allow = selection, dry_run, allow
        self._in_use = fleet.playbook.queue.connections
        self._store = Pipeline(self._site.host.agent)
        self._runnable = Runnable(fleet, sites, allow, self._store)
        self._under_way: deque[Callable[[], int]] = deque()
        self._classes = {class_key(name): name for name in selection.classes}
        self._met: set[str] = set()
        self._queues_met: set[str] = set()
        self._matched: set[str] = set()
        self._tally: Counter[Jobs] = Counter()

    def go(self) -> Retried:
        which, read = self._selection, 0
        with step(self._emit, "retry") as retrying:
            reading = idle_jobs(
                self._store,
                self._site.settings,
                failed=which.failed,
                parked=which.parked,
                in_use=self._in_use,
                dry_run=self._dry_run,
            )
            while portions := list(islice(reading, _JUDGED_AT_ONCE)):
                self._take(portions)
                read += sum(len(it.jobs) for it in portions)
                self._emit(Progress(f"{count(read, 'job')} read"))
            self._settle(0)
            retrying.detail = f"{count(read, 'job')} read"
        for key in sorted(self._classes.keys() - self._matched):
            guess = nearest_class(key, self._met)
            hint = f" Did you mean {guess}?" if guess else ""
            self._emit(Notice(f"No job of the class {self._classes[key]} was found.{hint}"))
        findings, jobs = (
            list(self._runnable.findings.values()),
            {it.class_name for it in self._tally},
        )
        for text in allowed_in_vain(self._allow, findings, also=jobs):
            self._emit(Notice(text))
        for queue in (it for it in which.queues if it not in self._queues_met):
            self._emit(Notice(f"No failed or parked job was found on the queue {queue}."))
        groups = [msgspec.structs.replace(it, count=n) for it, n in self._tally.most_common()]
        return Retried(
            dry_run=self._dry_run,
            release=str(self._site.live),
            queued=self.queued,
            retried=tuple(it for it in groups if not it.rule),
            left=tuple(it for it in groups if it.rule),
        )

    def _take(self, portions: list[Portion]) -> None:
        if self._selection.queues:
            self._queues_met.update(*(_queue_names(job) for it in portions for job in it.jobs))
        chosen = [[job for job in it.jobs if self._selection.takes(job, it.now)] for it in portions]
        judged = self._runnable.judge([job for jobs in chosen for job in jobs])
        for portion, jobs in zip(portions, chosen, strict=True):
            self._queue(islice(judged, len(jobs)), portion.now)

    def _queue(self, judged: Iterable[Judged], now: int) -> None:
        settings, ready = self._site.settings, []
        for job, payload, obstacle in judged:
            if not self._is_of_the_classes(job, payload):
                continue
            obstacle = obstacle if home_of(job, settings) else _NO_HOME
            self._tally[_describe(job, payload, obstacle)] += 1
            ready += [] if obstacle else [(job, payload)]
        if self._dry_run:
            self.queued += len(ready)
        elif ready:
            self.has_written = True
            self._runnable.prepare(payload for _, payload in ready)
            begun = begin_requeue(self._store, settings, ready, now, afresh=True)
            self._under_way.append(begun)
            self._settle(IN_FLIGHT)

    def _settle(self, but: int) -> None:
        while len(self._under_way) > but:
            self.queued += self._under_way.popleft()()

    def _is_of_the_classes(self, job: IdleJob, payload: bytes) -> bool:
        if not self._classes:
            return True
        self._met.add(job.class_name)
        named = self._classes.keys() & {
            it.lower() for it in (job.class_name, *identify(payload)[1])
        }
        self._matched |= named
        return bool(named)


def _queue_names(job: IdleJob) -> set[str]:
    return {job.queue, untagged(job.queue), job.label}


def _describe(job: IdleJob, payload: bytes, obstacle: Obstacle | None) -> Jobs:
    rule, at_fault, reason = obstacle or (None, None, None)
    return Jobs(
        class_name=job.class_name,
        queue=job.label,
        source="failed" if job.failed else "parked",
        renamed=payload != job.payload,
        rule=rule,
        class_at_fault=at_fault,
        reason=reason,
    )


def _require_one_working_release(fleet: Fleet, sites: list[Site]) -> None:
    for site in sites:
        if not site.works:
            why = f"does not work ({fleet.mask(site.broken)})" if site.broken else "is missing"
            raise Refused(
                f"On {site.name}, the live release {why}.",
                fix="Run `deploykit deploy` or `deploykit rollback` first.",
            )
        if site.live != sites[0].live:
            raise Refused(
                f"{sites[0].name} is on release {sites[0].live} and {site.name} on {site.live}.",
                fix="Run `deploykit recover` first.",
            )

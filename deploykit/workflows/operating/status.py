"""Status: what the hosts and the queues are doing now. It takes no lock and writes nothing."""

import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from deploykit.agent.client import StepFailed
from deploykit.app.client import ProbeError, without_query
from deploykit.app.questions import about_jobs, about_release
from deploykit.backlog.parked import list_parked
from deploykit.errors import DeploykitError
from deploykit.events import Emit, Parked
from deploykit.fleet.freeze import Freeze
from deploykit.fleet.history import Deploy, activity, deploys, utc
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import live_on
from deploykit.fleet.pauses import Pause, served
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.pools.busy import job_name
from deploykit.transport import in_thread
from deploykit.workflows.observers import Holder, HostObserver, booted, observing
from deploykit.workflows.operating.overview import Overview, QueueState, read_overview
from deploykit.workflows.operating.pausing import may_not_hear, why_unheard

RECENT_DEPLOYS = 5
LATEST_FAILURES = 3


class Worker(Struct, frozen=True, kw_only=True):
    pid: int
    release: str | None  # None for another user's, which cannot be looked into
    queues: tuple[str, ...]
    held: bool  # by a deploy or a safety hold


class HostStatus(Struct, frozen=True, kw_only=True):
    host: str
    reachable: bool = True
    release: str | None = None
    commit: str | None = None
    switched_seconds_ago: int | None = None
    workers: tuple[Worker, ...] = ()
    paused_in_horizon: tuple[str, ...] = ()  # masters and supervisors, by their names
    in_maintenance: bool = False
    problem: str | None = None


class FailedJob(Struct, frozen=True, kw_only=True):
    class_name: str = field(name="class")
    queue: str
    seconds_ago: int


class Failures(Struct, frozen=True, kw_only=True):
    count: int
    latest: tuple[FailedJob, ...] = ()


class Running(Struct, frozen=True, kw_only=True):
    """What the run that has the lock is doing."""

    doing: str
    host: str
    seconds: int  # for which it has been
    alone: bool  # the machine that started it is gone


class Status(Struct, frozen=True, kw_only=True):
    at: str
    hosts: tuple[HostStatus, ...]
    queues: tuple[QueueState, ...] = ()
    pauses: tuple[Pause, ...] = ()
    holds: tuple[SafetyHold, ...] = ()
    parked: tuple[Parked, ...] = ()
    failed_since_switch: Failures | None = None  # None if the app keeps none that can be read
    lock: Holder | None = None
    running: Running | None = None
    freeze: Freeze | None = None
    deploys: tuple[Deploy, ...] = ()  # newest first
    problems: tuple[str, ...] = ()  # what could not be read, or is not what it seems


def status(playbook: Playbook, *, skip_hosts: Sequence[str] = (), emit: Emit) -> Status:
    with observing(playbook, skip_hosts, emit) as posts:
        return _status(playbook, posts, {})


def watch(
    playbook: Playbook, *, every: float, skip_hosts: Sequence[str] = (), emit: Emit
) -> Generator[Status, None, None]:
    """A status every so many seconds, over the same connections, until it is closed."""
    with observing(playbook, skip_hosts, emit) as posts:
        looks: dict[HostObserver, Future[None]] = {}
        down: dict[HostObserver, DeploykitError] = {}
        while True:
            due = time.monotonic() + every
            yield _status(playbook, posts, down)
            time.sleep(max(due - time.monotonic(), every / 4))
            # A host that is down is tried in the background, and does not hold up the others.
            down |= {post: post.error for post in posts if post.error}
            down = {p: why for p, why in down.items() if p.error or not looks[p].done()}
            for post in posts:
                if post not in looks or looks[post].done():
                    looks[post] = in_thread(post.look)
            for post in posts:
                if post not in down:
                    looks[post].result()


def _status(
    playbook: Playbook, posts: Sequence[HostObserver], down: dict[HostObserver, DeploykitError]
) -> Status:
    down = down | {post: post.error for post in posts if post.error}
    up = [post for post in posts if post not in down]
    overview, failures, parked = Overview(), None, list[Parked]()
    problems: list[str] = []
    closed = {post: post.site.ask(about_release.in_maintenance()) for post in booted(up)}
    if readers := booted(up):
        leader = readers[0]
        failing = in_thread(_failures, leader)
        with _noting(problems, "The queues"):
            overview = read_overview([it.site for it in readers], playbook.queue.connections)
            problems += _caveats(readers, overview)
        with _noting(problems, "The parked jobs"):
            parked = _parked(leader.site, overview)
        with _noting(problems, "The failed jobs"):
            failures = failing.result()
    else:
        why = "the app boots on no host" if up else "no host answers"
        problems.append(f"The queues cannot be read, since {why}.")
    return Status(
        at=utc(time.time()),
        hosts=tuple(
            HostStatus(host=post.name, reachable=False, problem=down[post].cause)
            if post in down
            else _host(post, in_maintenance=bool(post in closed and closed[post].value))
            for post in posts
        ),
        queues=overview.queues,
        pauses=overview.pauses,
        holds=tuple(hold for post in up for hold in post.holds),
        parked=tuple(parked),
        failed_since_switch=failures,
        lock=next((post.holder for post in up if post.holder), None),
        running=_running(up),
        freeze=next((post.freeze for post in up if post.freeze), None),
        deploys=tuple(deploys(it for post in up for it in post.site.records)[:RECENT_DEPLOYS]),
        problems=tuple(problems),
    )


@contextmanager
def _noting(problems: list[str], what: str) -> Iterator[None]:
    try:
        yield
    except (DeploykitError, ProbeError, StepFailed) as error:
        problems.append(f"{what} could not be read: {without_query(error)}")


def _parked(site: Site, overview: Overview) -> list[Parked]:
    """A store that has just failed is not waited for a second time."""
    every = site.settings.connections
    answering = {name: it for name, it in every.items() if name not in overview.out_of_reach}
    return list_parked(site.store, replace(site.settings, connections=answering))


def _host(post: HostObserver, *, in_maintenance: bool) -> HostStatus:
    site = post.site
    return HostStatus(
        host=post.name,
        release=site.live,
        commit=live_on(site.host).commit,
        switched_seconds_ago=post.switched and max(0, post.now - post.switched),
        workers=tuple(
            Worker(
                pid=worker.pid,
                release=worker.release,
                queues=tuple(served(site, worker) if post.boots else ()),
                held=worker.gated,
            )
            for worker in site.workers
        ),
        paused_in_horizon=tuple(name for pool in site.pools for name in pool.paused()),
        in_maintenance=in_maintenance,
        problem=site.broken and post.fleet.mask(f"The app does not work: {site.broken}"),
    )


def _failures(post: HostObserver) -> Failures | None:
    found = post.site.ask(about_jobs.failures_since(post.switched or 0, LATEST_FAILURES)).result()
    if found is None:
        return None
    latest = (
        FailedJob(class_name=job_name(it.names.encode()), queue=it.queue, seconds_ago=it.ago)
        for it in found.latest
    )
    return Failures(count=found.count, latest=tuple(latest))


def _caveats(readers: Sequence[HostObserver], overview: Overview) -> Iterator[str]:
    for name, why in overview.unread.items():
        yield f"Could not read {name}: {why.rstrip('.')}."
    if len(readers) > 1 and readers[0].site.settings.cache.driver == "file":
        yield f"Each host has its own file cache. The pauses shown are {readers[0].name}'s."
    if overview.pauses and (fault := why_unheard(readers[0].site, overview.pauses[0].queue)):
        yield f"The workers do not obey the pause: {fault.cause}."
    for post in readers if overview.pauses else ():
        if may_not_hear(post.site, None):
            yield f"Workers on {post.name} predate the app's settings, and may not hear a pause."


def _running(posts: Sequence[HostObserver]) -> Running | None:
    """An automatic rollback runs under its deploy's lock. Only one host knows of a migration."""
    found = [
        Running(
            doing=f"rolling back: {activity(it)}" if it.undoes else activity(it),
            host=post.name,
            seconds=max(0, post.now - int(it.stepped)),
            alone=any(it.alone for it in own),
        )
        for post in posts
        if (name := post.holder and post.holder.id)
        for own in [[it for it in post.site.records if name in (it.id, it.undoes)]]
        for it in own[:1]
    ]
    return max(found, key=lambda it: it.doing == "migrating", default=None)

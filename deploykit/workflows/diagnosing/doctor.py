"""The doctor: reads the running system and judges it. It takes no lock and writes nothing."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from deploykit.app.questions import about_health, about_queues
from deploykit.audit.prospects import Prospects
from deploykit.backlog.reminders import review, without
from deploykit.doctor.checks import examine
from deploykit.doctor.facts import HostFacts, PauseFacts, Queue, Stray, System
from deploykit.doctor.findings import Checkup
from deploykit.doctor.queues import has_worker
from deploykit.errors import DeploykitError
from deploykit.events import Emit, Progress, step
from deploykit.facts import Settings
from deploykit.fleet.hosts import Fleet, in_parallel
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.queues.stores import HOLD_NO_JOBS, with_members
from deploykit.spelling import count, workers_in_sight
from deploykit.transport import in_thread
from deploykit.workers import drift
from deploykit.workflows.diagnosing.hosts import UNREADABLE, read_host, with_workers
from deploykit.workflows.diagnosing.jobs import read_classes, with_waiting
from deploykit.workflows.observers import HostObserver, observing
from deploykit.workflows.operating.overview import CACHE, Overview, read_overview

PATIENCE_SECONDS = 3.5  # a worker's default sleep, or Supervisor's longest usual respawn
LOOK_EVERY = 0.7


def doctor(playbook: Playbook, *, skip_hosts: Sequence[str] = (), emit: Emit) -> Checkup:
    with step(emit, "examine") as examining, observing(playbook, skip_hosts, emit) as posts:
        system = _gather(playbook, posts, skip_hosts, emit)
        workers = sum(len(host.workers) for host in system.hosts)
        examining.detail = f"{count(len(system.hosts), 'host')}, {workers_in_sight(workers)}"
        return examine(system)


def _gather(
    playbook: Playbook, posts: Sequence[HostObserver], skipped: Sequence[str], emit: Emit
) -> System:
    up = [post for post in posts if not post.error]
    # A release whose cache is out of reach still has its settings.
    sites = sorted((p.site for p in up if p.site.has_settings), key=lambda s: not s.works)
    named = playbook.queue.connections
    in_use = _in_use(sites, named)
    stores = in_thread(_read_stores, {it.site: it.fleet for it in up}, sites, named, in_use)
    salt = secrets.token_hex(16)
    hosts = dict(zip(up, in_parallel(lambda it: read_host(it, in_use, salt), up), strict=True))
    system = _with_hosts(replace(stores.result(), skipped=skipped), posts, hosts)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _may_be_passing(system) and (left := deadline - time.monotonic()) > 0:
        emit(Progress("looking again, since a worker may be asleep or restarting"))
        time.sleep(min(left, LOOK_EVERY))
        seen = in_parallel(lambda post: with_workers(post, hosts[post]), hosts)
        later = _with_hosts(system, posts, dict(zip(hosts, seen, strict=True)))
        system = _what_lasted(system, replace(later, queues=_queues(_overview(sites, named))))
    if system.strays and (still := _strays(sites[0], in_use)) is not None:
        system = replace(system, strays=[it for it in still if it in system.strays])
    return system


def _with_hosts(
    system: System, posts: Sequence[HostObserver], hosts: dict[HostObserver, HostFacts]
) -> System:
    down = {post.name: (post.error.cause, post.error.fix) for post in posts if post.error}
    return replace(system, hosts=[it for it in hosts.values() if it.name not in down], down=down)


def _in_use(sites: Sequence[Site], named: Sequence[str]) -> list[str]:
    """With those that the app does not define, and without those that hold no jobs."""
    found: dict[str, None] = {}
    for site in sites:
        settings, known = site.settings, site.settings.connections
        names = [settings.default_connection, *named]
        names += [worker.connection(settings) for worker in site.workers]
        with suppress(DeploykitError):
            names += with_members(settings, [name for name in names if name in known])
        found |= {n: None for n in names if n not in known or known[n].driver not in HOLD_NO_JOBS}
    return list(found)


def _read_stores(
    fleets: Mapping[Site, Fleet], sites: Sequence[Site], named: Sequence[str], in_use: Sequence[str]
) -> System:
    """What the hosts share is asked of the first."""
    if not sites:
        return System(hosts=())
    leader = sites[0]
    schedule = leader.ask(about_health.scheduled_queue_commands())
    failed = leader.ask(about_health.failed_store())
    strays = in_thread(_strays, leader, in_use)
    classes = in_thread(read_classes, leader)
    overview = _overview(sites, named)
    queues = _queues(overview)
    return System(
        hosts=(),
        in_use=in_use,
        queues=queues,
        uncounted=[name for name in overview.unread if name != CACHE] if overview else (),
        pauses=_pauses(overview),
        strays=strays.result(),
        jobs=with_waiting(leader, queues or (), classes),
        parked=_parked(fleets[leader], leader, overview),
        schedule=schedule.value,
        failed=failed.value,
    )


def _parked(fleet: Fleet, site: Site, overview: Overview | None) -> list[Prospects] | None:
    if overview is None or not set(overview.out_of_reach).isdisjoint(overview.unread):
        return None
    try:
        return review(fleet, site, site.store, without(site.settings, overview.out_of_reach))
    except UNREADABLE:
        return None


def _overview(sites: Sequence[Site], named: Sequence[str]) -> Overview | None:
    try:
        return read_overview(sites, named)
    except UNREADABLE:
        return None


def _queues(overview: Overview | None) -> list[Queue] | None:
    if overview is None:
        return None
    return [
        Queue(
            connection=connection,
            name=name,
            pending=it.pending,
            delayed=it.delayed,
            reserved=it.reserved,
            overdue=it.overdue,
            waited=it.oldest_seconds or 0,
        )
        for it in overview.queues
        for connection, _, name in [it.queue.partition(":")]
    ]


def _pauses(overview: Overview | None) -> list[PauseFacts] | None:
    if overview is None or CACHE in overview.unread:
        return None
    return [
        PauseFacts(queue=it.queue, who=it.who, age=_age(it.since))
        for it in overview.pauses
        if it.by != "deploy" and it.seconds_left is None
    ]


def _age(since: str | None) -> float | None:
    try:
        return max(0, (datetime.now(UTC) - datetime.fromisoformat(since or "")).total_seconds())
    except (ValueError, TypeError):
        return None


def _strays(site: Site, in_use: Sequence[str]) -> list[Stray] | None:
    settings = site.settings
    used = [it for name in in_use if (it := settings.connections.get(name))]
    servers = {it.redis.address: it.name for it in used if it.redis}
    in_tables = drift.in_the_databases_of(used, settings)
    files = [file for it in site.workers if in_tables for file in it.process.files or ()]
    searches = [
        site.ask(about_queues.find_keys(connection=name, pattern="*queues:*"))
        for name in servers.values()
    ]
    tables = site.ask(about_queues.forsaken_tables(connections=in_tables, files=files))
    if tables.value is None or any(search.value is None for search in searches):
        return None
    keys = [key for search in searches for key in search.value or ()]
    # Another schema on the same server is as likely to be staging's, so it is never called idle.
    return [*_stray_keys(keys, settings), *(Stray(place=f"the table {it}") for it in tables.value)]


def _stray_keys(keys: Iterable[dict[str, object]], settings: Settings) -> Iterable[Stray]:
    ours = [it.redis for it in settings.connections.values() if it.redis]
    for key in keys:
        name = str(key["key"])
        if "deploykit:" not in name:  # parked jobs are where they should be
            for place in drift.foreign_keys([key], ours):
                yield Stray(place=place, idle=not name.endswith((":delayed", ":reserved")))


def _may_be_passing(system: System) -> bool:
    """Whether something was seen that a healthy system also shows, for a moment."""
    queues = system.queues or ()
    unworked = any(it.jobs and not (it.was_worked or has_worker(it, system)) for it in queues)
    return bool(unworked or system.strays or any(it.overdue for it in queues))


def _what_lasted(first: System, second: System) -> System:
    """A queue that had a worker at either look has one."""
    before = {queue.label: queue for queue in first.queues or ()}

    def lasting(queue: Queue) -> Queue:
        old = before.get(queue.label)
        if not (old and old.jobs):
            return replace(queue, overdue=0, was_worked=True)
        worked = old.was_worked or has_worker(old, first)
        return replace(queue, overdue=min(queue.overdue, old.overdue), was_worked=worked)

    return replace(second, queues=second.queues and list(map(lasting, second.queues)))

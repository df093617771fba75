"""Pause and resume: the operator's switches. They write Laravel's own keys, and take no lock."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.agent.steps import ask_store
from deploykit.app.client import ProbeError, without_query
from deploykit.app.question import Question
from deploykit.app.questions import about_pauses
from deploykit.errors import HostLost, Interrupted, NeedsAPerson, Refused
from deploykit.events import Emit, Notice, step
from deploykit.fleet.former_cache import cache_place, caches_of, foreign_pauses
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import in_parallel
from deploykit.fleet.pauses import (
    DEPLOYS_MARK,
    Pause,
    Signature,
    list_pauses,
    parse_pauses,
    pause_key,
    workers_of,
)
from deploykit.fleet.records import FORMAT, Actor
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.pools.waking import unblock
from deploykit.spelling import nearest
from deploykit.workers.fitness import PRIVATE_CACHES, Fault
from deploykit.workflows.observers import HostObserver, booted, observing
from deploykit.workflows.operating import quiet
from deploykit.workflows.operating.lifting import lift_holds
from deploykit.workflows.operating.overview import read_overview

_BY_MANAGER = "stop the workers through their process manager"


class Switched(msgspec.Struct, frozen=True, kw_only=True):
    action: str  # pause or resume
    queue: str | None  # as "connection:queue"; None for all queues
    changed: bool = True  # False for a resume that found nothing of an operator's to lift
    drained: bool = False
    reserved: int = 0  # after the drain: jobs of workers that have died or are out of sight
    pauses: tuple[Pause, ...] = ()  # all that are in force now
    holds: tuple[SafetyHold, ...] = ()  # likewise
    lifted: tuple[SafetyHold, ...] = ()


def pause(
    playbook: Playbook,
    *,
    queue: str | None = None,
    seconds: float | None = None,
    wait: bool = False,
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Switched:
    with observing(playbook, skip_hosts, emit) as posts:
        sites = _sites(posts)
        queue = _in_full(sites[0], queue)
        for site in sites:
            if fault := why_unheard(site, queue):
                raise Refused(f"On {site.name}, {fault.cause}.", fix=fault.fix)
        _before(sites, queue)
        actor = Actor.now("pause")
        signature = msgspec.json.encode(Signature(FORMAT, actor.who, actor.since)).decode()
        with _accounted_for("pause"):
            with step(emit, "pause") as pausing:
                pausing.detail = queue or "all queues"
                lasts = seconds and math.ceil(seconds)
                pauses = _set(
                    sites, queue, about_pauses.set_pause(*_named(queue), signature, lasts)
                )
                _check_set(sites, pauses, queue)
                wakes = {it.host.agent: steps.attempt(*unblock(it, it.workers)) for it in sites}
                for reply in [agent.send(wake) for agent, wake in wakes.items()]:
                    reply.result()
            _require_hosts(posts, emit, "pause", needed=wait)
            _require_hearing(sites, queue, "pause", doubt_will_do=wait)
            if queue and not any(workers_of(site, queue) for site in sites):
                _question_the_name(playbook, sites, queue, emit)
            left = quiet.wait_until_drained(playbook, booted(posts), queue, emit) if wait else 0
        return Switched(
            action="pause", queue=queue, drained=wait, reserved=left, pauses=tuple(pauses[0])
        )


def resume(
    playbook: Playbook, *, queue: str | None = None, skip_hosts: Sequence[str] = (), emit: Emit
) -> Switched:
    with observing(playbook, skip_hosts, emit) as posts:
        sites = _sites(posts)
        queue = _in_full(sites[0], queue)
        before = _before(sites, queue)
        changed = any(_operators(pauses, queue) for pauses in before)
        with _accounted_for("resume"):
            with step(emit, "resume") as resuming:
                resuming.detail = queue or "all queues"
                lifted = [
                    it
                    for found in in_parallel(lambda p: lift_holds(p, queue), posts)
                    for it in found
                ]
                can_pause = changed or sites[0].settings.pausable
                after = (
                    _set(sites, queue, about_pauses.lift_pause(*_named(queue), DEPLOYS_MARK))
                    if can_pause
                    else before
                )
            if any(_operators(pauses, queue) for pauses in after):
                raise ProbeError("the pause is still there")
            _require_hosts(posts, emit, "resume", needed=False)
            _require_hearing(sites, queue, "resume", doubt_will_do=True)
        if holder := next((post.holder for post in posts if post.holder), None):
            emit(Notice(f"A {holder.action} by {holder.who} is running, and may hold the workers."))
        return Switched(
            action="resume",
            queue=queue,
            changed=changed or bool(lifted),
            pauses=tuple(after[0]),
            holds=tuple(hold for post in posts for hold in post.holds if hold not in lifted),
            lifted=tuple(lifted),
        )


def why_unheard(site: Site, queue: str | None) -> Fault | None:
    """Why this app's workers would take jobs despite a pause."""
    settings = site.settings
    support = site.store.answer(about_pauses.pause_support()) if not settings.pausable else {}
    if not support.get("one", True):
        return Fault(
            f"Laravel {settings.laravel} cannot pause queues", f"Upgrade it, or {_BY_MANAGER}."
        )
    if not support.get("polled", True):
        return Fault(
            "the app has turned off the workers' polling for pauses",
            f"Remove Queue::withoutInterruptionPolling() or Worker::$pausable, or {_BY_MANAGER}.",
        )
    if queue is None and not support.get("all", True):
        return Fault(
            f"Laravel {settings.laravel} can pause a queue, but not all at once",
            "Pause each with --queue.",
        )
    if settings.pops_itself:
        return Fault(
            "the app chooses its jobs with Worker::popUsing(), which ignores pauses",
            f"Instead, {_BY_MANAGER}.",
        )
    if settings.cache.driver in PRIVATE_CACHES:
        return Fault(
            f"the cache's driver is {settings.cache.driver}, so a pause reaches no worker",
            f"Set CACHE_STORE to one that processes share, such as redis, or {_BY_MANAGER}.",
        )
    return None


def may_not_hear(site: Site, queue: str | None) -> bool:
    """Whether any of its workers may be using another cache than the app has now."""
    return any(site.is_stale(it) and not it.gated for it in workers_of(site, queue))


def _before(sites: Sequence[Site], queue: str | None) -> list[list[Pause]]:
    try:
        return _pauses(sites, queue)
    except ProbeError as error:
        raise Refused(
            f"The app's cache, which holds the pauses, does not answer: {without_query(error)}",
            fix=f"Put that right, or {_BY_MANAGER}.",
        ) from None


def _sites(posts: Sequence[HostObserver]) -> list[Site]:
    if sites := [post.site for post in booted(posts)]:
        return sites
    site = next(post.site for post in posts if not post.error)
    raise Refused(
        f"The app's cache cannot be reached from any host. On {site.name}: "
        f"{site.broken or 'nothing has been deployed yet.'}",
        fix=f"Put that right, or {_BY_MANAGER}.",
    )


def _in_full(site: Site, queue: str | None) -> str | None:
    """Read as artisan reads it: the connection ends at the first colon."""
    if queue is None:
        return None
    settings, queue = site.settings, queue.strip()
    connection, name = queue.split(":", 1) if ":" in queue else (settings.default_connection, queue)
    connection, name = connection.strip(), name.strip()
    if not (connection and name):  # artisan would take `redis:$UNSET` for the default queue
        raise Refused(
            f"`{queue}` lacks the name of the {'queue' if connection else 'connection'}.",
            fix="Write NAME or CONNECTION:NAME. If that is a shell variable, check that it is set.",
        )
    if "," in name:
        raise Refused("--queue takes one queue.", fix="Run the command once for each.")
    if connection not in settings.connections:
        guess = nearest(connection, settings.connections)
        raise Refused(
            f"The app has no queue connection '{connection}'.",
            fix=f"Did you mean {guess}:{name}?"
            if guess
            else f"If that is all the queue's name, write {settings.default_connection}:{queue}.",
        )
    return f"{connection}:{name}"


def _named(queue: str | None) -> tuple[str, list[str] | None]:
    """Its pause's key, and its connection and name."""
    return pause_key(queue), queue.split(":", 1) if queue else None


def _set(sites: Sequence[Site], queue: str | None, write: Question[None]) -> list[list[Pause]]:
    """Writes on every host, as each may have its own cache. The app's events are fired on one."""
    pauses = _pauses(sites, queue, ask_store(write))
    sites[0].host.agent.send(steps.attempt(ask_store(about_pauses.announce()))).result()
    return pauses


def _pauses(sites: Sequence[Site], queue: str | None, *first: steps.Step) -> list[list[Pause]]:
    """As each host sees them, after the given steps."""
    more = [queue] if queue else []
    return [parse_pauses(it.result()) for it in [list_pauses(site, more, *first) for site in sites]]


def _operators(pauses: Sequence[Pause], queue: str | None) -> list[Pause]:
    return [it for it in pauses if it.queue == queue and it.by != "deploy"]


def _check_set(sites: Sequence[Site], pauses: Sequence[list[Pause]], queue: str | None) -> None:
    for site, found in zip(sites, pauses, strict=True):
        if not _operators(found, queue):
            raise ProbeError(
                f"the {site.settings.cache.driver} cache of {site.name} did not keep it"
            )


@contextmanager
def _accounted_for(action: str) -> Iterator[None]:
    state = f"The {action} may have been made, and if so it stays in force."
    fix = "Run `deploykit status` to see, and the command again if need be."
    try:
        yield
    except Interrupted as signal:
        raise NeedsAPerson(f"Interrupted by {signal}.", state=state, fix=fix) from None
    except (ProbeError, StepFailed, HostLost) as error:
        cause = f"The {action} could not be completed: {without_query(error).rstrip('.')}."
        raise NeedsAPerson(cause, state=state, fix=fix) from None


def _require_hosts(posts: Sequence[HostObserver], emit: Emit, action: str, *, needed: bool) -> None:
    """Workers on a host that we cannot ask still hear the switch, if the cache is shared."""
    shared = booted(posts)[0].site.settings.cache.driver != "file"
    for post in posts:
        if post.error:
            why = post.error.cause
        elif not post.boots and post.site.workers:
            why = f"The app does not boot on {post.name}."
        else:
            continue
        if needed or not shared:
            raise NeedsAPerson(
                f"{why} Its workers could not be {'waited for' if shared else 'told'}.",
                state=f"The {action} is in force on the other hosts.",
                fix=f"If no worker runs there, pass --skip-host {post.name}.",
            )
        stays = " A safety hold there stays." * (action == "resume")
        emit(Notice(f"{why} Any workers there hear the {action} through the cache.{stays}"))


def _require_hearing(
    sites: Sequence[Site], queue: str | None, action: str, *, doubt_will_do: bool
) -> None:
    """Workers that predate the settings may look in another cache, or under another prefix."""

    def doubt(site: Site) -> str | None:
        caches = caches_of(site, workers_of(site, queue))
        if not (others := caches - {cache_place(site.settings)}):
            return None
        if action == "resume":
            paused = any(key.endswith(pause_key(queue)) for _, key in foreign_pauses(site))
            return "may obey a pause there" if paused else None
        if others != {None}:
            return "do not hear the pause"
        return None if doubt_will_do else "may not hear the pause"

    for site, what in zip(sites, in_parallel(doubt, sites), strict=True):
        if what:
            raise NeedsAPerson(
                f"Workers on {site.name} were started before the app's settings last changed. "
                f"They use the cache as it was then, and {what}.",
                state=f"The {action} is in force for workers that start from now on.",
                fix="Run `deploykit restart`.",
            )


def _question_the_name(playbook: Playbook, sites: Sequence[Site], queue: str, emit: Emit) -> None:
    known = [it.queue for it in read_overview(sites, playbook.queue.connections).queues]
    if queue not in known:
        # By the name alone, since a connection in common would make any two look alike.
        by_name = {it.partition(":")[2]: it for it in known}
        guess = by_name.get(nearest(queue.partition(":")[2], by_name) or "")
        emit(
            Notice(
                f"{queue} has no worker and no job." + (f" Did you mean {guess}?" if guess else "")
            )
        )

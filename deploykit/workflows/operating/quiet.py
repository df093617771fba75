"""Waiting, after an operator's pause, until no job of the paused queues is running.

`reserved` cannot tell: it keeps the jobs of dead workers, and lacks jobs that have overrun or have
deleted themselves. So each worker that may be in a job is asked to exit after it, as a deploy
does. Its replacement starts under the pause, and so takes none.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from deploykit.agent import steps
from deploykit.agent.steps import ask_store
from deploykit.app.questions import about_pauses
from deploykit.errors import NeedsAPerson
from deploykit.events import Emit, step
from deploykit.fleet.hosts import in_parallel
from deploykit.fleet.pauses import workers_of
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.pools.busy import describe_busy
from deploykit.pools.waiting import wait_while
from deploykit.pools.waking import WAKE_SUPERVISOR, let_workers_come_of_age, unblock
from deploykit.spelling import count
from deploykit.workers.fitness import faults, ignores_restart
from deploykit.workers.table import Artisan
from deploykit.workflows.observers import HostObserver
from deploykit.workflows.operating.overview import Overview, read_overview

ROUND_SECONDS = 0.2
STILL_PAUSED = "The pause stays in force, and jobs may still be running."

_Identity = tuple[str, int]  # a host and a pid


def wait_until_drained(
    playbook: Playbook, posts: Sequence[HostObserver], queue: str | None, emit: Emit
) -> int:
    """Gives how many jobs are still reserved, by workers that have died or are out of sight."""
    _look(posts)
    old = {(post.name, it.pid) for post in posts for it in _may_be_busy(post.site, queue)}
    for post in posts if old else ():
        _require_replaceable(post.site)
    let_workers_come_of_age(posts[0].fleet, [post.site for post in posts])
    timeout = playbook.queue.drain_timeout
    with step(emit, "drain") as draining:
        rounds = _Rounds(playbook, posts, queue, old)
        wait_while(
            rounds.busy,
            emit=emit,
            deadline=time.monotonic() + timeout,
            every=ROUND_SECONDS,
            timed_out=lambda what: NeedsAPerson(
                f"After {timeout:g} s, the drain was still waiting for {what}.",
                state=STILL_PAUSED,
                fix=f"Run the command again, or raise `drain_timeout` in {playbook.file}.",
            ),
        )
        left = sum(it.reserved for it in rounds.overview.queues if queue in (None, it.queue))
        idle = f"no job of {queue} is running" if queue else "no job is running"
        draining.detail = f"{count(left, 'job')} still reserved" if left else idle
    return left


@dataclass
class _Rounds:
    playbook: Playbook
    posts: Sequence[HostObserver]
    queue: str | None
    old: set[_Identity]
    overview: Overview = field(default_factory=Overview)
    _told: bool = False

    def busy(self) -> str:
        posts = self.posts
        _look(posts)
        self.overview = read_overview([it.site for it in posts], self.playbook.queue.connections)
        _require_pause(self.overview, self.queue)
        if not (remaining := _remaining(posts, self.old)):
            unseen = _run_elsewhere(self.overview, self.queue)
            return f"{count(unseen, 'job')} held by workers that are not on these hosts" * bool(
                unseen
            )
        # A deploy would take the exit of its new workers for a fault, so it goes first.
        holder = next((post.holder for post in posts if post.holder), None)
        if not (self._told or holder):
            _tell_to_exit(posts)
            self._told = True
        _nudge(remaining)
        if holder and not self._told:
            return f"the {holder.action} by {holder.who} to end"
        return describe_busy(remaining, [])


def _look(posts: Sequence[HostObserver]) -> None:
    in_parallel(HostObserver.look, posts)
    for post in posts:
        if post.error or not post.boots:
            why = post.error.cause if post.error else f"The app no longer boots on {post.name}."
            raise NeedsAPerson(why, state=STILL_PAUSED, fix="Run the command again.")
        for fault in post.site.processes.strangers():
            raise NeedsAPerson(fault.cause, state=STILL_PAUSED, fix=fault.fix)


def _may_be_busy(site: Site, queue: str | None) -> list[Artisan]:
    """One that is still booting will see the pause. With --once, nothing shows that it is."""
    return [
        worker
        for worker in workers_of(site, queue)
        if not worker.gated and (worker.in_loop or worker.short_lived or not site.settings.pcntl)
    ]


def _remaining(posts: Sequence[HostObserver], old: set[_Identity]) -> list[tuple[Site, Artisan]]:
    return [(p.site, it) for p in posts for it in p.site.workers if (p.name, it.pid) in old]


def _require_replaceable(site: Site) -> None:
    """The restart signal ends every worker, of whichever queue."""
    if ignores_restart(site.settings):
        raise NeedsAPerson(
            f"The workers on {site.name} do not hear `queue:restart`, so nothing proves them idle.",
            state=STILL_PAUSED,
            fix="Watch the reserved jobs with `deploykit status --watch`.",
        )
    for worker in site.processes.launched:
        for fault in faults(worker, site.settings, site.host.paths, ()):
            raise NeedsAPerson(
                f"--wait restarts the workers, but pid {worker.pid} on {site.name} {fault.cause}.",
                state=STILL_PAUSED,
                fix=fault.fix,
            )


def _tell_to_exit(posts: Sequence[HostObserver]) -> None:
    """Only once: a later signal would end the replacements before `startsecs`."""
    sites = [post.site for post in posts]
    in_parallel(
        lambda site: site.host.agent.send(ask_store(about_pauses.restart())).result(), sites
    )


def _nudge(remaining: Sequence[tuple[Site, Artisan]]) -> None:
    for site in {site for site, _ in remaining}:
        workers = [worker for home, worker in remaining if home is site]
        site.host.agent.send(steps.attempt(*unblock(site, workers), WAKE_SUPERVISOR))


def _run_elsewhere(overview: Overview, queue: str | None) -> int:
    """Where no worker can be seen, as with containers, only the reservations can tell."""
    unwatched = (it for it in overview.queues if queue in (None, it.queue) and not it.workers)
    return sum(it.reserved - it.overdue for it in unwatched)


def _require_pause(overview: Overview, queue: str | None) -> None:
    if not any(it.queue == queue and it.by != "deploy" for it in overview.pauses):
        raise NeedsAPerson(
            "The pause ended before the queues had drained: its time ran out, someone lifted it, "
            "or the cache was flushed or stopped answering.",
            state="Jobs may be running.",
            fix="Run the command again, with a longer --for if it had one.",
        )

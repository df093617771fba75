"""Waiting, after an operator's pause, until no job of the paused queues is running.

`reserved` cannot tell: it keeps the jobs of dead workers, and lacks jobs that have overrun or have
deleted themselves. So each worker that may be in a job is asked to exit after it, as a deploy
does. Its replacement starts under the pause, and so takes none.

A container would end with its worker, and has siblings out of sight. There, `reserved` must do.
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
from deploykit.pools.waking import WAKE_SUPERVISOR, let_workers_come_of_age, unblock, unblock_unseen
from deploykit.spelling import count
from deploykit.workers.fitness import faults, ignores_restart
from deploykit.workers.table import Artisan
from deploykit.workflows.observers import HostObserver
from deploykit.workflows.operating.overview import Overview, read_overview

ROUND_SECONDS = 0.2
QUIET_LOOKS = 3
STILL_PAUSED = "The pause stays in force, and jobs may still be running."

_Identity = tuple[str, int]  # a host and a pid


def wait_until_drained(
    playbook: Playbook, posts: Sequence[HostObserver], queue: str | None, emit: Emit
) -> int:
    """Gives how many jobs are still reserved, by workers that have died or are out of sight."""
    _look(posts)
    managed = [post for post in posts if not post.site.host.paths.image]
    old = {(post.name, it.pid) for post in managed for it in _may_be_busy(post.site, queue)}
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
    _quiet: int = 0  # looks in a row that found no reservation to wait for

    def busy(self) -> str:
        posts = self.posts
        _look(posts)
        self.overview = read_overview([it.site for it in posts], self.playbook.queue.connections)
        _require_pause(self.overview, self.queue)
        if not (remaining := _remaining(posts, self.old)):
            return self._out_of_sight()
        # A deploy would take the exit of its new workers for a fault, so it goes first.
        holder = next((post.holder for post in posts if post.holder), None)
        if not (self._told or holder):
            _tell_to_exit(posts)
            self._told = True
        _nudge(remaining)
        if holder and not self._told:
            return f"the {holder.action} by {holder.who} to end"
        return describe_busy(remaining, [])

    def _out_of_sight(self) -> str:
        """Where no worker can be seen, or only one container's, only the reservations can tell."""
        images = any(post.site.host.paths.image for post in self.posts)
        queues = [it for it in self.overview.queues if self.queue in (None, it.queue)]
        unwatched = [it for it in queues if images or not it.workers]
        if images and (unread := next(iter(self.overview.unread.items()), None)):
            raise NeedsAPerson(
                "Nothing shows whether a job is running. On {}: {}.".format(*unread),
                state=STILL_PAUSED,
                fix="Stop the containers with a grace period above your longest job.",
            )
        if not self._quiet:
            leader = self.posts[0].site
            wake = unblock_unseen(leader, (it.queue.partition(":")[::2] for it in unwatched))
            leader.host.agent.send(steps.attempt(*wake)).result()
        if jobs := sum(it.reserved - it.overdue for it in unwatched):
            self._quiet = 0
            return f"{count(jobs, 'reserved job')} of workers that cannot be watched"
        # One that had just looked for the pause may still take a job.
        self._quiet += 1
        return "a second look at the queues" if unwatched and self._quiet < QUIET_LOOKS else ""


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


def _require_pause(overview: Overview, queue: str | None) -> None:
    if not any(it.queue == queue and it.by != "deploy" for it in overview.pauses):
        raise NeedsAPerson(
            "The pause ended before the queues had drained: its time ran out, someone lifted it, "
            "or the cache was flushed or stopped answering.",
            state="Jobs may be running.",
            fix="Run the command again, with a longer --for if it had one.",
        )

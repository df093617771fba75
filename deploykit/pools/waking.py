"""Helping workers to leave, and their process manager to bring the next."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from deploykit.agent import steps
from deploykit.agent.steps import Step, ask_store
from deploykit.events import step
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site, look_at_all
from deploykit.queues.stores import store_of
from deploykit.workers.fitness import is_supervised
from deploykit.workers.table import Artisan

# Supervisor starts a replacement on its next event, or else up to a second later.
WAKE_SUPERVISOR = steps.knock("/var/run/supervisor.sock", "/run/supervisor/supervisor.sock")
LONGEST_STARTSECS = 30
_BOOT_SECONDS = 0.5  # the longest that is worth waiting
_MOST_BLOCKED = 200  # workers that may wait in Redis on one queue


def unblock(site: Site, workers: Sequence[Artisan]) -> Iterator[Step]:
    """With `block_for`, a worker waits in Redis and looks at no signal until that ends."""
    settings = site.settings
    return _wake(site, Counter((w.connection(settings), w.queues(settings)[0]) for w in workers))


def unblock_unseen(site: Site, queues: Iterable[tuple[str, str]]) -> Iterator[Step]:
    """The same for any number of workers on these connections and queues."""
    return _wake(site, dict.fromkeys(queues, _MOST_BLOCKED))


def _wake(site: Site, blocked: Mapping[tuple[str, str], int]) -> Iterator[Step]:
    for (name, queue), count in blocked.items():
        connection = site.settings.worked(name)
        if connection and (wake := store_of(connection).wake(queue, count)):
            yield ask_store(wake)


def let_a_worker_boot(sites: Sequence[Site]) -> None:
    until = time.monotonic() + _BOOT_SECONDS
    while time.monotonic() < until and not any(w.in_loop for it in sites for w in it.workers):
        time.sleep(0.01)
        look_at_all(sites)


def let_workers_come_of_age(fleet: Fleet, sites: Sequence[Site]) -> None:
    """Supervisor takes an exit within `startsecs` for a failed start, and gives up after a few."""

    def seconds_to_go(site: Site) -> float:
        to_end = (w for w in site.processes.launched if not (w.short_lived or w.gated))
        ages = [w.process.age for w in to_end if is_supervised(w)]
        youngest = (
            min(ages, default=LONGEST_STARTSECS) + time.monotonic() - site.processes.looked_at
        )
        return min(site.processes.startsecs, LONGEST_STARTSECS) - youngest

    if (seconds := max(map(seconds_to_go, sites))) > 0:
        with step(fleet.emit, "wait") as waiting:
            waiting.detail = "for workers that have only just started"
            time.sleep(seconds)

"""Which queues a worker really takes its jobs from, under a release's settings."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from deploykit.facts import QueueConnection, Settings
from deploykit.queues.stores import HOLD_NO_JOBS, is_movable, store_of
from deploykit.workers.drift import place_of
from deploykit.workers.table import Artisan


@dataclass(frozen=True)
class Queue:
    """Two are equal if they hold the same jobs, however a worker came to name them."""

    store: str
    name: str
    connection: str = field(compare=False)
    named: str = field(compare=False)  # by the worker, before any Queue::forward()

    def __str__(self) -> str:
        return f"{self.connection}:{self.name}"


@dataclass(frozen=True)
class Stores:
    """Hosts may reach one server by different names, so each store gets the leader's name."""

    live: Settings  # of this host
    leaders: Settings

    def name(self, settings: Settings, connection: str) -> str:
        place = place_of(settings, connection, self.live)
        known = [it for it in self.live.connections if it in self.leaders.connections]
        same = (it for it in known if place_of(self.live, it) == place)
        return next((place_of(self.leaders, it) for it in same), place)


def popped(worker: Artisan, settings: Settings, stores: Stores) -> Iterator[Queue]:
    """For a master, the queues of the workers that it starts."""
    if worker.manager and worker.is_master:
        asked = worker.manager.plan(worker.options, settings)
    else:
        asked = [(worker.connection(settings), worker.queues(settings))]
    for name, queues in asked:
        connection = settings.worked(name)
        if connection and connection.driver not in HOLD_NO_JOBS:
            yield from (_resolve(connection, it, settings, stores) for it in queues)


def forwarded_away(live: Settings, new: Settings, stores: Stores) -> Iterator[Queue]:
    """The queues that no worker could name any more, not even one that is out of our sight."""
    for name, after in new.connections.items():
        before = live.connections.get(name)
        if before is None or not is_movable(before):
            continue
        targets = {target for _, target in after.forwards}
        for source in dict(after.forwards).keys() - dict(before.forwards).keys() - targets:
            yield _resolve(before, source, live, stores)


def _resolve(connection: QueueConnection, named: str, settings: Settings, stores: Stores) -> Queue:
    named = named or connection.queue
    real = store_of(connection).stored_name(dict(connection.forwards).get(named, named))
    return Queue(stores.name(settings, connection.name), real, connection.name, named)

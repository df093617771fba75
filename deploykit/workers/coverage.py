"""Which queues a worker really takes its jobs from, under a release's settings."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from deploykit.facts import HorizonSupervisor, QueueConnection, Settings, untagged
from deploykit.queues.reader import HOLD_NO_JOBS
from deploykit.workers.drift import place_of
from deploykit.workers.table import HORIZON, Artisan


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
    """For a Horizon master, the queues of the supervisors that it starts."""
    if worker.command == HORIZON:
        plan = _horizon_plan(worker.options, settings)
        asked = [(it.connection, it.queues.split(",")) for it in plan]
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
        if before is None or not (before.redis or before.table):
            continue
        targets = {target for _, target in after.forwards}
        for source in dict(after.forwards).keys() - dict(before.forwards).keys() - targets:
            yield _resolve(before, source, live, stores)


def as_stored(connection: QueueConnection, queue: str) -> str:
    return untagged(queue) if connection.redis and connection.redis.cluster else queue


def _resolve(connection: QueueConnection, named: str, settings: Settings, stores: Stores) -> Queue:
    named = named or connection.queue
    real = as_stored(connection, dict(connection.forwards).get(named, named))
    return Queue(stores.name(settings, connection.name), real, connection.name, named)


def _horizon_plan(options: Mapping[str, str], settings: Settings) -> list[HorizonSupervisor]:
    """Horizon takes the first entry whose name matches the environment, where * is any text."""
    if settings.horizon is None:
        return []
    environment = options.get("environment") or settings.horizon.environment
    for pattern, supervisors in settings.horizon.plans:
        if re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), environment):
            return [it for it in supervisors if it.processes > 0]
    return []

"""Changes of settings after which the app looks for its jobs somewhere else."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from deploykit.facts import QueueConnection, RedisServer, Settings
from deploykit.queues.stores import HOLD_NO_JOBS
from deploykit.workers.table import Artisan


class Move(NamedTuple):
    old: str  # the connection whose jobs would be left behind
    new: str
    how: str
    of_store: bool = False  # every queue of the connection is left behind, with or without a worker


def moves(
    live: Settings, candidate: Settings, connections: Iterable[str], workers: Sequence[Artisan]
) -> Iterator[Move]:
    """Each way in which the candidate looks for jobs somewhere else."""
    for name in connections:
        before, after = place_of(live, name), place_of(candidate, name, live)
        if before != after and _holds_jobs(live, name):
            how = f"the queue connection '{name}' moves from {before} to {after}"
            yield Move(name, name, how, of_store=True)
    for worker in workers:
        old, new = _worked(live, worker), _worked(candidate, worker)
        if old != new and place_of(live, old) != place_of(candidate, new, live):
            yield Move(old, new, f"the default queue connection changes from '{old}' to '{new}'")
        elif (queues := worker.queues(live)) != (others := worker.queues(candidate)):
            yield Move(old, new, f"the default queue changes from '{queues[0]}' to '{others[0]}'")


def changes(live: Settings, candidate: Settings, connections: Iterable[str]) -> list[object]:
    """What the candidate does to the queues, in terms that every host must agree on."""

    def terms(settings: Settings, name: str) -> object:
        connection = settings.connections.get(name)
        redis = connection.redis if connection else None
        return connection and (connection.queue, redis and (redis.database, redis.prefix))

    default = candidate.default_connection
    return [
        default if default != live.default_connection else None,
        *(
            (name, terms(candidate, name))
            for name in connections
            if (place_of(live, name), terms(live, name))
            != (place_of(candidate, name, live), terms(candidate, name))
        ),
    ]


def cache_moves(live: Settings, candidate: Settings) -> bool:
    def place(settings: Settings) -> tuple[str, str, str | None]:
        cache = settings.cache
        store = cache.redis or cache.table
        return cache.driver, cache.prefix, store.place if store else None

    return place(live) != place(candidate)


def foreign_keys(found: Iterable[dict[str, Any]], ours: Sequence[RedisServer]) -> list[str]:
    """Of the queue keys on a server, those with this app's jobs under a prefix it does not use."""
    return sorted(
        f"'{key['key']}' in database {key['database']}"
        for key in found
        if key["known_job"]
        and not any(
            key["database"] == server.database and key["key"].startswith(f"{server.prefix}queues:")
            for server in ours
        )
    )


def in_the_databases_of(used: Iterable[QueueConnection], settings: Settings) -> list[str]:
    """The connections whose tables lie beside one of these, and so are not forsaken."""
    databases = {it.table.database for it in used if it.table}
    known = settings.connections.values()
    return [it.name for it in known if it.table and it.table.database in databases]


def _holds_jobs(settings: Settings, name: str) -> bool:
    connection = settings.connections.get(name)
    return connection is not None and connection.driver not in HOLD_NO_JOBS


def place_of(settings: Settings, name: str, *others: Settings) -> str:
    connection = settings.connections.get(name)
    if connection is None:
        return "nowhere"
    # Each checkout has its own copy of a SQLite file that lies inside it.
    # A build for a site that is updated in place uses the live checkout's.
    place = connection.place
    for checkout in (settings, *others):
        place = place.replace(f" {checkout.base_path}/", " ")
    return place


def _worked(settings: Settings, worker: Artisan) -> str:
    name = worker.connection(settings)
    return connection.name if (connection := settings.worked(name)) else name

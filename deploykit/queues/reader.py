"""What the audit needs from a queue's store, and which stores to read."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Protocol

from deploykit.app.client import Probe
from deploykit.errors import Refused
from deploykit.facts import Page, QueueConnection, RedisServer, Settings, Table
from deploykit.queues.database import DatabaseReader
from deploykit.queues.opaque import OpaqueReader
from deploykit.transport import Transport, in_thread

HOLD_NO_JOBS = frozenset({"sync", "null", "deferred", "background", "failover"})
FIRST_CONTACT_SECONDS = 1.5  # of retrying, for a server in use
SPARE_SECONDS = 1.5  # how much later than those in use a spare server may first answer


class QueueReader(Protocol):
    """Every queue of one store, read-only. Each call raises Refused if the store cannot be read."""

    names: list[str]  # of the connections that keep their jobs there

    def unread(self) -> Iterator[Page]:
        """Every waiting job the first time; later, only those that have arrived since."""

    def count(self) -> int:
        """Pending, delayed and reserved jobs together."""

    def close(self) -> None: ...


def open_readers(
    settings: Settings,
    transport: Transport,
    named: Iterable[str],
    probe: Probe,
    *,
    relay: Probe | None = None,
) -> list[QueueReader]:
    """For the default connection, the named ones, and any other that is found holding jobs.

    `probe` has booted the release whose settings these are. Where Redis cannot be reached over
    `transport`, it is read through `relay`, or else through `probe`.
    """
    in_use = with_members(settings, [settings.default_connection, *named])
    opaque = [OpaqueReader(probe, each) for each in in_use.values() if _is_opaque(each)]
    with ThreadPoolExecutor() as pool, ExitStack() as undo:
        tables = pool.submit(lambda: list(_open_tables(settings, in_use, probe)))
        servers = _open_redis(settings, in_use, transport, relay or probe)
        for reader in servers:
            undo.callback(reader.close)
        readers = [*servers, *tables.result(), *opaque]
        undo.pop_all()
    return readers


def not_read(readers: Iterable[QueueReader]) -> list[str]:
    """The queues whose jobs these readers do not give, as "connection:*"."""
    return [f"{reader.names[0]}:*" for reader in readers if isinstance(reader, OpaqueReader)]


def _open_tables(
    settings: Settings, in_use: dict[str, QueueConnection], probe: Probe
) -> Iterator[QueueReader]:
    tables: dict[Table, list[QueueConnection]] = defaultdict(list)
    for connection in (in_use | settings.connections).values():
        if connection.table:
            tables[connection.table].append(connection)
    for connections in tables.values():
        reader = DatabaseReader(probe, connections)
        if connections[0].name in in_use:
            reader.holds_jobs()  # refuses if the database is out of reach
            yield reader
        else:
            with suppress(Refused):
                yield from [reader] if reader.holds_jobs() else []


def _open_redis(
    settings: Settings, in_use: dict[str, QueueConnection], transport: Transport, probe: Probe
) -> list[QueueReader]:
    for connection in in_use.values():
        if obstacle := _obstacle(connection):
            raise Refused(
                f"The queue connection '{connection.name}' is in use, but {obstacle}, "
                "so deploykit cannot check the jobs that wait on it.",
                fix="deploykit reads Redis and Valkey queues on one server or a cluster. "
                "Point the connection at such a server in config/queue.php and .env.",
            )
    places: dict[object, list[QueueConnection]] = defaultdict(list)
    for connection in (in_use | settings.connections).values():
        if connection.redis and not _obstacle(connection):
            places[_place(connection.redis)].append(connection)

    stores = [_Store(each, transport, probe, each[0].name in in_use) for each in places.values()]
    with ExitStack() as undo:
        for store in stores:
            undo.callback(store.drop)
        for store in stores:
            if store.in_use:
                store.count.result()
        deadline = time.monotonic() + SPARE_SECONDS
        kept = [store for store in stores if store.in_use or store.holds_jobs(deadline)]
        undo.pop_all()
    for store in stores:
        if store in kept:
            store.client.be_patient()
        else:
            store.drop()
    return [store.reader for store in kept]


class _Store:
    """A place for jobs, being counted in the background."""

    def __init__(
        self,
        connections: list[QueueConnection],
        transport: Transport,
        probe: Probe | None,
        in_use: bool,
    ) -> None:
        # Only now, so that a command that reads no queue does not wait for redis-py.
        from deploykit.queues.redis.client import Client
        from deploykit.queues.redis.cluster import Cluster
        from deploykit.queues.redis.reader import RedisReader

        assert connections[0].redis
        self.in_use = in_use
        server = connections[0].redis
        self.client: Client | Cluster = (Cluster if server.cluster else Client)(
            server, transport, FIRST_CONTACT_SECONDS * in_use, probe
        )
        self.reader = RedisReader(self.client, connections)
        self.count = in_thread(RedisReader.count, self.reader)

    def holds_jobs(self, deadline: float) -> bool:
        """One that has begun to answer is waited for, however large it is."""
        wait([self.count], max(0, deadline - time.monotonic()))
        try:
            return self.client.answered.is_set() and self.count.result() > 0
        except Refused:
            return False

    def drop(self) -> None:
        self.count.add_done_callback(lambda _: self.reader.close())


def with_members(settings: Settings, wanted: Iterable[str]) -> dict[str, QueueConnection]:
    found: dict[str, QueueConnection] = {}
    names = list(wanted)
    while names:
        if (name := names.pop(0)) not in settings.connections:
            raise Refused(
                f"The queue connection '{name}' is in use, but the app does not define it.",
                fix="Correct QUEUE_CONNECTION, the worker's command or the playbook. "
                f"config/queue.php has: {', '.join(settings.connections)}.",
            )
        if name not in found:
            found[name] = settings.connections[name]
            names += found[name].members
    return found


def _is_opaque(connection: QueueConnection) -> bool:
    return connection.driver not in (*HOLD_NO_JOBS, "redis") and not connection.table


def _obstacle(connection: QueueConnection) -> str | None:
    if connection.driver != "redis":
        return None
    if not connection.redis:
        return "config/database.php lacks the Redis connection that it names"
    if connection.redis.replicated:
        return "its Redis server is chosen by Sentinel or by the client's replication"
    return None


def _place(server: RedisServer) -> object:
    host = server.host.lower().strip("[]")
    host = "localhost" if host in ("127.0.0.1", "::1") else host
    return host, server.port, server.database, server.prefix


def rewritable(readers: Iterable[QueueReader]) -> list[str]:
    return [reader.names[0] for reader in readers if not not_read([reader])]

"""Queues in Redis or Valkey, on one server or a cluster."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from typing import Any

from deploykit.app.client import App
from deploykit.app.question import Question
from deploykit.app.questions import about_queues
from deploykit.app.questions.about_queues import QueueCounts
from deploykit.errors import Refused
from deploykit.facts import QueueConnection, RedisServer, untagged
from deploykit.queues.opaque import unreadable_redis
from deploykit.queues.store import Opening, QueueReader, QueueStore
from deploykit.transport import Transport, in_thread

FIRST_CONTACT_SECONDS = 1.5  # of retrying, for a server in use
SPARE_SECONDS = 1.5  # how much later than those in use a spare server may first answer


class RedisStore(QueueStore):
    movable = True
    address_parts = "Redis server, database or prefix"

    @staticmethod
    def keeps(connection: QueueConnection) -> bool:
        """One that names no known server is opaque while it is spare, and refused in use."""
        return connection.redis is not None

    @classmethod
    def open(cls, connections: Sequence[QueueConnection], opening: Opening) -> list[QueueReader]:
        places: dict[object, list[QueueConnection]] = defaultdict(list)
        for connection in connections:
            if connection.redis and not connection.redis.replicated:
                places[_place(connection.redis)].append(connection)
            elif connection.name in opening.in_use:
                why = "its Redis server is chosen by Sentinel or by the client's replication"
                raise unreadable_redis(connection, why)
        return _open(
            [
                _Server(it, opening.transport, opening.relay, it[0].name in opening.in_use)
                for it in places.values()
            ]
        )

    def reach(self) -> Question[None]:
        return about_queues.reach_queue(self.connection.name)

    def reserved_on(self, queues: Sequence[str]) -> Question[int]:
        return about_queues.count_reserved(self.connection.name, queues)

    def reserved_anywhere(self) -> Question[Any]:
        return about_queues.find_keys(self.connection.name, "*queues:*:reserved")

    def find_queues(self) -> Question[list[QueueCounts]]:
        return about_queues.queue_counts(self.connection.name, [])

    def wake(self, queue: str, workers: int) -> Question[None] | None:
        blocks = self.connection.block_for is not None
        return about_queues.unblock(self.connection.name, queue, workers) if blocks else None

    def stored_name(self, queue: str) -> str:
        server = self.connection.redis
        return untagged(queue) if server and server.cluster else queue


class _Server:
    """A place for jobs, being counted in the background."""

    def __init__(
        self,
        connections: list[QueueConnection],
        transport: Transport,
        probe: App | None,
        in_use: bool,
    ) -> None:
        # Only now, so that a command that reads no queue does not wait for redis-py.
        from deploykit.queues.redis.bulk import Bulk
        from deploykit.queues.redis.client import Client
        from deploykit.queues.redis.cluster import Cluster
        from deploykit.queues.redis.reader import RedisReader

        assert connections[0].redis
        self.in_use = in_use
        server = connections[0].redis
        self.client: Client | Cluster = (Cluster if server.cluster else Client)(
            server, transport, FIRST_CONTACT_SECONDS * in_use, probe
        )
        self.reader = RedisReader(self.client, Bulk(server, transport, probe), connections)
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


def _open(servers: Sequence[_Server]) -> list[QueueReader]:
    with ExitStack() as undo:
        for server in servers:
            undo.callback(server.drop)
        for server in servers:
            if server.in_use:
                server.count.result()
        deadline = time.monotonic() + SPARE_SECONDS
        kept = [server for server in servers if server.in_use or server.holds_jobs(deadline)]
        undo.pop_all()
    for server in servers:
        if server in kept:
            server.client.be_patient()
        else:
            server.drop()
    return [server.reader for server in kept]


def _place(server: RedisServer) -> object:
    host = server.host.lower().strip("[]")
    host = "localhost" if host in ("127.0.0.1", "::1") else host
    return host, server.port, server.database, server.prefix

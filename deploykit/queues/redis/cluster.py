"""Reading a Redis Cluster as if it were one server. A queue's keys share a slot, and so a node."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any

from msgspec.structs import replace
from redis.cluster import ClusterNode, RedisCluster
from redis.crc import key_slot
from redis.exceptions import RedisClusterException, RedisError

from deploykit.app.client import App
from deploykit.facts import RedisServer
from deploykit.queues.redis.client import RESTART_SECONDS, Client, Lua
from deploykit.queues.redis.connection import Command, HostConnection
from deploykit.queues.redis.failures import Unavailable, explain
from deploykit.queues.redis.keys import KeyFinder
from deploykit.transport import Transport, in_thread

Found = tuple[list[Any], set[bytes]]


def share_a_slot(keys: Sequence[bytes]) -> bool:
    return len({key_slot(key) for key in keys}) == 1


class _Layout(RedisCluster):
    """Which node serves which keys. We send the commands, since each node's keys are watched."""

    def command(self, **_: Any) -> dict[str, Any]:
        """redis-py would ask where each command has its keys, which needs one more grant."""
        return {}


class Cluster:
    """Stands in for a Client and for its KeyFinder. One thread at a time."""

    def __init__(
        self, server: RedisServer, transport: Transport | None, patience: float, probe: App | None
    ) -> None:
        self.server = server
        self.answered = threading.Event()
        self._transport, self._patience, self._probe = transport, patience, probe
        self._nodes: dict[ClusterNode, tuple[Client, KeyFinder]] = {}
        self._layout: _Layout | None = None
        self._closed = False

    def be_patient(self) -> None:
        self._patience = 2 * RESTART_SECONDS  # by default a replica takes over after 15 s

    def watch(self) -> bool:
        return False not in [finder.watch() for _, finder in self._nodes.values()]

    def ask(self, calls: Sequence[Command | Lua]) -> list[Any]:
        return self._persist(lambda: self._spread(calls, find=False))[0]

    def ask_and_find(self, calls: Sequence[Command | Lua]) -> Found:
        return self._persist(lambda: self._spread(calls, find=True))

    def close(self) -> None:
        self._closed = True
        self._forget_nodes()

    def _persist(self, attempt: Callable[[], Found]) -> Found:
        """Waits out a slot that is moving or a node that is being replaced."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return attempt()
            except Unavailable:
                self._layout = None
                if self._closed or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _spread(self, calls: Sequence[Command | Lua], *, find: bool) -> Found:
        layout = self._layout = self._layout or self._read_layout()
        shares: dict[ClusterNode, list[int]] = defaultdict(list)
        for number, call in enumerate(calls):
            key = call.keys[0] if isinstance(call, Lua) else call[1]
            shares[layout.get_node_from_key(key)].append(number)
        nodes = {it: self._node(it) for it in layout.get_primaries() if find or it in shares}

        def ask(node: ClusterNode) -> Found:
            client, finder = nodes[node]
            its_calls = [calls[number] for number in shares.get(node, ())]
            if not find:
                return client.ask(its_calls), set()
            # A queue may begin on a node that has joined since the slots were read.
            (slots, *replies), keys = finder.ask_and_find([("CLUSTER", "SLOTS"), *its_calls])
            if not _primaries(slots, node) <= nodes.keys():
                raise Unavailable(f"{self._name} keeps changing.", fix="Try again later.")
            return replies, keys

        asked = {node: in_thread(ask, node) for node in nodes}
        wait(asked.values())  # so that no client is still in use when we try again
        replies: dict[int, Any] = {}
        found: set[bytes] = set()
        for node, asking in asked.items():
            answers, keys = asking.result()
            replies.update(zip(shares.get(node, ()), answers, strict=True))
            found |= keys
        return [replies[number] for number in range(len(calls))], found

    def _read_layout(self) -> _Layout:
        """From the first node that knows. The finders start afresh: their news may be lost."""
        known = dict.fromkeys([*(ClusterNode(*it) for it in self.server.seeds), *self._nodes])
        self._forget_nodes()
        cluster, tried = self, [self.server]

        class ToNode(HostConnection):
            def __init__(self, host: str, port: int, **_: Any) -> None:
                tried.append(cluster._server_at(host, port))
                super().__init__(tried[-1], cluster._transport, cluster._probe)

        seeds = [ClusterNode(it.host, it.port) for it in known]  # without their old connections
        try:
            layout = _Layout(startup_nodes=seeds, connection_class=ToNode, protocol=2)
        except RedisClusterException as error:
            raise self._explain(error, tried[-1]) from None
        layout.close()
        self.answered.set()
        return layout

    def _explain(self, error: RedisClusterException, last: RedisServer) -> BaseException:
        """redis-py wraps the error of the last node that it tried, and twice if that is a reply."""
        cause = error.__cause__
        if isinstance(cause, RedisClusterException):
            cause = cause.__context__
        if isinstance(cause, RedisError):
            return explain(last, cause)
        return cause or Unavailable(
            f"{self._name} has slots that no node serves.",
            fix="Repair it; `redis-cli --cluster check` tells how.",
        )

    def _node(self, node: ClusterNode) -> tuple[Client, KeyFinder]:
        if node not in self._nodes:
            client = Client(self._server_at(node.host, node.port), self._transport, 0, self._probe)
            self._nodes[node] = client, KeyFinder(client)
        return self._nodes[node]

    def _server_at(self, host: str, port: int) -> RedisServer:
        """A seed keeps its name, which its certificate bears: redis-py resolves `localhost`."""
        named = (it for it in self.server.seeds if ClusterNode(*it) == ClusterNode(host, port))
        return replace(self.server, host=next(named, (host, port))[0], port=port)

    def _forget_nodes(self) -> None:
        for client, finder in list(self._nodes.values()):
            finder.close()
            client.close()
        self._nodes = {}

    @property
    def _name(self) -> str:
        return f"The Redis cluster at {self.server.address}"


def _primaries(slots: list[Any], asked: ClusterNode) -> set[ClusterNode]:
    """A node that does not know its own address leaves it empty."""
    return {
        ClusterNode(host.decode() if host else asked.host, port)
        for _, _, (host, port, *_), *_ in slots
    }

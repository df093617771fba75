"""Reading a Redis Cluster as if it were one server. A queue's keys share a slot, and so a node."""

import re
import threading
import time
from binascii import crc_hqx
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec.structs import replace

from deploykit.app.client import App
from deploykit.errors import HostLost, Refused
from deploykit.facts import RedisServer
from deploykit.queues.redis.client import RESTART_SECONDS, Client, Lua
from deploykit.queues.redis.failures import Unavailable
from deploykit.queues.redis.keys import KeyFinder
from deploykit.queues.redis.wires import Command
from deploykit.transport import Transport

SLOTS = 16384
Address = tuple[str, int]
Found = tuple[list[Any], set[bytes]]


def key_slot(key: bytes) -> int:
    tagged = re.match(rb"[^{]*\{([^}]+)\}", key)
    return crc_hqx(tagged[1] if tagged else key, 0) % SLOTS


def share_a_slot(keys: Sequence[bytes]) -> bool:
    return len({key_slot(key) for key in keys}) == 1


class Cluster:
    """Stands in for a Client and for its KeyFinder. One thread at a time."""

    def __init__(
        self, server: RedisServer, transport: Transport, patience: float, probe: App | None
    ) -> None:
        self.server = server
        self.answered = threading.Event()
        self._transport, self._patience, self._probe = transport, patience, probe
        self._nodes: dict[Address, tuple[Client, KeyFinder]] = {}
        self._owners: list[tuple[int, Address]] = []  # from each slot on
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
                self._owners = []
                if self._closed or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def _spread(self, calls: Sequence[Command | Lua], *, find: bool) -> Found:
        if not self._owners:
            self._owners = self._read_owners()
        shares: dict[Address, list[int]] = defaultdict(list)
        for number, call in enumerate(calls):
            key: Any = call.keys[0] if isinstance(call, Lua) else call[1]
            at = bisect_right(self._owners, key_slot(key), key=lambda owner: owner[0])
            shares[self._owners[at - 1][1]].append(number)
        nodes = {it: self._node(it) for _, it in self._owners if find or it in shares}

        def ask(address: Address) -> tuple[list[Any], set[bytes], bool]:
            client, finder = nodes[address]
            its_calls = [calls[number] for number in shares.get(address, ())]
            if not find:
                return client.ask(its_calls), set(), False
            # A queue may begin on a node that has joined since the slots were read.
            (slots, *replies), keys = finder.ask_and_find([("CLUSTER", "SLOTS"), *its_calls])
            return replies, keys, not {it for _, it in _owners(slots, address)} <= set(nodes)

        replies: dict[int, Any] = {}
        found: set[bytes] = set()
        with ThreadPoolExecutor(len(nodes) or 1) as pool:
            for address, (answers, keys, grew) in zip(nodes, pool.map(ask, nodes), strict=True):
                if grew:
                    raise Unavailable(f"{self._name} keeps changing.", fix="Try again later.")
                replies.update(zip(shares.get(address, ()), answers, strict=True))
                found |= keys
        return [replies[number] for number in range(len(calls))], found

    def _read_owners(self) -> list[tuple[int, Address]]:
        """From the first node that knows. The finders start afresh: their news may be lost."""
        known = dict.fromkeys([*self.server.seeds, *self._nodes])
        self._forget_nodes()
        failures: list[Refused] = []
        for address in known:
            try:
                (slots,) = self._node(address)[0].ask([("CLUSTER", "SLOTS")])
            except HostLost:
                raise
            except Refused as failure:
                failures.append(failure)
                continue
            self.answered.set()
            if sum(last - first + 1 for first, last, *_ in slots) == SLOTS:
                return _owners(slots, address)
            failures.append(
                Unavailable(
                    f"{self._name} has slots that no node serves.",
                    fix="Repair it; `redis-cli --cluster check` tells how.",
                )
            )
        raise failures[0]

    def _node(self, address: Address) -> tuple[Client, KeyFinder]:
        if address not in self._nodes:
            server = replace(self.server, host=address[0], port=address[1])
            client = Client(server, self._transport, 0, self._probe)
            self._nodes[address] = client, KeyFinder(client)
        return self._nodes[address]

    def _forget_nodes(self) -> None:
        for client, finder in list(self._nodes.values()):
            finder.close()
            client.close()
        self._nodes = {}

    @property
    def _name(self) -> str:
        return f"The Redis cluster at {self.server.address}"


def _owners(slots: list[Any], asked: Address) -> list[tuple[int, Address]]:
    """A node that does not know its own address leaves it empty."""
    return sorted(
        (first, (host.decode() if host else asked[0], port))
        for first, _, (host, port, *_), *_ in slots
    )

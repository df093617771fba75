"""Reads many jobs on connections of their own: several pages at a time, and through a sieve."""

import struct
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from deploykit.app.client import App
from deploykit.app.sieve import Sieve
from deploykit.errors import Refused
from deploykit.facts import RedisServer
from deploykit.queues.redis.client import Client, Lua
from deploykit.queues.redis.cluster import Cluster
from deploykit.queues.redis.connection import Command
from deploykit.transport import Transport, in_thread

T = TypeVar("T")

MOST_AHEAD = 12  # pages, which keep the host busy for a round trip
UNSIFTED_AHEAD = 2
MOST_SHOWN = 1500  # jobs in a page; many such pages would fill the memory


class Bulk:
    """It gives up for good at the first failure. The reader's own client knows what to do then."""

    def __init__(self, server: RedisServer, transport: Transport, probe: App | None) -> None:
        self._server, self._transport, self._probe = server, transport, probe
        self._idle: dict[App | None, deque[Client | Cluster]] = defaultdict(deque)  # by sifter
        self._clients: list[Client | Cluster] = []
        self._given_up = False

    def ask(self, calls: Sequence[Command | Lua], sieve: Sieve) -> list[Any] | None:
        return self._ask(calls, next(iter(sieve.sifters), None))

    def stream(
        self, calls: Iterable[tuple[T, Command | Lua]], sieve: Sieve | None
    ) -> Iterator[tuple[T, Any]]:
        """The replies in order. It goes slowly while the sieve keeps little back."""
        sent: deque[tuple[T, Future[list[Any] | None]]] = deque()
        waiting, turn, ahead = iter(calls), 0, 2
        while not self._given_up:
            sifters = sieve.sifters if sieve else []
            ahead = min(ahead * 2, MOST_AHEAD if sifters else UNSIFTED_AHEAD)
            while len(sent) < ahead and (call := next(waiting, None)):
                sifter = sifters[(turn := turn + 1) % len(sifters)] if sifters else None
                sent.append((call[0], in_thread(self._ask, call[1:], sifter)))
            if not sent:
                return
            tag, asked = sent.popleft()
            if replies := asked.result():
                if sum(type(job) is bytes for job in replies[0][::10]) > MOST_SHOWN / 10:
                    ahead = 1
                yield tag, replies[0]

    def close(self) -> None:
        self._given_up = True
        for client in self._clients:
            client.close()

    def _ask(self, calls: Sequence[Command | Lua], sifter: App | None) -> list[Any] | None:
        if self._given_up:
            return None
        try:
            client = self._idle[sifter].pop()
        except IndexError:
            kind = Cluster if self._server.cluster else Client
            client = kind(
                self._server, None if sifter else self._transport, 0, sifter or self._probe
            )
            self._clients.append(client)
        try:
            replies = client.ask(calls)
        except Refused:
            self._given_up = True
            return None
        self._idle[sifter].append(client)
        return _with_numbers(replies) if sifter else replies


def _with_numbers(reply: Any) -> Any:
    """Puts the jobs of each array that was sifted back in order: see `wire.php`."""
    match reply:
        case [None, bytes() as numbers, *shown]:
            jobs: list[Any] = [*struct.unpack(f"<{len(numbers) // 8}q", numbers)]
            at = 0
            for job in shown:
                jobs[at := jobs.index(0, at)] = job
            return jobs
        case list():
            return list(map(_with_numbers, reply))
    return reply

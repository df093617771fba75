"""Every queue under one prefix of one Redis database."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from deploykit.app.sieve import Sieve
from deploykit.errors import Refused
from deploykit.facts import JobState, Page, QueueConnection, untagged
from deploykit.queues.redis.bulk import Bulk
from deploykit.queues.redis.client import Client, Lua, reading_script
from deploykit.queues.redis.cluster import Cluster, share_a_slot
from deploykit.queues.redis.connection import Command
from deploykit.queues.redis.cursor import PARTS, Cursor, ScriptCall
from deploykit.queues.redis.failures import AcrossSlots
from deploykit.queues.redis.keys import KeyFinder, stem_of
from deploykit.queues.redis.runs import LONG
from deploykit.queues.seen import Buckets, Job, Seen, page_of

PAGE_JOBS, PAGE_BYTES = 5000, 4 << 20  # for a round trip, shared among its calls
LEAST_SHARE = 1 / 250
CALLS_AT_ONCE = 2000
MAX_PASSES = 6  # a set that is emptying never settles; its jobs are met in the list
MAX_STALLS = 100
FEW_QUEUES = 100

_READ = reading_script("read.lua")
_COUNT = """
local count = 0
if redis.call('TYPE', KEYS[1]).ok == 'list'
  and (KEYS[1]:sub(-7) ~= ':notify' or redis.call('LINDEX', KEYS[1], 0) ~= '1') then
  count = redis.call('LLEN', KEYS[1])
end
for n = 2, 3 do
  if redis.call('TYPE', KEYS[n]).ok == 'zset' then count = count + redis.call('ZCARD', KEYS[n]) end
end
return count
"""


class RedisReader:
    """`connections` all keep their jobs in the client's place. The first one names the queues."""

    def __init__(
        self, client: Client | Cluster, bulk: Bulk, connections: Sequence[QueueConnection]
    ) -> None:
        self.names = [connection.name for connection in connections]
        self._client, self._bulk, self._connections = client, bulk, connections
        self._stem = stem_of(client.server)
        self._finder = client if isinstance(client, Cluster) else KeyFinder(client)
        self._slotted = client.server.cluster
        self._buckets = Buckets()
        self._cursors: dict[bytes, Cursor] = {}
        self._ready: deque[Page] = deque()  # kept here, in case the caller stops part way
        self._lock = threading.Lock()
        self._watching = False
        self._learn({self._stem + each.queue.encode() for each in connections})

    def unread(self, sieve: Sieve | None = None) -> Iterator[Page]:
        for earlier_passes in range(MAX_PASSES):
            self._begin_pass()
            trips = 0
            for _ in self._read_pass(sieve):
                trips += 1
                while self._ready:
                    yield self._ready.popleft()
            # Much may have moved during a long first pass, and new queues may have begun.
            recent = earlier_passes or trips <= 2
            recent = recent and (self._watching or not self._is_deep())
            if recent and all(cursor.settled for cursor in self._cursors.values()):
                return

    def count(self) -> int:
        return sum(self._ask_each_queue(_COUNT).values())

    def close(self) -> None:
        self._finder.close()
        self._client.close()
        self._bulk.close()

    def _is_deep(self) -> bool:
        return any(cursor.is_deep for cursor in self._cursors.values())

    def _begin_pass(self) -> None:
        with self._lock:
            self._watching |= self._is_deep()
            watched = self._watching and self._finder.watch()
            for cursor in self._cursors.values():
                cursor.begin_pass(watched=watched)

    def _read_pass(self, sieve: Sieve | None) -> Iterator[None]:
        """Stops after each round trip, whose jobs are then ready."""
        jobs = None  # that the last one brought
        while steps := self._steps():
            with self._lock:
                calls = _calls(steps)
                if jobs is None:
                    replies = self._ask_and_learn(calls)
                else:
                    in_bulk = self._bulk.ask(calls, sieve) if sieve and jobs >= LONG else None
                    replies = in_bulk or self._client.ask(calls)
                jobs = self._take(steps, replies)
            running = [cursor for cursor in self._cursors.values() if cursor.run]
            if sieve:
                sieve.expect(sum(cursor.left for cursor in running))
            yield
            yield from self._read_runs(running, sieve)

    def _steps(self) -> list[ScriptCall]:
        with self._lock:
            wanted = (step for cursor in self._cursors.values() for step in cursor.steps())
            return list(islice(wanted, CALLS_AT_ONCE))

    def _take(self, steps: list[ScriptCall], replies: list[Any]) -> int:
        taken = [
            (step.cursor, state, jobs)
            for step, reply in zip(steps, replies, strict=False)
            for state, jobs in step.cursor.take(step, reply)
        ]
        for it in taken:
            self._make_ready(*it)
        for step in steps:
            if step.cursor.stalls > MAX_STALLS:
                raise Refused(
                    f"Jobs arrive on {self._label(step.cursor.keys[0])} faster than "
                    "deploykit can read them.",
                    fix="Wait for the burst to end, or deploy from nearer to the hosts.",
                )
        return sum(len(jobs) for *_, jobs in taken)

    def _read_runs(self, cursors: list[Cursor], sieve: Sieve | None) -> Iterator[None]:
        """Whatever a run leaves unread, the script reads next."""
        pages = (
            ((cursor, start), call)
            for cursor in cursors
            if cursor.run
            for start, call in cursor.run.calls(PAGE_JOBS, PAGE_BYTES)
            if cursor.run
        )
        for (cursor, start), reply in self._bulk.stream(pages, sieve):
            with self._lock:
                self._make_ready(cursor, "pending", cursor.take_run(start, reply))
            yield
        for cursor in cursors:
            cursor.run = None

    def _make_ready(self, cursor: Cursor, state: JobState, jobs: list[Job]) -> None:
        if new := jobs and cursor.seen.keep_new(jobs, in_list=state == "pending"):
            self._ready.append(page_of(self._label(cursor.keys[0]), state, new))

    def _ask_each_queue(self, script: str) -> dict[bytes, Any]:
        def calls() -> list[Lua]:
            return [Lua(script, cursor.keys) for cursor in self._cursors.values()]

        def ask() -> list[Any]:
            replies = self._ask_and_learn(calls())
            return replies + self._client.ask(calls()[len(replies) :])

        with self._lock:
            try:
                replies = ask()
            except AcrossSlots:
                self._slotted = True
                self._cursors = {k: it for k, it in self._cursors.items() if share_a_slot(it.keys)}
                replies = ask()
            return dict(zip(self._cursors, replies, strict=True))

    def _ask_and_learn(self, calls: Sequence[Command | Lua]) -> list[Any]:
        replies, keys = self._finder.ask_and_find(calls)
        self._learn(keys)
        return replies

    def _learn(self, keys: set[bytes]) -> None:
        """`a:delayed` is either part of the queue `a`, or a queue itself. Its type will tell."""
        for key in sorted(keys):
            base, _, suffix = key.rpartition(b":")
            is_part = suffix in PARTS and base.startswith(self._stem)
            queues = [base, key] if is_part else [key]
            if len(self._cursors) < FEW_QUEUES:  # or its first worker would cost a round trip
                queues += [queues[0] + b":" + part for part in PARTS]
            for queue in queues:
                if queue not in self._cursors:
                    cursor = Cursor(queue, Seen(queue, self._buckets))
                    # No worker can take a job from a queue whose keys are on several nodes.
                    if not self._slotted or share_a_slot(cursor.keys):
                        self._cursors[queue] = cursor
            if suffix == b"delayed" and base in self._cursors:
                self._cursors[base].has_news = True

    def _label(self, key: bytes) -> str:
        queue = key[len(self._stem) :].decode(errors="backslashreplace")
        if self._client.server.cluster and all(each.queue != queue for each in self._connections):
            queue = untagged(queue)
        owners = (each for each in self._connections if each.queue == queue)
        return f"{next(owners, self._connections[0]).name}:{queue}"


def _calls(steps: list[ScriptCall]) -> list[Lua]:
    fetching = sum(step.fetches and not step.cursor.is_unlikely for step in steps)
    share = max(1 / (fetching or 1), LEAST_SHARE)
    jobs, size = int(PAGE_JOBS * share) or 1, int(PAGE_BYTES * share)
    return [Lua(_READ, step.cursor.keys, [jobs, size, *step.words()]) for step in steps]

"""Putting jobs on the app's Redis queues, and looking at those queues."""

import contextlib
import itertools
import json
import re
import threading
import time
import uuid

import redis

from tests.lab.support import in_background

QUEUE_PREFIX = "shop-database-queues:"  # database 0, while APP_NAME and the prefixes are unchanged
CACHE_PREFIX = "shop-database-shop-cache-"  # database 1, likewise
PAUSE_KEY = CACHE_PREFIX + "illuminate:queues:paused"
RESTART_KEY = CACHE_PREFIX + "illuminate:queue:restart"

_PUSH = """for _, job in ipairs(ARGV) do
  redis.call('rpush', KEYS[1], job); redis.call('rpush', KEYS[2], 1)
end"""


class Queues:
    REFUSALS = (redis.ConnectionError, redis.OutOfMemoryError)

    def __init__(self, client):
        self.pushed = []  # every id that Valkey acknowledged
        self.doubtful = []  # ids whose push met a dead Valkey: they may or may not be queued
        self._redis = client
        self._ids = itertools.count(1_000_001)  # clear of the ids that `lab:push` uses

    def new_id(self):
        return next(self._ids)

    def push(self, count=1, ms=0, queue="default", job="Stamp", ids=None):
        """Queues jobs as `dispatch()` does, without the cost of booting PHP. Returns their ids."""
        ids = ids or [self.new_id() for _ in range(count)]
        key, payloads = QUEUE_PREFIX + queue, [payload(job, n, ms, queue) for n in ids]
        try:
            self._redis.eval(_PUSH, 2, key, f"{key}:notify", *payloads)
        except redis.ConnectionError:
            self.doubtful += ids
            raise
        self.pushed += ids
        return ids

    @contextlib.contextmanager
    def producing(self, every=0.02, ms=0, queue="default", job="Stamp", backlog=0, limit=1800):
        """Pushes a job `every` seconds, or with `backlog` tops the queue up to that length.

        Yields the growing list of ids. A callable `job` is asked for the class name each time.
        Rides out a store that is down or full, and stops after `limit` seconds at the latest.
        """
        ids, stop, deadline = [], threading.Event(), time.monotonic() + limit

        def produce():
            while not stop.is_set() and time.monotonic() < deadline:
                with contextlib.suppress(*self.REFUSALS):
                    count = max(0, backlog - self.pending(queue)) if backlog else 1
                    ids.extend(self.push(count, ms, queue, job() if callable(job) else job))
                stop.wait(every)

        thread = in_background(produce)
        try:
            yield ids
        finally:
            stop.set()
            thread.join()

    def pending(self, queue="default"):
        return self._redis.llen(QUEUE_PREFIX + queue)

    def clear(self, queue):
        self._redis.delete(QUEUE_PREFIX + queue, f"{QUEUE_PREFIX}{queue}:notify")

    def drop_reservations(self):
        self._redis.delete(f"{QUEUE_PREFIX}default:reserved")

    def reserved(self):
        """How many jobs are reserved, on all queues."""
        return len(self.reserved_payloads())

    def reserved_payloads(self):
        keys = self._redis.keys("*queues:*:reserved")
        return [job for key in keys for job in self._redis.zrange(key, 0, -1)]


def payload(job, number, ms=0, queue="default"):
    def text(value):
        return f's:{len(value.encode())}:"{value}";'

    name = f"App\\Jobs\\{job}"
    fields = f"{text('id')}i:{number};{text('ms')}i:{ms};{text('queue')}{text(queue)}"
    command = f'O:{len(name.encode())}:"{name}":3:{{{fields}}}'
    unset = ("maxTries", "maxExceptions", "backoff", "timeout", "retryUntil", "delay")
    return json.dumps(
        {
            "uuid": str(uuid.uuid4()),
            "displayName": name,
            "job": "Illuminate\\Queue\\CallQueuedHandler@call",
            **dict.fromkeys(unset),
            "failOnTimeout": False,
            "deleteWhenMissingModels": False,
            "data": {"commandName": name, "command": command, "batchId": None},
            "createdAt": int(time.time()),
            "id": uuid.uuid4().hex,
            "attempts": 0,
        },
        separators=(",", ":"),
    )


def id_in(payload):
    """The id of a job like Stamp, given its payload as text."""
    found = re.search(r's:2:\\"id\\";i:(\d+);', payload)
    return int(found[1]) if found else None

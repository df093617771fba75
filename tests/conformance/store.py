"""Saves, restores and inspects what a case left in Valkey."""

import re

DATABASES = (0, 1)  # queue, cache


def snapshot(valkey):
    saved = []
    for database in DATABASES:
        client = valkey.client(database)
        saved += [(database, k, max(client.pttl(k), 0), client.dump(k)) for k in client.keys("*")]
    return saved


def restore(valkey, saved):
    clients = {database: valkey.client(database) for database in DATABASES}
    clients[0].flushall()
    for database, key, time_to_live, dump in saved:
        clients[database].restore(key, time_to_live, dump)


def make_delayed_jobs_due(valkey):
    client = valkey.client(0)
    for key in client.keys("*queues:*:delayed"):
        client.zadd(key, {job: order for order, job in enumerate(client.zrange(key, 0, -1))})


def busy_queues(valkey):
    """Names the queues that hold a ready, delayed or reserved job."""
    keys = [key.decode().partition("queues:")[2] for key in valkey.client(0).keys("*queues:*")]
    return sorted(
        {re.sub(":(delayed|reserved)$", "", k) for k in keys if not k.endswith(":notify")}
    )

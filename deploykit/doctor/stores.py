"""Redis, the cache and the failed jobs."""

import re
from collections.abc import Iterator

from deploykit.app.questions.about_health import RedisNode
from deploykit.doctor.facts import System
from deploykit.doctor.findings import Unchecked, Verdicts, fault, roughly, warning
from deploykit.spelling import count
from deploykit.workers.fitness import PRIVATE_CACHES, ignores_restart

NEARLY_FULL = 0.9
_SHARED_STORE = "Set CACHE_STORE to redis or database, on a server that all hosts share."
_MB = 2**20
_PRUNE = ("queue:prune-failed", "queue:flush")
_PRUNING_SLACK = 32 * 86400  # it may be scheduled monthly
_FAILED_UNREAD = Unchecked("The store of failed jobs could not be read.")


def eviction_policy(system: System) -> Verdicts:
    """A queue's keys have no expiry, so the volatile policies leave them alone."""
    for title, node in _queue_servers(system):
        if not (policy := node.info.get("maxmemory_policy")):
            yield _forbidden(title, "INFO")
        elif policy != "noeviction":
            any_key = policy.startswith("allkeys")
            yield fault(
                f"{title} has maxmemory-policy {policy}. When it is full, it silently deletes "
                + ("whole queues." if any_key else "keys that expire, such as job locks."),
                "Set `maxmemory-policy noeviction`. A cache that needs eviction belongs on "
                "another server.",
                only_if=any_key,
            )


def no_persistence(system: System) -> Verdicts:
    for title, node in _queue_servers(system):
        info = node.info
        if failed := [
            name
            for name in ("rdb_last_bgsave_status", "aof_last_write_status")
            if info.get(name) == "err"
        ]:
            yield fault(
                f"{title} cannot write to its disk ({failed[0]}:err).",
                "See its log for why. The disk may be full.",
            )
        elif info.get("aof_enabled") == "1" or node.save:
            continue
        elif node.save is None or "aof_enabled" not in info:
            yield _forbidden(title, "CONFIG" if node.save is None else "INFO")
        else:
            replicas = node.number("connected_slaves")
            copies = count(replicas, "replica") if replicas else "no replica"
            yield fault(
                f'{title} has appendonly no and save "", and {copies}. '
                "A restart of it loses every waiting job.",
                "Set `appendonly yes` in its configuration.",
                only_if=not replicas,
            )


def redis_memory(system: System) -> Verdicts:
    for title, node in _queue_servers(system):
        used, limit = node.number("used_memory"), node.number("maxmemory")
        of = "maxmemory" if limit else "its host's memory"
        if not (limit := limit or node.number("total_system_memory")):
            yield Unchecked(f"{title} does not say how much memory it may use.")
        elif used >= NEARLY_FULL * limit:
            yield fault(
                f"{title} uses {used / _MB:,.1f} MB of {limit / _MB:,.1f} MB ({of}). When it is "
                "full, jobs are refused or evicted.",
                "Give it more memory, or find what fills it with `redis-cli --bigkeys`.",
            )


def cache_shares_database(system: System) -> Verdicts:
    for host, settings in system.booted:
        if (name := host.flushed_with_cache) and (server := settings.cache.redis):
            yield fault(
                f"The cache and the queue connection '{name}' are both in database "
                f"{server.database} of Redis at {server.address}. `cache:clear` and "
                "`optimize:clear` delete every waiting job.",
                "Give the cache a Redis of its own."
                if server.cluster
                else "Give the cache a database of its own with REDIS_CACHE_DB.",
                host=host.name,
            )


def cache_without_signals(system: System) -> Verdicts:
    deaf = "so `queue:restart` and `queue:pause` succeed and reach"
    for host, settings in system.booted:
        cache = settings.cache
        if not any(system.connections()):
            return
        if not settings.restartable:
            problem = f"The app has switched off the workers' polling, {deaf} no worker."
            fix = "Do not call Queue::withoutInterruptionPolling() or set Worker::$restartable."
        elif ignores_restart(settings):
            problem = f"The cache driver is {cache.driver}, {deaf} no worker."
            fix = _SHARED_STORE
        elif cache.driver == "file" and system.size > 1:
            problem = f"The cache driver is file, {deaf} only one of the {system.size} hosts."
            fix = _SHARED_STORE
        elif not host.has_cache:
            problem = f"The cache is kept in {cache.table and cache.table.place}, which is missing."
            fix = "Run `php artisan make:cache-table` and migrate. Workers crash without it."
        else:
            continue
        yield fault(problem, fix, host=host.name)


def cache_without_locks(system: System) -> Verdicts:
    locking = system.jobs.locking if system.jobs else ()
    for host, settings in system.booted:
        driver = settings.cache.driver
        if driver in PRIVATE_CACHES:
            reach = "hold against no other process"
        elif driver == "file" and system.size > 1:
            reach = f"hold on only one of the {system.size} hosts"
        else:
            continue
        who = locking[0] if locking else "a job with ShouldBeUnique or WithoutOverlapping"
        yield fault(
            f"The cache driver is {driver}, whose locks {reach}, so {who} can run twice at once.",
            _SHARED_STORE,
            only_if=bool(locking),
            host=host.name,
        )


def no_failed_store(system: System) -> Verdicts:
    if (store := system.failed) is None:
        yield _FAILED_UNREAD
    elif not any(system.connections()):
        return
    elif store.driver == "null":
        yield fault(
            "The failed jobs' driver is null. A job that fails is thrown away, and "
            "`queue:retry` cannot bring it back.",
            "Set QUEUE_FAILED_DRIVER=database-uuids.",
        )
    elif not store.exists:
        yield fault(
            f"Failed jobs go to the table {store.table}, which does not exist, so they are lost.",
            "Run `php artisan make:queue-failed-table` and migrate.",
        )


def failed_never_pruned(system: System) -> Verdicts:
    """The file driver has a limit, and DynamoDB an expiry."""
    if (store := system.failed) is None:
        yield _FAILED_UNREAD
        return
    if not (store.table and store.exists and any(system.connections())):
        return
    holds = f"{store.table} holds {count(store.rows, 'job')}"
    holds += f", the oldest from {roughly(store.oldest)} ago" if store.rows else ""
    prunes = [" ".join(it.process.argv[1:]) for it in system.timed_commands if it.command in _PRUNE]
    if prunes:
        hours = re.search(r"--hours[= ]([0-9]+)", prunes[0])
        if store.oldest > (int(hours[1]) if hours else 24) * 3600 + _PRUNING_SLACK:
            yield warning(
                f"`{prunes[0]}` is scheduled, but {holds}.",
                "See that cron runs `php artisan schedule:run` every minute.",
            )
    elif system.schedule is None:
        yield Unchecked("The app's schedule could not be read.")
    else:
        yield warning(
            f"Neither the app's schedule nor cron prunes the failed jobs. {holds}.",
            "Add Schedule::command('queue:prune-failed --hours=168')->daily() to the schedule.",
        )


def _queue_servers(system: System) -> Iterator[tuple[str, RedisNode]]:
    """Each once. A server that did not answer gives a node that knows nothing."""
    seen = set()
    for host, connection in system.connections():
        if server := connection.redis:
            nodes = host.redis.get(connection.name) or [RedisNode(info={}, save=None)]
            for number, node in enumerate(nodes, 1):
                title = f"Redis at {server.address}"
                title += f" (primary {number} of {len(nodes)})" if len(nodes) > 1 else ""
                if (identity := node.info.get("run_id", title)) not in seen:
                    seen.add(identity)
                    yield title, node


def _forbidden(title: str, command: str) -> Unchecked:
    return Unchecked(f"{title} does not answer {command}. Look in its provider's settings.")

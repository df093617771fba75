"""Preflight for Redis: the grants that a deploy needs, and workers that a cluster would stall."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deploykit.agent.steps import CANDIDATE
from deploykit.app.questions import about_pauses, about_queues
from deploykit.errors import Refused
from deploykit.events import Notice
from deploykit.facts import RedisServer, Settings
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.fleet.hosts import Fleet, in_parallel
from deploykit.fleet.site import Site

CROSS_SLOT_LARAVEL = "13.25.0"
_DENIED = re.compile(r"NOPERM|\bACL\b|permission|can't (run|access)")
# None of these changes a key that does not exist.
_SET, _GET, _DEL = ("set", "KEY", "", "xx"), ("get", "KEY"), ("del", "KEY")
_SCAN = ("scan", "0", "count", "1")
_ON_PAUSE = (_GET, _SET, _DEL, ("pexpire", "KEY", "1"), ("ttl", "KEY"), _SCAN)


class Trial(NamedTuple):
    connection: str | None  # None for the cache
    key: str
    words: tuple[str, ...]

    def server(self, settings: Settings) -> RedisServer:
        store = settings.connections[self.connection] if self.connection else settings.cache
        assert store.redis
        return store.redis


def require_fit_redis(fleet: Fleet, facts: FleetFacts) -> None:
    def check(site: Site) -> None:
        trials = list(_trials(site, facts))
        default = site.settings.default_connection
        served = {(w.connection(site.settings), *w.queues(site.settings)) for w in site.workers}
        polls = [(name, queues) for name, *queues in sorted(served or {(default, "default")})]
        tried = site.ask(about_queues.try_redis(trials))
        polled = site.host.agent.app(CANDIDATE).ask(about_pauses.try_pause_poll(polls), 60)
        with reaching(site, "Redis"):
            failures, poll_error = tried.result(), polled.result()
        if failures:
            raise _denied(site, {trials[n]: fleet.mask(said) for n, said in failures.items()})
        if poll_error:
            raise _stalled(site, facts.candidate.settings.laravel, fleet.mask(poll_error))

    new = facts.candidate.settings
    if new.cache.redis or any(_trials(facts.leader, facts)):
        in_parallel(check, facts.sites)
    if new.laravel == CROSS_SLOT_LARAVEL and new.cache.redis and new.cache.redis.cluster:
        fleet.emit(
            Notice(
                f"Laravel {CROSS_SLOT_LARAVEL} with a clustered cache is reported to take no jobs "
                "at all. Its check for pauses worked here, but 13.26 has the fix: upgrade."
            )
        )


def _trials(site: Site, facts: FleetFacts) -> Iterator[Trial]:
    """Each key is beside the real one, so that the same pattern grants both."""
    if site.settings.cache.redis:
        yield Trial(None, "illuminate:queue:restart:trial", _SET)
        yield Trial(None, "deploykit:canary:trial", _SET)
        yield from (Trial(None, "illuminate:queues:paused:trial", words) for words in _ON_PAUSE)
    in_use = filter(None, map(site.settings.connections.get, facts.connections))
    on_redis = [connection for connection in in_use if connection.redis]
    for first in on_redis[:1]:
        yield from (Trial(first.name, "deploykit:commit:trial", w) for w in (_GET, _SET, ("time",)))
    for connection in on_redis:
        # The reader's scripts run some of these only once a queue holds jobs.
        key = f"queues:{connection.queue}:deploykit-trial"
        reads = [("llen",), ("lindex", "0"), ("lrange", "0", "0"), ("zcard",), ("type",)]
        reads += [("zrange", "0", "0"), ("zcount", "0", "0")]
        for name, *rest in [*reads, *([("rpop",)] if connection.block_for is not None else [])]:
            yield Trial(connection.name, key, (name, "KEY", *rest))


def _denied(site: Site, failures: dict[Trial, str]) -> Refused:
    first, said = next(iter(failures.items()))
    name, server = first.connection, first.server(site.settings)
    where = f"Redis at {server.address}, which holds {'the queues' if name else 'the cache'},"
    if not _DENIED.search(said):
        return Refused(
            f"{where} failed `{first.words[0]}` from {site.name}: {said}",
            fix="A deploy needs that command, and scripts, on a primary that accepts writes.",
        )
    grants = dict.fromkeys(_grant(site, trial, text) for trial, text in failures.items())
    user = server.username or "default"
    return Refused(
        f"{where} does not grant the user '{user}' all that a deploy needs: {said}",
        fix=f"Run `ACL SETUSER {user} {' '.join(grants)}`, on every node if there are several.",
    )


def _grant(site: Site, trial: Trial, said: str) -> str:
    if "'eval'" in said:
        return "+eval"
    if re.search(r"\bcommand\b", said):
        return f"+{trial.words[0]}"
    stem = trial.server(site.settings).prefix
    stem += "" if trial.connection else site.settings.cache.prefix
    return f"~{stem}{trial.key.partition(':')[0]}:*"


def _stalled(site: Site, laravel: str, error: str) -> Refused:
    if laravel == CROSS_SLOT_LARAVEL:
        fix = (
            f"Laravel {CROSS_SLOT_LARAVEL} reads keys of several slots at once, which a clustered "
            "cache refuses. Upgrade to 13.26 or later."
        )
    else:
        fix = (
            "Check the cache. If it is a Redis cluster, list it under `clusters` in "
            "config/database.php, or put a hash tag such as {cache} in CACHE_PREFIX."
        )
    return Refused(
        f"On {site.name} the new release's workers would take no jobs at all: their check for "
        f"paused queues fails with {error}",
        fix=fix,
    )

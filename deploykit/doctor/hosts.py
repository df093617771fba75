"""Whether each host works, and whether they agree."""

from collections import defaultdict
from collections.abc import Sequence

from deploykit.app.questions.about_health import RedisNode
from deploykit.doctor.facts import HostFacts, System
from deploykit.doctor.findings import MID_DEPLOY, Unchecked, Verdicts, fault
from deploykit.facts import CacheStore, QueueConnection, Settings

_SAME_ENV = "Give every host the same value in .env, then run `deploykit restart`."


def host_down(system: System) -> Verdicts:
    for name, (cause, fix) in system.down.items():
        yield fault(cause, fix, host=name)


def broken_release(system: System) -> Verdicts:
    for host in system.hosts:
        if host.live is None:
            yield fault(
                f"No release is live in {host.paths.root}.",
                "Check `path` in the playbook, or run `deploykit deploy`.",
                host=host.name,
            )
        elif host.broken:
            yield fault(
                f"The live release does not boot: {host.broken}",
                "Correct .env, or run `deploykit rollback`, or deploy a release that boots.",
                host=host.name,
            )
        elif host.unhealthy:
            yield fault(
                f"The live release boots, but {host.unhealthy}.",
                "Look at the app's log. To go back, run `deploykit rollback`.",
                host=host.name,
            )


def store_unreachable(system: System) -> Verdicts:
    for host in system.hosts:
        for store, said in host.unreachable.items():
            yield fault(
                f"The app cannot use {store}: {said}",
                f"Check that server, and its settings in {host.paths.shared}/.env.",
                host=host.name,
            )


def debug_mode(system: System) -> Verdicts:
    for host, _ in system.booted:
        if host.extras is None:
            yield Unchecked(f"The app's settings could not be read on {host.name}.")
        elif host.extras.debug and host.extras.environment != "local":
            yield fault(
                f"APP_DEBUG is on, with APP_ENV={host.extras.environment}. An error shows any "
                "visitor the app's code and queries, and may show its secrets.",
                f"Set APP_DEBUG=false in {host.paths.shared}/.env, then run `deploykit restart`.",
                only_if=host.extras.environment.lower() in ("production", "prod"),
                host=host.name,
            )


def hosts_disagree(system: System) -> Verdicts:
    seen: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, settings in system.booted:
        for what, value in _terms(host, settings, system.in_use).items():
            seen[what][value].append(host.name)
    for what, values in seen.items():
        if len(values) > 1:
            yield fault(f"The hosts differ in {what}: {_listed(values)}.", _SAME_ENV)

    commits = defaultdict(list)
    for host in system.hosts:
        if host.live:
            commits[host.commit[:10] if host.commit else f"release {host.live}"].append(host.name)
    if len(commits) > 1 and any(host.deploying for host in system.hosts):
        yield MID_DEPLOY
    elif len(commits) > 1:
        yield fault(
            f"The hosts run different code: {_listed(commits)}.", "Run `deploykit recover`."
        )


def _terms(host: HostFacts, settings: Settings, in_use: Sequence[str]) -> dict[str, str]:
    terms = {
        "the default queue connection": settings.default_connection,
        "the cache": f"{_store(settings.cache, host.cache_nodes)}, keys '{settings.cache.prefix}'",
    }
    if host.extras:
        terms["APP_KEY, so they cannot open each other's encrypted jobs and closures"] = (
            f"key {host.extras.key_print[:6]}"
        )
    for name in in_use:
        if connection := settings.connections.get(name):
            store = _store(connection, host.redis.get(name, ()))
            terms[f"where the connection '{name}' keeps its jobs"] = store
            terms[f"the default queue of '{name}'"] = connection.queue
            terms[f"retry_after of '{name}'"] = f"{connection.retry_after or 0:g}"
    if host.unreachable:  # a server that is not reached cannot say which it is
        return {what: value for what, value in terms.items() if not value.startswith("Redis")}
    return terms


def _store(store: QueueConnection | CacheStore, nodes: Sequence[RedisNode]) -> str:
    """Hosts may reach one server by different names, and different servers by one."""
    if server := store.redis:
        ids = sorted(node.info.get("run_id", "")[:8] for node in nodes)
        which = f" run {ids[0]}" if any(ids) else ""
        return f"Redis{which}, database {server.database}, prefix '{server.prefix}'"
    if store.table:
        return f"the table {store.table.name} of {store.table.database.partition('/')[2]}"
    return f"the {store.driver} driver"


def _listed(values: dict[str, list[str]]) -> str:
    return "; ".join(f"{value} on {', '.join(hosts)}" for value, hosts in values.items())

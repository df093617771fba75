"""Refusing commands that would delete the queues along with the cache."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from deploykit.errors import Refused
from deploykit.facts import RedisServer, Settings
from deploykit.playbook import Playbook
from deploykit.probe.client import ProbeError
from deploykit.shell import Script
from deploykit.workflows.site import Site

_FLUSH = re.compile(r"\b(?:c|ca|cac|cach|cache|o|op|opt\w*):c(?:l|le|lea|lear)?\b(?![:-])")
_FLUSH_LOCKS = re.compile(_FLUSH.pattern + r"[^\n;&|]*--locks")
_COMPOSER_EVENTS = (
    "pre-install-cmd",
    "post-install-cmd",
    "pre-autoload-dump",
    "post-autoload-dump",
)


def refuse_flushes(site: Site, playbook: Playbook, folder: str) -> None:
    """Looks at the playbook's commands, the scripts that they name, and Composer's scripts."""
    commands = list(_commands(playbook))
    if not site.works or not (commands or _shared_connection(site.settings)):
        return
    words = sorted({word for command in commands for word in re.findall(r"[\w./-]+", command)})
    read = (
        "cat composer.json 2>/dev/null || :\n"
        f"for file in {shlex.join(word for word in words if word != 'artisan')}; do\n"
        '  [ ! -f "$file" ] || { printf "\\f"; head -c 65536 "$file" | grep -Iv "^ *#" || :; }\n'
        "done"
    )
    composer, *scripts = site.host.agent.run(Script(read, cwd=folder)).output.split("\f")
    texts = [*commands, *scripts, *composer_commands(composer)]
    if any(map(_FLUSH_LOCKS.search, texts)) and (name := _holds_the_locks(site, playbook)):
        raise Refused(
            f"The deploy would run `cache:clear --locks`, which on {site.name} deletes every "
            f"waiting job: the locks and the queue connection '{name}' are in one Redis database.",
            fix="Remove that command, or point REDIS_CACHE_LOCK_CONNECTION at a Redis connection "
            "with a database of its own.",
        )
    flush = first_flush(texts)
    if flush and (name := _shared_connection(site.settings) or _shared_by_env(site)):
        raise Refused(
            f"The deploy would run `{flush}`, which on {site.name} deletes every waiting job: the "
            f"cache and the queue connection '{name}' are in one Redis database.",
            fix="Remove that command (a new release has no stale caches), or give the cache a "
            "database of its own with REDIS_CACHE_DB.",
        )


def first_flush(texts: Iterable[str]) -> str | None:
    for line in (line for text in texts for line in re.split(r"[\n;&|]", text)):
        if (found := _FLUSH.search(line)) and not re.search(r"--except[= ]\S*\bcache\b", line):
            return found[0]
    return None


def composer_commands(document: str) -> list[str]:
    """What `composer install` runs, with the scripts that those commands refer to."""
    try:
        scripts = msgspec.json.decode(document, type=_ComposerFile).scripts
    except msgspec.DecodeError:
        return []  # Composer itself will say what is wrong
    commands, wanted = [], list(_COMPOSER_EVENTS)
    while wanted:
        entry = scripts.pop(wanted.pop(), [])
        for command in [entry] if isinstance(entry, str) else entry:
            commands.append(command)
            wanted += re.findall(r"[\w:.-]+", command) if command.startswith("@") else []
    return commands


class _ComposerFile(msgspec.Struct):
    scripts: dict[str, str | list[str]] = {}


def _commands(playbook: Playbook) -> Iterator[str]:
    yield from (*(playbook.build or ()), *(playbook.migrate.run or ()))
    for hooks in (playbook.reload, *msgspec.structs.astuple(playbook.hooks)):
        yield from (hook.run for hook in hooks)


def _shared_connection(settings: Settings) -> str | None:
    """The queue connection that a flush of the cache would empty. Prefixes are no protection."""
    cache = settings.cache.redis
    for connection in settings.connections.values():
        if cache and connection.redis and _databases(cache) & _databases(connection.redis):
            return connection.name
    return None


def _holds_the_locks(site: Site, playbook: Playbook) -> str | None:
    """Laravel's defaults put the locks with the Redis queue, so only one that is in use counts."""
    settings, locks = site.settings, site.settings.cache.redis_locks
    names = [settings.default_connection, *playbook.queue.connections]
    names += [worker.connection(settings) for worker in site.workers]
    for connection in filter(None, map(settings.connections.get, names)):
        names += [member for member in connection.members if member not in names]
        if locks and connection.redis and _databases(locks) & _databases(connection.redis):
            return connection.name
    return None


def _databases(server: RedisServer) -> set[tuple[str, int, int]]:
    """Two connections may list different nodes of one cluster, so any in common is enough."""
    return {
        ("127.0.0.1" if host in ("localhost", "::1") else host, port, server.database)
        for host, port in server.seeds or [(server.host, server.port)]
    }


def _shared_by_env(site: Site) -> str | None:
    """The candidate reads today's .env, which the live release's config cache may predate."""
    if site.live and site.settings.config_cached:
        folder = site.host.layout.release(site.live)
        with suppress(ProbeError):
            probe = site.host.agent.probe("uncached", folder, {"APP_CONFIG_CACHE": "/nonexistent"})
            return _shared_connection(probe.settings)
    return None

"""Refusing commands that would delete the queues along with the cache."""

import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product

import msgspec

from deploykit.app.client import ProbeError
from deploykit.errors import Refused
from deploykit.facts import QueueConnection, RedisServer, Settings
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.queues.stores import with_members
from deploykit.releases.config_cache import UNCACHED
from deploykit.releases.paths import Release
from deploykit.shell import Script

Env = dict[str, str]

_PRIVATE_CACHE = {"CACHE_STORE": "array", "CACHE_DRIVER": "array", **UNCACHED}
_FLUSH = re.compile(r"\b(?:c|ca|cac|cach|cache|o|op|opt\w*):c(?:l|le|lea|lear)?\b(?![:-])")
_FLUSH_LOCKS = re.compile(_FLUSH.pattern + r"[^\n;&|]*--locks")
_COMPOSER_EVENTS = (
    "pre-install-cmd",
    "post-install-cmd",
    "pre-autoload-dump",
    "post-autoload-dump",
)


def guard_build_command(site: Site, playbook: Playbook, release: Release, text: str) -> Env:
    """Gives what to add to the command's environment: a scratch build flushes no real cache."""
    folder = site.host.paths.folder(release)
    texts = _with_scripts(site, folder, [text])
    if not first_flush(texts):
        return {}
    known = [site.settings] if site.works else []
    if not site.works or site.settings.config_cached:
        # The command reads today's .env, which the live release's config cache may predate.
        boots = site.host.paths.release(site.live) if site.works and site.live else folder
        with suppress(ProbeError):
            known.append(site.host.agent.boot("uncached", boots, UNCACHED).settings)
    _refuse(site, playbook, texts, known)
    return _PRIVATE_CACHE if release.scratch else {}


def refuse_flushes(
    site: Site, playbook: Playbook, folder: str, commands: Sequence[str], known: Sequence[Settings]
) -> None:
    if first_flush(texts := _with_scripts(site, folder, commands)):
        _refuse(site, playbook, texts, known)


def commands_after_the_build(playbook: Playbook) -> list[str]:
    points = (playbook.reload, *msgspec.structs.astuple(playbook.hooks))
    return [*(playbook.migrate.run or ()), *(hook.run for hooks in points for hook in hooks)]


def names_scripts(command: str) -> bool:
    return any(_named_in([command]))


def _named_in(commands: Sequence[str]) -> tuple[list[str], bool]:
    """The words that may be files, and whether Composer is among the words."""
    words = {word for command in commands for word in re.findall(r"[\w./-]+", command)}
    files = sorted(word for word in words if re.search(r"\w[./]\w|^\./", word))
    return files, any("composer" in word for word in words)


def _with_scripts(site: Site, folder: str, commands: Sequence[str]) -> list[str]:
    """The commands, the scripts that they name, and what they have Composer run."""
    files, composer = _named_in(commands)
    if not (files or composer):
        return list(commands)
    read = (
        f"{'cat composer.json 2>/dev/null ||' if composer else ''} :\n"
        f"for file in {shlex.join(word for word in files if not word.endswith('artisan'))}; do\n"
        '  [ ! -f "$file" ] || { printf "\\f"; head -c 65536 "$file" | grep -Iv "^ *#" || :; }\n'
        "done"
    )
    document, *scripts = site.host.agent.run(Script(read, cwd=folder)).output.split("\f")
    return [*commands, *scripts, *composer_commands(document)]


def _refuse(site: Site, playbook: Playbook, texts: list[str], known: Sequence[Settings]) -> None:
    flush, remove = first_flush(texts), "Remove that command (a new release has no stale caches)"
    if not known:
        raise Refused(
            f"The deploy would run `{flush}` on {site.name} before the app can say whether its "
            "cache and its queues are in one Redis database, where that deletes every waiting job.",
            fix=f"{remove}, or move it to a hook.",
        )
    for flushed, queues in product(known, repeat=2):
        locks = flushed.cache.redis_locks if any(map(_FLUSH_LOCKS.search, texts)) else None
        if name := shared_connection(locks, connections_in_use(site, playbook, queues)):
            raise Refused(
                f"The deploy would run `cache:clear --locks`, which on {site.name} deletes every "
                f"waiting job: the locks and the queue connection '{name}' share a Redis database.",
                fix="Remove that command, or point REDIS_CACHE_LOCK_CONNECTION at a Redis "
                "connection with a database of its own.",
            )
        if name := shared_connection(flushed.cache.redis, queues.connections.values()):
            raise Refused(
                f"The deploy would run `{flush}`, which on {site.name} deletes every waiting job: "
                f"the cache and the queue connection '{name}' are in one Redis database.",
                fix=f"{remove}, or give the cache a database of its own with REDIS_CACHE_DB.",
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


def shared_connection(
    flushed: RedisServer | None, connections: Iterable[QueueConnection]
) -> str | None:
    """The queue connection that the flush would empty. Prefixes are no protection."""
    for connection in connections:
        if flushed and connection.redis and _databases(flushed) & _databases(connection.redis):
            return connection.name
    return None


def connections_in_use(site: Site, playbook: Playbook, settings: Settings) -> list[QueueConnection]:
    """Laravel's defaults put the locks with the Redis queue, so only one that is in use counts."""
    names = [settings.default_connection, *playbook.queue.connections]
    names += [worker.connection(settings) for worker in site.workers]
    return [it for name in with_members(settings, names) if (it := settings.connections.get(name))]


def _databases(server: RedisServer) -> set[tuple[str, int, int]]:
    """Two connections may list different nodes of one cluster, so any in common is enough."""
    return {
        ("127.0.0.1" if host in ("localhost", "::1") else host, port, server.database)
        for host, port in server.seeds or [(server.host, server.port)]
    }

"""Refusing migrations that would delete the queues along with the cache."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from deploykit.app.client import ProbeError
from deploykit.app.questions import about_migrations
from deploykit.app.questions.about_migrations import MigrationSources
from deploykit.errors import Refused
from deploykit.facts import RedisServer, Settings
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.layouts.flushes import connections_in_use, first_flush, shared_connection
from deploykit.php.source import Source, walk
from deploykit.playbook import Playbook

ANY = "*"  # a store or connection whose name is computed

_ARGUMENTS = r"\((?:[^()]|\([^()]*\))*\)"
_CONTAINER = r"(?:app|resolve|make)\((?:'{0}[.\w]*'|[\w\\]*(?:{1})::class)\)"
_CACHE = r"\bCache(?=::)|\bcache\(\)|\$(?:this->)?\w*(?:cache|store)\w*|" + _CONTAINER.format(
    "cache", r"Cache\w*|Cache\\\w+|Repository"
)
_CACHE_FLUSH = rf"(?:{_CACHE})((?:(?:::|->)\w+{_ARGUMENTS})*?)(?:::|->)(flush|clear|flushLocks)\(\)"
_REDIS_FLUSH = r"(?:(?:::|->)|[(\[]')(flush(?:db|all))\b"


class Flush(NamedTuple):
    text: str  # for people
    of: Literal["store", "locks", "connection", "server"]
    name: str | None = None  # of the store or connection, unless it is the default one


def refuse_flushing_migrations(
    playbook: Playbook, facts: FleetFacts, pending: Sequence[str]
) -> None:
    """`pending` is as `find_pending` gives it, so it may be the playbook's own commands."""
    site, new = facts.leader, facts.candidate.settings
    queues = [it for known in (site.settings, new) for it in known.connections.values()]
    if not (pending and any(it.redis for it in queues)):
        return
    if playbook.migrate.run is not None:
        with suppress(ProbeError):  # such an app may have no default database
            pending = facts.candidate.answer(about_migrations.pending_migrations())
    with reaching(site, "its migrations"):
        app = facts.candidate.answer(about_migrations.migration_sources(names=list(pending)))
    in_use = [
        it for known in (site.settings, new) for it in connections_in_use(site, playbook, known)
    ]
    for migration, source in app.sources.items():
        for flush in flushes_in(source):
            # Laravel defines a Redis queue on the default connection, whether or not it is used.
            at_risk = queues if flush.of == "store" else in_use
            for server in _emptied(flush, app, new):
                sharing = (
                    shared_connection(msgspec.structs.replace(server, database=number), at_risk)
                    for number in {it.redis.database for it in at_risk if it.redis}
                    if flush.of == "server" or number == server.database
                )
                if name := next(filter(None, sharing), None):
                    raise _refusal(migration, flush, site.name, name)


def _refusal(migration: str, flush: Flush, host: str, connection: str) -> Refused:
    fix = "Take that out of the migration, or have it forget only the keys that it means"
    if flush.of == "store":
        why = f"the cache and the queue connection '{connection}' are in one Redis database"
        fix += ", or give the cache a database of its own with REDIS_CACHE_DB"
    else:
        why = f"it empties the Redis database of the queue connection '{connection}'"
    return Refused(
        f"The migration {migration} would run `{flush.text}`, which on {host} deletes every "
        f"waiting job: {why}.",
        fix=f"{fix}.",
    )


def _emptied(flush: Flush, app: MigrationSources, settings: Settings) -> list[RedisServer]:
    if flush.of == "locks":
        return [settings.cache.redis_locks] if settings.cache.redis_locks else []
    names: list[str | None] = [*app.servers] if flush.name == ANY else [flush.name or "default"]
    if flush.of == "store":
        stores = [*app.stores] if flush.name == ANY else [flush.name or settings.cache.name]
        stores += [member for it in stores if it in app.stores for member in app.stores[it].members]
        names = [app.stores[it].connection for it in stores if it in app.stores]
    return [app.servers[name] for name in names if name in app.servers]


def flushes_in(source: str) -> Iterator[Flush]:
    """Those that a migration spells out, other than in a comment or in `down`."""
    if not re.search(r"flush|clear|:c", source, re.IGNORECASE):
        return
    code = _without_what_cannot_run(source)
    for statement in code.split(";"):
        yield from _of_artisan(statement)
        for found in re.finditer(_CACHE_FLUSH, statement, re.IGNORECASE):
            if "tags(" not in found[1] and not _is_tagged(found[0], code):
                store = _named("store|driver", found[0], code)
                of_locks = found[2].lower() == "flushlocks"
                yield Flush(f"Cache::{found[2]}()", "locks" if of_locks else "store", store)
        if found_raw := re.search(_REDIS_FLUSH, statement, re.IGNORECASE):
            command = found_raw[1].upper()
            if command == "FLUSHDB" or re.search(r"redis|connection", statement, re.IGNORECASE):
                yield _of_redis(command, statement[: found_raw.start()], code)


def _of_artisan(statement: str) -> Iterator[Flush]:
    as_typed = re.sub(r"'--except'=>\[?", "--except=", statement)
    by_class = re.search(r"\b(Optimize)?ClearCommand::class", statement)
    command = first_flush([as_typed]) or (by_class and by_class[0])
    if command:
        given = re.search(r":c\w* (\w[\w-]*)|'store'=>(?:'([^']*)'|(.))", statement)
        store = given and (given[1] or given[2] or ANY)
        yield Flush(command, "locks" if "--locks" in statement else "store", store)


def _of_redis(command: str, receiver: str, code: str) -> Flush:
    if command == "FLUSHDB" and re.search(r"\bcache\b", receiver.partition("(")[0], re.IGNORECASE):
        return Flush(command, "store", _named("store|driver", receiver, code))
    of_server = command == "FLUSHALL"
    return Flush(
        command, "server" if of_server else "connection", _named("connection", receiver, code)
    )


def _assigned(receiver: str, code: str) -> str:
    """The receiver, with whatever is assigned to the variable that it starts from."""
    variable = re.search(r"\$(?:this->)?\w+(?=->|$)", receiver)
    values = re.findall(rf"{re.escape(variable[0])}=([^;]*)", code) if variable else []
    return " ".join([receiver, *values])


def _is_tagged(receiver: str, code: str) -> bool:
    return "tags(" in _assigned(receiver, code)


def _named(methods: str, receiver: str, code: str) -> str | None:
    calls = set(re.findall(rf"\b(?:{methods})\(([^)]*)\)", _assigned(receiver, code)))
    if calls <= {""}:
        return None
    literal = re.fullmatch(r"'([^'$]*)'", calls.pop())
    return literal[1] if literal and not calls else ANY


def _without_what_cannot_run(source: str) -> str:
    """Also with one kind of quote, and no space around punctuation."""
    text = bytearray(source.encode())
    calls_down = re.search(r"(?:->|::)down\(", source)
    for node in walk(Source(bytes(text)).root):
        name = node.child_by_field_name("name") if node.type == "method_declaration" else None
        if node.type == "comment" or (name and name.text == b"down" and not calls_down):
            text[node.start_byte : node.end_byte] = b" " * (node.end_byte - node.start_byte)
    code = text.decode().replace('"', "'").replace("?->", "->")
    code = re.sub(r"\s*(->|::|=>|[()\[\]=,])\s*", r"\1", code)
    for alias in re.findall(r"\buse [\w\\]*\bCache as (\w+)", code):
        code = re.sub(rf"\b{alias}::", "Cache::", code)
    for variable in re.findall(rf"(\$\w+)=\\?(?:[\w\\]*\\)?(?:{_CACHE})", code):
        code = re.sub(rf"{re.escape(variable)}\b", f"$cache_{variable[1:]}", code)
    return code

"""From a log of statements to a judgement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from deploykit.schema import plain
from deploykit.schema.changes import UNJUDGED, Schema, harms_in_catalog
from deploykit.schema.dialects import DIALECTS
from deploykit.schema.log import (
    Applied,
    Attached,
    Blind,
    Changed,
    Connection,
    Dump,
    End,
    Log,
    Outcome,
    Statement,
)

_R = TypeVar("_R")

_BLIND = {
    "pdo": "reaches the database directly, where its statements cannot be seen",
    "process": "starts another program, whose statements cannot be seen",
    "driver": "uses a kind of database whose statements cannot be judged",
    "size": "runs more statements than can be written down",
    "error": "runs statements that could not be written down",
}


@dataclass(frozen=True)
class Judgement:
    applied: tuple[str, ...] = ()  # the migrations that completed
    partial: str | None = None  # one that stopped after it had, or may have, changed something
    harms: tuple[str, ...] = ()  # none means only additions; each reads after "The migration"


def judge(log: Log | None) -> Judgement:
    """May the old release's jobs go on? Only if there are no harms."""
    if log is None:
        return Judgement(harms=("leaves no readable log of its statements",))
    if not _all(Attached, log):
        return Judgement(harms=("runs without its statements being seen",))
    applied = tuple(record.migration for record in _all(Applied, log))
    effective = list(_effective(log))
    changers = [it.migration for it in effective if not _leaves_nothing(it)]
    changers += [it.migration for it in _all(Blind, log)]
    partial = next((name for name in reversed(changers) if name and name not in applied), None)
    harms = [*_harms_of(effective, log), *_gaps(log)]
    # The catalog is a second witness, and would only repeat what the first has said.
    harms = harms or [harm for it in _all(Changed, log) for harm in harms_in_catalog(it)]
    return Judgement(applied, partial, tuple(dict.fromkeys(harms)))


def _all(kind: type[_R], log: Log) -> list[_R]:
    return [record for record in log if isinstance(record, kind)]


def _effective(log: Log) -> Iterator[Statement]:
    """Those that took effect, or may have."""
    outcomes = {(number, it.was) for it in _all(Outcome, log) for number in it.ids}
    drivers = {it.id: DIALECTS.get(it.driver) for it in _all(Connection, log)}
    statements = _all(Statement, log)
    by_hand = any(
        plain.matches([plain.TRANSACTION_CONTROL], sql) for it in statements for sql in it.sql
    )
    for it in statements:
        dialect = drivers.get(it.connection)
        abandoned = it.tentative and (it.id, "committed") not in outcomes
        undoable = dialect and dialect.undoes_ddl
        undoable = undoable or all(plain.matches(plain.WRITES, sql) for sql in it.sql)
        undone = undoable and not by_hand and (abandoned or (it.id, "rolled back") in outcomes)
        # Of several in one text, those before the one that failed have run.
        failed = (it.id, "failed") in outcomes and len(it.sql) == 1
        if not (undone or failed):
            yield it


def _leaves_nothing(statement: Statement) -> bool:
    return all(plain.matches(plain.SETTINGS, sql) for sql in statement.sql)


def _harms_of(statements: list[Statement], log: Log) -> Iterator[str]:
    schemas = {it.id: Schema(it.schema) for it in _all(Connection, log)}
    done = {number for it in _all(Outcome, log) if it.was == "done" for number in it.ids}
    for statement in statements:
        schema = schemas.get(statement.connection)
        for sql in statement.sql:
            yield from schema.run(sql, surely=statement.id in done) if schema else [UNJUDGED]
    for schema in schemas.values():
        yield from schema.unfinished()


def _gaps(log: Log) -> Iterator[str]:
    yield from (_BLIND[it.why] for it in _all(Blind, log))
    empty = {it.id for it in _all(Connection, log) if it.schema == ()}
    if any(it.connection not in empty for it in _all(Dump, log)):
        yield "loads a schema dump into a database that has tables"
    if not _all(End, log) and not all(it.synced for it in _all(Attached, log)):
        yield "stops with a log that may lack its last statements"

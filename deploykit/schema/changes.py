"""What each statement does to the things that existed before the migrations began."""

import re
from collections.abc import Iterator, Sequence

from deploykit.schema import plain
from deploykit.schema.columns import NewColumn, required
from deploykit.schema.log import Changed, Part
from deploykit.schema.plain import ALTER_TABLE, KEY, NAME, NOT_A_COLUMN, TABLE
from deploykit.schema.rebuilds import Rebuild
from deploykit.schema.syntax import key, last, match, shown, split

UNJUDGED = "runs a statement that cannot be judged"

_RELATION = r"table|view|materialized view"
_OBJECT = r"index|sequence|type|domain|function|procedure|trigger|schema|extension"
_INDEX = r"index|key|foreign key|constraint|check"
_TEMP = "__temp__"


class Schema:
    """One connection's view, which follows the statements in order."""

    def __init__(self, before: Sequence[Part] | None) -> None:
        self._known = before is not None
        self._tables: dict[str, dict[str, Part]] = {}
        for part in before or ():
            columns = self._tables.setdefault(part.table.lower(), {})
            if part.kind == "column":
                columns[part.name.lower()] = part
        self._indexes = {part.name.lower() for part in before or () if part.kind == "index"}
        self._made: set[tuple[str, str]] = set()  # the kind, or the table it is on, and its name
        self._rebuilds: dict[str, Rebuild] = {}
        # A new column may be required for a while, and then be given a default or dropped.
        self._columns: dict[tuple[str, str], NewColumn] = {}

    def run(self, sql: str, *, surely: bool) -> list[str]:
        """Its harms. `surely` is whether it is known to have succeeded."""
        if (harms := self._rebuild(sql, surely)) is not None:
            return harms
        # Even a plain ALTER is followed, for the columns that it adds.
        passes = plain.matches(plain.HARMLESS, sql) and not match(f"{ALTER_TABLE} .*", sql)
        harms = [] if passes else list(self._harms(sql, surely))
        if surely:
            self._note_what_it_makes(sql)
        return harms

    def unfinished(self) -> Iterator[str]:
        """The harms that a later statement could have mended, and none did."""
        yield from (required(it.table, it.name) for it in self._columns.values() if it.required)
        for rebuild in self._rebuilds.values():
            if rebuild.dropped:
                yield f"drops the table {shown(rebuild.table)}"

    def _is_new(self, table: str) -> bool:
        if key(last(table)) in self._tables:
            return False
        # The catalog says nothing of the server's other databases.
        return ("table", key(table)) in self._made or (self._known and table == last(table))

    def _is_new_column(self, table: str, column: str) -> bool:
        before = self._tables.get(key(table))
        return key(column) not in before if before else (key(table), key(column)) in self._made

    def _note_what_it_makes(self, sql: str) -> None:
        made = rf"create(?: (?!or )\w+)?? (table|view|{_OBJECT})(?: concurrently)?+"
        if found := match(rf"{made} (?!if not )({TABLE})(?: .*)?", sql):
            kind = found[1].lower().replace("view", "table")
            if key(last(found[2])) not in self._indexes:  # a rebuild makes the old ones again
                self._made.add((kind, key(found[2])))
                if on := match(rf".*? on ({TABLE}) .*", sql):
                    self._made.add((f"index on {key(on[1])}", key(found[2])))
        elif found := match(rf"{ALTER_TABLE} ({TABLE}) (.*)", sql):
            table, kinds = key(found[1]), rf"constraint|{KEY}(?: index| key)?+"
            for clause in split(found[2]):
                if added := match(rf"add (?:{kinds}) (?!if not )({NAME}) .*", clause):
                    self._made.add((f"index on {table}", key(added[1])))
                elif added := match(rf"add(?: column)?+ (?!if not )({NAME}) .*", clause):
                    self._made.add((table, key(added[1])))

    def _rebuild(self, sql: str, surely: bool) -> list[str] | None:
        """None if the statement is no part of one."""
        if found := match(rf"create table ({TABLE}) \( (.*) \)", sql):
            table = found[1].replace(_TEMP, "", 1)
            if table != found[1] and key(last(table)) in self._tables:
                self._rebuilds.setdefault(key(found[1]), Rebuild(table, found[2]))
        elif found := match(rf"insert into ({TABLE}) \( (.*?) \) select \2 from ({TABLE})", sql):
            rebuild = self._rebuilds.get(key(found[1]))
            if rebuild and surely and key(found[3]) == key(rebuild.table):
                rebuild.copied = frozenset(map(key, split(found[2])))
                return []
        elif found := match(rf"drop table(?: if exists)? ({TABLE})", sql):
            for rebuild in self._rebuilds.values():
                if key(rebuild.table) == key(found[1]) and rebuild.copied:
                    rebuild.dropped = True
                    return []
        elif found := match(rf"alter table ({TABLE}) rename to ({NAME})", sql):
            rebuild = self._rebuilds.get(key(found[1]))
            if rebuild and rebuild.dropped and surely and key(last(rebuild.table)) == key(found[2]):
                del self._rebuilds[key(found[1])]
                return list(self._rebuilt(rebuild))
        return None

    def _rebuilt(self, rebuild: Rebuild) -> Iterator[str]:
        table, before = key(rebuild.table), self._tables[key(last(rebuild.table))]
        self._columns = {at: it for at, it in self._columns.items() if at[0] != table}
        for name, definition in rebuild.columns().items():
            if key(name) not in before:
                self._change_new_column(rebuild.table, "add", name, definition, surely=True)
        return rebuild.harms(before)

    def _harms(self, sql: str, surely: bool) -> Iterator[str]:
        if found := match(rf"{ALTER_TABLE} ({TABLE}) (.*)", sql):
            if not self._is_new(found[1]):
                for clause in split(found[2]):
                    yield from self._clause(found[1], clause, surely)
            elif any(match(r"exchange partition .*", it) for it in split(found[2])):
                yield UNJUDGED  # it takes the rows of another table
        elif found := match(rf"drop(?: temporary)? ({_RELATION})(?: if exists)? (.*)", sql):
            yield from self._each_old(found[2], f"drops the {found[1].lower()}")
        elif found := match(r"(?:truncate(?: table)?|delete from) (.*)", sql):
            yield from self._each_old(found[1], "empties the table")
        elif found := match(r"rename tables? (.*)", sql):
            yield from self._each_old(found[1], "renames the table")
        elif found := match(rf"drop index(?: if exists)? ({NAME}) on ({TABLE})", sql):
            if not self._is_new(found[2]):
                yield from self._clause(found[2], f"drop index {found[1]}", surely)
        elif found := match(
            rf"(drop|alter) ({_OBJECT})(?: concurrently)?(?: if exists)? ({TABLE})([^,]*)", sql
        ):
            yield from self._object(found[1].lower(), found[2].lower(), found[3], found[4])
        elif found := match(rf"create or replace (table|view) ({TABLE}) .*", sql):
            yield from self._each_old(found[2], f"replaces the {found[1].lower()}")
        elif not self._is_confined(sql):
            yield UNJUDGED

    def _is_confined(self, sql: str) -> bool:
        """Whether it can only affect what is new."""
        if found := match(rf'insert into ((?:\S+ \. )?"?{_TEMP}\S+) .*', sql):
            return self._is_new(found[1])
        if found := match(rf"create trigger .*? on ({TABLE}) .*", sql):
            return self._is_new(found[1])
        return bool(match(r"create (?:function|procedure) .*", sql))

    def _each_old(self, tables: str, harm: str) -> Iterator[str]:
        for piece in split(tables):
            found = match(rf"(?:only )?({TABLE})(?: .*)?", piece)
            if not found or re.match(r"sqlite_|pg_", key(last(found[1]))):
                yield UNJUDGED
            elif not self._is_new(found[1]):
                yield f"{harm} {shown(found[1])}"

    def _object(self, verb: str, kind: str, name: str, rest: str) -> Iterator[str]:
        # PostgreSQL names the sequence of a serial column after its table.
        serial = match(r"(.+)_id_seq", key(name)) if kind == "sequence" else None
        if serial and self._is_new(serial[1]) and match(r" restart .*", rest):
            return
        if (kind, key(name)) not in self._made:
            does = "drops" if verb == "drop" else "changes"
            does = "renames" if match(r" rename to .*", rest) else does
            yield f"{does} the {kind} {shown(name)}"

    def _clause(self, table: str, clause: str, surely: bool) -> Iterator[str]:
        """Of an ALTER of a table that existed."""
        column = rf"(?: column)?+(?: if(?: not)? exists)?+ (?!{NOT_A_COLUMN})({NAME})"
        if found := match(rf"add{column}( .*|)", clause):
            self._change_new_column(table, "add", found[1], found[2], surely)
        elif match(plain.CLAUSE, clause):
            return
        elif match(rf"add(?: constraint {NAME})? check .*", clause):
            yield f"adds a check to the table {shown(table)}"
        elif match(r"drop primary key", clause):
            yield f"drops the primary key of {shown(table)}"
        elif found := match(rf"(drop|rename) ({_INDEX})(?: if exists)? ({NAME})(?: .*)?", clause):
            if (f"index on {key(table)}", key(found[3])) not in self._made:
                yield f"{found[1].lower()}s the {found[2].lower()} {shown(found[3])}"
        elif match(rf"rename(?: to| as)? {TABLE}", clause):
            yield f"renames the table {shown(table)}"
        elif found := match(rf"(drop|rename|change|modify|alter){column}(.*)", clause):
            verb, name, rest = found[1].lower(), found[2], found[3]
            if self._is_new_column(table, name):
                self._change_new_column(table, verb, name, rest, surely)
            else:
                yield f"{_what_it_does(verb, name, rest)} {shown(table)}.{shown(name)}"
        else:
            yield UNJUDGED

    def _change_new_column(self, table: str, verb: str, name: str, rest: str, surely: bool) -> None:
        at = key(table), key(name)
        column = self._columns.get(at, NewColumn(shown(table), shown(name)))
        if surely:
            self._columns.pop(at, None)
        if verb in ("rename", "change") and (found := match(rf"(?: to)? ({NAME})(.*)", rest)):
            name, rest = found[1], found[2]
        if verb in ("add", "change", "modify"):
            column = column.defined(rest)
        elif verb == "alter":
            column = column.altered(rest)
        if verb != "drop" and (surely or column.required):
            self._columns[key(table), key(name)] = column._replace(name=shown(name))


def _what_it_does(verb: str, column: str, rest: str) -> str:
    if verb == "change" and key(rest.strip().partition(" ")[0]) != key(column):
        return "renames"
    if verb == "alter":
        return "retypes" if match(r"(?: set data)? type .*", rest) else "changes"
    return {"drop": "drops", "rename": "renames"}.get(verb, "retypes")


def harms_in_catalog(changed: Changed) -> Iterator[str]:
    gained = {(part.kind, part.table, part.name): part for part in changed.gained}
    for part in changed.lost:
        if part.kind == "column":
            still = gained.pop((part.kind, part.table, part.name), None)
            does = "drops" if not still else "changes" if still.type == part.type else "retypes"
            yield f"{does} {part.table}.{part.name}"
        elif part.kind.endswith("key"):
            yield f"drops the {part.kind} on {part.table}.{part.name}"
        else:
            yield f"drops the {part.kind} {part.name or part.table}"
    yield from (required(it.table, it.name) for it in gained.values() if it.required)

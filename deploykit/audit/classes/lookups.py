"""Where a release looks for the row that a queued model's id stands for.

`deploykit fix` writes two methods for a model whose key has changed. One gives the ids of new jobs
another PHP type than those of waiting jobs have, and the other looks the latter up in the old
column. Like the hook in former.py, they are known word for word. So are those in marking.py.
"""

import re
from typing import NamedTuple

from deploykit.audit.classes.code import ClassFacts, Code, Method
from deploykit.audit.classes.former import bare
from deploykit.audit.payloads.marking import MarkedKey
from deploykit.audit.payloads.shapes import Model

WRITER, FINDER = "getQueueableId", "newQueryForRestoration"
OTHER_TYPE = {"int": "string", "string": "int"}
_LOOKUP = (
    FINDER,
    "newQueryWithoutScopes",
    "newModelQuery",
    "getTable",
    "getKeyName",
    "getQualifiedKeyName",
    "getConnection",
    "getConnectionName",
)
# For PCRE. What a migration's down() does is the reverse of what a deploy does.
_OUTSIDE_DOWN = r"(?s)function\s+down\b.*?(?=\bfunction\s+\w|\z)(*SKIP)(*FAIL)|"


class Lookup(NamedTuple):
    table: str
    column: str
    copy: str = ""  # the table that has the column's values, if a migration drops it


class FormerKey(NamedTuple):
    id_type: str  # of the ids that are looked up in it
    column: str

    def writer(self) -> str:
        return (
            f"public function {WRITER}()\n{{\n    $id = $this->getKey();\n\n"
            f"    return is_{self.id_type}($id) ? ({OTHER_TYPE[self.id_type]}) $id : $id;\n}}"
        )

    def finder(self) -> str:
        return (
            f"public function {FINDER}($ids)\n{{\n    return is_{self.id_type}($ids)\n"
            "        ? $this->newQueryWithoutScopes()"
            f"->where($this->qualifyColumn('{self.column}'), $ids)\n"
            f"        : parent::{FINDER}($ids);\n}}"
        )

    def takes(self, model: Model) -> bool:
        """Laravel matches a collection's rows to its ids by the present key, whatever the query."""
        return model.id_type == self.id_type and not model.many and "" in model.marks


def model_class(model: Model, code: Code) -> str | None:
    return code.app().morph_map.get(model.name, model.name) if model.name else None


def former_key(facts: ClassFacts, code: Code) -> FormerKey | MarkedKey | None:
    """None unless the methods are what `fix` writes, in any layout."""
    writer, finder = facts.method(WRITER), facts.method(FINDER)
    if writer is None or finder is None or finder.vendor:
        return None
    writes = None if writer.vendor else _plain(code.text(facts, writer))
    finds = _plain(code.text(facts, finder))
    former: FormerKey | MarkedKey
    if found := re.search(r"is_(int|string)\(\$ids\).*qualifyColumn\('(\w+)'\)", finds):
        former = FormerKey(found[1], found[2])
        expected: str | None = _plain(former.writer())
    else:
        former = MarkedKey.named_in(finds)._replace(has_writer=writes is not None)
        expected = writes and _plain(former.writer())
    if (writes, finds) != (expected, _plain(former.finder())):
        return None
    levels = [facts.name, *facts.parents]
    above = levels[levels.index(finder.owner) + 1 :]
    parent = code.find(above[0]) if above else None
    behind = parent.method(FINDER) if parent else None
    return former if behind and behind.vendor else None


def own_lookups(facts: ClassFacts, code: Code) -> list[Method]:
    """The app's own code that takes part in finding the row, and that only running could judge."""
    known = FINDER if former_key(facts, code) else None
    found = (facts.method(name) for name in _LOOKUP if name != known)
    return [method for method in found if method and not method.vendor]


def queued_id_type(facts: ClassFacts, code: Code) -> str | None:
    """Of the jobs that this release queues. None if they may hold either."""
    former = former_key(facts, code)
    if isinstance(former, FormerKey):
        return OTHER_TYPE[former.id_type]
    if former and former.has_writer:
        return "string"
    return (facts.model and facts.model.key_type) or None


def as_queued(facts: ClassFacts, code: Code) -> Model:
    former = former_key(facts, code)
    mark = former.mark if isinstance(former, MarkedKey) and former.has_writer else ""
    return Model(facts.name, id_type=queued_id_type(facts, code), marks=frozenset({mark}))


def lookup_for(model: Model, facts: ClassFacts, code: Code) -> Lookup | None:
    """For ids that all have one mark, or none. None if the release would not take it off."""
    former = former_key(facts, code)
    assert facts.model is not None
    if isinstance(former, MarkedKey) and former.takes(model):
        return Lookup(former.table or facts.model.table, former.column, former.copy)
    if former and former.takes(model):
        return Lookup(facts.model.table, former.column)
    known = {"", former.mark} if isinstance(former, MarkedKey) else {""}
    return Lookup(facts.model.table, facts.model.key) if model.marks <= known else None


def creates_table(table: str, code: Code) -> bool:
    return code.mentions(rf"{_OUTSIDE_DOWN}create\(\s*{_quoted(table)}")


def removes_table(table: str, code: Code) -> bool:
    by_schema = rf"\b(drop|dropIfExists|rename)\(\s*{_quoted(table)}"
    by_sql = rf"(?i:\b(drop|rename)\s+table\s+(if\s+exists\s+)?\W*{re.escape(table)}\b)"
    return code.mentions(f"{_OUTSIDE_DOWN}{by_schema}|{by_sql}")


def renames_table(old: str, new: str, code: Code) -> bool:
    return code.mentions(rf"{_OUTSIDE_DOWN}rename\(\s*{_quoted(old)}\s*,\s*{_quoted(new)}")


def renames_column(tables: set[str], old: str, new: str, code: Code) -> bool:
    renaming = rf"renameColumn\(\s*{_quoted(old)}\s*,\s*{_quoted(new)}"
    return code.mentions(_OUTSIDE_DOWN + _altering(tables) + renaming)


def removes_column(tables: set[str], column: str, code: Code) -> bool:
    """Whether a migration drops it, or gives it another name."""
    name = _quoted(column)
    by_schema = rf"{_altering(tables)}(renameColumn\(\s*{name}|dropColumn\([^)]*{name})"
    by_sql = (
        rf"(?i:alter\s+table\s+\W*{_any_of(tables)}\b[^;]*?"
        rf"\b(drop|rename|change)\s+(column\s+)?\W*{re.escape(column)}\b)"
    )
    return code.mentions(f"{_OUTSIDE_DOWN}{by_schema}|{by_sql}")


def _plain(method: str) -> str:
    return bare(re.sub(r"(?m)^\s*//.*", "", method)).replace('"', "'")


def _altering(tables: set[str]) -> str:
    return rf"""table\(\s*['"]{_any_of(tables)}['"]\s*,(?:(?!Schema::).)*?"""


def _any_of(names: set[str]) -> str:
    return f"({'|'.join(map(re.escape, sorted(names)))})"


def _quoted(name: str) -> str:
    return rf"""['"]{re.escape(name)}['"]"""

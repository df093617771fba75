"""Where a release looks for the row that a queued model's id stands for."""

import re

from deploykit.audit.classes.code import ClassFacts, Code, Method
from deploykit.audit.payloads.shapes import Model

WRITER, FINDER = "getQueueableId", "newQueryForRestoration"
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


def model_class(model: Model, code: Code) -> str | None:
    return code.app().morph_map.get(model.name, model.name) if model.name else None


def own_lookups(facts: ClassFacts) -> list[Method]:
    """The app's own code that takes part in finding the row, and that only running could judge."""
    # A finder of the app's own may count on the form that the writer gives to the ids.
    names = (*_LOOKUP, WRITER) if _own_finder(facts) else _LOOKUP
    return [method for method in map(facts.method, names) if method and not method.vendor]


def names_in_finder(facts: ClassFacts, code: Code) -> set[str]:
    """The words that the app's own finder quotes, any of which may be a table or a column."""
    finder = _own_finder(facts)
    quoted = re.findall(r"""['"](\w+(?:\.\w+)?)['"]""", code.text(facts, finder)) if finder else []
    return {name for it in quoted for name in it.split(".")}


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


def _own_finder(facts: ClassFacts) -> Method | None:
    finder = facts.method(FINDER)
    return finder if finder and not finder.vendor else None


def _altering(tables: set[str]) -> str:
    return rf"""table\(\s*['"]{_any_of(tables)}['"]\s*,(?:(?!Schema::).)*?"""


def _any_of(names: set[str]) -> str:
    return f"({'|'.join(map(re.escape, sorted(names)))})"


def _quoted(name: str) -> str:
    return rf"""['"]{re.escape(name)}['"]"""

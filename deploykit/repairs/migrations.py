"""What the release's migrations do to a model's rows, and those that a repair adds."""

import re
from datetime import UTC, datetime

from deploykit.audit.classes import lookups
from deploykit.audit.classes.code import ModelFacts
from deploykit.repairs.context import RepairContext, Side
from deploykit.repairs.draft import CannotRepair, as_text

FOLDER = "database/migrations"
_RENAMING = """\
<?php

use Illuminate\\Database\\Migrations\\Migration;
use Illuminate\\Support\\Facades\\Schema;

return new class extends Migration
{{
    public function up(): void
    {{
        {schema}rename('{old}', '{new}');
    }}

    public function down(): void
    {{
        {schema}rename('{new}', '{old}');
    }}
}};
"""
_COPYING = """\
<?php

use Illuminate\\Database\\Migrations\\Migration;
use Illuminate\\Support\\Facades\\Schema;

// Waiting jobs hold values of {table}.{old}, which the next migration drops.
return new class extends Migration
{{
    public function up(): void
    {{
        {schema}create('{copy}', function ($table) {{
            $table->id('pair');
            $table->string('{old}')->index('{copy}_ix');
            $table->string('present_key');
        }});

        $database = {schema}getConnection();
        $database->table('{copy}')->insertUsing(
            ['{old}', 'present_key'],
            $database->table('{table}')->select('{old}', '{new}')->whereNotNull('{old}')
        );
    }}

    public function down(): void
    {{
        {schema}drop('{copy}');
    }}
}};
"""
_DOWN = re.compile(r"(?s)function\s+down\b.*?(?=\bfunction\s+\w|\Z)")
_LONGEST_NAME = 60  # which leaves room for its index's, in MySQL and PostgreSQL
# Anything but the schema builder may write rows.
_WRITES_ROWS = re.compile(
    r"\b(?!Schema\b)\w+::(?!class\b)|getConnection\(|\bnew\s+(?!class\b)"
    r"|\b(app|resolve|dispatch\w*)\(|\b(require|include)(_once)?\b"
)


def column_now(was: ModelFacts, now: ModelFacts, shop: RepairContext) -> str | None:
    """The one that holds the old key's values once the migrations have run, if any does."""
    tables, code = {was.table, now.table}, shop.candidate.code
    if not lookups.removes_column(tables, was.key, code):
        return was.key
    pending = "".join(_pending(shop).values())
    if not _names(was.key, pending) and lookups.removes_column(tables, was.key, shop.live.code):
        return was.key  # an earlier release removed another column of that name
    renaming = rf"""renameColumn\(\s*['"]{re.escape(was.key)}['"]\s*,\s*['"](\w+)"""
    names = set(re.findall(renaming, pending))
    match [it for it in names if lookups.renames_column(tables, was.key, it, code)]:
        case [only] if not lookups.removes_column(tables, only, code):
            return str(only)
    return None


def rewriting(columns: set[str], owners: set[str], shop: RepairContext) -> str | None:
    """One of this release that assigns to a column, and names one of those tables or models."""
    name = f"({'|'.join(columns)})"
    in_php = rf"""['"]{name}['"]\s*=>|->{name}\s*=(?![=>])|crement\(\s*['"]{name}['"]"""
    in_sql = rf"""(?i:\bset\s([^;]*?,)?[\s`"\\]*(\w+\.)?{name}[\s`"\\]*=)"""
    for path, up in _pending(shop).items():
        if any(_names(it, up) for it in owners) and re.search(f"{in_php}|{in_sql}", up):
            return path
    return None


def copy_old_ids(was: ModelFacts, now: ModelFacts, like: bytes, shop: RepairContext) -> str:
    """Pairs them with the new keys just before they are dropped. Gives the table that does."""
    pending, old = _pending(shop), was.key
    dropping = re.compile(rf"""dropColumn\(\s*\[?[^)]*['"]{old}['"][^)]*\)""")
    found = [it for it, up in pending.items() if _names(was.table, up) and dropping.search(up)]
    copy = f"{was.table}_former_{old}"
    if len(found) != 1 or was.table != now.table or len(copy) > _LONGEST_NAME:
        raise CannotRepair(f"A migration removes '{old}', so nothing could find a row by it.")
    path = re.sub(r"(?<=/\d{4}_\d\d_\d\d_\d{6}_).*", f"0_create_{copy}.php", found[0])
    later = dropping.sub("", "".join(up for at, up in pending.items() if at >= path))
    renaming = rf"""renameColumn\(\s*['"](\w+)['"]\s*,\s*['"]{now.key}['"]\s*\)"""
    new = next(iter(re.findall(renaming, later)), now.key)
    indexing = r"\b(primary|unique|index|drop(Primary|Unique|Index|Foreign))\([^)]*\)"
    rest = re.sub(rf"{renaming}|{indexing}", "", later)
    if path >= found[0] or new == old or _names(new, rest) or _WRITES_ROWS.search(rest):
        raise CannotRepair(
            f"{found[0]} drops '{old}', and the new keys may not be final before it runs. Drop "
            "the column in a last migration of its own, and the old ids can be kept."
        )
    if shop.draft.get(path) or shop.live.code.has_table(was.connection, copy) is not False:
        raise CannotRepair(f"The database did not show that the name '{copy}' is free.")
    names = {"table": was.table, "copy": copy, "old": old, "new": new}
    shop.draft.create(path, _COPYING.format(schema=_schema(now), **names), like=like)
    return copy


def rename_table(old: str, now: ModelFacts, like: bytes, shop: RepairContext) -> None:
    ending = f"_rename_{old}_to_{now.table}.php"
    if any(path.endswith(ending) for path in shop.draft.files):
        raise CannotRepair
    text = _RENAMING.format(schema=_schema(now), old=old, new=now.table)
    shop.draft.create(f"{FOLDER}/{_stamp(shop)}{ending}", text, like=like)


def may_create(table: str, shop: RepairContext) -> bool:
    """Any migration that names it may be the one."""
    lines = shop.candidate.files.lines(rf"\b{table}\b", FOLDER)
    return any(path.startswith(FOLDER) for path, _ in lines)


def moving_rows(table: str, shop: RepairContext) -> list[str]:
    """Those of this release after which the table may no longer be what it was."""
    pending = _pending(shop).items()
    return [at for at, up in pending if _names(table, up) or _WRITES_ROWS.search(up)]


def _pending(shop: RepairContext) -> dict[str, str]:
    """Those that the deploy will run, in order, less their down()."""
    paths = sorted(_paths(shop.candidate) - _paths(shop.live))
    sources = zip(paths, shop.candidate.files.sources(paths), strict=True)
    return {path: _DOWN.sub("", as_text(source)) for path, source in sources}


def _paths(release: Side) -> set[str]:
    return {path for path, _ in release.files.lines(r"<\?php", FOLDER) if path.startswith(FOLDER)}


def _names(name: str, code: str) -> bool:
    return re.search(rf"\b{name}\b", code) is not None


def _schema(model: ModelFacts) -> str:
    return f"Schema::connection('{model.connection}')->" if model.connection else "Schema::"


def _stamp(shop: RepairContext) -> str:
    """Migrations run in the order of their names, and one may be dated in the future."""
    now = datetime.now(UTC).strftime("%Y_%m_%d_%H%M%S")
    paths = _paths(shop.candidate)
    dated = (re.match(rf"{FOLDER}/(\d{{4}}_\d\d_\d\d_)(\d{{6}})_", path) for path in paths)
    return max([now, *(f"{it[1]}{int(it[2]) + 1:06}" for it in dated if it)])

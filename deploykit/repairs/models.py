"""Lets waiting jobs find their rows after a model's key or table has changed."""

import re
from datetime import UTC, datetime

from deploykit.audit import lookups
from deploykit.audit.code import ClassFacts, ModelFacts
from deploykit.audit.problems import short
from deploykit.audit.rules.models import KEY, KEYS, TABLE
from deploykit.audit.shims import mark
from deploykit.repairs.classfile import ClassFile
from deploykit.repairs.draft import CannotRepair
from deploykit.repairs.workshop import Workshop

MIGRATIONS = "database/migrations"
_PIVOT = "Illuminate\\Database\\Eloquent\\Relations\\Concerns\\AsPivot"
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


def keep_lookup(name: str, changed: str, shop: Workshop) -> str:
    if changed == KEYS:
        raise CannotRepair(
            f"Laravel sorts a queued collection of {short(name)}, such as a notification's "
            "recipients, by the present key, and would drop each row found by the old one."
        )
    if changed not in (KEY, TABLE):
        raise CannotRepair
    return _keep_old_key(name, shop) if changed == KEY else _reach_old_rows(name, shop)


def _keep_old_key(name: str, shop: Workshop) -> str:
    before, after, was, now = _both(name, shop)
    model = short(after.name)
    if _PIVOT in after.traits or any(_has_own(it, lookups.WRITER) for it in (before, after)):
        raise CannotRepair(f"{model} already chooses the id under which it is queued.")
    # If it may be either, the audit refuses the repair for each job that holds a string.
    id_type = lookups.queued_id_type(before, shop.live.code) or "int"
    if id_type == "string" and now.key_type != "int":
        raise CannotRepair(
            f"The old and the new keys of {model} may both be strings, so nothing would tell a "
            "waiting job's id from a new one's, and either could find the wrong row."
        )
    if id_type == "string" and _has_subclasses(model, shop):
        raise CannotRepair(f"The subclasses of {model} would have their keys cast to an int too.")
    former = lookups.FormerKey(id_type, _column_now(was, now, shop))
    file = ClassFile.of(after, shop.draft)
    if file.method(lookups.FINDER):
        raise CannotRepair
    file.add_method(
        f"// {mark(f'{after.name}::{lookups.FINDER}()')}\n"
        f"// Jobs that were queued under the old key hold its value as {_a(id_type)}.\n"
        f"{former.finder()}"
    )
    file.add_method(
        f"// New jobs never hold {_a(id_type)}. Remove this together with the method above.\n"
        f"{former.writer()}"
    )
    return (
        f"{model} finds the rows of waiting jobs by '{former.column}', which has to keep its "
        f"values. New jobs hold their id as {_a(lookups.OTHER_TYPE[id_type])}, which tells them "
        "apart."
    )


def _reach_old_rows(name: str, shop: Workshop) -> str:
    """Only where the new table does not exist: of two tables, the rows may be in either."""
    _, after, was, now = _both(name, shop)
    old, new, model = was.table, now.table, short(after.name)
    if was.connection != now.connection or not re.fullmatch(r"\w*", old + new + now.connection):
        raise CannotRepair
    exists = [shop.live.code.has_table(was.connection, it) for it in (old, new)]
    if exists[1] or _is_created(new, shop):
        raise CannotRepair(
            f"'{new}' is a table of its own, and an id does not show which of the two it is "
            "from. Only you know whether the rows keep their ids there."
        )
    if exists != [True, False]:
        raise CannotRepair(f"The database did not show whether the rows are still in '{old}'.")
    if not now.names_table:
        if _has_subclasses(model, shop):
            raise CannotRepair(f"The subclasses of {model} would inherit the table '{old}'.")
        ClassFile.of(after, shop.draft).add_field(f"protected $table = '{old}';")
        return f"{model} keeps the table '{old}'. Its name implies '{new}', which does not exist."
    _require_unused(old, shop)
    schema = f"Schema::connection('{now.connection}')->" if now.connection else "Schema::"
    ending = f"_rename_{old}_to_{new}.php"
    if any(path.endswith(ending) for path in shop.draft.files):
        raise CannotRepair
    [like] = shop.candidate.files.sources([after.file or ""])
    text = _RENAMING.format(schema=schema, old=old, new=new)
    shop.draft.create(f"{MIGRATIONS}/{_stamp(shop)}{ending}", text, like=like)
    return (
        f"{model}'s table is now '{new}', which does not exist, so a migration renames '{old}'. "
        "The deploy has to run it, and from then on the live release cannot read those rows."
    )


def _both(name: str, shop: Workshop) -> tuple[ClassFacts, ClassFacts, ModelFacts, ModelFacts]:
    before, after = (it.code.find(it.code.app().morph_map.get(name, name)) for it in shop.releases)
    if not (before and after and before.model and after.model):
        raise CannotRepair
    if lookups.own_lookups(after, shop.candidate.code):
        raise CannotRepair(f"{short(after.name)} finds its rows with code of its own.")
    return before, after, before.model, after.model


def _column_now(was: ModelFacts, now: ModelFacts, shop: Workshop) -> str:
    """The one that holds the old key's values once the migrations have run."""
    tables, code = {was.table, now.table}, shop.candidate.code
    if re.fullmatch(r"\w+", was.key) and not lookups.removes_column(tables, was.key, code):
        return was.key
    renaming = rf"""renameColumn\(\s*['"]{re.escape(was.key)}['"]\s*,\s*['"](\w+)"""
    lines = shop.candidate.files.lines(renaming, MIGRATIONS)
    names = {name for _, line in lines for name in re.findall(renaming, line)}
    match [it for it in names if lookups.renames_column(tables, was.key, it, code)]:
        case [only] if not lookups.removes_column(tables, only, code):
            return str(only)
    raise CannotRepair(f"A migration removes '{was.key}', so nothing could find a row by it.")


def _is_created(table: str, shop: Workshop) -> bool:
    """Any migration that names it may be the one."""
    lines = shop.candidate.files.lines(rf"\b{table}\b", MIGRATIONS)
    return any(path.startswith(MIGRATIONS) for path, _ in lines)


def _require_unused(table: str, shop: Workshop) -> None:
    """By a query, a validation rule, or another model whose name implies it."""
    use = (
        rf"""(?i)(\$table\s*=|(table|join|from|exists|unique)\((name:)?)\s*['"]{table}\b"""
        rf"""|\b(exists:|unique:|from |join |into |update )`?{table}\b|['"]{table}\.\w+['"]\s*,"""
    )
    users = [path for path, _ in shop.candidate.files.lines(use)]
    extending = dict(shop.candidate.files.lines(r"\bextends\s+\S*(Model|Authenticatable|Pivot)\b"))
    classes, code = shop.candidate.files.classes(), shop.candidate.code
    models = [name for name, path in classes.items() if path in extending or "/Models/" in path]
    for name in models:
        code.want(name)
    for facts in filter(None, map(code.find, models)):
        if facts.kind == "class" and facts.model and facts.model.table == table:
            users.append(facts.file or facts.name)
    if users:
        raise CannotRepair(f"{users[0]} still uses '{table}', so no migration can rename it.")


def _stamp(shop: Workshop) -> str:
    """Migrations run in the order of their names, and one may be dated in the future."""
    now = datetime.now(UTC).strftime("%Y_%m_%d_%H%M%S")
    paths = (path for path, _ in shop.candidate.files.lines(r"<\?php", MIGRATIONS))
    dated = (re.match(rf"{MIGRATIONS}/(\d{{4}}_\d\d_\d\d_)(\d{{6}})_", path) for path in paths)
    return max([now, *(f"{it[1]}{int(it[2]) + 1:06}" for it in dated if it)])


def _has_subclasses(model: str, shop: Workshop) -> bool:
    return bool(shop.candidate.files.lines(rf"\bextends\s+[\w\\]*\b{model}\b"))


def _has_own(facts: ClassFacts, method: str) -> bool:
    found = facts.method(method)
    return found is not None and not (found.file or "").endswith("/Eloquent/Model.php")


def _a(id_type: str) -> str:
    return "an int" if id_type == "int" else "a string"

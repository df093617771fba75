"""Lets waiting jobs find their rows after a model's key or table has changed."""

import re

from deploykit.audit.classes import lookups
from deploykit.audit.classes.code import ClassFacts, ModelFacts
from deploykit.audit.payloads.marking import MarkedKey, mark_for
from deploykit.audit.payloads.problems import short
from deploykit.audit.rules.models import KEY, KEYS, TABLE
from deploykit.audit.shims import mark
from deploykit.repairs import migrations, relations
from deploykit.repairs.classfile import ClassFile
from deploykit.repairs.context import RepairContext, Side
from deploykit.repairs.draft import CannotRepair, as_text

_PIVOT = "Illuminate\\Database\\Eloquent\\Relations\\Concerns\\AsPivot"
_RESTORING = "Illuminate\\Queue\\SerializesAndRestoresModelIdentifiers"
_HANDLES_IDS = (
    r"(?<!isMarked\(\$this)->getQueueableIds?\(|->newQueryForRestoration\("
    r"|function\s+(getQueueableIds|getQueryForModelRestoration|restoreCollection|restoreModel)\b"
)


def keep_lookup(name: str, changed: str, shop: RepairContext) -> str:
    if changed not in (KEY, KEYS, TABLE):
        raise CannotRepair
    before, after, was, now = _both(name, shop)
    if not re.fullmatch(r"\w*", was.table + now.table + was.key + now.key + now.connection):
        raise CannotRepair
    spellings = {name, after.name, *_aliases(after, shop)}
    changes = {it.subject for it in shop.findings if it.class_name in spellings}
    if TABLE in changes:
        return _reach_old_rows(name, shop)
    _require_plain_ids(before, after, shop)
    column = migrations.column_now(was, now, shop)
    if path := migrations.rewriting(
        {was.key, column or was.key}, {was.table, now.table, short(after.name)}, shop
    ):
        raise CannotRepair(f"{path} may change the values of '{was.key}', which waiting jobs hold.")
    id_type = lookups.queued_id_type(before, shop.live.code)
    # Subclasses would have their own keys cast to an int too.
    can_be_ints = now.key_type == "int" and not shop.has_subclasses(after)
    if column and KEYS not in changes and (id_type == "int" or (id_type and can_be_ints)):
        return _tell_by_type(lookups.FormerKey(id_type, column), after, shop)
    former = MarkedKey(mark_for(now.table, now.key), column or was.key)
    if column:
        where = f"by '{column}', which has to keep its values"
    else:
        former = former._replace(copy=migrations.copy_old_ids(was, now, _text(after, shop), shop))
        where = f"through '{former.copy}', into which a migration copies the old ids"
    return _tell_by_mark(former, where, before, after, shop)


def _tell_by_type(former: lookups.FormerKey, facts: ClassFacts, shop: RepairContext) -> str:
    file, held = ClassFile.of(facts, shop.draft), _a(former.id_type)
    file.add_method(
        f"// {mark(f'{facts.name}::{lookups.FINDER}()')}\n"
        f"// Jobs that were queued under the old key hold its value as {held}.\n"
        f"{former.finder()}"
    )
    file.add_method(
        f"// New jobs never hold {held}. Remove this together with the method above.\n"
        f"{former.writer()}"
    )
    return (
        f"{file.name} finds the rows of waiting jobs by '{former.column}', which has to keep its "
        f"values. New jobs hold their id as {_a(lookups.OTHER_TYPE[former.id_type])}, which tells "
        "them apart."
    )


def _tell_by_mark(
    former: MarkedKey, where: str, before: ClassFacts, after: ClassFacts, shop: RepairContext
) -> str:
    file = ClassFile.of(after, shop.draft)
    if shop.has_subclasses(after):
        raise CannotRepair(f"The subclasses of {file.name} would look for their rows there too.")
    if users := shop.candidate.files.lines(_HANDLES_IDS):
        raise CannotRepair(f"{users[0][0]} handles queued ids itself, and would not know a mark.")
    if _transforms_key(before, shop.live) or _transforms_key(after, shop.candidate):
        raise CannotRepair(f"{file.name} may cast its key, so an id may not be the column's value.")
    if not _sorts_by_key(shop):
        raise CannotRepair("This version of Laravel restores collections in an unknown way.")
    file.add_method(
        f"// {mark(f'{after.name}::{lookups.WRITER}()')}\n"
        "// Marks the ids of new jobs. Remove this first, and the method below in a later release."
        f"\n{former.writer()}"
    )
    file.add_method(
        f"// {mark(f'{after.name}::{lookups.FINDER}()')}\n"
        "// While the method above is there, an id without the mark is an old one.\n"
        f"{former.finder()}"
    )
    return (
        f"{file.name} finds the rows of waiting jobs {where}. "
        "New jobs hold their id behind a mark, which tells them apart."
    )


def _reach_old_rows(name: str, shop: RepairContext) -> str:
    _, after, was, now = _both(name, shop)
    old, new, model = was.table, now.table, short(after.name)
    if was.connection != now.connection:
        raise CannotRepair
    exists = [shop.live.code.has_table(was.connection, it) for it in (old, new)]
    if not exists[0] or exists[1] is None:
        raise CannotRepair(f"The database did not show whether the rows are still in '{old}'.")
    if exists[1] or migrations.may_create(new, shop):
        return _stay_on_old_table(name, shop)
    if not now.names_table:
        if shop.has_subclasses(after):
            raise CannotRepair(f"The subclasses of {model} would inherit the table '{old}'.")
        ClassFile.of(after, shop.draft).add_field(f"protected $table = '{old}';")
        return f"{model} keeps the table '{old}'. Its name implies '{new}', which does not exist."
    if users := _users(old, shop.candidate):
        return (
            f"{_stay_on_old_table(name, shop)} All other uses of {model} fail until you create "
            f"'{new}': no migration does, and '{old}' cannot be renamed while {users[0]} uses it."
        )
    migrations.rename_table(old, now, _text(after, shop), shop)
    return (
        f"{model}'s table is now '{new}', which does not exist, so a migration renames '{old}'. "
        "The deploy has to run it, and from then on the live release cannot read those rows."
    )


def _stay_on_old_table(name: str, shop: RepairContext) -> str:
    """Only if nothing copies the rows: what a job then wrote to the old table would be lost."""
    before, after, was, now = _both(name, shop)
    _require_plain_ids(before, after, shop)
    used, uses = (set(_users(was.table, release)) for release in shop.releases)
    copiers = [*migrations.moving_rows(was.table, shop), *_users(now.table, shop.live)]
    if copier := next(iter(copiers or sorted(uses - used)), None):
        raise CannotRepair(
            f"{copier} may copy the rows of '{was.table}' to '{now.table}', where a job's changes "
            "to the old rows would not arrive. Only you know whether they keep their ids there."
        )
    if (was.key, was.key_type) != (now.key, now.key_type):
        raise CannotRepair(
            f"With its new key, {short(name)} could not save a row of '{was.table}'."
        )
    if path := relations.relating(after, shop.candidate):
        raise CannotRepair(
            f"{path} has a relation, which would take the id of a row in '{was.table}' for one in "
            f"'{now.table}', and so load or save another's rows."
        )
    former = MarkedKey(mark_for(now.table, now.key), was.key, table=was.table)
    where = f"in '{was.table}', and those jobs save their changes there"
    return _tell_by_mark(former, where, before, after, shop)


def _both(name: str, shop: RepairContext) -> tuple[ClassFacts, ClassFacts, ModelFacts, ModelFacts]:
    before, after = (it.code.find(it.code.app().morph_map.get(name, name)) for it in shop.releases)
    if not (before and after and before.model and after.model):
        raise CannotRepair
    if lookups.own_lookups(after, shop.candidate.code):
        raise CannotRepair(f"{short(after.name)} finds its rows with code of its own.")
    return before, after, before.model, after.model


def _aliases(facts: ClassFacts, shop: RepairContext) -> list[str]:
    return [alias for alias, it in shop.candidate.code.app().morph_map.items() if it == facts.name]


def _require_plain_ids(before: ClassFacts, after: ClassFacts, shop: RepairContext) -> None:
    model = short(after.name)
    if lookups.former_key(after, shop.candidate.code):
        raise CannotRepair(
            f"{model} has a shim for its ids that does not serve these jobs. If it is not live "
            "yet, remove its two methods and run `deploykit fix` again."
        )
    if _PIVOT in after.traits or any(_has_own(it, lookups.WRITER) for it in (before, after)):
        raise CannotRepair(f"{model} already chooses the id under which it is queued.")
    if ClassFile.of(after, shop.draft).method(lookups.FINDER):
        raise CannotRepair  # just written, for the model under another name


def _transforms_key(facts: ClassFacts, release: Side) -> bool:
    """By a cast to anything but a scalar, an accessor, or a getKey() of its own."""
    assert facts.model is not None
    key, studly = facts.model.key, facts.model.key.replace("_", "")
    cast = re.compile(rf"""['"]{key}['"]\s*=>\s*(['"](?!(int|integer|string)['"])|[\w\\]+::)""")
    methods = map(facts.method, ("getKey", studly, f"get{studly}Attribute"))
    sources = release.files.sources(facts.own_files())
    return any(it and not it.vendor for it in methods) or any(
        cast.search(as_text(it)) for it in sources
    )


def _sorts_by_key(shop: RepairContext) -> bool:
    """With the very calls that the finder answers."""
    facts = shop.candidate.code.find(_RESTORING)
    method = facts.method("restoreCollection") if facts else None
    text = shop.candidate.code.text(facts, method) if facts and method else ""
    return ")->useWritePdo()->get();" in text and "$collection->keyBy->getKey();" in text


def _users(table: str, release: Side) -> list[str]:
    """The files with a query, a validation rule or a model for it."""
    use = (
        rf"""(?i)(\$table\s*=|(table|join|from|exists|unique)\((name:)?)\s*['"]{table}\b"""
        rf"""|\b(exists:|unique:|from |join |into |update )`?{table}\b|['"]{table}\.\w+['"]\s*,"""
    )
    users = [path for path, _ in release.files.lines(use)]
    extending = dict(release.files.lines(r"\bextends\s+\S*(Model|Authenticatable|Pivot)\b"))
    classes, code = release.files.classes(), release.code
    models = [name for name, path in classes.items() if path in extending or "/Models/" in path]
    for name in models:
        code.want(name)
    for facts in filter(None, map(code.find, models)):
        if facts.kind == "class" and facts.model and facts.model.table == table:
            users.append(facts.file or facts.name)
    return users


def _text(facts: ClassFacts, shop: RepairContext) -> bytes:
    return shop.draft.own(facts.file)


def _has_own(facts: ClassFacts, method: str) -> bool:
    found = facts.method(method)
    return found is not None and not (found.file or "").endswith("/Eloquent/Model.php")


def _a(id_type: str) -> str:
    return "an int" if id_type == "int" else "a string"

"""Rules for models, which a job holds by id and fetches, with their relations, before it runs."""

import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from deploykit.audit.analysis.fingerprints import changed_method
from deploykit.audit.classes import lookups
from deploykit.audit.classes.code import ClassFacts, Code, Method
from deploykit.audit.classes.lookups import model_class
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem, short
from deploykit.audit.payloads.shapes import Instance, Model, Root
from deploykit.audit.rules.classes import absent, unrestorable
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity
from deploykit.php import tree
from deploykit.php.unserialize import text

COLLECTION = "Illuminate\\Database\\Eloquent\\Collection"


def models_in_properties(instance: Instance, context: RuleContext) -> Iterator[Problem]:
    after = context.after(instance)
    for slot in after.slots if after and after.fetches_models() else ():
        if slot.held and slot.held.model:
            yield from _fetching(slot.held.model, context)
    for _, held in instance.fields if after and after.way == "custom" else ():
        for _, argument in held.entries or ():
            yield from _fetching(argument.model, context) if argument.model else ()


def models_elsewhere(root: Root, context: RuleContext) -> Iterator[Problem]:
    """In Context, or captured by a closure."""
    if root.held.model:
        yield from _fetching(root.held.model, context)


def _fetching(model: Model, context: RuleContext) -> Iterator[Problem]:
    name = model_class(model, context.code)
    if name is None or model.name is None:
        if model.collection and (problem := absent(model.collection, context)):
            yield problem
        return
    facts = context.code.find(name)
    if problem := absent(name, context):
        yield replace(problem, name=model.name)
    elif facts and (reason := _refusal(facts)):
        yield unrestorable(model.name, facts, reason)
    elif facts:
        yield from _missing_connection(model, facts, context.code)
        for path in dict.fromkeys([*model.relations, *_always_loaded(facts)]):
            yield from _missing_relation(model.name, facts, path, context)
        yield from _changed_lookup(model, facts, context)


def _always_loaded(facts: ClassFacts) -> list[str]:
    eager = facts.property("with")
    paths = eager.default_value if eager else None
    return (
        [text(p) for p in paths.values() if isinstance(p, bytes)] if isinstance(paths, dict) else []
    )


def _refusal(facts: ClassFacts) -> str | None:
    constructor = facts.method("__construct")
    if facts.kind != "class" or not facts.method("newQueryForRestoration"):
        return "is no longer a model that can be instantiated"
    return "now needs constructor arguments" if constructor and constructor.required else None


def _missing_connection(model: Model, facts: ClassFacts, code: Code) -> Iterator[Problem]:
    connection = (model.connection or "").partition("::")[0]
    overridden = any(not m.vendor for m in _methods(facts, ("getConnection", "getConnectionName")))
    if connection and connection not in code.app().databases and not overridden:
        yield Problem(
            "missing-connection",
            Severity.BREAKS,
            model.name,
            f"Waiting jobs fetch {short(facts.name)} from the database connection "
            f"'{connection}', which is not configured.",
            f"Keep '{connection}' in config/database.php {UNTIL_RUN}.",
            subject=connection,
            certain=False,  # an app may define connections as it runs, one for each tenant
        )


def _missing_relation(
    name: str, start: ClassFacts, path: str, context: RuleContext
) -> Iterator[Problem]:
    code = context.code
    facts: ClassFacts | None = start
    for relation in path.partition(":")[0].split("."):
        if facts is None or facts.model is None or relation in facts.model.dynamic_relations:
            return
        method = facts.method(relation)
        if method is None or method.required or _gives_no_relation(method, facts, code):
            yield Problem(
                "missing-relation",
                Severity.BREAKS,
                name,
                f"{short(name)} is fetched with '{path}' loaded, but {short(facts.name)} has no "
                f"relation {relation}(). It is loaded again even if the job never uses it.",
                f"Keep the relation {relation}() {UNTIL_RUN}.",
                subject=path,
                place=Place(facts.file, facts.line),
            )
            return
        if (related := _related(method, facts, code)) and (problem := absent(related, context)):
            yield replace(problem, name=name, subject=related)
        facts = code.find(related) if related else None


def _gives_no_relation(method: Method, facts: ClassFacts, code: Code) -> bool:
    """It is an accessor now, or returns a plain value."""
    function = None if method.vendor else code.body(facts, method)
    if function is None:
        return False
    nodes = tree.descendants(function)
    accessor = any(
        isinstance(node, tree.StaticCall | tree.New) and str(node.owner).endswith("\\Attribute")
        for node in nodes
    )
    calls = tree.MethodCall | tree.StaticCall | tree.New | tree.FunctionCall
    return accessor or not any(isinstance(node, calls) for node in nodes)


def _related(method: Method, facts: ClassFacts, code: Code) -> str | None:
    """The class in `$this->hasMany(Line::class)`. None where only the rows can tell."""
    function = code.body(facts, method)
    for node in tree.descendants(function) if function else ():
        if isinstance(node, tree.MethodCall) and node.target == tree.THIS and node.arguments:
            first = node.arguments[0].value
            if isinstance(first, tree.ClassName) and re.match("has|belongs|morph", node.name or ""):
                return facts.name if first.name in ("self", "static") else first.name
    return None


def _changed_lookup(model: Model, after: ClassFacts, context: RuleContext) -> Iterator[Problem]:
    name = model_class(model, context.live) if context.live else None
    before = context.live.find(name) if context.live and name else None
    if not (context.live and before and before.model and after.model):
        return
    for subject, what in _lookup_changes(before, context.live, after, context.code):
        yield Problem(
            "changed-model-lookup",
            Severity.UNKNOWN,
            model.name,
            f"Waiting jobs fetch {short(after.name)} by id, and {what}.",
            f"Leave that as it was {UNTIL_RUN}, or check that the same rows are still found and "
            f"pass --allow '{model.name}'.",
            subject=subject,
            place=Place(after.file, after.line),
        )


def _lookup_changes(
    before: ClassFacts, live: Code, after: ClassFacts, code: Code
) -> Iterator[tuple[str, str]]:
    """Each as a finding's subject, and in words."""
    was, now = before.model, after.model
    assert was is not None and now is not None
    old, new = lookups.own_lookups(before), lookups.own_lookups(after)
    if method := changed_method(live, before, old, code, after, new):
        yield "", f"{method.name}() has changed"
        return

    def migrates(does: Callable[..., bool], *names: object) -> bool:
        """Whether a migration that only the candidate has does so."""
        return does(*names, code) and not does(*names, live)

    tables = {was.table, now.table}
    if was.table != now.table and not migrates(lookups.renames_table, was.table, now.table):
        moved = f"its table is now '{now.table}', and no migration renames '{was.table}' to that"
        yield "table", moved
    if was.key != now.key:
        if not migrates(lookups.renames_column, tables, was.key, now.key):
            yield "key", f"it would be looked for in '{now.key}' instead of '{was.key}'"
    # Reading every migration is slow, so it takes a sign that the key is being replaced.
    elif was.key_type != now.key_type and migrates(lookups.removes_column, tables, was.key):
        yield "key", f"a migration drops or renames '{was.key}'"
    quoted = lookups.names_in_finder(after, code)
    for name in sorted(quoted):
        if migrates(lookups.removes_table, name) or migrates(
            lookups.removes_column, tables | quoted, name
        ):
            yield name, f"a migration drops or renames '{name}', which {lookups.FINDER}() uses"


def _methods(facts: ClassFacts, names: tuple[str, ...]) -> list[Method]:
    return [method for method in map(facts.method, names) if method]

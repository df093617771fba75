"""Declares the default that waiting jobs need, and leaves new jobs with the value that they had."""

import re

from tree_sitter import Node

from deploykit.audit.analysis.constructors import given_by_constructor
from deploykit.audit.classes.code import ClassFacts, Property
from deploykit.audit.payloads.problems import short
from deploykit.php.source import walk
from deploykit.repairs.classfile import ClassFile, child, code_of, field, members, name_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair, as_text
from deploykit.repairs.keys import declaring
from deploykit.repairs.literals import literal

_COMPUTED = ("call_expression", "creation_expression", "variable_name", "function")


def declare_default(name: str, property_name: str, context: RepairContext) -> str:
    before, after = context.both(name)
    old, found = then_and_now(property_name, before, after)
    if found is None or found.static or found.hooks or (old and old.default is None):
        raise CannotRepair
    file, variable = declaring(found, after, context), f"${found.name}"
    if old is None and is_tested_for(found, after, context):
        raise CannotRepair(
            f"The code asks whether {variable} is set, which a default would change."
        )
    value = literal(old.default_value) if old else _what_new_jobs_get(found, after, file, context)
    node = file.declared(variable)
    was_readonly = after.readonly or any(
        child(it, "readonly_modifier") for it in (node, node.parent)
    )
    if after.readonly:
        _unfreeze(file, after, context)
    if found.promoted:
        unpromote(file, variable, value)
    else:
        _set_default(file, found, after, value)
    which = "its old default" if old else "a declared default"
    thawed = " It cannot stay readonly." if was_readonly else ""
    return f"{short(after.name)}::{variable} gets {which}, which waiting jobs will read.{thawed}"


def then_and_now(
    name: str, before: ClassFacts, after: ClassFacts
) -> tuple[Property | None, Property | None]:
    """By either name, if the class takes the one for the other."""
    for old in before.properties:
        for new in after.properties:
            if after.former_keys.get(old.key) == new.key and name in (old.name, new.name):
                return old, new
    return before.property(name), after.property(name)


def is_tested_for(found: Property, facts: ClassFacts, context: RepairContext) -> bool:
    read = rf"->{re.escape(found.name)}\b(?![-(\[])"
    test = re.compile(rf"\b(isset|empty)\s*\([^()]*{read}|{read}\s*\?\?")
    return any(
        test.search(as_text(it)) for it in context.candidate.files.sources(facts.own_files())
    )


def _what_new_jobs_get(
    found: Property, facts: ClassFacts, file: ClassFile, context: RepairContext
) -> str:
    """When the constructor is told nothing about it."""
    if found.promoted:
        written = file.declared(f"${found.name}").child_by_field_name("default_value")
    else:
        written = assigned(file, found)
    if written and not any(it.type.endswith(_COMPUTED) for it in walk(written)):
        return code_of(written)
    given = given_by_constructor(found.name, facts, context.candidate.code)
    if given and given.known:
        return literal(given.value)
    raise CannotRepair(f"Nothing shows which value of ${found.name} the waiting jobs should get.")


def assigned(file: ClassFile, found: Property) -> Node | None:
    """What the constructor beside the declaration ends up assigning, whichever way it goes."""
    constructor = file.method("__construct")
    body = constructor.child_by_field_name("body") if constructor else None
    assignments = [
        it
        for it in (walk(body) if body else ())
        if it.type.endswith("assignment_expression")
        if code_of(field(it, "left")).partition("[")[0] == f"$this->{found.name}"
    ]
    match assignments:
        case [only] if only.type == "assignment_expression" and only.parent:
            whole = "[" not in code_of(field(only, "left"))
            return field(only, "right") if whole and only.parent.parent == body else None
    return None


def unpromote(file: ClassFile, variable: str, value: str | None) -> None:
    """With a default, it cannot stay readonly."""
    parameter = file.declared(variable)
    if parameter.type == "property_element" or child(parameter, "attribute_list"):
        raise CannotRepair
    declared_type = parameter.child_by_field_name("type")
    visibility = [code_of(it) for it in parameter.children if it.type == "visibility_modifier"]
    readonly = "" if value else code_of(child(parameter, "readonly_modifier"))
    words = [*(visibility or ["public"]), readonly, code_of(declared_type), variable]
    words += ["=", value] if value else []
    start = (declared_type or field(parameter, "name")).start_byte
    file.draft.splice(file.path, parameter.start_byte, start, "")
    file.start_constructor_with(f"$this->{variable[1:]} = {variable};")
    file.add_field(f"{' '.join(filter(None, words))};")


def _set_default(file: ClassFile, found: Property, facts: ClassFacts, value: str) -> None:
    variable = f"${found.name}"
    file.drop(child(file.declared(variable).parent, "readonly_modifier"))
    node = file.declared(variable)
    present = code_of(node.child_by_field_name("default_value"))
    file.replace(node, f"{variable} = {value}")
    if found.default is None or assigned(file, found):
        return
    constructor = facts.method("__construct")
    if file.path != facts.file or (constructor and not file.method("__construct")):
        raise CannotRepair(f"Other classes share the default of {variable}, or the constructor.")
    file.start_constructor_with(f"$this->{found.name} = {present or 'null'};")


def _unfreeze(file: ClassFile, facts: ClassFacts, context: RepairContext) -> None:
    """A readonly property can have no default, so the class's modifier goes to the others."""
    if facts.parents or context.has_subclasses(facts):
        raise CannotRepair(f"{file.name} and its relatives are readonly, and so take no default.")
    if modifier := child(file.node, "readonly_modifier"):
        file.drop(modifier)
        for variable in [name_of(it) for it in members(file.node)]:
            node = file.declared(variable)
            whole = node.parent if node.type == "property_element" else node
            if whole and not child(whole, "readonly_modifier"):
                file.insert(field(whole, "type").start_byte, "readonly ")

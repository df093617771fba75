"""Gives waiting jobs their own value of a property that became static.

Setting the static one from a payload would hand one job's value to all that the worker runs next.
"""

import re
from collections.abc import Iterator

from tree_sitter import Node

from deploykit.audit.classes.code import ClassFacts, Property
from deploykit.audit.classes.restoring import stand_in_for
from deploykit.audit.payloads.problems import short
from deploykit.php.source import Source, walk
from deploykit.php.types import alternatives
from deploykit.repairs.classfile import KINDS, ClassFile, child, code_of, field, members, name_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair
from deploykit.repairs.literals import literal

_RELATIVE = ("self", "static", "parent")
_FUNCTIONS = ("method_declaration", "anonymous_function", "arrow_function", "anonymous_class")
_WRITES = ("update_expression", "unset_statement", "reference_assignment_expression", "by_ref")
TAKE_REFERENCES = (
    r"(array_(push|pop|shift|unshift|splice|walk\w*)|\w*sort|shuffle|preg_match\w*|next|prev"
    r"|settype|parse_str|sscanf|exec|data_(set|fill|forget)|[\w\\]*\bArr::(set|push|pull|forget))"
)
_BY_REFERENCE = re.compile(rf"(?i)\\?{TAKE_REFERENCES}")
_A_REFERENCE = r"(?<!&)&\s*(\.\.\.)?\$"


def make_instance(
    found: Property, file: ClassFile, facts: ClassFacts, context: RepairContext
) -> None:
    """Only if no code could tell: nothing else reaches it, and no job leaves a value in it."""
    variable = f"${found.name}"
    declaration = file.declared(variable).parent
    if declaration is None or child(declaration, "static_modifier") is None:
        return  # for another class that shares it
    if sum(it.type == "property_element" for it in declaration.children) > 1:
        raise CannotRepair(f"{variable} is declared together with other static properties.")
    for path in _users(variable, file, facts, context):
        for access in reversed(list(_accesses(context.draft.own(path), variable))):
            if why := _why_shared(access, {file.name, short(facts.name)}):
                raise CannotRepair(
                    f"{variable} is now static, and {path} {why}. A waiting job's value in it "
                    "would reach other jobs."
                )
            context.draft.splice(path, access.start_byte, access.end_byte, f"$this->{found.name}")
    declaration = file.declared(variable).parent
    if modifier := child(declaration, "static_modifier"):
        if child(declaration, "visibility_modifier"):
            file.drop(modifier)
        else:
            file.replace(modifier, "public")


def keep_beside(
    old: Property,
    new: Property,
    file: ClassFile,
    facts: ClassFacts,
    context: RepairContext,
    *,
    omits_default: bool,
) -> str | None:
    """For one that other code sets. Gives the name of a property that only old jobs fill.

    Null marks a new job, so the old type must exclude it. Every read has to have an object.
    """
    name, variable = stand_in_for(new.name), f"${new.name}"
    if not {"null", "mixed"}.isdisjoint(alternatives(old.type or "mixed")):
        return None
    inherits_constructor = facts.method("__construct") and not file.method("__construct")
    is_alone = file.path == facts.file and not (
        inherits_constructor or context.has_subclasses(facts)
    )
    if not is_alone or facts.readonly or facts.property(name):
        return None
    if not _others_only_set(variable, file, facts, context):
        return None
    for access in reversed(list(_accesses(context.draft.own(file.path), variable))):
        around = [it for it in _ancestors(access) if it.type in _FUNCTIONS]
        if len(around) == 1 and name_of(around[0]) == "__construct":
            continue
        if _is_assigned(access) and len(around) == 1 and child(around[0], "static_modifier"):
            if _calls(name_of(around[0]), facts, context):
                return None  # a waiting job would go on reading its own value
        elif _why_shared(access, {file.name}) or not _is_plain_read(access, file, context):
            return None
        else:
            file.replace(access, f"($this->{name} ?? {code_of(access)})")
    relies_on_default = omits_default and old.default is not None
    if relies_on_default:
        file.start_constructor_with(f"$this->{name} = null;")
    file.add_field(
        f"// Null, except in jobs from before {variable} was static. Goes with __unserialize().\n"
        f"protected ${name} = {literal(old.default_value) if relies_on_default else 'null'};"
    )
    return name


def _others_only_set(
    variable: str, file: ClassFile, facts: ClassFacts, context: RepairContext
) -> bool:
    lines = context.candidate.files.lines(rf"::\s*{re.escape(variable)}\b")
    for path in {path for path, _ in lines} - {file.path}:
        accesses = list(_accesses(context.draft.own(path), variable))  # none are found in a view
        if path in facts.own_files() or not accesses:
            return False
        if not all(_is_assigned(it) or code_of(field(it, "scope")) in _RELATIVE for it in accesses):
            return False
    return True


def _is_assigned(access: Node) -> bool:
    outer = access.parent
    return bool(outer and outer.type == "assignment_expression" and field(outer, "left") == access)


def _is_plain_read(access: Node, file: ClassFile, context: RepairContext) -> bool:
    """isset() takes no other expression, and nor does whatever takes a reference."""
    calls = (it.child_by_field_name("function") for it in _ancestors(access))
    if "isset" in (code_of(it).lower() for it in calls):
        return False
    whole = _with_subscripts(access)
    name = re.split(r"\W", _taker(whole))[-1].lower()
    referring = {path for path, _ in context.candidate.files.lines(_A_REFERENCE)}
    if not name:
        is_looped = whole.parent is not None and whole.parent.type == "foreach_statement"
        return not (is_looped and file.path in referring)
    declaring = re.compile(rf"(?i)\b(function|class)\s+{name}\b".encode())
    sources = context.candidate.files.sources(sorted(referring))
    return not (
        name in ("end", "reset") or file.path in referring or any(map(declaring.search, sources))
    )


def _calls(method: str, facts: ClassFacts, context: RepairContext) -> bool:
    call = re.compile(rf"(?i)(::|->)\s*{method}\s*\(".encode())
    return any(call.search(it) for it in context.candidate.files.sources(facts.own_files()))


def _users(
    variable: str, file: ClassFile, facts: ClassFacts, context: RepairContext
) -> Iterator[str]:
    """The files that may mean this property, and not another of its name."""
    spelled = re.escape(variable)
    lines = context.candidate.files.lines(rf"(::\s*|\bstatic\b[^;(]*){spelled}\b")
    owner = facts.property(variable[1:])
    for path in dict.fromkeys([file.path, *(path for path, _ in lines)]):
        source = context.draft.own(path)
        declared = [it for it in walk(Source(source).root) if it.type in KINDS]
        declares = any(name_of(it) == variable for one in declared for it in members(one))
        names = [name for name, at in context.candidate.files.classes().items() if at == path]
        classes = list(filter(None, map(context.candidate.code.find, names)))
        related = path in facts.own_files() or any(file.path in it.digests for it in classes)
        if related and declares and path != file.path:
            raise CannotRepair(f"{path} declares {variable} as well.")
        if related:
            yield path
        elif not ((classes or declares) and _keeps_to_itself(source, variable)):
            name = short(owner.owner if owner else facts.name)
            raise CannotRepair(f"{name}::{variable} is now static, and {path} may rely on that.")


def _keeps_to_itself(source: bytes, variable: str) -> bool:
    return all(code_of(field(it, "scope")) in _RELATIVE for it in _accesses(source, variable))


def _accesses(source: bytes, variable: str) -> Iterator[Node]:
    for node in walk(Source(source).root):
        if node.type == "scoped_property_access_expression" and name_of(node) == variable:
            yield node


def _why_shared(access: Node, own_names: set[str]) -> str | None:
    around = [it for it in _ancestors(access) if it.type in _FUNCTIONS]
    without_this = any(child(it, "static_modifier") or it.type.endswith("class") for it in around)
    is_own = code_of(field(access, "scope")) in (*_RELATIVE, *own_names)
    if without_this or not (is_own and around and around[-1].type == "method_declaration"):
        return "uses it without an object"
    whole = _with_subscripts(access)
    outer = whole.parent
    assert outer is not None
    if outer.type.endswith("assignment_expression") and field(outer, "left") == whole:
        plain = outer.type == "assignment_expression" and whole == access
        return None if plain and name_of(around[0]) == "__construct" else "changes it"
    return "changes it" if outer.type in _WRITES or _BY_REFERENCE.fullmatch(_taker(whole)) else None


def _with_subscripts(node: Node) -> Node:
    while (it := node.parent) and it.type == "subscript_expression" and it.children[0] == node:
        node = it
    return node


def _taker(node: Node) -> str:
    """What is written before the parentheses, if this is an argument."""
    argument = node.parent
    if not (argument and argument.type == "argument" and (arguments := argument.parent)):
        return ""
    return code_of(arguments.parent).removesuffix(code_of(arguments)).strip()


def _ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node

"""Lets a property whose type has changed take the values of waiting jobs again.

That gives them their old behaviour only if no code has come to rely on the new type. A value can
travel anywhere, so the release may change nothing but the declaration and what is passed to it.
"""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from deploykit.audit.classes.code import ClassFacts, Property
from deploykit.audit.shims import WIDENED, mark
from deploykit.php.source import Source
from deploykit.repairs.classfile import ClassFile, child, code_of, field, name_of
from deploykit.repairs.context import RepairContext, Side
from deploykit.repairs.defaults import assigned, then_and_now, unpromote
from deploykit.repairs.draft import CannotRepair

_PACKAGE_VERSION = r"'pretty_version' => 'v?[\d.]+'"


def take_any_type(name: str, property_name: str, context: RepairContext) -> str:
    before, after = context.both(name)
    old, new = then_and_now(property_name, before, after)
    if not (old and new) or new.static or new.hooks or new.type in (None, "mixed"):
        raise CannotRepair
    file, variable = ClassFile.of(after, context.draft), f"${new.name}"
    if before.file != after.file or not file.member(variable):
        raise CannotRepair
    if not _is_typed_by_constructor(new, after, file, context) or _may_be_shared(
        new, after, context
    ):
        raise CannotRepair
    if re.search(_building(f"(self|static|{file.name})"), code_of(file.node)):
        raise CannotRepair(f"{file.name} may hand an old value to its own constructor.")
    if path := next(_changed_files(old, new, file, context), None):
        raise CannotRepair(f"{path} has changed too, and may rely on the new type of {variable}.")
    if new.promoted:
        unpromote(file, variable, None)
    declaration = _declaration(file, variable)
    needs_a_type = after.readonly or re.search(r"\breadonly\b|\(set\)", code_of(declaration))
    if context.may_run_on_php_7 and not needs_a_type:
        file.drop(field(declaration, "type"))
    else:
        file.replace(field(declaration, "type"), "mixed")
    comment = f"// {mark(f'{after.name}::{variable}{WIDENED}')}\n    "
    file.insert(_declaration(file, variable).start_byte, comment)
    return (
        f"{file.name}::{variable} takes any type, and only the constructor insists on {new.type}. "
        "The code that reads it is the same as before."
    )


def _declaration(file: ClassFile, variable: str) -> Node:
    whole = file.declared(variable).parent
    if whole is None or sum(it.type == "property_element" for it in whole.children) != 1:
        raise CannotRepair
    return whole


def _is_typed_by_constructor(
    found: Property, facts: ClassFacts, file: ClassFile, context: RepairContext
) -> bool:
    """So that new jobs get the same conversions and refusals without the property's type."""
    constructor = facts.method("__construct")
    types = {it.name: it.type for it in constructor.parameters} if constructor else {}
    writing = (
        rf"->{found.name}\s*((\W|\?\?|\*\*)?=(?![=>])|\+\+|--)|(\+\+|--|&)\$\w+->{found.name}\b"
    )
    writes = [path for path, _ in context.candidate.files.lines(writing)]
    writes = [path for path in writes if found.visibility == "public" or path in facts.own_files()]
    passes_on = found.promoted or code_of(assigned(file, found)) == f"${found.name}"
    return passes_on and types.get(found.name) == found.type and len(writes) == (not found.promoted)


def _may_be_shared(found: Property, facts: ClassFacts, context: RepairContext) -> bool:
    """A relative may declare it too, and a package may read its type."""
    above = list(filter(None, map(context.candidate.code.find, (*facts.parents, *facts.traits))))
    return context.has_subclasses(facts) or any(
        it.property(found.name) or (it.vendor and not it.name.startswith("Illuminate\\"))
        for it in above
    )


def _changed_files(
    old: Property, new: Property, file: ClassFile, context: RepairContext
) -> Iterator[str]:
    """The class's own comes first, which saves reading the whole app."""
    names = {old.name: new.name}

    def never_runs(node: Node) -> bool:
        if node.type == "property_declaration":
            return name_of(child(node, "property_element") or node)[1:] in (old.name, new.name)
        return node.type == "method_declaration" and name_of(node) == "__construct"

    def builds_one(node: Node) -> bool:
        return node.type == "arguments" and bool(
            re.match(_building(file.name), code_of(node.parent))
        )

    def differs(path: str, ignored: Callable[[Node], bool], renamed: dict[str, str]) -> bool:
        [was], now = context.live.files.sources([path]), context.draft.original(path) or b""
        if path.endswith(".blade.php"):
            return was != now
        tokens = _tokens(Source(was).root, ignored, renamed), _tokens(Source(now).root, ignored, {})
        return list(tokens[0]) != list(tokens[1])

    if differs(file.path, never_runs, names):
        yield file.path
    was, now = map(_texts, context.releases)
    for path in sorted((was.keys() | now) - {file.path}):
        if path not in was and context.draft.original(path) is None:
            continue  # another repair's
        if was.get(path) != now.get(path) and (path not in was or differs(path, builds_one, {})):
            yield path
    installed = [it.files.lines(_PACKAGE_VERSION, "vendor/composer") for it in context.releases]
    if [line for _, line in installed[0]] != [line for _, line in installed[1]]:
        yield "composer.lock"


def _building(name: str) -> str:
    return rf"(new\s+[\w\\]*\b{name}|[\w\\]*\b{name}::dispatch\w*)\s*\("


def _texts(release: Side) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for path, line in release.files.lines(r"\S", "config"):
        texts.setdefault(path, []).append(line)
    return texts


def _tokens(root: Node, ignored: Callable[[Node], bool], renamed: dict[str, str]) -> Iterator[str]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type == "comment" or ignored(node):
            continue
        waiting += reversed(node.children)
        if not node.children:
            text, accessed = code_of(node), node.prev_sibling and node.prev_sibling.type == "->"
            yield renamed.get(text, text) if accessed else text

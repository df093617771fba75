"""Gives the keys of an array the new names of the parameters that it is spread over."""

import re
from collections.abc import Iterator

from msgspec.structs import replace
from tree_sitter import Node

from deploykit.audit.analysis.idioms import DISPATCHES
from deploykit.audit.classes.code import ClassFacts, Code, Method
from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import comment_on
from deploykit.findings import Finding
from deploykit.php.source import Source, walk
from deploykit.repairs.array_keys import ARRAY
from deploykit.repairs.classfile import code_of, name_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair

Callee = tuple[str | None, str]  # the short name of its class if the call gives that, and its own


def rename_keys(finding: Finding, context: RepairContext) -> str:
    """At the call, since new jobs need the parameters as they are."""
    if finding.file is None or finding.array_key or not finding.dropped_keys:
        raise CannotRepair
    # The audit cannot see past the repair, so whatever else the array lacks comes first.
    for other in context.findings:
        is_of_the_array = (other.class_name, other.property) == (
            finding.class_name,
            finding.property,
        )
        if is_of_the_array and " the parameter" not in other.subject:
            raise CannotRepair
    calls = list(_spreads(context.draft.own(finding.file)))
    spreads = [
        (array, names) for array, call in calls if (names := _new_names(_callee(call), context))
    ]
    if not spreads:
        raise CannotRepair
    receivers = {(_callee(call), code_of(call.named_children[0])) for _, call in calls}
    if len(receivers) > len({callee for callee, _ in receivers}):
        raise CannotRepair(f"{finding.file} spreads arrays over several methods of one name.")
    holder = f"{finding.class_name}::${finding.property}"
    for array, names in sorted(spreads, key=lambda it: -it[0].start_byte):
        pairs = ", ".join(f"'{old}' => '{new}'" for old, new in names.items())
        renaming = f"fn ($value, $key) => [{pairs}][$key] ?? $key {comment_on(names, holder)}"
        renamed = f"collect({code_of(array)})->keyBy({renaming})->all()"
        context.draft.splice(finding.file, array.start_byte, array.end_byte, renamed)
    said = sorted({f"'{old}' as ${new}" for _, names in spreads for old, new in names.items()})
    return f"Where {short(holder)} is spread, waiting jobs pass {', '.join(said)}."


def _spreads(source: bytes) -> Iterator[tuple[Node, Node]]:
    """Each array that is the only one to be spread in a call, with that call."""
    for arguments in (it for it in walk(Source(source).root) if it.type == "arguments"):
        values = (value for it in arguments.named_children for value in it.named_children)
        spread = [it.named_children[-1] for it in values if it.type == "variadic_unpacking"]
        if len(spread) == 1 and re.fullmatch(ARRAY, code_of(spread[0])) and arguments.parent:
            yield spread[0], arguments.parent


def _callee(call: Node) -> Callee:
    owner, method = short(code_of(call.named_children[0])), name_of(call)
    if call.type == "object_creation_expression":
        return owner, "__construct"
    if call.type == "scoped_call_expression" and owner not in ("self", "static", "parent"):
        return owner, "__construct" if method in DISPATCHES else method
    return None, method


def _new_names(callee: Callee, context: RepairContext) -> dict[str, str]:
    """By the old ones. Any method of that name may be the one, so all that changed must agree."""
    owner, method = callee
    files = dict(context.candidate.files.lines(rf"\bfunction\s+{re.escape(method)}\s*\("))
    found = []
    for name, path in context.candidate.files.classes().items():
        if short(name) == owner if owner else path in files:
            before, after = (it.code.find(name) for it in context.releases)
            old, new = before and before.method(method), after and after.method(method)
            if before and after and old and new and (names := _renamed(old, new)):
                if _uses(before, names, context.live.code) != _uses(
                    after, names, context.candidate.code
                ):
                    raise CannotRepair(
                        f"{short(name)} does not use ${', $'.join(names.values())} just as it did "
                        f"${', $'.join(names)}, so that may be more than a rename."
                    )
                found.append(names)
    if any(it != found[0] for it in found):
        raise CannotRepair
    return found[0] if found else {}


def _renamed(old: Method, new: Method) -> dict[str, str]:
    """Each must keep its place, type and default. Optional ones may be added."""
    was, now = ({it.name: it for it in method.parameters} for method in (old, new))
    gone = [it for it in was if it not in now]
    names = dict(zip(gone, (it for it in now if it not in was), strict=False))
    if not names:
        return {}
    expected = [replace(it, name=names.get(it.name, it.name)) for it in old.parameters]
    if list(new.parameters[: len(was)]) != expected or new.required > old.required:
        raise CannotRepair(f"More than names has changed in {short(new.owner)}::{new.name}().")
    return names


def _uses(facts: ClassFacts, names: dict[str, str], code: Code) -> set[bytes]:
    """The statements that have either name of one, spelled with the new."""
    bodies = (code.body(facts, it) for it in facts.methods.values() if not it.vendor)
    statements = b";".join(it.tokens for it in bodies if it)
    for old, new in names.items():
        statements = re.sub(rf"(\$|->) {old}\b".encode(), rf"\1 {new}".encode(), statements)
    naming = rf"(\$|->) ({'|'.join(names.values())})\b".encode()
    return {it.strip(b"{} ") for it in statements.split(b";") if re.search(naming, it)}

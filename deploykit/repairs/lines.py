"""Repairs by a line of `[renames]`, with which a deploy rewrites the waiting jobs."""

import re
import tomllib

from deploykit.renames.table import BadRename, RenameTable
from deploykit.repairs import keys, successors
from deploykit.repairs.casenames import reader_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair, styled

_TABLE = re.compile(rb"""^[ \t]*\[\s*['"]?renames['"]?\s*\][^\r\n]*""", re.MULTILINE)


def rename_class(name: str, context: RepairContext) -> str:
    return _add({name: successors.of_class(name, context)}, context)


def rename_case(name: str, case: str, context: RepairContext) -> str:
    before, after = context.both(name)
    successor = successors.of_case(case, before, after, context)
    if successor and (path := reader_of("name", after, context)):
        raise CannotRepair(
            f"With [renames], ->name would give waiting jobs '{successor.name}', and {path} may "
            f"read it. If that does no harm, add '{name}::{case}' = '{successor.name}' yourself."
        )
    return _add({f"{name}::{case}": successor} if successor else {}, context)


def rename_properties(name: str, context: RepairContext) -> str:
    before, after = context.both(name)
    lines = {}
    for old in keys.strays(name, before, after):
        try:
            if not after.property(old.name):
                new, because = successors.of_property(old, before, after, context)
                if not any(it.static and it.name == new for it in after.properties):
                    lines[f"{name}::${old.name}"] = successors.Successor(f"${new}", because)
        except CannotRepair:
            continue  # a shim is tried as well, and gives the reason
    return _add(lines, context)


def read_lines(playbook: bytes) -> dict[str, str]:
    lines: dict[str, str] = tomllib.loads(playbook.decode("utf-8-sig")).get("renames", {})
    return lines


def with_lines(playbook: bytes, lines: dict[str, str]) -> bytes:
    written = "".join(f"\n'{old}' = '{new}'" for old, new in lines.items())
    if table := _TABLE.search(playbook):
        at = table.end()
        return playbook[:at] + styled(written, like=playbook) + playbook[at:]
    gap = "\n" if playbook.endswith(b"\n") else "\n\n"
    return playbook + styled(f"{gap}[renames]{written}\n", like=playbook)


def _add(found: dict[str, successors.Successor], context: RepairContext) -> str:
    lines = {old: successor.name for old, successor in found.items()}
    if not lines:
        raise CannotRepair
    listed = ", ".join(f"'{old}' = '{new}'" for old, new in lines.items())
    path = context.wishes.playbook
    if path is None or (text := context.draft.get(path)) is None:
        raise successors.Unsure(
            f"It takes [renames] in a playbook, with {listed}: pass --playbook."
        )
    try:
        present = read_lines(text)
        if lines.keys() & present.keys():
            raise CannotRepair
        RenameTable.parse(present | lines)
        if read_lines(changed := with_lines(text, lines)) != present | lines:
            raise ValueError
    except BadRename as bad:
        raise CannotRepair(f"With {listed}, [renames] {bad.problem}") from None
    except ValueError:
        raise successors.Unsure(f"Add {listed} to [renames] in {path} yourself.") from None
    context.draft.files[path] = changed
    said = "; ".join(f"{old} is now {new.name} ({new.because})" for old, new in found.items())
    return f"{said}. The deploy will rewrite the waiting jobs."

"""Lets a job that holds an enum's former backing value find the case that had it."""

import re

from tree_sitter import Node

from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import comment_on
from deploykit.php.source import Source, walk
from deploykit.repairs.casenames import reader_of
from deploykit.repairs.classfile import code_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair, as_text
from deploykit.repairs.literals import literal

_TESTS = ("===", "!==", "==", "!=", "!")


def read_old_values(name: str, field: str, context: RepairContext) -> str:
    """Only if the value goes nowhere but into that enum, so that no code can tell the two apart."""
    _, job = context.both(name)
    text = context.draft.own(job.file)
    converting = rf"(?<![\w\\$])([\w\\]+)::(?:from|tryFrom)\(\s*(\$this->{field})\s*\)"
    reads = list(re.finditer(converting.encode(), text))
    spellings = {read[1].decode() for read in reads}
    has_shim = re.search(rf"shim for {re.escape(name)}::\${field}[:\[]", as_text(text))
    if len(spellings) != 1 or job.file is None or has_shim:
        raise CannotRepair
    [spelled] = spellings
    before, after = context.both(_enum_named(spelled, text, context))
    former = _former_values(before, after)
    if user := _other_user(field, len(reads), job, context):
        raise CannotRepair(f"{user} may use ${field} otherwise, and would get the old value.")
    if path := reader_of("value", after, context):
        raise CannotRepair(f"{path} may read ->value, which would give waiting jobs the new one.")
    root = Source(text).root
    if not all(_stays_a_case(root.descendant_for_byte_range(*it.span()), root) for it in reads):
        raise CannotRepair(
            f"{job.file} hands the case on, and JSON or a query would get its new value."
        )
    pairs = ", ".join(f"{literal(it.encode())} => {spelled}::{case}" for it, case in former.items())
    comment = comment_on(former, f"{name}::${field}")
    for read in reversed(reads):
        either = f"([{pairs}][{read[2].decode()}] ?? {as_text(read[0])} {comment})"
        context.draft.splice(job.file, *read.span(), either)
    cases = ", ".join(f"{short(after.name)}::{case}" for case in former.values())
    return f"{short(name)}::${field} may still hold the old value of {cases}."


def _enum_named(spelled: str, text: bytes, context: RepairContext) -> str:
    aliased = re.search(rf"\bas\s+{re.escape(spelled)}\s*[;,}}]", as_text(text))
    ending = "\\" + spelled.lstrip("\\")
    match [it for it in context.candidate.files.classes() if f"\\{it}".endswith(ending)]:
        case [only] if not aliased:
            return only
    raise CannotRepair


def _former_values(before: ClassFacts, after: ClassFacts) -> dict[str, str]:
    """Each with its case. The audit cannot see past the repair, so none may be left out."""
    was, now = (dict(zip(it.backing, it.cases, strict=False)) for it in (before, after))
    former = {value: case for value, case in was.items() if now.get(value) != case}
    if not former or not now:
        raise CannotRepair
    for value, case in former.items():
        if value in now:
            raise CannotRepair(f"Another case has taken the value of {short(after.name)}::{case}.")
        if case not in after.cases:
            raise CannotRepair(f"{short(after.name)}::{case} is gone, along with its value.")
    return former


def _stays_a_case(case: Node | None, root: Node, *, is_variable: bool = False) -> bool:
    """It is only compared, or asked for a member, be it by way of one variable."""
    user = case.parent if case else None
    if user is None:
        return False
    if user.type == "parenthesized_expression":
        return _stays_a_case(user, root, is_variable=is_variable)
    if user.type == "assignment_expression":
        held = user.named_children[0]
        if held == case or is_variable or held.type != "variable_name":
            return held == case
        uses = (it for it in walk(root) if it.type == held.type and it.text == held.text)
        return all(_stays_a_case(it, root, is_variable=True) for it in uses)
    return (
        user.child_by_field_name("object") == case
        or user.child_by_field_name("condition") == case
        or code_of(user.child_by_field_name("operator")) in _TESTS
    )


def _other_user(
    field: str, conversions: int, job: ClassFacts, context: RepairContext
) -> str | None:
    read = rf"->\s*{field}\b(?!\s*(\(|=(?![=>])))"
    paths = job.own_files()
    for path, source in zip(paths, context.candidate.files.sources(paths), strict=True):
        if len(re.findall(read, as_text(source))) != conversions * (path == job.file):
            return path
    if context.has_subclasses(job):
        return f"A subclass of {short(job.name)}"
    if (found := job.property(field)) and found.visibility != "public":
        return None
    # Any `->status` may be this one, as may a view's `$status`. Left as it was, it needs no enum.
    elsewhere = rf"{read}|\${field}\b"
    known = set(context.live.files.lines(elsewhere))
    for path, line in context.candidate.files.lines(elsewhere):
        if path not in paths and ((path, line) not in known or re.search(r"(?i)from\(", line)):
            return path
    return None

"""Whether code may read an enum's `->name` or `->value`, which a repair may change."""

import re

from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.payloads.problems import short
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import as_text

_FETCH = r"""\??->{0}\b(?!\s*(?:\(|=[^=>]))"""
_READ = rf"""(\$?\w*)(?:\([^()]*\)|\))?\s*{_FETCH}|(?:pluck|array_column|data_get)\(.*\b{{0}}['"]"""
_QUEUED = r"Should(Queue|Broadcast)|Queueable|SerializesModels"


def reader_of(member: str, enum: ClassFacts, context: RepairContext) -> str | None:
    """A file that may. It errs towards yes."""
    files, spelled = context.candidate.files, rf"\b{re.escape(short(enum.name))}\b"
    mentions = files.lines(spelled)
    holding = rf"{spelled}[\w|\\]*\s+\$(\w+)|(\w+)\([^()]*\):\s*[?\w\\]*{spelled}"
    holding += rf"|(\w+)['\"]?\s*=>?\s*[\w\\]*{spelled}"
    holders = {name for _, line in mentions for it in re.findall(holding, line) for name in it}
    near = {path for path, _ in mentions + files.lines(_QUEUED)}
    for path, line in files.lines(rf"\b{member}\b"):
        for receiver in re.findall(_READ.format(member), line):
            if receiver == "$this":
                reads = path in enum.own_files()
            elif receiver and receiver.lstrip("$") in holders:
                reads = True
            else:
                reads = path in near and not _is_another_class(receiver, path, enum, context)
            if reads:
                return path
    return None


def _is_another_class(receiver: str, path: str, enum: ClassFacts, context: RepairContext) -> bool:
    [source] = context.candidate.files.sources([path])
    types = re.findall(rf"\b([A-Z]\w*)\s+\${receiver.lstrip('$')}\b", as_text(source))
    its_own = set(map(short, (enum.name, *enum.interfaces)))
    return bool(receiver and types) and its_own.isdisjoint(types)

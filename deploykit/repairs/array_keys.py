"""Lets code that reads a renamed key of an array fall back on the old one."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import comment_on
from deploykit.findings import Finding
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair, as_text
from deploykit.repairs.statics import TAKE_REFERENCES

_PLAIN = r"[\w.-]+"  # a key that needs no escaping
_KEY = rf"""\[\s*['"]({_PLAIN})['"]\s*\]"""
ARRAY = r"""(?<![\w$>:])(\$\w+(?:\??->\w+|\[[\w$'"]+\])*)"""
_ATOM = r"""'[^']*'|"[^"]*"|[^'"()]"""
_LOOKUP = re.compile(
    rf"((?:\\?\bdata_get|[\w\\]*\bArr::get)\(\s*{ARRAY}\s*,\s*|{ARRAY}\??->get\(\s*)"
    rf"""['"]({_PLAIN})['"]\s*(,(?:{_ATOM}|\((?:{_ATOM})*\))+)?\)"""
)
_GET = "\\Illuminate\\Support\\Arr::get"
_INTO_VARIABLE = re.compile(rf"\s*\$(\w+)\s*=\s*{ARRAY}{_KEY}\s*(?:\?\?[^;]*)?;\s*")
# Where an expression cannot stand for the element: in a test, a string, a reference or a write.
_NOT_AFTER = re.compile(
    rf"(?i)(\b(isset|unset)\s*\([^()]*|(?<!\{{)\{{|(?<!&)&\s*|\+\+|--|\bas\s[^()]*"
    rf"|\b({TAKE_REFERENCES}|reset|end)\(\s*)$"
)
_NOT_BEFORE = re.compile(r"([^;]*\])?\s*(\+\+|--|(\?\?|[-+*/.%|&^])?=(?![=>]))")
_TESTED_AFTER = re.compile(r"(?i)(\bempty\s*\(|@)[\s(]*$")
_TESTED_BEFORE = re.compile(r"(\[(\[[^][]*\]|[^][])*\]|\??->\w+|[\s)]|//.*|/\*.*?\*/)*+\?\?")


def read_old_keys(name: str, field: str, context: RepairContext) -> str:
    """A key counts as renamed where the code does the same with the new one as with the old."""
    lacking = [
        it
        for it in context.findings
        if (it.class_name, it.property) == (name, field)
        and re.fullmatch(_PLAIN, it.array_key or "")
    ]
    if not lacking:
        raise CannotRepair
    mention = rf"""['".]({"|".join(re.escape(it.array_key or "") for it in lacking)})['".]"""
    known = {(path, line.strip()) for path, line in context.live.files.lines(mention)}
    # A line that builds such an array needs no change.
    reading = [
        (path, line)
        for path, line in context.candidate.files.lines(rf"{mention}(?!\s*=>)")
        if (path, line.strip()) not in known
    ]
    paths = sorted({path for path, _ in reading})
    former = _former_keys(paths, lacking, context)
    for path in paths:
        lines = {line.strip() for at, line in reading if at == path}
        _fall_back(path, lines, former, f"{name}::${field}", context)
    renamed = ", ".join(f"'{old}' is now '{new}'" for new, old in sorted(former.items()))
    return f"In {short(name)}::${field}, {renamed}. Each read falls back on the old key."


def _former_keys(
    paths: list[str], lacking: list[Finding], context: RepairContext
) -> dict[str, str]:
    in_live = {path for path, _ in context.live.files.lines(rf"{_KEY}|get\(")}
    old_paths = [path for path in paths if path in in_live]
    now = {path: as_text(context.draft.own(path)) for path in paths}
    exchanged = {
        pair
        for path, was in zip(old_paths, context.live.files.sources(old_paths), strict=True)
        for pair in _exchanged(_as_elements(as_text(was)), _as_elements(now[path]))
    }
    former: dict[str, str] = {}
    for finding in lacking:
        new = finding.array_key or ""
        found = [it for it in finding.dropped_keys if (new, it) in exchanged]
        match tuple(found) or (finding.former_key,):
            case [str() as old] if re.fullmatch(_PLAIN, old) and former.setdefault(new, old) == old:
                if any(re.search(rf"""['"]{re.escape(old)}['"]""", it) for it in now.values()):
                    raise CannotRepair(
                        f"The key '{old}' is still in use, so it may not have been renamed."
                    )
            case _:
                raise CannotRepair
    if not paths or len(set(former.values())) < len(former):
        raise CannotRepair
    return former


def _as_elements(code: str) -> list[str]:
    """Its lines, with each path of a helper spelled as `['a']['b']`."""

    def spelled(read: re.Match[str]) -> str:
        return read[1] + "".join(f"['{key}']" for key in read[4].split(".")) + (read[5] or "")

    return _LOOKUP.sub(spelled, code).splitlines()


def _exchanged(was: list[str], now: list[str]) -> Iterator[tuple[str, str]]:
    """Each new key with the one that stood in its place."""
    old, new = ([re.sub(_KEY, "[]", line).strip() for line in lines] for lines in (was, now))
    for start, new_start, size in SequenceMatcher(None, old, new, False).get_matching_blocks():
        old_keys = re.findall(_KEY, "\n".join(was[start : start + size]))
        new_keys = re.findall(_KEY, "\n".join(now[new_start : new_start + size]))
        yield from (pair for pair in zip(new_keys, old_keys, strict=False) if pair[0] != pair[1])
    former, present = _by_use(was), _by_use(now)
    yield from ((key, former[use]) for use, key in present.items() if former.get(use, key) != key)


def _by_use(lines: list[str]) -> dict[tuple[str, ...], str]:
    """Keys that are read into a variable, by their array and the lines that use the variable."""
    keys = {}
    for read in filter(None, map(_INTO_VARIABLE.fullmatch, lines)):
        variable = re.compile(rf"\${read[1]}\b")
        uses = [it.strip() for it in lines if it != read[0] and variable.search(it)]
        if uses:
            keys[read[2], *(variable.sub("$", it) for it in uses)] = read[3]
    return keys


def _fall_back(
    path: str, lines: set[str], former: dict[str, str], holder: str, context: RepairContext
) -> None:
    source = context.draft.own(path)
    for line in reversed(list(re.finditer(rb"[^\r\n]+", source))):
        if (text := as_text(line[0])).strip() in lines:
            around = as_text(source[: line.start()]), as_text(source[line.end() :])
            context.draft.splice(path, *line.span(), _with_fallbacks(text, around, former, holder))


def _with_fallbacks(line: str, around: tuple[str, str], former: dict[str, str], holder: str) -> str:
    """The old key counts only where the new one is absent, which `??` cannot tell from null."""
    served, field = Counter[str](), holder.rpartition("$")[2]

    def element(read: re.Match[str]) -> str:
        array, new = read.groups()
        before, after = read.string[: read.start()], read.string[read.end() :]
        if _NOT_AFTER.search(before) or _NOT_BEFORE.match(after):
            return read[0]
        served[new] += 1
        old, comment = f"{array}['{former[new]}']", comment_on([former[new]], holder)
        if _TESTED_AFTER.search(around[0] + before) or _TESTED_BEFORE.match(after + around[1]):
            return f"{_GET}({array} ?? null, '{new}', {old} ?? null {comment})"
        return f"{_GET}({array}, '{new}', fn () => {old} {comment})"  # fails if both are absent

    def lookup(read: re.Match[str]) -> str:
        call, _, collection, path, default = read.groups("")
        steps = [path] if collection else path.split(".")
        renamed = [it for it in steps if it in former]
        # Any object may have a get().
        if len(renamed) != 1 or (collection and not collection.endswith(f"->{field}")):
            return read[0]
        served.update(renamed)
        old = ".".join(former.get(it, it) for it in steps)
        comment = comment_on([former[renamed[0]]], holder)
        lazily = "fn () => " * bool(re.match(r",\s*(static|fn|function)\b", default))
        return f"{call}'{path}', {lazily}{call}'{old}'{default}) {comment})"

    keys = "|".join(map(re.escape, former))
    indexed = re.compile(rf"""{ARRAY}\[\s*['"]({keys})['"]\s*\]""")
    changed = indexed.sub(element, _LOOKUP.sub(lookup, line))
    if "@json" in line:
        raise CannotRepair("Blade would split a fallback in @json at its commas.")
    for key in former:
        if len(re.findall(rf"""['".]{re.escape(key)}['".](?!\s*=>)""", line)) != served[key]:
            raise CannotRepair(f"Not every use of '{key}' is a plain read that could fall back.")
    return changed

"""Lets code that reads a renamed key of an array fall back on the old one."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from deploykit.audit.problems import short
from deploykit.audit.shims import mark
from deploykit.repairs.draft import CannotRepair, as_text
from deploykit.repairs.statics import TAKE_REFERENCES
from deploykit.repairs.workshop import Workshop

_PLAIN = r"[\w.-]+"  # a key that needs no escaping
_KEY = rf"""\[\s*['"]({_PLAIN})['"]\s*\]"""
_ARRAY = r"""(?<![\w$>:])(\$\w+(?:\??->\w+|\[[\w$'"]+\])*)"""
_INTO_VARIABLE = re.compile(rf"\s*\$(\w+)\s*=\s*{_ARRAY}{_KEY}\s*(?:\?\?[^;]*)?;\s*")
# Where an expression cannot stand for the element: in a test, a string, a reference or a write.
_NOT_AFTER = re.compile(
    rf"(?i)(\b(isset|unset)\s*\([^()]*|(?<!\{{)\{{|(?<!&)&\s*|\+\+|--|\bas\s[^()]*"
    rf"|\b({TAKE_REFERENCES}|reset|end)\(\s*)$"
)
_NOT_BEFORE = re.compile(r"([^;]*\])?\s*(\+\+|--|(\?\?|[-+*/.%|&^])?=(?![=>]))")


def read_old_keys(name: str, field: str, shop: Workshop) -> str:
    """A key counts as renamed where the code does the same with the new one as with the old."""
    lacking = (it.array_key for it in shop.findings if it.class_name == name)
    wanted = {key for key in lacking if key and re.fullmatch(_PLAIN, key)}
    if not wanted:
        raise CannotRepair
    mention = rf"""['".]({"|".join(map(re.escape, wanted))})['".]"""
    known = {(path, line.strip()) for path, line in shop.live.files.lines(mention)}
    # A line that builds such an array needs no change.
    reading = [
        (path, line)
        for path, line in shop.candidate.files.lines(rf"{mention}(?!\s*=>)")
        if (path, line.strip()) not in known
    ]
    paths = sorted({path for path, _ in reading})
    former = _former_keys(paths, wanted, shop)
    comment = f"/* {mark(f'{name}::${field}')} */"
    for path in paths:
        lines = {line.strip() for at, line in reading if at == path}
        _fall_back(path, lines, former, comment, shop)
    renamed = ", ".join(f"'{old}' is now '{new}'" for new, old in sorted(former.items()))
    return f"In {short(name)}::${field}, {renamed}. Each read falls back on the old key."


def _former_keys(paths: list[str], wanted: set[str], shop: Workshop) -> dict[str, str]:
    in_live = {path for path, _ in shop.live.files.lines(_KEY)}
    old_paths = [path for path in paths if path in in_live]
    now = {path: as_text(shop.draft.own(path)) for path in paths}
    pairs = {
        pair
        for path, was in zip(old_paths, shop.live.files.sources(old_paths), strict=True)
        for pair in _exchanged(as_text(was).splitlines(), now[path].splitlines())
        if pair[0] in wanted
    }
    former = dict(pairs)
    if former.keys() != wanted or len(set(former.values())) < len(pairs):
        raise CannotRepair
    for old in former.values():
        if any(re.search(rf"""['"]{re.escape(old)}['"]""", text) for text in now.values()):
            raise CannotRepair(f"The key '{old}' is still in use, so it may not have been renamed.")
    return former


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
    path: str, lines: set[str], former: dict[str, str], comment: str, shop: Workshop
) -> None:
    for line in reversed(list(re.finditer(rb"[^\r\n]+", shop.draft.own(path)))):
        if (text := as_text(line[0])).strip() in lines:
            shop.draft.splice(path, *line.span(), _with_fallbacks(text, former, comment))


def _with_fallbacks(line: str, former: dict[str, str], comment: str) -> str:
    def either(read: re.Match[str]) -> str:
        before, after = line[: read.start()], line[read.end() :]
        if _NOT_AFTER.search(before) or _NOT_BEFORE.match(after):
            return read[0]
        return f"({read[0]} ?? {read[1]}['{former[read[2]]}'] ?? null {comment})"

    keys = "|".join(map(re.escape, former))
    changed = re.sub(rf"""{_ARRAY}\[\s*['"]({keys})['"]\s*\]""", either, line)
    for key in former:
        mentions = re.findall(rf"""['".]{re.escape(key)}['".](?!\s*=>)""", line)
        if len(mentions) != changed.count(f"['{former[key]}'] ?? null"):
            raise CannotRepair(f"Not every use of '{key}' is a plain read that could fall back.")
    return changed

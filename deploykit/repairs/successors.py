"""What a class, a property, a method or an enum case is called now."""

import re
from collections.abc import Mapping, Sequence
from shlex import quote
from typing import NamedTuple

from deploykit.audit.analysis.identities import is_id_of, purpose_of, swapped
from deploykit.audit.classes.code import ClassFacts, Method, Property
from deploykit.audit.payloads.problems import short
from deploykit.php.source import Source, walk
from deploykit.repairs.classfile import declaration, members, name_of
from deploykit.repairs.context import RepairContext, Side
from deploykit.repairs.draft import CannotRepair, is_vendor
from deploykit.repairs.likeness import (
    Bag,
    Outline,
    callers_follow,
    doings,
    leaders,
    outline,
    overlap,
    reads_follow,
)

# Two unrelated jobs share much, so likeness alone has to be high.
ALIKE, WITH_EVIDENCE = 0.8, 0.4
_NEARBY = 0.1  # for keeping its namespace, or its short name
_CALLERS = "the code that used it now uses that"
_GIVEN = "as --rename says"
_ONLY_RETURNS = re.compile(r"\{\s*return\s+(?:\$this->|(?:self|static)::\$)(\w+(?:\(\))?);\s*\}")


class Successor(NamedTuple):
    """A new name, with the evidence for it."""

    name: str
    because: str


class Unsure(CannotRepair):
    """Only the user can say what the new name is."""


def most_telling(reasons: Sequence[CannotRepair]) -> CannotRepair:
    return max([CannotRepair(), *reasons], key=lambda it: (isinstance(it, Unsure), bool(str(it))))


def of_class(name: str, context: RepairContext) -> Successor:
    if chosen := context.wishes.new_name(name):
        if context.candidate.code.find(chosen) is None:
            raise Unsure(f"--rename names {chosen}, but the checkout has no such class.")
        return Successor(chosen, _GIVEN)
    old = context.live.code.find(name)
    if old is None or old.file is None:
        raise CannotRepair
    if old.name != name and context.candidate.code.find(old.name):
        return Successor(old.name, "as in the live release")
    folder = package_of(old)
    was, now = context.live.files.classes(folder), context.candidate.files.classes(folder)
    added = {it: path for it, path in now.items() if it not in was}
    removed = {it: path for it, path in was.items() if it not in now} | {old.name: old.file}
    changing = {short(it) for it in (*added, *removed)}
    before, after = (
        _outlines(removed, context.live, changing),
        _outlines(added, context.candidate, changing),
    )
    if old.name not in before:
        raise CannotRepair

    def score(one: str, other: str) -> float:
        pairs = zip(one.rpartition("\\")[::2], other.rpartition("\\")[::2], strict=True)
        return before[one].likeness(after[other]) + _NEARBY * any(a == b for a, b in pairs)

    alike = {it: before[old.name].likeness(after[it]) for it in after}
    scores = {it: score(old.name, it) for it in after if alike[it] >= WITH_EVIDENCE}
    # What resembles another removed class more is that one's successor.
    scores = {it: own for it, own in scores.items() if all(score(o, it) <= own for o in before)}
    best = leaders(scores)
    evidence = {it: _evidence(old, it, added[it], context) for it in best}
    if len(best) > 1:
        best = [it for it in best if evidence[it] == _CALLERS] or best
    by_git = [
        it for it in scores if context.wishes.moved.get(old.file) == added[it] and it not in best
    ]
    if len(best) == 1 and not by_git and (evidence[best[0]] or alike[best[0]] >= ALIKE):
        because = [evidence[best[0]], f"its code is {alike[best[0]]:.0%} alike"]
        return Successor(best[0], ", and ".join(filter(None, because)))
    raise _doubt(name, [*best, *by_git], "Its\\NewName")


def of_property(
    old: Property, before: ClassFacts, after: ClassFacts, context: RepairContext
) -> Successor:
    was, now = ({it.name for it in facts.properties} for facts in (before, after))
    added = now - was
    subject = f"{before.name}::${old.name}"
    if chosen := context.chosen(f"${old.name}", before, after):
        if chosen.lstrip("$") not in now:
            raise Unsure(f"--rename names {chosen}, but {after.name} has no such property.")
        return Successor(chosen.lstrip("$"), _GIVEN)
    classes = set(context.live.files.classes()).symmetric_difference(
        context.candidate.files.classes()
    )
    masks = {f"${it}" for it in was ^ now}.union(map(short, {*classes, before.name, after.name}))
    own = {*before.own_files(), *after.own_files(), before.file or "", after.file or ""}
    getters = _new_getters(before, after, context)
    scores = {
        it: reads_follow(context, old.name, it, masks, package_of(before), own, getters.get(it, ()))
        for it in added
    }
    best = leaders({it: score for it, score in scores.items() if score >= 0.5})
    if len(best) == 1:
        return Successor(best[0], "the code that read it now reads that")
    choices = _of_the_same_kind(old, best or sorted(added), before, after, context)
    raise _doubt(subject, [f"${it}" for it in choices], "")


def of_method(
    old: Method, before: ClassFacts, after: ClassFacts, context: RepairContext
) -> Successor:
    if chosen := context.chosen(f"{old.name}()", before, after):
        if (found := after.method(chosen.removesuffix("()"))) is None:
            raise Unsure(f"--rename names {chosen}, but {after.name} has no such method.")
        return Successor(found.name, _GIVEN)
    was = _doings(old, context.live)
    added = [
        it
        for name, it in after.methods.items()
        if name not in before.methods and not it.vendor and it.static == old.static
        if it.required <= len(old.parameters) or old.name == "handle"
    ]
    scores = {it.name: overlap(was, _doings(it, context.candidate)) for it in added}
    best = leaders({it: score for it, score in scores.items() if score >= WITH_EVIDENCE})
    if len(best) == 1 and scores[best[0]] >= ALIKE:
        return Successor(best[0], f"its code is {scores[best[0]]:.0%} alike")
    raise _doubt(f"{before.name}::{old.name}()", [f"{it}()" for it in best], "")


def of_case(
    case: str, before: ClassFacts, after: ClassFacts, context: RepairContext
) -> Successor | None:
    """None if it was removed."""
    if chosen := context.chosen(case, before, after):
        if chosen not in after.cases:
            raise Unsure(f"--rename names {chosen}, but {after.name} has no such case.")
        return Successor(chosen, _GIVEN)
    value, values = (
        case_values(before, context.live).get(case),
        case_values(after, context.candidate),
    )
    for name in set(after.cases).difference(before.cases):
        if value and values.get(name, "").strip("'\"") == value.strip("'\""):
            return Successor(name, "it has the same value")
    changed = [pair for pair in zip(before.cases, after.cases, strict=False) if pair[0] != pair[1]]
    if len(before.cases) == len(after.cases) and [old for old, _ in changed] == [case]:
        new = changed[0][1]
        if callers_follow(context, case, new):
            return Successor(new, _CALLERS)
    return None


def case_values(facts: ClassFacts, release: Side) -> dict[str, str]:
    """As they are written."""
    node = declaration(release.files.sources([facts.file])[0], facts.name) if facts.file else None
    values = {name_of(it): it.child_by_field_name("value") for it in members(node)} if node else {}
    return {name: (it.text or b"").decode(errors="replace") for name, it in values.items() if it}


def package_of(facts: ClassFacts) -> str:
    """The folder in which its successor would be."""
    parts = (facts.file or "app").split("/")
    return "/".join(parts[:-1][:3]) if is_vendor(facts.file or "") else "app"


def _evidence(old: ClassFacts, new: str, path: str, context: RepairContext) -> str:
    if short(old.name).lower() == short(new).lower():
        return "it has the same short name"
    if callers_follow(context, old.name, new):
        return _CALLERS
    return "git sees a rename" if context.wishes.moved.get(old.file or "") == path else ""


def _of_the_same_kind(
    old: Property, names: list[str], before: ClassFacts, after: ClassFacts, context: RepairContext
) -> list[str]:
    """Less those for which a model would have to turn into an id, or an id into a model."""
    was = purpose_of(old.name, before, context.live.code)
    kinds = {it: swapped(was, purpose_of(it, after, context.candidate.code)) for it in names}
    fitting = [it for it in names if not kinds[it]]
    for name in filter(kinds.get, names):
        if not fitting or is_id_of(name, old.name) or is_id_of(old.name, name):
            model, plain = (old.name, name) if kinds[name] == "id" else (name, old.name)
            raise CannotRepair(
                f"${model} is for a model and ${plain} is not, and no rename converts a value. "
                f"Keep ${old.name} for a release, and fill ${name} from it where that is unset."
            )
    return fitting


def _new_getters(
    before: ClassFacts, after: ClassFacts, context: RepairContext
) -> dict[str, list[str]]:
    """By property, the new methods that do nothing but return it, or call another that does."""
    returned: dict[str, str] = {}
    for key, method in after.methods.items():
        is_new = key not in before.methods and not method.vendor and not method.parameters
        if is_new and (read := _ONLY_RETURNS.search(context.candidate.code.text(after, method))):
            returned[f"{method.name}()"] = read[1]
    found: dict[str, list[str]] = {}
    for getter, member in returned.items():
        for _ in returned:  # no longer, in case they call each other
            member = returned.get(member, member)
        found.setdefault(member, []).append(getter.removesuffix("()"))
    return found


def _outlines(files: Mapping[str, str], release: Side, changing: set[str]) -> dict[str, Outline]:
    sources = zip(files, release.files.sources(list(files.values())), strict=True)
    return {name: found for name, source in sources if (found := outline(source, name, changing))}


def _doings(method: Method, release: Side) -> Bag:
    source = release.files.sources([method.file])[0] if method.file else b""
    for node in walk(Source(source).root, skip="compound_statement"):
        found = node.type, node.end_point.row + 1, name_of(node)
        if found == ("method_declaration", method.end, method.name):
            return doings(node, {})
    raise CannotRepair


def _doubt(subject: str, choices: Sequence[str], example: str) -> CannotRepair:
    if not (choices or example):
        return CannotRepair()
    flag = f"--rename {quote(f'{subject}={choices[0] if choices else example}')}"
    if not choices:
        return Unsure(f"No new class resembles {subject}. If it was renamed, pass {flag}.")
    if len(choices) == 1:
        return Unsure(
            f"{subject} may now be {choices[0]}, but that is not sure. If so, pass {flag}."
        )
    listed = " or ".join(choices[:5])
    return Unsure(f"The new name of {subject} is ambiguous: {listed}. Choose one, as in {flag}.")

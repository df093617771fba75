"""Evidence that one piece of code is another under a new name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from tree_sitter import Node

from deploykit.audit.payloads.problems import short
from deploykit.php.lowering import spelling
from deploykit.php.source import walk
from deploykit.repairs.classfile import declaration, members, methods, name_of
from deploykit.repairs.context import RepairContext

Bag = Counter[object]
_WORDS = ("name", "string_content", "integer", "float")
CLOSE = 0.05  # a rival within this of the best makes the choice the user's


class Outline(NamedTuple):
    """A class reduced to what a rename leaves alone, for comparing it with another."""

    kind: str
    shape: Bag  # what it declares
    behaviour: Bag  # what its methods do

    def likeness(self, other: "Outline") -> float:
        if self.kind != other.kind:
            return 0
        shape = overlap(self.shape, other.shape)
        if not (self.behaviour or other.behaviour):
            return shape
        return 0.3 * shape + 0.7 * overlap(self.behaviour, other.behaviour)


def outline(source: bytes, name: str, changing: Collection[str]) -> Outline | None:
    """`changing` are the short names of classes that only one of the two releases has."""
    node = declaration(source, name)
    if node is None:
        return None
    # Properties count by position in what the methods do, since they may be renamed too.
    masks = {name_of(it).lstrip("$"): f"${number}" for number, it in enumerate(members(node))}
    classes = dict.fromkeys(changing, "?")
    behaviour: Bag = Counter()
    for method in methods(node):
        if name_of(method) != "__construct":
            behaviour += doings(method, classes | masks)
    declared = Counter[object](_words(walk(node, skip="compound_statement"), classes))
    return Outline(node.type, declared, behaviour)


def doings(method: Node, masks: Mapping[str, str]) -> Bag:
    body = method.child_by_field_name("body")
    words = _words(walk(body), masks) if body else []
    return Counter[object]([*words, *pairwise(words)])


def overlap(one: Bag, other: Bag) -> float:
    total = one.total() + other.total()
    return 2 * (one & other).total() / total if total else 1


def text_likeness(one: bytes, other: bytes) -> float:
    return overlap(Counter[object](one.split()), Counter[object](other.split()))


def leaders(scores: Mapping[str, float]) -> list[str]:
    """The best, and those too close to it to tell apart."""
    best = max(scores.values(), default=0)
    return sorted(name for name, score in scores.items() if score > best - CLOSE)


def callers_follow(context: RepairContext, old: str, new: str) -> bool:
    """Whether a file that used the old name now uses the new one, among the same words."""
    old, new = short(old), short(new)
    declares = re.compile(r"\s*(\w+\s+)*(class|enum|use)\s")
    was, now = (
        {
            (path, around)
            for path, line in release.files.lines(rf"\b{re.escape(name)}\b")
            if not declares.match(line)
            for around in _surroundings(line, name)
        }
        for release, name in ((context.live, old), (context.candidate, new))
    )
    return not was.isdisjoint(now)


def reads_follow(
    context: RepairContext,
    old: str,
    new: str,
    masks: set[str],
    folder: str,
    own: Collection[str],
    getters: Collection[str],
) -> float:
    """The share of the lines that read the old property which now read the new one instead.

    `masks` are the other `$properties` and classes that only one of the releases has. Other
    classes may have a property of that name, so the class's `own` files count first, and then
    only those that have begun to read the new one. A call of one of `getters` reads the new one.
    """

    def changes(
        name: str, getters: Collection[str] = ()
    ) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]]:
        spelled = re.escape(name)
        pattern = rf"(->|::\$){spelled}\b(?!\s*(\(|=[^=>]))|(\{{\{{|\{{!!|@\w+\s*\().*\${spelled}\b"
        calls = "|".join(rf"->{re.escape(it)}\(\)" for it in getters) or "(?!)"
        was, now = (
            Counter(
                (path, _masked(re.sub(calls, f"->{name}", line), name, masks))
                for path, line in files.lines(f"{pattern}|{calls}", folder)
            )
            for files in (context.live.files, context.candidate.files)
        )
        return was - now, now - was

    (vanished, _), (_, appeared) = changes(old), changes(new, getters)
    reads_itself = any(path in own for path, _ in vanished)
    paths = own if reads_itself else {path for path, _ in appeared}
    gone, come = (
        Counter(line for path, line in lines.elements() if path in paths)
        for lines in (vanished, appeared)
    )
    return (gone & come).total() / gone.total() if gone else 0


def _masked(line: str, name: str, others: set[str]) -> str:
    """Names that are renamed together must not be taken for one another."""
    masks = dict.fromkeys(others, "?") | {f"${name}": "!"}
    line = re.sub(r"\b(self|static)::\$", "$this->", line)
    words = re.findall(r"\$?\w+|\S", re.sub(r"->(?=\w)", "->$", line))
    return " ".join(masks.get(word, word) for word in words)


def _surroundings(line: str, name: str) -> list[tuple[str, ...]]:
    words = re.findall(r"\w+|\S", line)
    places = (at for at, word in enumerate(words) if word == name)
    return [(*words[max(at - 3, 0) : at], "!", *words[at + 1 : at + 4]) for at in places]


def _words(nodes: Iterable[Node], masks: Mapping[str, str]) -> list[str]:
    found = []
    for node in nodes:
        if node.type in _WORDS and not (node.parent and node.parent.type == "namespace_name"):
            words = spelling(node).split()
            found += [masks.get(it, it) if node.type == "name" else it for it in words]
    return [word for word in found if word != "this"]

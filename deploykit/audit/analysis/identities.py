"""Whether a property is for a model, or for the id of one. A new name converts neither."""

import re
from typing import Literal, NamedTuple

from deploykit.audit.analysis.constructors import given_by_constructor, tests_type
from deploykit.audit.classes.code import ClassFacts, Code
from deploykit.php import tree
from deploykit.php.types import BUILTIN, SCALARS, alternatives

Kind = Literal["model", "id", "either"]  # any scalar counts as an id

_ID = re.compile(r"(?:(?:^|_)(?i:id|uuid|ulid)|(?<=[a-z\d])(?:Id|ID|Uuid|Ulid))s?$")
_TAKES_AN_ID = re.compile(r"(?i)find(Or\w*|Many|Sole)?|where(In|Id|\w+Id)?|firstWhere|destroy")


class Purpose(NamedTuple):
    """A property's name, and what it is for, if that can be told."""

    name: str
    kind: Kind | None


def purpose_of(name: str, facts: ClassFacts, code: Code) -> Purpose:
    """By its type, or else by what its class does with it, or else by its name."""
    found = facts.property(name)
    declared = found.type if found else None
    if declared in (None, "mixed") and (given := given_by_constructor(name, facts, code)):
        declared = given.type
    if declared and declared != "mixed":
        return Purpose(name, _by_type(declared, code))
    return Purpose(name, by_use(name, facts, code) or ("id" if _ID.search(name) else None))


def swapped(old: Purpose, new: Purpose) -> Kind | None:
    """What the new property is for, if the old one held the other thing."""
    was = old.kind or ("model" if is_id_of(new.name, old.name) else None)
    now = new.kind or ("model" if is_id_of(old.name, new.name) else None)
    return now if {was, now} == {"model", "id"} else None


def is_id_of(name: str, other: str) -> bool:
    """As `orderId` is of `order`, and `order_ids` of `orders`."""
    stem = _ID.sub("", name)
    return stem != name and other in (stem, f"{stem}s")


def by_use(name: str, facts: ClassFacts, code: Code) -> Kind | None:
    own = (code.body(facts, it) for it in facts.methods.values() if not it.vendor)
    nodes = [node for body in own if body for node in tree.descendants(body)]

    def is_it(node: tree.Node) -> bool:
        return isinstance(node, tree.Fetch) and (node.target, node.name) == (tree.THIS, name)

    def uses_a_member(node: tree.Node) -> bool:
        return isinstance(node, tree.Fetch | tree.MethodCall) and is_it(node.target)

    tried = any(isinstance(it, tree.IsSet) and uses_a_member(it.value) for it in nodes)
    if tried or tests_type(name, facts, code):
        return "either"
    if any(map(uses_a_member, nodes)):
        return "model"
    calls = (it for it in nodes if isinstance(it, tree.MethodCall | tree.StaticCall))
    given = (it.arguments for it in calls if _TAKES_AN_ID.fullmatch(it.name or ""))
    return "id" if any(is_it(it.value) for arguments in given for it in arguments) else None


def _by_type(declared: str, code: Code) -> Kind:
    members = set(alternatives(declared)) - {"null"}
    if members <= SCALARS:
        return "id"
    classes = [None if it in BUILTIN or "&" in it else code.find(it) for it in members]
    return "model" if all(it and it.model for it in classes) else "either"

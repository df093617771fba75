"""Edits one class in a file of the draft.

An edit moves what follows it, so nodes are found anew.
"""

import textwrap
from collections.abc import Iterator

from tree_sitter import Node

from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.payloads.problems import short
from deploykit.php.lowering import spelling
from deploykit.php.source import Source, walk
from deploykit.repairs.draft import CannotRepair, Draft, as_text

KINDS = ("class_declaration", "enum_declaration", "trait_declaration", "interface_declaration")
_FIELDS = ("use_declaration", "const_declaration", "property_declaration", "enum_case")
PROPERTIES = ("property_element", "property_promotion_parameter")


class ClassFile:
    """Reads and edits the members of one class in the draft."""

    def __init__(self, draft: Draft, path: str | None, name: str) -> None:
        draft.own(path)
        self.draft, self.path, self.name = draft, path or "", short(name)

    @classmethod
    def of(cls, facts: ClassFacts, draft: Draft) -> "ClassFile":
        return cls(draft, facts.file, facts.name)

    @property
    def node(self) -> Node:
        found = declaration(self.draft.own(self.path), self.name)
        if found is None or found.has_error:
            raise CannotRepair(f"{self.path} uses syntax that deploykit cannot edit.")
        return found

    @property
    def body(self) -> Node:
        return field(self.node, "body")

    def method(self, name: str) -> Node | None:
        return next((it for it in methods(self.node) if name_of(it).lower() == name.lower()), None)

    def member(self, name: str) -> Node | None:
        """The declaration of `$property`, or of an enum's case."""
        return next((it for it in members(self.node) if name_of(it) == name), None)

    def declared(self, name: str) -> Node:
        return _found(self.member(name))

    def replace(self, node: Node, new: str) -> None:
        self.draft.splice(self.path, node.start_byte, node.end_byte, new)

    def insert(self, offset: int, new: str) -> None:
        self.draft.splice(self.path, offset, offset, new)

    def drop(self, modifier: Node | None) -> None:
        if modifier and modifier.next_sibling:
            self.draft.splice(self.path, modifier.start_byte, modifier.next_sibling.start_byte, "")

    def add_method(self, code: str) -> None:
        if (head := self.body.prev_sibling) and self.body.text == b"{}":
            brace = "\n" + "    " * (self._depth - 1)
            self.draft.splice(self.path, head.end_byte, self.body.start_byte, brace)
        self._add(self.body, self.body.children[-2], code, self._depth)

    def add_field(self, code: str) -> None:
        """After the traits, constants and properties that open the class."""
        anchor = self.body.children[0]
        for member in self.body.named_children:
            if member.type == "method_declaration":
                break
            anchor = member if member.type in _FIELDS else anchor
        self._add(self.body, anchor, code, self._depth)

    def add_trait(self, code: str) -> None:
        uses = [it for it in self.body.children if it.type in ("{", "use_declaration")]
        self._add(self.body, uses[-1], code, self._depth, gap="")

    def start_constructor_with(self, statement: str) -> None:
        constructor = self.method("__construct")
        if constructor is None:
            self.add_field(f"public function __construct()\n{{\n    {statement}\n}}")
        else:
            self.start_with(constructor, statement)

    def start_with(self, method: Node, statement: str) -> None:
        block, margin = field(method, "body"), "    " * self._depth
        before = block.prev_sibling
        if block.text == b"{}" and before and method.start_point.row == block.end_point.row:
            lines = f"\n{margin}{{\n{margin}    {statement}\n{margin}}}"
            self.draft.splice(self.path, before.end_byte, block.end_byte, lines)
        else:
            self._add(block, block.children[0], statement, self._depth + 1)

    @property
    def _depth(self) -> int:
        """One more inside `namespace X { ... }`."""
        parent = self.node.parent
        return 2 if parent and parent.type == "compound_statement" else 1

    def _add(self, block: Node, after: Node, code: str, depth: int, gap: str = "\n") -> None:
        following = after.next_sibling
        assert following is not None
        if following.type == "comment" and following.start_point.row == after.end_point.row:
            return self._add(block, following, code, depth, gap)
        opens, closes = after.type == "{", following.type == "}"
        lines = "\n" + ("" if opens else gap) + textwrap.indent(code, "    " * depth)
        if following.start_point.row == after.end_point.row:
            lines += "\n" + "    " * (depth - closes)
            return self.draft.splice(self.path, after.end_byte, following.start_byte, lines)
        apart = opens and not closes and block.type != "compound_statement"
        end = after.end_byte - (after.text or b"").endswith(b"\r")
        return self.insert(end, lines + "\n" * apart)


def declaration(source: bytes, name: str) -> Node | None:
    found = (it for it in walk(Source(source).root, skip="compound_statement") if it.type in KINDS)
    return next((it for it in found if name_of(it).lower() == short(name).lower()), None)


def methods(declared: Node) -> list[Node]:
    return [it for it in field(declared, "body").children if it.type == "method_declaration"]


def members(declared: Node) -> Iterator[Node]:
    for node in walk(declared, skip="compound_statement"):
        if node.type in (*PROPERTIES, "enum_case"):
            yield node


def field(node: Node, name: str) -> Node:
    return _found(node.child_by_field_name(name))


def _found(node: Node | None) -> Node:
    if node is None:
        raise CannotRepair
    return node


def child(node: Node | None, kind: str) -> Node | None:
    return next((it for it in node.children if it.type == kind), None) if node else None


def name_of(node: Node) -> str:
    return spelling(node.child_by_field_name("name"))


def code_of(node: Node | None) -> str:
    return as_text(node.text or b"") if node else ""

"""Whether a call is the last thing that its function does."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tree_sitter import Node as Syntax

from deploykit.php.lowering import spelling
from deploykit.php.source import Source, walk

_CALLS = {"member_call_expression", "nullsafe_member_call_expression", "scoped_call_expression"}
_FUNCTIONS = {"anonymous_function", "arrow_function"}
_BLOCKS = {"compound_statement", "colon_block"}
_TRANSPARENT = {"expression_statement", "parenthesized_expression", "else_clause", "catch_clause"}
_TRANSPARENT |= {"finally_clause"}
_BRANCHING = {"if_statement", "else_if_clause", "conditional_expression"}


class Call(NamedTuple):
    """One place where a function makes the call."""

    method: str  # the one that it is written in
    is_last: bool


def calls(source: Source, receivers: Collection[str], names: Collection[str]) -> Iterator[Call]:
    """Calls of these methods on these receivers. The name `$next` matches `$next(...)`."""
    for node in walk(source.root):
        if node.type in _CALLS:
            receiver = node.child_by_field_name("object") or node.child_by_field_name("scope")
            written = "".join(spelling(receiver).split()).replace("?->", "->")
            name = spelling(node.child_by_field_name("name")).lower()
            found = written in receivers and name in names
        else:
            callee = spelling(node.child_by_field_name("function"))
            found = callee.startswith("$") and callee in names
        if found:
            yield Call(_method_around(node), _is_last(node))


def _method_around(node: Syntax | None) -> str:
    while node is not None and node.type != "method_declaration":
        node = node.parent
    return spelling(node.child_by_field_name("name")).lower() if node else ""


def _is_last(node: Syntax) -> bool:
    """False whenever in doubt, as inside a closure, whose caller is unknown."""
    returned = False
    while (parent := node.parent) is not None and parent.type != "method_declaration":
        if parent.type in _FUNCTIONS:
            return False
        if parent.type == "try_statement":
            last = parent.named_children[-1]
            if last.type == "finally_clause" and last != node:
                return False
        elif returned or parent.type in _TRANSPARENT:
            pass
        elif parent.type == "return_statement":
            returned = True
        elif parent.type in _BLOCKS:
            following = node.next_named_sibling
            while following is not None and following.type == "comment":
                following = following.next_named_sibling
            if following is not None and not _only_returns(following):
                return False
            returned = following is not None
        elif parent.type not in _BRANCHING or node == parent.child_by_field_name("condition"):
            return False
        node = parent
    return True


def _only_returns(statement: Syntax) -> bool:
    plain = {"null", "boolean", "integer", "variable_name", "comment"}
    return statement.type == "return_statement" and all(
        child.type in plain for child in statement.named_children
    )

"""Finds the functions in a PHP file, with tree-sitter."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import tree_sitter
import tree_sitter_php

from deploykit.php.lowering import Lowering, Names, spelling
from deploykit.php.tree import Function

_DECLARATIONS = {"method_declaration", "property_hook", "function_definition"}
_CLOSURES = {"anonymous_function", "arrow_function"}


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_php.language_php())


class Declaration(NamedTuple):
    """Where and how a property is declared."""

    line: int
    has_default: bool  # in writing; reflection cannot tell `$x = null` from `$x`


class Source:
    """One PHP file, which is parsed when something in it is first asked for."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self._lowered: dict[tuple[str, int], Function | None] = {}

    @cached_property
    def root(self) -> tree_sitter.Node:
        return tree_sitter.Parser(_language()).parse(self.text).root_node

    def function(self, name: str, end: int) -> Function | None:
        """By the line on which reflection says it ends, because a trait's may be aliased."""
        if (name, end) not in self._lowered:
            on_line = self._by_last_line.get(end, [])
            named = [entry for entry in on_line if _name(entry[0]).lower() == name.lower()]
            found = named or on_line
            self._lowered[name, end] = _lower(*found[0]) if found else None
        return self._lowered[name, end]

    def closure(self, line: int, end: int) -> Function | None:
        """The first one that is written on just these lines."""
        for node, names in self._with_names(walk(self.root)):
            lines = node.start_point.row + 1, node.end_point.row + 1
            if node.type in _CLOSURES and lines == (line, end):
                return _lower(node, names)
        return None

    @cached_property
    def functions(self) -> list[tuple[str, Function]]:
        """Those that are not inside another, each with its name if it has one."""
        found, end = [], 0
        for node, names in self._with_names(walk(self.root)):
            if node.type in _DECLARATIONS | _CLOSURES and node.start_byte >= end:
                end = node.end_byte
                if function := _lower(node, names):
                    found.append((_name(node) if node.type in _DECLARATIONS else "", function))
        return found

    def declaration(self, name: str, start: int) -> Declaration | None:
        """What reflection does not tell of a property. `start` is where its class begins."""
        for node in walk(self.root):
            if node.type in ("property_element", "property_promotion_parameter"):
                line = node.start_point.row + 1
                if line >= start and spelling(node.child_by_field_name("name")) == f"${name}":
                    return Declaration(line, node.child_by_field_name("default_value") is not None)
        return None

    @cached_property
    def _by_last_line(self) -> dict[int, list[tuple[tree_sitter.Node, Names]]]:
        found: dict[int, list[tuple[tree_sitter.Node, Names]]] = {}
        for node, names in self._with_names(walk(self.root, skip="compound_statement")):
            if node.type in _DECLARATIONS:
                found.setdefault(node.end_point.row + 1, []).append((node, names))
        return found

    @staticmethod
    def _with_names(nodes: Iterator[tree_sitter.Node]) -> Iterator[tuple[tree_sitter.Node, Names]]:
        names = Names("")
        for node in nodes:
            if node.type == "namespace_definition":
                names = Names(spelling(node.child_by_field_name("name")))
            elif node.type == "namespace_use_declaration":
                names.add_imports(node)
            else:
                yield node, names


def parse_closure(code: bytes) -> Function | None:
    """A queued closure's code, in which every class name is already qualified."""
    root = Source(b"<?php " + code + b"\n;").root  # it may end in a comment
    for node in () if root.has_error else walk(root):  # or a part would pass for the whole
        if node.type in _CLOSURES:
            return _lower(node, Names(""))
    return None


def walk(root: tree_sitter.Node, skip: str = "") -> Iterator[tree_sitter.Node]:
    """Named nodes in source order, without entering a function's children of type `skip`."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        inside = node.named_children
        if node.type in _DECLARATIONS:
            inside = [child for child in inside if child.type != skip]
        waiting.extend(reversed(inside))


def _name(node: tree_sitter.Node) -> str:
    if node.type != "property_hook":
        return spelling(node.child_by_field_name("name"))
    assert node.parent is not None and node.parent.parent is not None
    declared = next(n for n in walk(node.parent.parent) if n.type == "variable_name")
    hook = next(n for n in node.named_children if n.type == "name")
    return f"{spelling(declared)}::{spelling(hook)}"


def _lower(node: tree_sitter.Node, names: Names) -> Function | None:
    if node.has_error:
        return None
    try:
        function = Lowering(names).function(node)
    except RecursionError:
        return None
    return Function(function.parameters, function.body, _tokens(node.child_by_field_name("body")))


def _tokens(body: tree_sitter.Node | None) -> bytes:
    found, waiting = [], [body] if body else []
    while waiting:
        node = waiting.pop()
        if node.children:
            waiting.extend(reversed(node.children))
        elif node.type not in ("comment", ","):
            found.append(node.text or b"")
    return b" ".join(found)

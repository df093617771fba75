"""What PHP_CodeSniffer cannot check: that PHP 7.4 can run the code, its types, and its branches.

Debian 12 has no PHP 7.4 to ask, so the first of these lists what PHP 8 added.
"""

import re

import tree_sitter_php
from tree_sitter import Language, Parser

_PARSER = Parser(Language(tree_sitter_php.language_php()))

_NEW_SYNTAX = {
    "attribute_list",
    "disjunctive_normal_form_type",
    "enum_declaration",
    "intersection_type",
    "match_expression",
    "nullsafe_member_access_expression",
    "nullsafe_member_call_expression",
    "property_hook_list",
    "property_promotion_parameter",
    "readonly_modifier",
    "union_type",
    "variadic_placeholder",
}
_NEW_TYPES = {"false", "mixed", "never", "null", "static", "true"}
_NEW_CLASSES = {"Fiber", "PhpToken", "Stringable", "WeakMap"}
_NEW_FUNCTIONS = {
    *("array_all", "array_any", "array_find", "array_find_key", "array_first", "array_is_list"),
    *("array_last", "enum_exists", "fdatasync", "fdiv", "fpow", "fsync", "get_debug_type"),
    *("get_error_handler", "get_exception_handler", "get_resource_id", "ini_parse_quantity"),
    *("json_validate", "mb_lcfirst", "mb_ltrim", "mb_rtrim", "mb_str_pad", "mb_trim"),
    *("mb_ucfirst", "memory_reset_peak_usage", "preg_last_error_msg", "str_contains"),
    *("str_decrement", "str_ends_with", "str_increment", "str_starts_with"),
}
_DECLARATIONS = {"function_definition", "method_declaration"}


def too_new(source):
    """What PHP 7.4 lacks. A function may be called in a file that asks whether it exists."""
    asked_for = set(re.findall(r"function_exists\('(\w+)'\)", source))
    for node in _nodes(source):
        if _is_new_syntax(node):
            yield _at(node, "PHP 7.4 cannot parse this")
        elif _new_name(node) not in {None, *asked_for}:
            yield _at(node, "PHP 7.4 does not have this")


def untyped(source):
    """Named functions and properties. A docblock stands in where PHP 7.4 has no such type."""
    for node in _nodes(source):
        if node.type == "property_declaration":
            if not _field(node, "type") and "@var " not in _docblock(node):
                yield _at(node, "the property has no type")
        elif node.type in _DECLARATIONS:
            yield from _untyped_signature(node)


def hidden_branches(source):
    """`a && b();` and the like, where an `if` is meant."""
    for node in _nodes(source):
        if node.type == "expression_statement" and _chooses(node.named_children[0]):
            yield _at(node, "write this with `if`")


def _is_new_syntax(node):
    if node.type in _NEW_SYNTAX or node.is_error or node.is_missing:
        return True
    match node.type:
        case "argument":
            return bool(_field(node, "name"))
        case "catch_clause":
            return not _field(node, "name")
        case "throw_expression":
            return node.parent.type != "expression_statement"
        case "formal_parameters" | "anonymous_function_use_clause":
            return [it for it in node.children if it.type != "comment"][-2].type == ","
        case "primitive_type" | "named_type" | "bottom_type":
            return _text(node).lower() in _NEW_TYPES
        case "class_constant_access_expression":
            return bool(re.fullmatch(r"(?s)\$.*::class|.*::\{.*", _text(node)))
        case "const_declaration":
            modifiers = {it.type for it in node.children}
            in_trait = node.parent.parent and node.parent.parent.type == "trait_declaration"
            return bool(_field(node, "type") or in_trait or "final_modifier" in modifiers)
        case "object_creation_expression":
            place = node.parent.type
            initial = place in ("simple_parameter", "static_variable_declaration", "const_element")
            return initial or (
                place.startswith("member_") and _field(node.parent, "object") == node
            )
        case "integer":
            return _text(node).lower().startswith("0o")
    return False


def _new_name(node):
    if node.type == "function_call_expression":
        name, new = _field(node, "function"), _NEW_FUNCTIONS
    elif node.type in ("object_creation_expression", "named_type", "class_interface_clause"):
        name, new = node.named_children[0], _NEW_CLASSES
    else:
        return None
    bare = _text(name).lstrip("\\")
    return bare if bare in new else None


def _untyped_signature(function):
    docblock = _docblock(function)
    for parameter in _field(function, "parameters").named_children:
        if parameter.type != "comment" and not _field(parameter, "type"):
            name = re.escape(_text(_field(parameter, "name")))
            if not re.search(rf"@param [^$\s][^$\n]*{name}\b", docblock):
                yield _at(parameter, "the parameter has no type")
    gives_nothing = _text(_field(function, "name")) in ("__construct", "__destruct")
    if not (gives_nothing or _field(function, "return_type") or "@return " in docblock):
        yield _at(function, "the function has no return type")


def _chooses(node):
    if node.type == "parenthesized_expression":
        return _chooses(node.named_children[0])
    if node.type == "binary_expression":
        return _text(_field(node, "operator")) in ("&&", "||", "??", "and", "or")
    return node.type == "conditional_expression"


def _nodes(source):
    waiting = [_PARSER.parse(source.encode()).root_node]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(node.children)


def _docblock(node):
    before = node.prev_named_sibling
    return _text(before) if before and before.type == "comment" else ""


def _field(node, name):
    return node.child_by_field_name(name)


def _text(node):
    return node.text.decode()


def _at(node, problem):
    first_line = _text(node).partition("\n")[0]
    return f"line {node.start_point[0] + 1}: {problem}: {first_line[:60]}"

"""Turns tree-sitter's syntax into the few node types of `tree`."""

import re
from functools import reduce

from tree_sitter import Node as Syntax

from deploykit.php import tree
from deploykit.php.tree import NOTHING, Argument, Group, If, IsSet, Node, Not, NotNull, OneOf

_NAMES = {"name", "qualified_name", "relative_name", "relative_scope"}
_LOOPS = {"while_statement", "for_statement"}
_PRINTS = {"encapsed_string", "heredoc", "heredoc_body", "echo_statement", "print_intrinsic"}
_JUMPS = {"throw_expression", "break_statement", "continue_statement", "exit_statement"}
_TYPE_TESTS = {"is_string", "is_int", "is_numeric", "is_scalar", "is_array", "is_object"}
_ERRORS = {"Throwable", "Exception", "ErrorException", "Error", "TypeError", "ValueError"}
_ERRORS |= {"UnhandledMatchError"}
_DECIMAL = re.compile(r"0|[1-9]\d{0,17}")
_PASSED = "..."  # stands for whatever a callable is called with
PASSED_ON = (Argument(tree.Variable(_PASSED), spread=True),)


def spelling(node: Syntax | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


class Names:
    """The namespace and imports that give a class name its meaning."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.imports: dict[str, str] = {}

    def add_imports(self, declaration: Syntax) -> None:
        parts = _children(declaration)
        prefix = ""
        if parts and parts[-1].type == "namespace_use_group":
            prefix, parts = spelling(parts[0]) + "\\", _children(parts[-1])
        for clause in parts:
            if clause.child_by_field_name("type") or declaration.child_by_field_name("type"):
                continue  # a function or a constant
            if clause.named_children:
                name = (prefix + spelling(clause.named_children[0])).lstrip("\\")
                alias = spelling(clause.child_by_field_name("alias")) or name.rpartition("\\")[2]
                self.imports[alias.lower()] = name

    def resolve(self, written: str) -> str:
        if written.lower() in ("self", "static", "parent"):
            return written.lower()
        first, slash, rest = written.partition("\\")
        if not first:
            return rest
        if first.lower() in self.imports:
            return self.imports[first.lower()] + slash + rest
        return f"{self.namespace}\\{rest if first == 'namespace' else written}".lstrip("\\")


class Lowering:
    """Converts the functions of one namespace, with a method `_on_TYPE` for each type of syntax."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def function(self, node: Syntax) -> tree.Function:
        declared = node.child_by_field_name("parameters")
        parameters = tuple(map(self._parameter, _children(declared) if declared else ()))
        written = node.child_by_field_name("body")
        body = self.lower(written)
        if written is not None and written.type != "compound_statement":
            body = tree.Leave(body, returns=True)
        return tree.Function(parameters, body)

    def lower(self, node: Syntax | None) -> Node:
        if node is None:
            return NOTHING
        if special := getattr(self, f"_on_{node.type}", None):
            lowered: Node = special(node)
            return lowered
        parts = tuple(map(self.lower, _children(node)))
        if node.type in _PRINTS:
            if len(parts) == 1 and isinstance(parts[0], tree.Text):
                return parts[0]
            return tree.Printed(parts)
        if node.type in _JUMPS:
            return tree.Leave(Group(parts))
        if node.type in _LOOPS:
            return Group((*parts[:-1], OneOf((Group(parts[-1:]), NOTHING))))
        return parts[0] if len(parts) == 1 else Group(parts)

    def _field(self, node: Syntax, name: str) -> Node:
        return self.lower(node.child_by_field_name(name))

    def _class(self, node: Syntax | None) -> str | None:
        return self.names.resolve(spelling(node)) if node and node.type in _NAMES else None

    def _member(self, node: Syntax) -> tuple[str | None, Node]:
        """A member's name, or the code that computes it."""
        written = node.child_by_field_name("name")
        if written is not None and written.type == "name":
            return spelling(written), NOTHING
        computed = self.lower(written)
        return (computed.value, NOTHING) if isinstance(computed, tree.Text) else (None, computed)

    def _parameter(self, node: Syntax) -> tree.Parameter:
        declared = node.child_by_field_name("type")
        written = spelling(declared).replace("?", "null|").split("|") if declared else []
        builtin = "null bool int float string array iterable callable object mixed true false"
        types = (
            member.lower() if member.lower() in builtin.split() else self.names.resolve(member)
            for member in (member.strip("() ").partition("&")[0].strip() for member in written)
        )
        has_default = node.child_by_field_name("default_value") is not None
        return tree.Parameter(
            spelling(node.child_by_field_name("name")).lstrip("&$"),
            tuple(types),
            optional=has_default or node.type == "variadic_parameter",
            promoted=node.type == "property_promotion_parameter",
            attributed=node.child_by_field_name("attributes") is not None,
            variadic=node.type == "variadic_parameter",
            by_reference=node.child_by_field_name("reference_modifier") is not None,
        )

    def _arguments(self, node: Syntax) -> tuple[Argument, ...]:
        found = []
        for listed in (child for child in node.named_children if child.type == "arguments"):
            for argument in _children(listed):
                if argument.type == "variadic_placeholder":
                    return PASSED_ON
                value = _children(argument)[-1]
                name = spelling(argument.child_by_field_name("name")) or None
                found.append(Argument(self.lower(value), name, value.type == "variadic_unpacking"))
        return tuple(found)

    def _on_variable_name(self, node: Syntax) -> Node:
        return tree.Variable(spelling(node)[1:])

    def _on_string_content(self, node: Syntax) -> Node:
        return tree.Text(spelling(node))

    def _on_null(self, node: Syntax) -> Node:
        return tree.Null()

    def _on_string(self, node: Syntax) -> Node:
        parts = tuple(map(self.lower, _children(node))) or (tree.Text(""),)
        return parts[0] if len(parts) == 1 else Group(parts)

    def _on_boolean(self, node: Syntax) -> Node:
        return tree.Literal(spelling(node).lower() == "true")

    def _on_integer(self, node: Syntax) -> Node:
        written = spelling(node)
        return tree.Literal(int(written)) if _DECIMAL.fullmatch(written) else NOTHING

    def _on_error_suppression_expression(self, node: Syntax) -> Node:
        return OneOf((self.lower(_children(node)[-1]),))  # where a missing key does not throw

    def _on_anonymous_class(self, node: Syntax) -> Node:
        return NOTHING  # its $this is another object

    _on_class_declaration = _on_function_definition = _on_anonymous_class

    def _on_anonymous_function(self, node: Syntax) -> Node:
        return self.function(node)

    _on_arrow_function = _on_anonymous_function

    def _on_member_access_expression(self, node: Syntax) -> Node:
        name, computed = self._member(node)
        target = self._field(node, "object")
        target = target if name else Group((tree.Printed((computed,)), target))
        return tree.Fetch(target, name, _line(node), node.type.startswith("nullsafe"))

    _on_nullsafe_member_access_expression = _on_member_access_expression

    def _on_member_call_expression(self, node: Syntax) -> Node:
        name, computed = self._member(node)
        target = self._field(node, "object")
        target = target if name else Group((tree.Printed((computed,)), target))
        nullsafe = node.type.startswith("nullsafe")
        return _callable(
            tree.MethodCall(target, name, self._arguments(node), _line(node), nullsafe)
        )

    _on_nullsafe_member_call_expression = _on_member_call_expression

    def _on_scoped_call_expression(self, node: Syntax) -> Node:
        scope = node.child_by_field_name("scope")
        owner, (name, computed) = self._class(scope), self._member(node)
        call = _callable(
            tree.StaticCall(owner or self.lower(scope), name, self._arguments(node), _line(node))
        )
        return call if name else Group((computed, call))

    def _on_function_call_expression(self, node: Syntax) -> Node:
        callee, arguments = node.child_by_field_name("function"), self._arguments(node)
        if callee is None or callee.type not in _NAMES:
            return tree.MethodCall(self.lower(callee), "__invoke", arguments, _line(node))
        name = spelling(callee).lstrip("\\")
        values = [argument.value for argument in arguments]
        match name.lower(), values:
            case "isset", [first, *others]:
                test: Node = IsSet(first)
                for other in others:
                    test = tree.Both(test, IsSet(other))
                return test
            case "empty", [value]:
                return Not(IsSet(value))
            case "is_null" | "blank", [value]:
                return Not(NotNull(value))
            case "filled", [value]:
                return NotNull(value)
            case test_of_type, [value] if test_of_type in _TYPE_TESTS:
                return NotNull(value, test_of_type.removeprefix("is_"))
        return _callable(tree.FunctionCall(name, arguments, _line(node)))

    def _on_object_creation_expression(self, node: Syntax) -> Node:
        first = _children(node)[0]
        arguments = self._arguments(first if first.type == "anonymous_class" else node)
        return tree.New(self._class(first) or self.lower(first), arguments, _line(node))

    def _on_class_constant_access_expression(self, node: Syntax) -> Node:
        scope, member = _children(node)[0], _children(node)[-1]
        owner = self._class(scope)
        if owner is None:
            return tree.Printed((self.lower(scope),)) if spelling(scope) != "$this" else NOTHING
        if spelling(member) == "class":
            return tree.ClassName(owner)
        return tree.Constant(owner, spelling(member))

    _on_scoped_property_access_expression = _on_class_constant_access_expression

    def _on_subscript_expression(self, node: Syntax) -> Node:
        target, *key = map(self.lower, _children(node))
        return tree.Index(target, Group(tuple(key)))

    def _on_array_creation_expression(self, node: Syntax) -> Node:
        items = tuple(map(self.lower, _children(node)))
        match items:
            case (tree.THIS, tree.Text(method)) if method.isidentifier():
                return _callable(tree.MethodCall(tree.THIS, method, PASSED_ON, _line(node)))
        return Group(items) if items else tree.Literal(())

    def _on_variadic_unpacking(self, node: Syntax) -> Node:
        spread = Argument(self.lower(_children(node)[-1]))
        return tree.FunctionCall("iterator_to_array", (spread,), _line(node))

    def _on_assignment_expression(self, node: Syntax) -> Node:
        left, value = node.child_by_field_name("left"), self._field(node, "right")
        parts = tuple(map(self.lower, _children(left))) if left and _has_keys(left) else ()
        if not parts or len(parts) % 2:
            return tree.Assign(self.lower(left), value)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return Group(tuple(tree.Assign(to, tree.Index(value, Group((key,)))) for key, to in pairs))

    _on_reference_assignment_expression = _on_assignment_expression

    def _on_augmented_assignment_expression(self, node: Syntax) -> Node:
        target, value = self._field(node, "left"), self._field(node, "right")
        if spelling(node.child_by_field_name("operator")) == "??=":
            return If(IsSet(target), target, tree.Assign(target, value))
        return tree.Assign(target, Group((target, value)))

    def _on_unset_statement(self, node: Syntax) -> Node:
        return tree.Unset(tuple(map(self.lower, _children(node))))

    def _on_cast_expression(self, node: Syntax) -> Node:
        value = self._field(node, "value")
        if spelling(node.child_by_field_name("type")).lower() == "array":
            return tree.FunctionCall("get_object_vars", (Argument(value),), _line(node))
        return tree.Printed((value,))

    def _on_unary_op_expression(self, node: Syntax) -> Node:
        value = self.lower(_children(node)[-1])
        match spelling(node.children[0]), value:
            case "!", _:
                return Not(value)
            case "-", tree.Literal(int() as number):
                return tree.Literal(-number)
        return value

    def _on_binary_expression(self, node: Syntax) -> Node:
        operator = spelling(node.child_by_field_name("operator")).lower()
        if operator == ".":
            return self._concatenation(node)
        left, right = self._field(node, "left"), self._field(node, "right")
        if operator == "??":
            return If(IsSet(left), left, right)
        if operator in ("&&", "and"):
            return tree.Both(left, right)
        if operator in ("||", "or"):
            return _either(left, right)
        if operator == "instanceof":
            return NotNull(left, self._class(node.child_by_field_name("right")) or "object")
        if operator == "|>":
            return tree.FunctionCall(
                "call_user_func", (Argument(right), Argument(left)), _line(node)
            )
        if operator in ("==", "===", "!=", "!==") and tree.Null() in (left, right):
            test = NotNull(left if right == tree.Null() else right)
            return test if operator.startswith("!") else Not(test)
        return Group((left, right))

    def _concatenation(self, node: Syntax) -> Node:
        """In a loop, because a long one is a deep tree."""
        parts = []
        rest: Syntax | None = node
        while rest is not None and spelling(rest.child_by_field_name("operator")) == ".":
            parts.append(self._field(rest, "right"))
            rest = rest.child_by_field_name("left")
        return tree.Printed((self.lower(rest), *reversed(parts)))

    def _on_conditional_expression(self, node: Syntax) -> Node:
        test, otherwise = self._field(node, "condition"), self._field(node, "alternative")
        if node.child_by_field_name("body"):
            return If(test, self._field(node, "body"), otherwise)
        return _or_else(test, otherwise)

    def _on_if_statement(self, node: Syntax) -> Node:
        lowered: Node = NOTHING
        for clause in reversed([node, *node.children_by_field_name("alternative")]):
            body = self._field(clause, "body")
            is_else = clause.type == "else_clause"
            lowered = body if is_else else If(self._field(clause, "condition"), body, lowered)
        return lowered

    def _on_foreach_statement(self, node: Syntax) -> Node:
        subject, written, *rest = _children(node)
        *keys, target = map(self.lower, _children(written) if written.type == "pair" else [written])
        body = (*(tree.Assign(key, Group((target,))) for key in keys), *map(self.lower, rest))
        return tree.Each(self.lower(subject), target, Group(body), _line(node))

    def _on_do_statement(self, node: Syntax) -> Node:
        once = Group(tuple(map(self.lower, _children(node))))
        return OneOf((once, NOTHING)) if _breaks(node) else once

    def _on_match_expression(self, node: Syntax) -> Node:
        subject, block = self._field(node, "condition"), node.child_by_field_name("body")
        arms = [self._match_arm(arm) for arm in _children(block)] if block else []
        if subject == tree.Literal(True):
            rest = next((result for tests, result in arms if not tests), tree.Leave(NOTHING))
            for tests, result in reversed(arms):
                rest = If(reduce(_either, tests), result, rest) if tests else rest
            return rest
        choices = [test for tests, _ in arms for test in tests or (NOTHING,)]
        written_out = tuple(it for it in choices if isinstance(it, tree.Text | tree.Literal))
        if len(written_out) == len(choices):
            subject = tree.Among(subject, written_out)
        results = tuple(Group((*tests, result)) for tests, result in arms)
        return Group((subject, OneOf(results or (NOTHING,))))

    def _match_arm(self, arm: Syntax) -> tuple[tuple[Node, ...], Node]:
        """Its conditions, of which the default has none, and its result."""
        listed = arm.child_by_field_name("conditional_expressions")
        tests = tuple(map(self.lower, _children(listed))) if listed else ()
        return tests, self._field(arm, "return_expression")

    def _on_switch_block(self, node: Syntax) -> Node:
        cases = _children(node)
        bodies = [[s for s in _children(case) if s.type != "break_statement"] for case in cases]
        arms: list[Node] = []
        parts: tuple[Node, ...] = ()  # a case with no statements shares those of the next
        for case, body in zip(cases, bodies, strict=True):
            parts += tuple(map(self.lower, body))
            if case == cases[-1] or _children(case)[case.type == "case_statement" :]:
                arms.append(Group(parts))
                parts = ()
        # Leaving a switch is not leaving the function, so then one way out always stays open.
        exhaustive = any(case.type == "default_statement" for case in cases)
        jumps = any(_breaks(statement) for body in bodies for statement in body)
        return OneOf(tuple(arms if exhaustive and not jumps else [*arms, NOTHING]))

    def _on_try_statement(self, node: Syntax) -> Node:
        clauses = _children(node)[1:]
        caught = [self._field(c, "body") for c in clauses if c.type == "catch_clause"]
        always = [self._field(c, "body") for c in clauses if c.type == "finally_clause"]
        body = self._field(node, "body")
        listed = filter(None, (clause.child_by_field_name("type") for clause in clauses))
        types = {self.names.resolve(spelling(it)) for each in listed for it in _children(each)}
        tried = OneOf((body, *caught)) if caught else body
        return tree.Finally(tried, Group(tuple(always)), bool(types & _ERRORS))

    def _on_return_statement(self, node: Syntax) -> Node:
        return tree.Leave(Group(tuple(map(self.lower, _children(node)))), returns=True)

    def _on_yield_expression(self, node: Syntax) -> Node:
        return OneOf((self._on_return_statement(node), NOTHING))


def _breaks(node: Syntax) -> bool:
    is_jump = node.type in ("break_statement", "continue_statement")
    return is_jump or any(map(_breaks, node.named_children))


def _has_keys(node: Syntax) -> bool:
    """As in `['to' => $to] = $options`."""
    return node.type == "list_literal" and any(child.type == "=>" for child in node.children)


def _or_else(value: Node, otherwise: Node) -> Node:
    """`a ?: b ?: c` is nested to the right, or each link would double the tree."""
    if isinstance(value, If) and value.then is value.test:
        return If(value.test, value.test, _or_else(value.otherwise, otherwise))
    return If(value, value, otherwise)


def _either(left: Node, right: Node) -> Node:
    return Not(tree.Both(Not(left), Not(right)))


def _callable(call: tree.MethodCall | tree.StaticCall | tree.FunctionCall) -> Node:
    """`f(...)` is a closure that makes the call later."""
    return deferred(call) if call.arguments == PASSED_ON else call


def deferred(call: Node) -> tree.Function:
    """A closure that makes a call whose arguments are `PASSED_ON`."""
    return tree.Function((tree.Parameter(_PASSED),), tree.Leave(call, returns=True))


def _children(node: Syntax) -> list[Syntax]:
    return [child for child in node.named_children if child.type != "comment"]


def _line(node: Syntax) -> int:
    return (node.child_by_field_name("name") or node).start_point.row + 1

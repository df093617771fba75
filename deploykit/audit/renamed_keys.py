"""Whether code does with one key of an array what other code did with another."""

import re
from collections.abc import Iterator

from deploykit.audit.flow import Call
from deploykit.audit.idioms import looked_up, writes_log
from deploykit.php import tree

_PLAIN_FALLBACK = re.compile(r"""\s*\?\?\s*('[^']*'|"[^"]*"|\[\s*\]|\w+)""")


def written_alike(old_key: str, old: tree.Function, new_key: str, new: tree.Function) -> bool:
    return _statements(old, old_key, new_key) == _statements(new, old_key, new_key)


def used_alike(old_key: str, old: tree.Function, new_key: str, new: tree.Function) -> bool:
    return not set(_uses(old, old_key)).isdisjoint(_uses(new, new_key))


def used_the_same(old_key: str, old: tree.Function, new_key: str, new: tree.Function) -> bool:
    """A likeness is enough to stop a deploy, but not to read one key for the other."""
    uses = set(_uses(old, old_key, in_detail=True))
    return bool(uses) and uses == set(_uses(new, new_key, in_detail=True))


def falls_back(function: tree.Function, key: str, other: str) -> bool:
    """Whether it reads the other key where the first is absent, as a shim does."""

    def keys(node: tree.Node) -> list[str]:
        match node:
            case tree.Index(array, tree.Group((tree.Text(read),))):
                return [*keys(array), read]
        return found[1] if (found := looked_up(node)) else []

    for node in tree.descendants(function):
        match node:
            case tree.If(tree.IsSet(read), _, fallback):
                pass
            case tree.MethodCall() | tree.StaticCall() | tree.FunctionCall() if node.arguments:
                read, fallback = node, node.arguments[-1].value
            case _:
                continue
        if key in keys(read) and any(other in keys(it) for it in tree.descendants(fallback)):
            return True
    return False


def _statements(function: tree.Function, *keys: str) -> set[str]:
    """Those that name these keys, or variables called after them, less those names."""
    spellings = ("_?".join(map(re.escape, key.split("_"))) for key in keys)
    names = re.compile(rf"(?i)(?<!\w)({'|'.join(spellings)})(?!\w)")
    statements = _PLAIN_FALLBACK.sub("", function.tokens.decode(errors="replace")).split(";")
    return {names.sub("", it).strip("{} ") for it in statements if names.search(it)}


def _uses(function: tree.Function, key: str, *, in_detail: bool = False) -> Iterator[object]:
    """The parameters and entries that its value goes to, and any fallback that tells it apart.

    The details are the functions on its way there, and the words that it is printed among.
    """
    holders: list[tree.Node] = []  # variables

    def carries(node: tree.Node) -> bool:
        match node:
            case tree.Index(_, tree.Group((tree.Text(read),))):
                return read == key
            case tree.If(_, then, otherwise):
                return carries(then) or carries(otherwise)
            case tree.Printed(parts):
                return any(map(carries, parts))
        return found[1][-1] == key if (found := looked_up(node)) else node in holders

    def is_passed(node: tree.Node) -> bool:
        """As it is, or by way of a function such as trim()."""
        inner = node.arguments[:1] if isinstance(node, tree.FunctionCall) else ()
        return carries(node) or any(is_passed(argument.value) for argument in inner)

    nodes = tree.descendants(function)
    logs = (it for it in nodes if isinstance(it, Call) and writes_log(it))
    logged = {id(inner) for call in logs for inner in tree.descendants(call)}
    inside: set[int] = set()  # values that are on their way to one that is already counted
    optional: set[int] = set()  # code that runs only if the key is there, or only if it is not
    for node in (it for it in nodes if id(it) not in logged):
        passed: list[tuple[object, tree.Node]] = []
        if in_detail and isinstance(node, tree.FunctionCall) and is_passed(node):
            yield node.name
        if in_detail and isinstance(node, tree.Printed) and carries(node):
            yield from (("among", it) for it in node.parts if isinstance(it, tree.Text))
        match node:
            case tree.Assign(tree.Variable() as variable, value) if is_passed(value):
                holders.append(variable)
                inside.update(map(id, tree.descendants(value)))
            case tree.If(tree.IsSet(read), then, tree.Text() | tree.Literal() as fallback) if (
                then == read
            ):
                if carries(read) and fallback.value not in ("", (), 0, 1):
                    yield fallback
            case tree.If(test) | tree.Both(test) if any(map(carries, tree.descendants(test))):
                optional.update(map(id, tree.descendants(node)))
            case tree.Group((tree.Text(entry), value)):
                passed = [(entry, value)]
            case tree.MethodCall() | tree.StaticCall() | tree.New() | tree.FunctionCall():
                callee = node.owner if isinstance(node, tree.New) else node.name
                # The first of `with('to', $to)` says what the second is.
                first = [it.value for it in node.arguments[:1] if isinstance(it.value, tree.Text)]
                numbered = enumerate(node.arguments)
                passed = [((callee, *first, it.name or at), it.value) for at, it in numbered]
        for place, value in passed:
            if id(node) not in inside and is_passed(value):
                inside.update(map(id, tree.descendants(value)))
                yield place, id(node) in optional

"""Which views a mailable renders, and what they read. Blade is searched as text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deploykit.audit.code import ClassFacts, Code
from deploykit.php import tree
from deploykit.php.unserialize import text

_NAMING = ("view", "markdown", "text", "html")
_COMMENT = re.compile(r"\{\{--.*?--\}\}|@\{\{.*?\}\}", re.DOTALL)
_INCLUDE = re.compile(r"@(?:include\w*|extends|each)\s*\(([^\n]*)")
_QUOTED = re.compile(r"""['"]([\w.:/-]+)['"]""")
_MEMBER = re.compile(r"(\$|->)(\w+)(\s*\()?")
_GUARDED = re.compile(r"(?:isset|empty)\s*\(([^()]*)\)|(\$\w++(?:\??->\w++|\[[^\]]*\])*+)\s*\?\?")
_DEFINED = re.compile(r"\bas\s+(?:\$(\w+)\s*=>\s*)?\$(\w+)|\$(\w+)\s*=(?![=>])")


class Mention(NamedTuple):
    kind: str  # variable, property or method
    name: str
    guarded: bool


def views_of(facts: ClassFacts, code: Code) -> tuple[set[str], bool]:
    """The views that a mailable's own methods name, and whether it computes any name."""
    names, computed = set(), False
    for method in facts.methods.values():
        if method.name == "__construct" or method.vendor > facts.vendor:
            continue
        function = code.body(facts, method)
        for node in tree.descendants(function) if function else ():
            for value in _view_arguments(node):
                literals = {n.value for n in tree.descendants(value) if isinstance(n, tree.Text)}
                names |= literals
                computed |= not isinstance(value, tree.Text)
    return names, computed


def mentions_in(names: set[str], code: Code) -> tuple[set[Mention], bool]:
    """What these views and their includes mention, and whether any include is computed."""
    found: set[Mention] = set()
    waiting, seen, computed = sorted(names), set(names), False
    while waiting:
        view = _COMMENT.sub("", text(code.view(waiting.pop()) or b""))
        found.update(_mentions(view))
        for arguments in _INCLUDE.findall(view):
            included = set(_QUOTED.findall(arguments))
            computed |= not included or bool(
                re.match(r"""\s*(['"][^'"]*['"]\s*\.|"[^"]*\$)""", arguments)
            )
            waiting.extend(sorted(included - seen))
            seen |= included
    return found, computed


def _view_arguments(node: tree.Node) -> list[tree.Node]:
    if isinstance(node, tree.MethodCall) and node.name in _NAMING[:3]:
        return [argument.value for argument in node.arguments[:1]]
    if isinstance(node, tree.New) and str(node.owner).endswith("\\Content"):
        return [
            argument.value
            for position, argument in enumerate(node.arguments)
            if argument.name in _NAMING or (argument.name is None and position < len(_NAMING))
        ]
    return []


def _mentions(view: str) -> Iterator[Mention]:
    tested = " ".join(part for parts in _GUARDED.findall(view) for part in parts)
    guarded = {(sign, name) for sign, name, _ in _MEMBER.findall(tested)}
    local = {name for names in _DEFINED.findall(view) for name in names}
    for sign, name, call in _MEMBER.findall(view):
        if sign == "->":
            yield Mention("method" if call else "property", name, (sign, name) in guarded)
        elif name not in local:
            yield Mention("variable", name, (sign, name) in guarded)


def is_passed(name: str, facts: ClassFacts, code: Code) -> bool:
    """Whether the view gets this variable from `with`, because no public property gives it."""
    found = facts.property(name)
    if found and found.visibility == "public" and (found.default or not found.type):
        return False
    bodies = (code.body(facts, m) for m in facts.methods.values() if m.vendor <= facts.vendor)
    return any(tree.Text(name) in tree.descendants(body) for body in bodies if body)


def in_any(name: str, code: Code) -> bool:
    """Whether any view at all prints or tests a variable of this name."""
    return code.mentions(rf"(\{{\{{|\{{!!|@\w+\s*\()[^\n]*\${re.escape(name)}\b")

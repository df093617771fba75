"""Which views a mailable renders, and what they read. Blade is searched as text."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from deploykit.audit.analysis.idioms import view_arguments
from deploykit.audit.classes.code import ClassFacts, Code
from deploykit.php import tree
from deploykit.php.unserialize import text

_COMMENT = re.compile(r"\{\{--.*?--\}\}|@\{\{.*?\}\}|@verbatim.*?@endverbatim", re.DOTALL)
_INCLUDE = re.compile(r"@(?:include\w*|extends|each)\s*\(([^\n]*)")
_QUOTED = re.compile(r"""['"]([\w.:/-]+)['"]""")
_MEMBER = re.compile(r"(\$|->)(\w+)(\s*\()?")
_CHAIN = r"\$\w++(?:\??->\w++|\[[^\]]*\])*+"
_GUARDED = re.compile(rf"(?:isset|empty)\s*\(([^()]*)\)|({_CHAIN})\s*\?\?")
_FALLBACK = re.compile(rf"(\{{\{{|\{{!!)\s*({_CHAIN})\s*\?\?")  # which guards no other read
_COMPONENT = re.compile(r"""<x-(?!slot\b|mail::)([\w.:-]+)|@component\(\s*['"]([\w./-]+)['"]""")
_DEFINED = re.compile(r"\bas\s+(?:\$(\w+)\s*=>\s*)?\$(\w+)|\$(\w+)\s*=(?![=>])")


class Mention(NamedTuple):
    """A name that a view uses."""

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


def chosen_by_constructor(facts: ClassFacts, code: Code) -> bool:
    constructor = facts.method("__construct")
    function = code.body(facts, constructor) if constructor and not constructor.vendor else None
    return function is not None and any(map(_view_arguments, tree.descendants(function)))


def chosen_by_condition(facts: ClassFacts, code: Code) -> bool:
    bodies = (code.body(facts, m) for m in facts.methods.values() if m.vendor <= facts.vendor)
    nodes = (node for body in bodies if body for node in tree.descendants(body))
    choices = (node for node in nodes if isinstance(node, tree.If | tree.OneOf))
    inside = (node for choice in choices for node in tree.descendants(choice))
    return views_of(facts, code)[1] or any(map(_view_arguments, inside))


def mentions_in(
    names: set[str], code: Code, part: Callable[[str], str] = str
) -> tuple[set[Mention], bool]:
    """What these views and those in them mention, and whether any of those cannot be read."""
    found: set[Mention] = set()
    waiting, seen, computed = [(name, True) for name in sorted(names)], set(), False
    while waiting:
        name, shares_variables = entry = waiting.pop()
        if entry in seen:
            continue
        seen.add(entry)
        view = part(_COMMENT.sub("", text(code.view(name) or b"")))
        found.update(it for it in _mentions(view) if shares_variables or it.kind != "variable")
        for tag, named in _COMPONENT.findall(view):
            files = [named] if named else [f"components.{tag}", f"components.{tag}.index"]
            waiting.extend((file, False) for file in files)
            computed |= bool(tag) and _may_have_class(tag, files, code)
        for arguments in _INCLUDE.findall(view):
            included = set(_QUOTED.findall(arguments))
            computed |= not included or bool(
                re.match(r"""\s*(['"][^'"]*['"]\s*\.|"[^"]*\$)""", arguments)
            )
            waiting.extend((other, shares_variables) for other in sorted(included))
    return found, computed


def data_from_constructor(facts: ClassFacts, code: Code) -> set[str]:
    """Names among what it gives the view, as with with(), and that no later method mentions."""
    names: set[str] = set()
    later: set[str] = set()
    for method in facts.methods.values():
        function = None if method.vendor else code.body(facts, method)
        nodes = tree.descendants(function) if function else []
        if method.name == "__construct":
            names.update(name for node in nodes for name in _data_names(node))
        else:
            later.update(node.value for node in nodes if isinstance(node, tree.Text))
            later.update(name for node in nodes for name in _data_names(node))
    public = {found.name for found in facts.properties if found.visibility == "public"}
    return names - later - public


def _data_names(node: tree.Node) -> set[str]:
    match node:
        case tree.MethodCall(_, "with" | "view" | "markdown" | "text"):
            pass
        case tree.MethodCall(_, str() as name) if re.match("with[A-Z]", name):
            return {name[4].lower() + name[5:]}
        case tree.Assign(tree.Fetch(name="viewData") | tree.Index(tree.Fetch(name="viewData"))):
            pass
        case _:
            return set()
    nodes = tree.descendants(node)
    values = set(map(id, filter(None, map(_named_value, nodes))))
    return {it.value for it in nodes if isinstance(it, tree.Text) and id(it) not in values}


def _named_value(node: tree.Node) -> tree.Node | None:
    match node:
        case (
            tree.Group((tree.Text(), value))
            | tree.MethodCall(_, "with", (_, tree.Argument(value)))
            | tree.Assign(_, value)
        ):
            return value
    return None


def _may_have_class(tag: str, files: list[str], code: Code) -> bool:
    """Which may read anything of what the component is given."""
    spelled = tag.title().replace("-", "").replace(".", "\\")
    if ":" not in tag and code.find(f"App\\View\\Components\\{spelled}"):
        return True
    return all(code.view(file) is None for file in files)


def _view_arguments(node: tree.Node) -> list[tree.Node]:
    """Not those of `view()`, which is given its variables."""
    if isinstance(node, tree.MethodCall | tree.New):
        return [node.arguments[at].value for at in view_arguments(node)]
    return []


def _mentions(view: str) -> Iterator[Mention]:
    local = {name for names in _DEFINED.findall(view) for name in names}
    for _, chain in _FALLBACK.findall(view):
        for sign, name, _ in _MEMBER.findall(chain):
            if sign == "->" or name not in local:
                yield Mention("property" if sign == "->" else "variable", name, True)
    view = _FALLBACK.sub(r"\1", view)
    tested = " ".join(part for parts in _GUARDED.findall(view) for part in parts)
    guarded = {(sign, name) for sign, name, _ in _MEMBER.findall(tested)}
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

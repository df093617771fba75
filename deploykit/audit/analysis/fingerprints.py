"""Whether a method, with the helpers it calls, is the same code in two releases."""

from deploykit.audit.classes.code import ClassFacts, Code, Method
from deploykit.php import tree


def changed_method(
    live: Code,
    before: ClassFacts,
    old: list[Method],
    candidate: Code,
    after: ClassFacts,
    new: list[Method],
) -> Method | None:
    """The first one that was added, removed or altered. Comments, layout and paths do not count."""
    olds = {method.name.lower(): method for method in old}
    for method in new:
        was = olds.pop(method.name.lower(), None)
        if was is None:
            return method
        same_file = before.digests.get(was.file or "") == after.digests.get(method.file or "")
        if was.vendor and method.vendor and same_file:
            continue
        if _fingerprint(was, before, live) != _fingerprint(method, after, candidate):
            return method
    return next(iter(olds.values()), None)


def _fingerprint(start: Method, facts: ClassFacts, code: Code) -> set[object]:
    found: set[object] = set()
    waiting, seen = [(start, facts)], {(start.owner, start.name)}
    while waiting:
        method, owner = waiting.pop()
        function = code.body(owner, method)
        if function is None:  # the parser cannot read it, so its whole file has to be the same
            found.add(owner.digests.get(method.file or ""))
            continue
        found.add((function.tokens, tuple(parameter.name for parameter in function.parameters)))
        found.update((p.name, p.type, p.optional) for p in method.parameters)
        for node in tree.descendants(function):
            holder, name = _target(node, method, owner, code)
            if holder is not None and isinstance(node, tree.Constant):
                found.add((name, holder.constants.get(name)))
            elif holder is not None and (helper := holder.method(name)):
                private_to_package = helper.file == method.file and helper.visibility != "public"
                is_part = private_to_package if method.vendor else not helper.vendor
                if is_part and (helper.owner, helper.name) not in seen:
                    seen.add((helper.owner, helper.name))
                    waiting.append((helper, holder))
    return found


def _target(
    node: tree.Node, method: Method, facts: ClassFacts, code: Code
) -> tuple[ClassFacts | None, str]:
    """The class and member that a node refers to, where its text alone says so."""
    match node:
        case tree.MethodCall(tree.THIS, str() as name):
            return facts, name
        case tree.StaticCall(str() as owner, str() as name) | tree.Constant(owner, name):
            pass
        case tree.New(str() as owner):
            name = "__construct"
        case _:
            return None, ""
    if owner in ("self", "static"):
        return facts, name
    if owner == "parent":
        declaring = code.find(method.owner)
        return code.find(declaring.parents[0]) if declaring and declaring.parents else None, name
    return None if method.vendor else code.find(owner), name

"""Whether code does with one key of an array what other code did with another."""

import re
from collections.abc import Iterator
from functools import cache

from deploykit.audit.analysis.flow import Call
from deploykit.audit.analysis.idioms import looked_up, writes_log
from deploykit.audit.analysis.origins import CodeSite, Demand, Origin
from deploykit.php import tree

_PLAIN_FALLBACK = re.compile(r"""\s*\?\?\s*('[^']*'|"[^"]*"|\[\s*\]|\w+)""")


class RenamedKeys:
    """Compares the keys that two releases read. A `hidden` array may now be read out of sight."""

    def __init__(
        self, new: dict[Demand, CodeSite], old: dict[Demand, CodeSite], hidden: set[Origin]
    ) -> None:
        self.new, self.old, self._hidden = new, old, hidden
        self._readers: dict[int, _Reader] = {}
        now, before = ({it.wanted[0] for it in one if it.kind == "key"} for one in (new, old))
        self._changed = now ^ before

    def dropped(self, array: Origin) -> dict[str, CodeSite]:
        """The keys that are no longer read."""
        kept = _keys(self.new, array)
        return {key: site for key, site in _keys(self.old, array).items() if key not in kept}

    def lost_fallbacks(self, demand: Demand) -> set[str]:
        """Dropped keys that stood in for this optional one."""
        dropped = self.dropped(demand.origin) if self._is_optional_key(demand) else {}
        return {k for k, site in dropped.items() if (demand.wanted[0], k) in self._at(site).shims}

    def used_alike(self, demand: Demand) -> set[str]:
        """Dropped keys that were used as this optional one is."""
        if not self._is_optional_key(demand):
            return set()
        found, new_key = set(), demand.wanted[0]
        for key, site in self.dropped(demand.origin).items():
            old, new = self._at(site), self._at(self.new[demand])
            if old.statements(key, new_key) == new.statements(key, new_key) or (
                demand.origin not in self._hidden and old.uses(key) & new.uses(new_key)
            ):
                found.add(key)
        return found

    def used_the_same(self, demand: Demand) -> set[str]:
        """A likeness is enough to stop a deploy, but not to read one key for the other."""
        return {
            key
            for key, site in self.dropped(demand.origin).items()
            if (uses := self._at(site).uses(key, in_detail=True))
            and uses == self._at(self.new[demand]).uses(demand.wanted[0], in_detail=True)
        }

    def _is_optional_key(self, demand: Demand) -> bool:
        return demand.kind == "key" and demand._replace(firm=True) not in self.new

    def _at(self, site: CodeSite) -> "_Reader":
        if id(site.function) not in self._readers:
            self._readers[id(site.function)] = _Reader(site.function, self._changed)
        return self._readers[id(site.function)]


class _Reader:
    """A function. Each dropped key is held against each new one, so this keeps what it finds."""

    def __init__(self, function: tree.Function, changed: set[str]) -> None:
        written = _PLAIN_FALLBACK.sub("", function.tokens.decode(errors="replace"))
        statements, nodes = set(written.split(";")), tree.descendants(function)
        unlogged = _unlogged(nodes)
        self.shims = set(_fallbacks(nodes))
        self.uses = cache(lambda key, in_detail=False: set(_uses(unlogged, key, in_detail)))
        self._naming = cache(lambda key: set(filter(_names(key).search, statements)))
        quoted = "|".join(map(re.escape, sorted(changed)))
        self._changed = re.compile(rf"""(?<=['".])\s*({quoted})\s*(?=['".])""")

    def statements(self, *keys: str) -> set[str]:
        """Those that name these keys, less those names. Other keys that came or went look alike."""
        names = _names(*keys)
        bare = (names.sub("\0", it) for key in keys for it in self._naming(key))
        return {self._changed.sub("?", it).strip("{} ") for it in bare}


def _keys(demands: dict[Demand, CodeSite], origin: Origin) -> dict[str, CodeSite]:
    return {it.wanted[0]: at for it, at in demands.items() if it[:2] == (origin, "key")}


def _names(*keys: str) -> re.Pattern[str]:
    """The keys, and variables called after them."""
    spellings = ("_?".join(map(re.escape, key.split("_"))) for key in keys)
    return re.compile(rf"(?i)(?<!\w)({'|'.join(spellings)})(?!\w)")


def _fallbacks(nodes: list[tree.Node]) -> Iterator[tuple[str, str]]:
    """Each key, with any that is read where it is absent."""

    def keys(node: tree.Node) -> list[str]:
        match node:
            case tree.Index(array, tree.Group((tree.Text(read),))):
                return [*keys(array), read]
            case tree.Fetch(holder, str() as read) if holder != tree.THIS:
                return [*keys(holder), read]
        return found[1] if (found := looked_up(node)) else []

    for node in nodes:
        match node:
            case tree.If(tree.IsSet(read), _, fallback):
                pass
            case tree.MethodCall() | tree.StaticCall() | tree.FunctionCall() if node.arguments:
                read, fallback = node, node.arguments[-1].value
            case _:
                continue
        for key in keys(read):
            yield from ((key, other) for it in tree.descendants(fallback) for other in keys(it))


def _unlogged(nodes: list[tree.Node]) -> list[tree.Node]:
    """What may take a value, other than for a log."""
    logs = (it for it in nodes if isinstance(it, Call) and writes_log(it))
    logged = {id(inner) for call in logs for inner in tree.descendants(call)}
    takers = tree.Assign | tree.If | tree.Both | tree.Group | tree.Printed | Call
    return [it for it in nodes if isinstance(it, takers) and id(it) not in logged]


def _uses(nodes: list[tree.Node], key: str, in_detail: bool) -> Iterator[object]:
    """The parameters and entries that its value goes to, and any fallback that tells it apart.

    The details are the functions on its way there, and the words that it is printed among.
    """
    holders: list[tree.Node] = []  # variables

    def carries(node: tree.Node) -> bool:
        match node:
            case tree.Index(_, tree.Group((tree.Text(read),))):
                return read == key
            case tree.Fetch(holder, read) if holder != tree.THIS:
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

    inside: set[int] = set()  # values that are on their way to one that is already counted
    optional: set[int] = set()  # code that runs only if the key is there, or only if it is not
    for node in nodes:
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

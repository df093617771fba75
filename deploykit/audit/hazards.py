"""Why a worker might be running a job although the queue shows none as reserved."""

import re
from collections.abc import Iterator

from deploykit.audit.classes.code import ClassFacts, Code
from deploykit.audit.payloads.problems import short
from deploykit.php import tails, tree
from deploykit.php.source import Source

_LETTING_GO = frozenset({"delete", "release", "fail"})
_RECEIVERS = {"$this", "$this->job", "$job", "$job->job", "self", "static", "parent"}
_SETS_TIMEOUT = re.compile(rb"\$this\s*->\s*timeout\s*=(?!=)\s*([^;]*);")


def own_sources(facts: ClassFacts, code: Code) -> list[Source]:
    return [code.source(facts, file) for file in facts.own_files()]


def lets_go(facts: ClassFacts, code: Code) -> bool:
    return any(any(tails.calls(s, _RECEIVERS, _LETTING_GO)) for s in own_sources(facts, code))


def hazards(
    facts: ClassFacts, code: Code, retry_after: float, *, jobs_let_go: bool
) -> Iterator[str]:
    name, sources = short(facts.name), own_sources(facts, code)
    if any(source.root.has_error for source in sources):
        yield f"{name} has syntax that cannot be read"
    # For a middleware, the job that it lets run may be the one that lets go.
    if _works_on(sources, _LETTING_GO | ({"$next"} if jobs_let_go else set())):
        yield f"{name} works on after delete(), release() or fail()"
    if _sleeps("failed", facts, code, set()):
        yield f"{name}::failed() sleeps"
    if any(not timeout_is_safe(timeout, retry_after) for timeout in timeouts(facts, sources)):
        yield f"{name} has a timeout that may reach retry_after"


def timeout_is_safe(timeout: object, retry_after: float) -> bool:
    return isinstance(timeout, int | float) and 0 < timeout < retry_after


def _works_on(sources: list[Source], names: frozenset[str]) -> bool:
    """A helper that ends by letting go makes each call of it such a call."""
    while True:
        found = [call for source in sources for call in tails.calls(source, _RECEIVERS, names)]
        if not all(call.is_last for call in found):
            return True
        helpers = {call.method for call in found} - names
        if not helpers:
            return False
        names |= helpers


def _sleeps(name: str, facts: ClassFacts, code: Code, seen: set[str]) -> bool:
    method = facts.method(name)
    if method is None or method.vendor or name in seen:
        return False
    seen.add(name)
    function = code.body(facts, method)
    for node in tree.descendants(function) if function else ():
        match node:
            case tree.FunctionCall(called) if "sleep" in called.lower() or called == "retry":
                return True
            case tree.StaticCall(str() as owner) if short(owner) == "Sleep":
                return True
            case tree.MethodCall(tree.THIS, str() as helper) | tree.StaticCall(
                "self" | "static", str() as helper
            ) if _sleeps(helper, facts, code, seen):
                return True
    return False


def timeouts(facts: ClassFacts, sources: list[Source]) -> Iterator[object]:
    found = facts.property("timeout")
    if facts.timeout is not None:
        yield facts.timeout
    if found and (found.promoted or found.default_value is not None):
        yield found.default_value
    for source in sources:
        for written in _SETS_TIMEOUT.findall(source.text):
            yield int(written) if written.strip().isdigit() else None

"""Follows code over several rounds of fetching, without starting afresh in each.

Each round's facts lead one step further into the app. Until none is missing, a pass serves only to
find what to fetch next, so it goes on where the last one stopped.
"""

from collections.abc import Callable
from typing import cast

from deploykit.audit.analysis.calls import Calls
from deploykit.audit.classes.code import Code

_MAX_KEPT = 100


def follow(
    key: object, code: Code, start: Callable[[], Calls], run: Callable[[Calls], None]
) -> Calls:
    """Either a pass that has gaps, or one that was made from the start with every fact known."""
    known, calls = cast("tuple[int, Calls | None]", code.passes.get(key, (0, None)))
    if calls is not None:
        if not calls.heap.gaps or (code.wanted and known == len(code.known)):
            return calls
        calls.reopen()
        _with_room(run, calls)
    if calls is None or not calls.heap.gaps:
        _with_room(run, calls := start())
    if len(code.passes) >= _MAX_KEPT:
        code.passes.clear()
    code.passes[key] = len(code.known), calls
    return calls


def _with_room(run: Callable[[Calls], None], calls: Calls) -> None:
    run(calls)


# CPython maps and unmaps 16 KB of stack each time a recursion crosses the end of a block, which
# took a tenth of a large app's audit. A large frame gets a block that has as much again to spare.
_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 15)

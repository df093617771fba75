"""The one loop in which a run waits for jobs to end."""

import time
from collections.abc import Callable

from deploykit.errors import DeploykitError
from deploykit.events import Emit, Progress


def wait_while(
    busy: Callable[[], str],
    *,
    emit: Emit,
    deadline: float,
    every: float,
    timed_out: Callable[[str], DeploykitError],
) -> None:
    """`busy` looks, and names what is still running. It is called at most `every` so often."""
    while True:
        began = time.monotonic()
        if not (what := busy()):
            return
        emit(Progress(f"waiting for {what}"))
        if time.monotonic() > deadline:
            raise timed_out(what)
        time.sleep(max(0, began + every - time.monotonic()))

"""Steps that end the app's daemons, so that their process manager starts them anew."""

from collections.abc import Sequence

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.facts import Process


def terminate(
    process: Process,
    *,
    idle: bool = False,
    whole_unit: bool = False,
    seconds: tuple[float, float] = (0, 60),
) -> Step:
    """Sends SIGTERM once, in these `seconds` of a minute. With `idle` it must have no child, nor,
    with `whole_unit`, any company in its cgroup. Gives whether that is done, or it has gone."""
    return {
        "do": "signal_once",
        "pid": process.pid,
        "started": process.started,
        "signal": 15,
        "seconds": seconds,
        "idle": idle,
        "cgroup": process.cgroup if whole_unit else None,
    }


def keep_trying(tries: Sequence[Step], seconds: float, lock: str) -> list[Step]:
    """For an agent that is left alone. A task may take long, so the lock is given up first."""
    each = [steps.until(it, True, failing_for=seconds) for it in tries]
    return [steps.attempt(*tries), {"do": "unlock", "path": lock}, steps.within(seconds, *each)]

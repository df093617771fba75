"""What deploykit relies on inside Horizon, which promises none of it, and what to do without."""

import re
from collections.abc import Sequence

from deploykit.facts import HorizonSupervisor, Settings
from deploykit.workers.fitness import Fault
from deploykit.workers.manager import Options

Marks = Sequence[tuple[str, str]]  # a class, and a pattern for its code without comments or spaces

_PROCESS = "Symfony\\Component\\Process\\"
_BALANCE = (
    r"classBalance\{publicfunctionprocess\([^)]*\)[:\w]*\{\$supervisor->balance\(\$\w+\);\}\}$"
)


def _has(name: str, *members: str) -> Marks:
    """Each is a public `method(`, a public `$property`, or else a pattern."""
    return [(f"Laravel\\Horizon\\{name}", _member(member)) for member in members]


def _member(member: str) -> str:
    if re.fullmatch(r"\w+\(", member):
        return f"public(?:static)?function{re.escape(member)}"
    return rf"public[\w?|\\]*{re.escape(member)}[;=,)]" if member.startswith("$") else member


# To find its master and supervisors, and to end and pause them.
CONTROL: Marks = (
    *_has("MasterSupervisor", "basename(", "'master:'"),
    *_has("ProvisioningPlan", "get(", "$parsed"),
    *_has("RedisHorizonCommandQueue", "push(", "'commands:'"),
    *_has("Contracts\\MasterSupervisorRepository", "all("),
    *_has("Contracts\\SupervisorRepository", "all("),
    *_has("SupervisorCommands\\Terminate", "process("),
    *_has("SupervisorCommands\\Pause", "process("),
)
# For horizon_balance.php to take the place of Balance, and lose nothing that it does.
STAND_IN: Marks = (
    *_has("SupervisorCommands\\Balance", _BALANCE),
    *_has("Supervisor", "balance(", "processes(", "$lastAutoScaled"),
    *_has("Supervisor", r"->gte\(\$this->lastAutoScaled\)", r"newSupervisorLooped\("),
    *_has("Supervisor", r"->process\(\$this,\$\w+->options\)"),
    *_has("WorkerProcess", "$process", "$restartAgainAt"),
)
# For it to let go of the workers as well.
DETACHING: Marks = (
    *STAND_IN,
    *_has("Supervisor", "$name", "$processPools"),
    *_has("ProcessPool", "$processes", "$terminatingProcesses", "scale(", "runningProcesses("),
    (f"{_PROCESS}Process", r"__destruct\(\)[:\w]*\{if\(\$this->options\['create_new_console'\]"),
    (f"{_PROCESS}Process", r"\$this->processPipes="),
    (f"{_PROCESS}Pipes\\AbstractPipes", r"public\w*\$pipes[;=]"),
)
ALL: Marks = (*CONTROL, *DETACHING)


def unlike(needed: Marks, lacking: Marks) -> str:
    """The first class that is not as needed; empty if there is none."""
    return next((name for name, pattern in needed if (name, pattern) in lacking), "")


def supervisors(master: Options, settings: Settings) -> list[HorizonSupervisor]:
    """Those that a master with these options starts."""
    if settings.horizon is None:
        return []
    environment = master.get("environment") or settings.horizon.environment
    for pattern, listed in settings.horizon.plans:
        if re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), environment):
            return [it for it in listed if it.processes > 0]
    return []


def moving(planned: Sequence[HorizonSupervisor]) -> list[HorizonSupervisor]:
    """Those that move workers to the queue with the backlog."""
    return [it for it in planned if "," in it.queues and it.balance not in ("simple", "off", "")]


def fault(lacking: Marks, planned: Sequence[HorizonSupervisor], where: str) -> Fault | None:
    """With no stand-in a hold is still safe, unless a supervisor moves workers between queues."""
    unknown = f"The Horizon of {where} is not a version that deploykit knows"
    update = "Update deploykit, or go back to an earlier Horizon"
    stop = "stop Horizon for the time of the deploy"
    if name := unlike(CONTROL, lacking):
        return Fault(
            f"{unknown}: {name} differs, so it cannot be replaced.", f"{update}, or {stop}."
        )
    if (movers := moving(planned)) and (name := unlike(STAND_IN, lacking)):
        return Fault(
            f"{unknown}: {name} differs, so its balancing cannot be suspended. While the queues "
            f"{movers[0].queues} are held, it could kill a running job.",
            f"{update}. Or give that supervisor 'balance' => 'simple', or {stop}.",
        )
    return None

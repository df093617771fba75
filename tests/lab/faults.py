"""The fault matrix: which deploys there are, their steps, and what can strike them."""

import signal
import time
from dataclasses import dataclass

# A full deploy has a migration, hooks and a health check. A plain one has none, so each host
# switches and resumes in one go. A blocked one meets a job that it would break, queued after its
# first audit.
_START = ("lock", "build", "preflight", "audit")
STEPS = {
    "full": (
        *_START, "drain", "audit-2", "migrate", "hooks", "drain-2", "switch", "hooks-2", "audit-3",
        "resume", "verify", "hooks-3", "health", "prune",
    ),
    "plain": (*_START, "drain", "audit-2", "switch", "verify", "prune"),
    "blocked": (*_START, "hooks", "drain", "audit-2", "abandon"),
}  # fmt: skip
# About how long a step takes, where that is more than a round trip or two.
_SECONDS = {"build": 0.6, "preflight": 0.4, "drain": 0.4, "migrate": 0.7, "verify": 0.4}


def kill_deployer(fleet, deploy, host, chance):
    deploy.signal(signal.SIGKILL)


def silence_every_link(fleet, deploy, host, chance):
    for name in fleet.hosts:
        fleet.link(name).silence()


def silence_one_link(fleet, deploy, host, chance):
    fleet.link(host).silence()


def lose_host(fleet, deploy, host, chance):
    if chance.random() < 0.5:  # a power cut, not a reboot: nobody is told
        fleet.link(host).silence()
    fleet.power_off(host)


def restart_redis(fleet, deploy, host, chance):
    fleet.valkey.kill()
    time.sleep(chance.uniform(0, 1))  # the length of the outage
    fleet.valkey.start()


FAULTS = (kill_deployer, silence_every_link, silence_one_link, lose_host, restart_redis)


@dataclass(frozen=True)
class Cell:
    deploy: str  # a key of STEPS
    step: str
    fault: object  # one of FAULTS

    def __str__(self):
        return f"{self.deploy}-{self.step}-{self.fault.__name__}"

    def moment(self, chance):
        """Seconds after the step's start. If the step is over sooner, its end waits."""
        return chance.uniform(0, _SECONDS.get(self.step, 0.08))


CELLS = tuple(
    Cell(deploy, step, fault)
    for deploy, steps in STEPS.items()
    for step in (steps if deploy == "full" else steps[steps.index("drain") :])  # alike till then
    for fault in FAULTS
)


def sample(chance, each):
    """For every fault, some cells from the pause onwards, where the most is at stake."""
    late = [cell for cell in CELLS if cell.step not in _START]
    by_fault = ([cell for cell in late if cell.fault is fault] for fault in FAULTS)
    return [cell for cells in by_fault for cell in chance.sample(cells, each)]

"""The fault matrix: which deploys there are, their steps, and what can strike them."""

import signal
import threading
import time
from dataclasses import dataclass

from tests.lab.ground import LEASE

# A full deploy has hooks, a health check, and a migration that renames the jobs' column. A plain
# one has none, so each host switches and resumes in one go. A blocked one meets a job that it would
# break, queued after its first audit.
_START = ("lock", "build", "preflight", "audit")
STEPS = {
    "full": (
        *_START, "drain", "audit-2", "migrate", "hooks", "switch", "hooks-2", "audit-3", "resume",
        "verify", "hooks-3", "health", "watch", "prune",
    ),
    "plain": (*_START, "drain", "audit-2", "switch", "verify", "watch", "prune"),
    "blocked": (*_START, "hooks", "drain", "audit-2", "abandon"),
}  # fmt: skip
# About how long a step takes, where that is more than a round trip or two.
_SECONDS = {"build": 0.6, "preflight": 0.4, "drain": 0.4, "migrate": 0.7, "verify": 0.4}


# A fault may give a function, which ends it once the hosts have settled the deploy.
def kill_deployer(ground, deploy, host, chance):
    deploy.signal(signal.SIGKILL)


def press_ctrl_c(ground, deploy, host, chance):
    deploy.signal(signal.SIGINT)


def silence_every_link(ground, deploy, host, chance):
    for name in ground.fleet.hosts:
        ground.fleet.link(name).silence()


def silence_one_link(ground, deploy, host, chance):
    ground.fleet.link(host).silence()


def lose_host(ground, deploy, host, chance):
    if chance.random() < 0.5:  # a power cut: nobody is told
        ground.fleet.link(host).silence()
    ground.fleet.power_off(host)


def reboot_host(ground, deploy, host, chance):
    ground.fleet.power_off(host)
    ground.fleet.power_on(host)


def restart_store(ground, deploy, host, chance):
    ground.store.kill()
    time.sleep(chance.uniform(0, 1))  # the length of the outage
    ground.store.start()
    return ground.restart_given_up_workers


def outlast_the_lease(ground, deploy, host, chance):
    ground.store.kill()
    outage = threading.Timer(LEASE + chance.uniform(1, 3), ground.store.start)
    outage.start()

    def end():
        outage.join()
        ground.restart_given_up_workers()

    return end


def fill_store(ground, deploy, host, chance):
    ground.store.fill()
    return ground.store.free


OF_A_HOST = (lose_host, reboot_host)
OUTAGES = (restart_store, outlast_the_lease)
OF_THE_DEPLOYER = (kill_deployer, press_ctrl_c, silence_every_link, silence_one_link)
FAULTS = (*OF_THE_DEPLOYER, *OF_A_HOST, *OUTAGES, fill_store)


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


def sample(chance):
    """For every fault, a cell from the pause onwards, where the most is at stake."""
    late = [cell for cell in CELLS if cell.step not in _START]
    return [chance.choice([cell for cell in late if cell.fault is fault]) for fault in FAULTS]


def pick(chance):
    """Any cell. One in four is in a migration, which is one step of many."""
    migrating = chance.random() < 0.25
    return chance.choice([cell for cell in CELLS if (cell.step == "migrate") == migrating])

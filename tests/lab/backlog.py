"""A backlog that only the new release's workers get to see."""

from tests.lab import apps


def backlog(fleet, jobs=200, job="Bill"):
    """Queues jobs once the old workers have gone. Also gives the playbook keys for that."""
    fleet.hold("switch")
    hooks = {"before_switch": [apps.waiting_hook("switch")]}

    def push(running):
        running.wait_for_output("switch is waiting")
        ids = [one for name in job.split() for one in fleet.push(jobs, job=name)]
        fleet.let_go("switch")
        return ids

    return push, {"hooks": hooks}


def deploy_onto(fleet, jobs=200, job="Bill", *flags, **keys):
    push, hooks = backlog(fleet, jobs, job)
    running = fleet.start("deploy", *flags, **hooks, **keys)
    ids = push(running)
    return running.wait(), ids

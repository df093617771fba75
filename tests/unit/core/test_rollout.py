"""The order of a rollout, and what it reports when steps fail after the commit."""

from deploykit.errors import Abandoned, NeedsAPerson
from deploykit.playbook import Hook, Hooks
from tests.unit.core.stand_ins import World


def hooks(*points):
    return Hooks(**{point: (Hook(run=point),) for point in points})


def test_the_order_of_its_steps():
    points = ("before_pause", "before_switch", "after_switch", "after_resume")
    world = World(["default"], hooks=hooks(*points))

    outcome = world.deploy(migrations=["add_total"], harmed=True)

    assert [(it.host, it.workers) for it in outcome.hosts] == [("host1", 1)]
    assert [entry.partition(" ")[2] for entry in world.log] == [
        "audit", "before_pause", "restart", "audit", "put", "migrate", "before_switch",
        "switch", "after_switch", "audit", "park", "open", "after_resume",
    ]  # fmt: skip


def test_a_hook_that_fails_before_the_switch_abandons():
    world = World(["default"], hooks=hooks("before_switch"))
    world.hosts[0].fails.add("before_switch")

    error = world.deploy()

    assert type(error) is Abandoned
    assert error.state.endswith("release 1 is still live, and the queues are as they were.")


def test_every_failure_after_the_commit_is_reported_and_skips_no_step():
    world = World(["default"], ["default"], hooks=hooks("after_switch", "after_resume"))
    first, second = world.hosts
    first.fails |= {"after_switch", "after_resume"}
    second.fails.add("switch")
    first.before["switch"] = lambda: world.store.refuses.add("keep_pauses")

    error = world.deploy(harmed=True)

    assert type(error) is NeedsAPerson
    assert [line.partition(":")[0] for line in error.cause.splitlines()] == [
        "host2 could not switch",
        "The after_switch hook `after_switch` failed on host1.",
        "Whether someone has paused a queue could not be read on host1",
        "The after_resume hook `after_resume` failed on host1.",
    ]
    assert world.happened("park") == ["host1 park"]
    assert "host1 is on release 2; host2 is on release 1" in error.state
    assert "A safety hold keeps every worker on host2" in error.state
    assert [it.holds for it in world.hosts] == [[], ["switch"]]


def test_parking_that_fails_leaves_a_hold_on_every_host():
    world = World(["default"], ["default"])
    world.store.refuses.add("park_marked")

    error = world.deploy(harmed=True)

    assert type(error) is NeedsAPerson
    assert "could not be parked" in error.cause
    assert "every worker on host1, host2" in error.state
    assert [(it.current, it.holds) for it in world.hosts] == [("2", ["jobs"])] * 2


def test_a_pause_that_cannot_be_read_stops_the_deploy_before_the_queues_are_held():
    world = World(["default"], hooks=hooks("before_pause"))
    world.hosts[0].before["before_pause"] = lambda: world.store.refuses.add("keep_pauses")

    error = world.deploy()

    assert "could not be read" in error.cause
    assert world.happened("restart", "switch") == []


def test_workers_out_of_sight_get_a_second_restart_signal_once_all_hosts_have_switched():
    world = World([], [])

    world.deploy()

    assert world.happened("switch", "restart", "open")[2:] == [
        "host1 switch", "host2 switch", "host1 restart", "host2 restart", "host1 open", "host2 open"
    ]  # fmt: skip


def test_a_host_that_is_lost_just_before_the_commit_is_not_said_to_flow():
    world = World(["default"], ["default"])
    world.hosts[1].before["put"] = world.hosts[1].lose_link

    error = world.deploy()

    assert type(error) is NeedsAPerson
    assert "host2 is out of reach, and may keep its workers under a safety hold" in error.state

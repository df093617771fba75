"""However the window ends, the hosts are on one release, or held, and the error says which."""

import pytest

from deploykit.errors import Abandoned, Interrupted, NeedsAPerson
from deploykit.playbook import Hook, Hooks
from tests.unit.core.stand_ins import World


def open_window(world, **how):
    return world.rollout(**how).open_window()


def test_an_error_before_the_commit_leaves_nothing_behind():
    world = World(["default"], ["default"])
    window = open_window(world)

    with pytest.raises(KeyError), window.held():
        window.drain()
        window.prepare()
        assert world.store.paused
        assert [(it.gated, it.holds) for it in world.hosts] == [(True, ["switch"])] * 2
        raise KeyError

    assert (window.state, world.store.record, world.store.paused) == ("abandoned", "abandon", False)
    assert [(it.current, it.gated, it.holds) for it in world.hosts] == [("1", False, [])] * 2


def test_a_signal_after_the_commit_still_resumes_the_queues():
    world = World(["default"], ["default"])
    window = open_window(world)

    with pytest.raises(Interrupted), window.held():
        window.drain()
        window.switch(resume=False)
        raise Interrupted("SIGINT")

    assert (window.committed, world.store.paused) == (True, False)
    assert [(it.current, it.gated, it.holds) for it in world.hosts] == [("2", False, [])] * 2


def test_a_host_that_has_given_up_first_keeps_the_others_from_switching():
    world = World(["default"], ["default"])
    window = open_window(world)

    with pytest.raises(Abandoned, match="gave the deploy up"), window.held():
        window.drain()
        world.hosts[1].go_on_alone()
        window.switch(resume=True)

    assert world.happened("switch") == []
    assert [it.holds for it in world.hosts] == [[], []]


def test_no_host_commits_unless_every_host_could_be_held():
    world = World(["default"], ["default"])
    world.hosts[1].fails.add("put")
    window = open_window(world)

    with pytest.raises(Abandoned, match="could not be held"), window.held():
        window.drain()
        window.switch(resume=True)

    assert (world.store.record, world.happened("switch")) == ("abandon", [])


def test_a_host_that_is_lost_after_the_commit_finishes_alone():
    world = World(["default"], ["default"], hooks=Hooks(after_switch=(Hook(run="warm"),)))
    first, second = world.hosts
    first.before["switch"] = second.lose_link
    window = open_window(world)

    with window.held():
        window.drain()
        window.switch(resume=True)
    assert (second.current, second.holds, window.may_be_held) == ("1", ["switch"], world.sites[1:])

    second.go_on_alone()

    assert [it for it in world.log if "host2" in it][-3:] == [
        "host2 switch",
        "host2 warm",
        "host2 open",
    ]
    assert second.holds == []


def test_a_host_that_cannot_learn_the_verdict_keeps_its_workers_held():
    world = World(["default"], ["default"])
    window = open_window(world)
    with window.held():
        window.drain()
        window.prepare()
        world.store.down = True
        world.hosts[1].go_on_alone()

    assert (world.hosts[1].holds, [*world.hosts[1].workers.values()]) == (
        ["switch"],
        [("default", None)],
    )


def test_a_lone_host_needs_no_hold():
    world = World(["default"])

    assert world.deploy().release == "2"
    assert world.happened("put") == []


def test_a_host_that_is_lost_during_the_migrations_does_not_turn_the_others_back():
    world = World(["default"], ["default"])
    first, second = world.hosts
    first.before["migrate"] = second.lose_link

    error = world.deploy(migrations=["add_total"])
    second.go_on_alone()

    assert (type(error), world.store.record) == (NeedsAPerson, "commit")
    assert [(it.current, it.holds) for it in world.hosts] == [("2", [])] * 2


def test_migrations_that_fail_unobserved_leave_every_host_held_on_the_old_release():
    world = World(["default"], ["default"])
    world.hosts[0].fails.add("migrate")

    error = world.deploy(migrations=["add_total"])

    assert (type(error), world.store.record) == (NeedsAPerson, "hold")
    assert [(it.current, it.holds) for it in world.hosts] == [("1", ["schema"])] * 2


def test_a_host_that_is_left_alone_walks_the_phases_in_the_deployers_order():
    def done_by(finish):
        points = ("before_switch", "after_switch", "after_resume")
        world = World(["default"], hooks=Hooks(**{it: (Hook(run=it),) for it in points}))
        finish(world)
        return world.happened(*points, "migrate", "switch", "park", "open")

    def left_alone(world):
        rollout = world.rollout(migrations=["add_total"], harmed=True)
        window = rollout.open_window()
        window.drain()
        window.migrate(rollout.migrations)
        world.hosts[0].go_on_alone()

    attended = done_by(lambda world: world.deploy(migrations=["add_total"], harmed=True))

    assert (len(attended), done_by(left_alone)) == (7, attended)

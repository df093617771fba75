"""Whom the drain waits for, and what it then says."""

import pytest

from deploykit.errors import Abandoned
from deploykit.fleet.pool import Stakes
from deploykit.fleet.records import Actor
from deploykit.pools import unseen
from deploykit.pools.drain import Drain
from deploykit.rollout.planning import holding_plan
from tests.unit.core.stand_ins import World

MIGRATION, REWRITE = {"migration": True}, {"rewrites": 0}


def drain(world, **stakes):
    """Gives the drain, and its last word."""
    it, actor = Drain(world.fleet, world.facts, Stakes(**stakes)), Actor.now("deploy")
    plans = {site: holding_plan(world.fleet, site, actor, ["1"], it.stakes) for site in world.sites}
    it.unseen.find_queues()
    return it, it.run(lambda site: plans[site].hold())


def test_idle_workers_take_one_round_and_one_signal():
    world = World(["default"], ["default"])

    _, said = drain(world)

    assert (said, world.store.looks) == ("no job is running", 2)
    assert world.happened("restart") == ["host1 restart", "host2 restart"]


def test_a_busy_worker_is_waited_for_without_a_signal_in_every_round():
    world = World(["default"])
    [host] = world.hosts
    host.busy.add(100)
    world.store.at_look[20] = lambda: (host.busy.clear(), host.hear_restart())

    drain(world)

    assert world.store.looks == 21
    assert len(world.happened("restart")) == 2


def test_a_worker_that_outlasts_the_timeout_is_named_with_its_job():
    world = World(["default"], drain_timeout=0)
    world.hosts[0].busy.add(100)
    world.store.reserve("a")

    with pytest.raises(Abandoned, match=r"Export on redis:default \(host1 pid 100\)"):
        drain(world)


def test_the_job_of_a_worker_on_a_slower_host_is_not_taken_for_a_strangers():
    world = World(["default"], ["default"])
    world.store.reserve("host2's")
    world.store.at_look[2] = world.store.reserved.clear

    it, said = drain(world, **MIGRATION)

    assert (said, it.unseen.worked) == ("no job is running", set())


@pytest.mark.parametrize(
    ("queue", "stakes", "waits"),
    [
        ("default", {}, False),
        ("other", {}, True),
        ("default", MIGRATION, True),
        ("default", REWRITE, True),
        ("default", MIGRATION | {"dead": ["a"]}, False),
        ("other", {"dead": ["a"]}, False),
        ("other", {"dead": ["b"]}, True),
        ("other", {"let_finish": ["other"]}, False),
    ],
)
def test_which_reservations_are_waited_for(queue, stakes, waits):
    world = World(["default"], drain_timeout=0.05)
    world.store.reserve("a", queue)

    if waits:
        with pytest.raises(Abandoned, match=f"Export on redis:{queue}") as raised:
            drain(world, **stakes)
        assert raised.value.fix.endswith("\n--dead a")
    else:
        assert drain(world, **stakes)[1] == "1 job still reserved"


def test_an_expired_reservation_delays_nothing_and_is_not_passed_over_in_silence():
    world = World(["default"], drain_timeout=0)
    world.store.reserve("a", "other", seconds_left=0)

    assert drain(world, **MIGRATION)[1] == "1 job still reserved"


def test_a_job_that_ends_while_every_worker_in_sight_is_held_proves_another():
    world = World(["default"])
    world.store.reserve("a")
    world.store.at_look[5] = world.store.reserved.clear

    it, said = drain(world, **MIGRATION)

    assert (said, it.unseen.account()) == ("no job is running", ("redis:default",))


@pytest.mark.parametrize(
    ("pausable", "stakes", "why"),
    [(False, MIGRATION, "no pause"), (True, {"rewrites": 2}, "cannot run jobs once")],
)
def test_nothing_that_old_code_cannot_survive_is_done_beside_such_a_worker(pausable, stakes, why):
    world = World(["default"], pausable=pausable)
    world.store.reserve("a")
    world.store.at_look[3] = world.store.reserved.clear

    with pytest.raises(Abandoned, match=why):
        drain(world, **stakes)


def test_a_worker_that_ignores_the_pause_stops_a_migration_long_before_the_timeout(monkeypatch):
    monkeypatch.setattr(unseen, "HEED_SECONDS", 0)
    world = World(["default"], drain_timeout=3600)
    world.store.at_look[2] = lambda: world.store.reserve("a")

    with pytest.raises(Abandoned, match="goes on while the queues are held"):
        drain(world, **MIGRATION)

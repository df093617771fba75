"""A long job holds up its own queue, and no other."""

import signal

import pytest

from tests.lab import apps
from tests.lab.fleet import CACHE_PREFIX, QUEUE_PREFIX
from tests.lab.support import wait_for

SLOW_PAUSE = CACHE_PREFIX + "illuminate:queue:paused:redis:slow"


@pytest.fixture
def fleet(make_fleet):
    return make_fleet(hosts=1, workers=2, queues=("slow,default",))


def start_and_see_only_slow_paused(fleet, **keys):
    deploy = fleet.start(**keys)
    deploy.wait_until(lambda: fleet.cache.exists(SLOW_PAUSE), "the slow queue's pause")
    [waiting] = fleet.push(queue="slow")
    fleet.wait_for_jobs(fleet.push(5))
    assert not fleet.paused()
    assert fleet.pending("slow") == 1
    return deploy, waiting


def test_other_queues_go_on_while_a_long_job_ends(fleet):
    export = fleet.start_held_job("slow")
    deploy, waiting = start_and_see_only_slow_paused(fleet)
    assert fleet.current("host1") == "1"

    assert fleet.finish(export).release == "1"

    assert (result := deploy.wait()).exit_code == 0, result
    assert not fleet.cache.exists(SLOW_PAUSE)
    assert fleet.wait_for_jobs([waiting])[0].release == "2"
    fleet.assert_jobs_unharmed()


def test_a_worker_that_looks_between_the_two_pauses_starts_no_second_long_job(make_fleet):
    fleet = make_fleet(hosts=1, workers=2, queues=("slow,default",), files=apps.dawdling())
    export = fleet.start_held_job("slow")
    deploy, waiting = start_and_see_only_slow_paused(fleet)
    fleet.hold("pop")
    wait_for((fleet.shop("host1") / "shared/storage/popping").exists)
    fleet.finish(export)
    deploy.wait_for_output("waiting for workers to exit")

    fleet.let_go("pop")

    assert (result := deploy.wait()).exit_code == 0, result
    assert not fleet.cache.exists(SLOW_PAUSE)
    assert fleet.wait_for_jobs([waiting])[0].release == "2"


def test_the_queue_flows_again_when_the_wait_times_out_or_the_deployer_dies(fleet):
    export = fleet.start_held_job("slow")
    deploy, waiting = start_and_see_only_slow_paused(fleet)
    deploy.signal(signal.SIGKILL)
    assert fleet.wait_for_jobs([waiting])[0].release == "1"

    result = wait_for(
        lambda: (it := fleet.deploy(queue={"drain_timeout": 1})).exit_code != 5 and it
    )

    assert result.exit_code == 4, result
    assert "while the other queues went on" in result.stderr
    assert "Stamp on redis:slow" in result.json["error"]["cause"]
    assert not fleet.cache.exists(SLOW_PAUSE)
    fleet.finish(export)
    fleet.assert_jobs_unharmed()


def test_an_operators_pause_of_that_queue_outlasts_the_deploy(fleet):
    export = fleet.start_held_job("slow")
    deploy, _ = start_and_see_only_slow_paused(fleet)
    fleet.artisan("host1", "queue:pause", "redis:slow")
    fleet.finish(export)

    assert (result := deploy.wait()).exit_code == 0, result
    assert fleet.cache.ttl(SLOW_PAUSE) == -1
    assert fleet.pending("slow") == 1


def test_the_job_of_a_killed_worker_is_not_waited_for(fleet):
    export = fleet.start_held_job("slow")
    fleet.signal("host1", export.pid, signal.SIGKILL)
    wait_for(lambda: export.pid not in fleet.worker_pids("host1"), what="the worker to die")
    fleet.settle()

    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert "while the other queues went on" not in result.stderr
    assert fleet.redis.zcard(f"{QUEUE_PREFIX}slow:reserved") == 1

"""A long job, or a rewrite, holds up its own queue and no other."""

import signal

import pytest

from tests.lab import apps, versions
from tests.lab.database_fleet import insert
from tests.lab.fleet import CACHE_PREFIX, QUEUE_PREFIX
from tests.lab.jobs import payload
from tests.lab.support import DEPLOY_PATH, wait_for

SLOW_PAUSE = CACHE_PREFIX + "illuminate:queue:paused:redis:slow"


@pytest.fixture
def fleet(make_fleet):
    return make_fleet(hosts=1, workers=2, queues=("slow,default",))


def start_and_see_only_slow_paused(fleet, **keys):
    deploy = fleet.start(**keys)
    deploy.wait_until(lambda: fleet.cache.exists(SLOW_PAUSE), "the slow queue's pause")
    fleet.wait_for_jobs(fleet.push())  # the free worker may have been past its look for the pause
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


@pytest.fixture(scope="module")
def laravel_10(root):
    with versions.laravel_10_in_mariadb() as files:
        yield files | apps.job("Old")


@pytest.fixture
def no_pause(database_fleet, laravel_10):
    """Laravel 10, with the queue and the cache in the database."""
    work = "--queue=slow,default --sleep=0.2"
    return database_fleet("mariadb", hosts=1, workers=2, work=work, files=laravel_10)


def see_only_slow_held(fleet, release):
    """Every worker looks at `slow` first, so it would take that job before the others."""
    [waiting] = fleet.push(queue="slow")
    assert {run.release for run in fleet.wait_for_jobs(fleet.push(5))} == {release}
    assert fleet.sql("SELECT id FROM jobs WHERE payload LIKE ? AND attempts = 0", f"%i:{waiting};%")
    return waiting


def test_with_no_pause_the_gate_keeps_workers_off_the_slow_queue_while_the_deploy_lives(no_pause):
    fleet = no_pause
    export = fleet.start_held_job("slow")

    def start():
        [free] = set(fleet.worker_pids("host1")) - {export.pid}
        deploy = fleet.start()
        deploy.wait_until(lambda: free not in fleet.worker_pids("host1"), "the free one's exit")
        return deploy, see_only_slow_held(fleet, "1")

    deploy, waiting = start()
    workers = fleet.worker_pids("host1")
    deploy.signal(signal.SIGKILL)
    assert fleet.wait_for_jobs([waiting])[0].pid in workers
    fleet.wait_until_left_alone()

    deploy, waiting = start()
    assert fleet.finish(export).release == "1"

    result = deploy.wait()
    assert result.exit_code == 0, result
    assert fleet.wait_for_jobs([waiting])[0].release == result.json["release"]
    fleet.assert_all_on(result.json["release"])
    fleet.assert_jobs_unharmed()


def start_and_stall_on_a_job(fleet, sql, *flags, **keys):
    """The deploy switches, and then cannot change the row of a job that `sql` has locked."""
    number = fleet.queues.new_id()
    insert(fleet.sql, [payload("Old", number, queue="slow")], "slow", available_at=2**31 - 1)
    [[row]] = fleet.sql("SELECT id FROM jobs")
    fleet.commit(apps.job("Fresh"), delete=["app/Jobs/Old.php"])
    fleet.hold("hook")
    deploy = fleet.start(
        "deploy", *flags, hooks={"after_switch": [apps.waiting_hook("hook")]}, **keys
    )
    deploy.wait_for_output("hook is waiting")
    sql("BEGIN")
    sql("SELECT id FROM jobs WHERE id = ? FOR UPDATE", row)
    fleet.let_go("hook")
    return deploy, number, see_only_slow_held(fleet, "2")


def test_other_queues_go_on_during_a_rename_that_the_host_then_finishes_alone(no_pause):
    fleet, renames = no_pause, {"App\\Jobs\\Old": "App\\Jobs\\Fresh"}
    with fleet.app_database.connect() as sql:
        deploy, old, waiting = start_and_stall_on_a_job(fleet, sql, renames=renames)
        workers = fleet.worker_pids("host1")
        deploy.signal(signal.SIGKILL)
        see_only_slow_held(fleet, "2")
        sql("UPDATE jobs SET available_at = 1 WHERE id = 1")  # the locked one
        sql("COMMIT")

    assert {run.pid for run in fleet.wait_for_jobs([old, waiting])} <= set(workers)
    fleet.assert_jobs_unharmed([old, *fleet.queues.pushed])


def test_workers_that_went_on_come_under_the_safety_hold_when_parking_fails(no_pause):
    fleet = no_pause
    with fleet.app_database.connect() as sql:
        deploy, _, _ = start_and_stall_on_a_job(
            fleet, sql, "--park", "App\\Jobs\\Old", queue={"lease": 9}
        )
        result = deploy.wait()

    assert result.exit_code == 6, result
    fleet.wait_until_held("host1", 2)
    assert fleet.pending("slow") == 2


def test_a_worker_that_names_no_queue_is_held_only_for_its_own_default(make_fleet):
    config = """<?php $on = fn ($queue) => ['driver' => 'redis', 'queue' => $queue];
        return ['connections' => array_map($on, [
            'redis' => 'default', 'w:0' => 'default', 'w:1' => 'slow', 'w:2' => 'slow',
        ])];"""
    work = f"php {DEPLOY_PATH}/current/artisan queue:work w:%(process_num)d --sleep=0.2"
    fleet = make_fleet(
        hosts=1,
        workers=3,
        files={"config/queue.php": config},
        env={"CACHE_STORE": "file"},
        program={"command": work},
    )
    export = fleet.start_held_job("slow")
    free = set(fleet.worker_pids("host1")) - {export.pid}

    deploy = fleet.start()
    deploy.wait_until(lambda: free.isdisjoint(fleet.worker_pids("host1")), "the free ones' exit")
    [waiting] = fleet.push(queue="slow")

    assert {run.release for run in fleet.wait_for_jobs(fleet.push(5))} == {"1"}
    fleet.finish(export)
    result = deploy.wait()
    assert result.exit_code == 0, result
    assert fleet.wait_for_jobs([waiting])[0].release == result.json["release"]

"""No job runs across the switch, and none is harmed to get there."""

import signal

import pytest

from tests.lab import apps
from tests.lab.support import wait_for


def first_switch(fleet):
    return fleet.switches()[0].time


def blocked_workers(fleet):
    return fleet.redis.info("clients")["blocked_clients"]


@pytest.mark.parametrize(
    ("block_for", "queues"), [(20, "default"), (0, "default"), (20, "high,default")]
)
def test_workers_blocked_in_redis_take_no_job_on_old_code(make_fleet, block_for, queues):
    fleet = make_fleet(hosts=1, queues=(queues,), env={"REDIS_QUEUE_BLOCK_FOR": block_for})
    wait_for(lambda: blocked_workers(fleet) == 2)
    fleet.hold("hook")
    hooks = {"after_switch": [apps.waiting_hook("hook")]}
    deploy = fleet.start(hooks=hooks, queue={"drain_timeout": 10})
    deploy.wait_for_output("hook is waiting")

    assert blocked_workers(fleet) == 0
    jobs = fleet.push(4)
    fleet.let_go("hook")

    assert deploy.wait().exit_code == 0
    assert {run.release for run in fleet.wait_for_jobs(jobs)} == {"2"}


def test_a_pop_that_races_the_pause_is_waited_for(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.dawdling())
    fleet.commit(fleet.migration(1))
    fleet.hold("pop")
    wait_for((fleet.shop("host1") / "shared/storage/popping").exists)
    job = fleet.push(ms=300)
    deploy = fleet.start()
    deploy.wait_for_output("waiting for workers to exit")
    assert (fleet.reserved(), fleet.runs("migrations")) == (0, [])

    fleet.let_go("pop")

    assert deploy.wait().exit_code == 0
    [run], [migration] = fleet.wait_for_jobs(job), fleet.runs("migrations")
    assert (run.release, run.end < migration.start) == ("1", True)


def test_a_dead_workers_reservation_is_audited_and_left_but_not_waited_for(make_fleet):
    fleet = make_fleet(hosts=1, files=apps.job("Export"))
    held = fleet.start_held_job(job="Export")
    fleet.signal("host1", held.pid, signal.SIGKILL)
    reservation = fleet.queues.reserved_payloads()

    assert fleet.deploy(queue={"drain_timeout": 5}).exit_code == 0
    assert fleet.queues.reserved_payloads() == reservation != []

    fleet.commit(delete=["app/Jobs/Export.php"])
    assert fleet.deploy().exit_code == 3


@pytest.mark.parametrize(
    ("first", "retry_after", "workers"),
    [("$this->delete();", 90, 1), ("", 1, 2), ("", 1, 1)],
    ids=["deleted itself", "was taken for dead", "has an expired reservation"],
)
def test_a_job_that_redis_does_not_vouch_for_ends_before_the_switch(
    make_fleet, first, retry_after, workers
):
    env = {"REDIS_QUEUE_RETRY_AFTER": retry_after}
    fleet = make_fleet(hosts=1, workers=workers, files=apps.job("Slow", first), env=env)
    [job] = fleet.push(ms=7000, job="Slow")
    wait_for(fleet.runs)
    if first or workers == 2:
        wait_for(lambda: fleet.reserved() == fleet.pending() == 0)

    assert fleet.deploy().exit_code == 0

    [run] = fleet.wait_for_jobs([job])
    assert not run.cut_short
    assert run.end < first_switch(fleet)


def test_a_sleeping_job_is_not_woken_while_idle_workers_are(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, queues=("default", "idle"), worker_args="--sleep=600")
    # The signal would cut the job short if a worker took it first.
    fleet.wait_until_asleep()
    fleet.push(ms=6000)
    for pid in fleet.worker_pids("host1"):
        fleet.signal("host1", pid, signal.SIGCONT)
    wait_for(fleet.runs)

    assert fleet.deploy(queue={"drain_timeout": 20}).exit_code == 0
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")


def test_a_job_that_outlasts_the_drain_leaves_the_old_release_serving(make_fleet):
    fleet = make_fleet(files=apps.job("ExportLedger"), program={"stopwaitsecs": 1})
    artisan = (fleet.shop("host1") / "current/artisan").read_bytes()
    export = fleet.start_held_job(job="ExportLedger")

    result = fleet.deploy(queue={"drain_timeout": 2})

    assert result.exit_code == 4
    cause = result.json["error"]["cause"]
    assert "App\\Jobs\\ExportLedger" in cause
    assert f"{export.host} pid {export.pid}" in cause
    assert not fleet.paused()
    assert (fleet.shop("host1") / "current/artisan").read_bytes() == artisan
    assert fleet.releases("host1") == ["1"]
    assert fleet.wait_for_jobs(fleet.push())[0].release == "1"
    assert fleet.finish(export).release == "1"
    fleet.assert_jobs_unharmed()


def test_a_let_finish_job_ends_on_the_old_release_which_is_kept_for_it(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, queues=("default", "exports"))
    export = fleet.start_held_job(queue="exports")
    keys = {"keep": 1, "queue": {"let_finish": ["exports"], "drain_timeout": 10}}

    assert fleet.deploy(**keys).exit_code == 0
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"
    assert fleet.deploy(**keys).exit_code == 0
    assert fleet.releases("host1") == ["1", "3"]

    fleet.commit(fleet.migration(1))
    keys["queue"]["drain_timeout"] = 1
    with_a_migration = fleet.deploy(**keys)
    assert with_a_migration.exit_code == 4
    assert "does not apply while a migration is pending" in with_a_migration.stderr

    later = fleet.push(queue="exports")
    assert fleet.finish(export).release == "1"
    assert fleet.wait_for_jobs(later)[0].release == "3"
    fleet.assert_jobs_unharmed()


def test_let_finish_does_not_cover_a_shared_workers_other_queues(make_fleet):
    fleet = make_fleet(hosts=1, queues=("default,exports",))
    fleet.start_held_job(queue="exports")
    fleet.start_held_job(queue="default")

    result = fleet.deploy(queue={"let_finish": ["exports"], "drain_timeout": 2})

    assert result.exit_code == 4


def test_jobs_that_only_the_new_release_has_never_meet_an_old_worker(make_fleet):
    fleet = make_fleet(worker_user="www-data")
    fleet.commit(apps.job("Newcomer"))

    def as_the_web_would():
        return "Newcomer" if "2" in map(fleet.current, fleet.hosts) else "Stamp"

    fleet.link("host2").rtt_ms = 200
    with fleet.producing(every=0.01, ms=20, job=as_the_web_would):
        assert fleet.deploy().exit_code == 0
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")


def test_a_queue_that_no_worker_serves_is_audited_under_any_prefix(make_fleet):
    fleet = make_fleet(hosts=1, env={"REDIS_PREFIX": "'a[b]*:'"})
    fleet.artisan("host1", "lab:push", "3", "--queue=forgotten")
    fleet.commit(delete=["app/Jobs/Stamp.php"])

    result = fleet.deploy()

    assert result.exit_code == 3
    assert [(it["count"], it["queues"]) for it in result.json["findings"]] == [
        (3, ["redis:forgotten"])
    ]


def test_a_hooks_flush_does_not_let_a_finishing_worker_stay_on_old_code(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    export = fleet.start_held_job()
    hooks = {"after_switch": ["php artisan cache:clear"]}
    assert fleet.deploy(hooks=hooks, queue={"let_finish": ["default"]}).exit_code == 0

    later = fleet.push()
    fleet.finish(export)

    assert fleet.wait_for_jobs(later)[0].release == "2"


def test_a_job_that_the_app_pops_from_another_queue_is_not_woken(make_fleet):
    elsewhere = "Illuminate\\Queue\\Worker::popUsing('default', fn ($pop) => $pop('tenant'));"
    fleet = make_fleet(hosts=1, workers=1, files=apps.booting_with(elsewhere))
    fleet.push(ms=6000, queue="tenant")
    wait_for(fleet.runs)

    assert fleet.deploy().exit_code == 0
    fleet.assert_jobs_unharmed()

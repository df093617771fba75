"""A reserved job may be running, though no worker is in sight."""

import re
import signal
import sys
from pathlib import Path

import pytest

from tests.lab import apps
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS
from tests.lab.databases import MYSQL
from tests.lab.fleet import DEPLOY_PATH

LISTED = {"hosts": ["host1"]}  # host2 works the same queues
WAITING = "which no worker in sight is running"
RENAMES = {"App\\Jobs\\Bill": "App\\Jobs\\Invoice"}


@pytest.fixture(params=["redis", "mariadb", MYSQL])
def fleet_on_each_store(request, make_fleet, database_fleet):
    if request.param == "redis":
        return make_fleet
    return lambda **options: database_fleet(request.param, **options)


def job_on_host2(fleet, **job):
    """Each worker that is offered one holds it, until host2's has one too."""
    taken = [
        fleet.start_held_job(**job)
        for _ in range(sum(map(len, map(fleet.worker_pids, fleet.hosts))))
    ]
    for run in taken:
        if run.host != "host2":
            fleet.finish(run)
    return next(run for run in taken if run.host == "host2")


def rename_bill(fleet):
    fleet.commit(apps.job("Invoice"), delete=["app/Jobs/Bill.php"])


def test_a_migration_waits_for_a_job_on_a_host_that_is_not_listed(fleet_on_each_store):
    fleet = fleet_on_each_store(workers=1)
    held = job_on_host2(fleet)
    fleet.commit(fleet.migration(1, ms=1500))
    invoke = Path(sys.executable).with_name("invoke")
    (fleet.dir / "tasks.py").write_text("from deploykit.cli.tasks import *\n")

    with fleet.producing(every=0.05, ms=5):
        deploy = fleet.launch(invoke, "deploy", "--playbook", fleet.playbook(**LISTED), "--json")
        deploy.wait_for_output(WAITING)
        assert fleet.runs("migrations") == []
        run = fleet.finish(held)
        result = deploy.wait()

    assert result.exit_code == 0, result
    assert [queue.partition(":")[2] for queue in result.json["unseen"]] == ["default"]
    assert run.end < fleet.runs("migrations")[0].start
    fleet.wait_for_jobs(fleet.queues.pushed)
    harm = fleet.harm(fleet.queues.pushed)
    assert [what for what, jobs in harm.items() if jobs] in ([], ["ran on the old release"])
    assert {it.host for it in harm["ran on the old release"].values()} <= {"host2"}
    fleet.settle()  # the restart signals have not made host2's Supervisor give its worker up


def test_a_queue_that_no_worker_in_sight_serves_is_waited_for_by_every_command(fleet_on_each_store):
    fleet = fleet_on_each_store(workers=(0, 1))
    assert fleet.deploy(**LISTED).exit_code == 0
    held = fleet.start_held_job()
    keys = LISTED | {"queue": {"drain_timeout": 0.5}}

    for command in (["deploy"], ["rollback"], ["restart"], ["guard", "--run", "true"]):
        result = fleet.start(*command, **keys).wait()

        assert result.exit_code == 4, result
        assert "App\\Jobs\\Stamp on " in result.json["error"]["cause"]
        assert not re.search(r"\b0 workers|no job is running", result.stderr)
    assert fleet.current("host1") == "2"
    fleet.finish(held)
    assert [run.id for run in fleet.runs()] == [held.id]


def test_a_dead_workers_job_delays_only_a_migration_until_it_is_declared_dead(fleet_on_each_store):
    fleet = fleet_on_each_store(hosts=1, workers=1)
    held = fleet.start_held_job()
    fleet.signal("host1", held.pid, signal.SIGKILL)
    fleet.settle()
    keys = {"queue": {"drain_timeout": 3}}

    ordinary = fleet.deploy(**keys)
    assert (ordinary.exit_code, ordinary.json["unseen"]) == (0, [])
    assert "1 job still reserved" in ordinary.stderr

    fleet.commit(fleet.migration(1))
    abandoned = fleet.deploy(**keys)
    assert (abandoned.exit_code, fleet.runs("migrations")) == (4, [])

    flag = abandoned.json["error"]["fix"].splitlines()[-1].split()
    assert fleet.deploy(*flag, **keys).exit_code == 0
    assert (len(fleet.runs("migrations")), fleet.reserved()) == (1, 1)


def test_no_migration_runs_beside_a_worker_that_cannot_be_held(database_fleet):
    fleet = database_fleet("sqlite", workers=1, files=SQLITE_FOR_SEVERAL_WRITERS)
    held = job_on_host2(fleet)
    fleet.commit(fleet.migration(1))

    with fleet.producing(every=0.05, ms=5):
        deploy = fleet.start(**LISTED)
        deploy.wait_for_output(WAITING)
        fleet.finish(held)
        result = deploy.wait()

    assert result.exit_code == 4, result
    assert "out of sight takes jobs from database:default" in result.json["error"]["cause"]
    assert fleet.runs("migrations") == []
    fleet.assert_jobs_unharmed()


def test_a_job_that_an_idle_unseen_worker_takes_during_a_migration_is_reported(make_fleet):
    fleet = make_fleet(workers=(0, 1), env={"CACHE_STORE": "file"})
    fleet.commit(fleet.migration(1))
    fleet.hold(1)
    deploy = fleet.start(**LISTED)
    deploy.wait_until(lambda: fleet.runs("migrations"))
    fleet.start_held_job()
    fleet.let_go(1)

    result = deploy.wait()

    assert result.exit_code == 6, result
    assert "At least 1 job left redis:default" in result.json["error"]["cause"]


def test_a_job_on_a_skipped_host_is_not_renamed_while_it_runs(make_fleet):
    fleet = make_fleet(workers=(0, 1), files=apps.job("Bill"))
    held = fleet.start_held_job(job="Bill")
    rename_bill(fleet)

    deploy = fleet.start("deploy", "--skip-host", "host2", renames=RENAMES)
    deploy.wait_for_output(WAITING)
    fleet.finish(held)

    assert deploy.wait().exit_code == 0
    assert (fleet.reserved(), fleet.pending(), len(fleet.runs())) == (0, 0, 1)


def test_jobs_are_not_renamed_under_a_worker_that_stays_on_the_old_code(make_fleet):
    fleet = make_fleet(workers=(0, 1), files=apps.job("Bill"))
    held = fleet.start_held_job(job="Bill")
    fleet.push(3, job="Bill")
    rename_bill(fleet)

    deploy = fleet.start(renames=RENAMES, **LISTED)
    deploy.wait_for_output(WAITING)
    fleet.finish(held)

    assert deploy.wait().exit_code == 4
    fleet.assert_jobs_unharmed()


def test_a_worker_inside_another_command_is_waited_for_and_comes_back_on_the_new_release(
    make_fleet,
):
    work = "Artisan::command('work', fn () => Artisan::call('queue:work', ['--sleep' => 0.2]));"
    fleet = make_fleet(
        hosts=1,
        workers=0,
        files={"routes/console.php": f"<?php {work}"},
        host_files={
            "etc/supervisor/conf.d/work.conf": f"[program:work]\nuser=deploy\nautorestart=true\n"
            f"command=php {DEPLOY_PATH}/current/artisan work\nstartsecs=0\n"
        },
    )
    held = fleet.start_held_job()
    fleet.commit(fleet.migration(1, ms=1500))

    with fleet.producing(every=0.1):
        deploy = fleet.start()
        deploy.wait_for_output(WAITING)
        fleet.finish(held)
        result = deploy.wait()

    assert result.exit_code == 0, result
    assert "`artisan work` on host1" in result.json["unseen"]
    fleet.assert_jobs_unharmed()


def test_workers_under_hidepid_are_waited_for_and_held(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, worker_user="www-data", hidepid=True)
    held = fleet.start_held_job()
    fleet.commit(fleet.migration(1, ms=1000))

    with fleet.producing(every=0.1):
        deploy = fleet.start()
        deploy.wait_for_output(WAITING)
        fleet.finish(held)
        result = deploy.wait()

    assert result.exit_code == 0, result
    assert not re.search(r"\b0 workers", result.stderr)
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")

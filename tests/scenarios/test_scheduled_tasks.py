"""No scheduled task runs during a migration, and none is lost to one."""

import time

from tests.lab import apps, versions
from tests.lab.support import wait_for


def test_a_task_waits_and_then_runs_once_as_of_its_minute_on_the_new_release(make_fleet):
    fleets = [make_fleet(hosts=1, workers=1, **it) for it in ({}, versions.on_laravel(10))]
    deploys = []
    for fleet in fleets:
        fleet.commit(fleet.migration(1) | apps.scheduling())
        deploys.append(fleet.start_held_migration())
    wait_for(lambda: time.time() % 60 < 50)
    due = int(time.time() // 60)
    for fleet in fleets:
        (fleet.shop("host1") / "shared/storage/due").write_text(f"{due % 60} * * * *")
    crons = [fleet.start_scheduler("host1") for fleet in fleets]

    wait_for(lambda: time.time() // 60 > due, 70)

    for fleet, deploy, cron in zip(fleets, deploys, crons, strict=True):
        assert fleet.runs() == []
        fleet.let_go(1)
        assert (deploy.wait().exit_code, cron.wait().exit_code) == (0, 0)
        assert [(run.id, run.release) for run in fleet.stamps()] == [(apps.TASK, "2")]
        saw = int((fleet.shop("host1") / "shared/storage/clock").read_text())
        assert saw // 60 > due, "the task itself must see the real time"


def test_a_migration_waits_for_a_task_and_an_ordinary_deploy_does_not(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.scheduling("* * * * *"))
    fleet.hold(apps.TASK)
    cron = fleet.start_scheduler("host1", until=fleet.runs)
    assert fleet.deploy().exit_code == 0

    fleet.commit(fleet.migration(1))
    deploy = fleet.start()
    deploy.wait_for_output("waiting for a scheduled task (host1 pid")
    fleet.let_go(apps.TASK)

    assert (deploy.wait().exit_code, cron.wait().exit_code) == (0, 0)
    fleet.assert_jobs_unharmed([apps.TASK])


def test_a_task_that_waited_is_not_taken_for_old_code(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.scheduling("* * * * *") | apps.job("Gone"))
    fleet.commit(fleet.migration(1), delete=["app/Jobs/Gone.php"])
    deploy = fleet.start_held_migration()
    fleet.hold(apps.TASK)
    fleet.start_scheduler("host1")
    fleet.let_go(1)

    result = deploy.wait()

    assert (result.exit_code, "old code" in result.stderr) == (0, False), result
    assert [(run.release, run.end) for run in wait_for(fleet.runs)] == [("2", None)]

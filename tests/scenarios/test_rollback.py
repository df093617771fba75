"""Going back, and getting out of trouble."""

import json
import signal
from functools import partial

import pytest

from tests.lab import apps
from tests.lab.support import wait_for


def test_a_rollback_under_load_goes_back_one_good_release_with_todays_settings(make_fleet):
    fleet = make_fleet()
    for _ in range(2):
        assert fleet.deploy(build=["php artisan config:cache"]).exit_code == 0
    for host in fleet.hosts:
        with (fleet.shop(host) / "shared/.env").open("a") as env:
            env.write("APP_URL=https://today.example\n")

    with fleet.producing():
        result = fleet.start("rollback").wait()

    assert (result.exit_code, result.json["release"]) == (0, "2")
    assert (
        "today.example" in (fleet.shop("host2") / "current/bootstrap/cache/config.php").read_text()
    )
    fleet.assert_all_on("2")
    fleet.assert_jobs_unharmed()

    assert fleet.deploy().json["release"] == "4"
    assert fleet.start("rollback").wait().json["release"] == "2"
    assert fleet.start("rollback", "--to", "3").wait().json["release"] == "3"


@pytest.mark.parametrize("store", ["redis", "sqlite"])
def test_now_waits_for_no_job_and_a_waiting_rollback_suggests_it(make_fleet, database_fleet, store):
    make = make_fleet if store == "redis" else partial(database_fleet, store)
    fleet = make(hosts=1, workers=2, worker_user="www-data")
    assert fleet.deploy().exit_code == 0
    held = fleet.start_held_job()

    waiting = fleet.start("rollback")
    waiting.wait_for_output("rollback --now")
    waiting.signal(signal.SIGINT)
    assert waiting.wait().exit_code == 4
    rehearsed = fleet.start("rollback", "--now", "--dry-run").wait()
    assert "wait only for jobs that cannot be left to finish" in rehearsed.json["plan"][0]
    result = fleet.start("rollback", "--now").wait()

    assert (result.exit_code, fleet.current("host1")) == (0, "1"), result
    later = fleet.push(4)
    assert {run.release for run in fleet.wait_for_jobs(later)} == {"1"}
    assert fleet.finish(held).release == "2"
    wait_for(lambda: held.pid not in fleet.worker_pids("host1"), what="the old worker's exit")
    fleet.assert_all_on("1")
    fleet.assert_jobs_unharmed()


def test_a_rollback_that_would_fail_the_new_releases_jobs_is_blocked(make_fleet):
    fleet = make_fleet(hosts=1)
    assert "no earlier release" in fleet.start("rollback").wait().stderr
    fleet.commit(apps.job("Newcomer"))
    assert fleet.deploy().exit_code == 0
    fleet.push(2, queue="later", job="Newcomer")

    assert fleet.start("rollback").wait().exit_code == 3
    assert fleet.start("rollback", "--now").wait().exit_code == 3
    assert (fleet.current("host1"), fleet.releases("host1")) == ("2", ["1", "2"])
    assert fleet.start("rollback", "--to", "../1").wait().exit_code == 2

    assert fleet.start("rollback", "--allow", "App\\Jobs\\Newcomer").wait().exit_code == 0
    record = records(fleet)[-1]
    assert (record["action"], record["outcome"]) == ("rollback", "success")
    assert [finding["class"] for finding in record["allowed"]] == ["App\\Jobs\\Newcomer"]


def test_deploy_and_rollback_work_when_the_live_release_cannot_boot(make_fleet):
    fleet = make_fleet(hosts=1)
    for task, release in (("deploy", "2"), ("deploy", "3"), ("rollback", "2")):
        if release == "2":
            (fleet.shop("host1") / "current/bootstrap/app.php").write_text("<?php broken(")
        with fleet.producing(every=0.05):
            result = fleet.start(task).wait()
        assert result.exit_code == 0, result
        fleet.assert_all_on(release)
    fleet.assert_jobs_unharmed()


def test_a_dead_host_is_skipped_on_the_record_and_recover_catches_it_up(make_fleet):
    fleet = make_fleet()
    fleet.power_off("host2")
    assert fleet.deploy().exit_code == 2
    assert fleet.deploy("--skip-host", "host9").exit_code == 1

    assert fleet.deploy("--skip-host", "host2").exit_code == 0
    assert records(fleet)[-1]["skipped"] == ["host2"]

    fleet.power_on("host2")
    fleet.commit({"later.txt": "not part of release 2"})
    plan = fleet.start("recover", "--dry-run").wait().json["plan"]
    assert "switch host2 from release 1" in plan
    assert fleet.current("host2") == "1"

    assert fleet.start("recover").wait().exit_code == 0
    fleet.assert_all_on("2")
    assert not (fleet.shop("host2") / "current/later.txt").exists()

    workers = fleet.worker_pids("host1")
    again = fleet.start("recover").wait()
    assert (again.exit_code, fleet.worker_pids("host1")) == (0, workers)
    assert "Nothing to do" in again.stderr


def test_a_host_lost_after_the_commit_is_named_and_recovered(make_fleet):
    fleet = make_fleet()
    fleet.hold("hook")
    deploy = fleet.start(hooks={"after_switch": [apps.waiting_hook("hook")]})
    deploy.wait_for_output("hook is waiting")
    fleet.power_off("host2")
    fleet.let_go("hook")

    result = deploy.wait()

    assert result.exit_code == 6
    assert "host2 is out of reach and may still run old code" in result.json["error"]["state"]
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"
    fleet.power_on("host2")
    assert fleet.start("recover").wait().exit_code == 0
    fleet.assert_all_on("2")
    assert "deploykit" not in (fleet.shop("host2") / "current/artisan").read_text()


def test_recover_does_not_trust_a_release_by_its_name(make_fleet):
    fleet = make_fleet(workers=1)
    fleet.hold("build")
    cut_short = fleet.start(build=[apps.waiting_hook("build")])
    cut_short.wait_for_output("host2 | build is waiting")
    fleet.power_off("host2")
    fleet.let_go("build")
    assert cut_short.wait().exit_code == 4
    commit = fleet.commit({"newer.txt": ""})
    assert fleet.deploy("--skip-host", "host2").json["release"] in fleet.releases("host2")
    fleet.power_on("host2")

    assert fleet.start("recover").wait().exit_code == 0

    revisions = {
        (fleet.shop(host) / "current/REVISION").read_text().strip() for host in fleet.hosts
    }
    assert revisions == {commit}


def test_of_two_deploys_at_once_one_wins_and_the_other_names_it(make_fleet):
    fleet = make_fleet(hosts=3, workers=1)
    fleet.hold("build")
    keys = {"build": [apps.waiting_hook("build")]}
    both = [fleet.start(**keys), fleet.start(**keys, hosts=fleet.hosts[::-1])]
    [loser] = wait_for(lambda: [deploy for deploy in both if not deploy.running])
    fleet.let_go("build")

    assert sorted(deploy.wait().exit_code for deploy in both) == [0, 5]
    [record] = records(fleet)
    assert f"by {record['who']}" in loser.output
    assert f"since {record['since']}" in loser.output


def test_each_deploy_leaves_a_record_on_every_host(make_fleet):
    fleet = make_fleet()
    commit = fleet.commit({"new.txt": ""})
    held = fleet.deploy().json["held"]
    fleet.deploy(build=["false"])

    for host in fleet.hosts:
        done, failed = records(fleet, host)
        assert (done["format"], done["ref"], done["commit"]) == (1, "main", commit)
        assert (done["release"], done["previous"], done["verdict"]) == ("2", "1", "commit")
        assert done["outcome"] == "success"
        assert round(done["held"], 2) == round(held, 2)
        assert failed["outcome"] == "refused"


def records(fleet, host="host1"):
    files = (fleet.shop(host) / ".deploykit/records").iterdir()
    lines = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    merged = [{key: value for line in one for key, value in line.items()} for one in lines]
    return sorted(merged, key=lambda record: record["at"])

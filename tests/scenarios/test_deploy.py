"""The main job, end to end: the real command against real workers."""

import signal
import sys
from pathlib import Path

import pytest

from tests.lab import wait_for
from tests.lab.deployer import DEPLOYKIT, Running
from tests.lab.fleet import PAUSE_KEY, Fleet
from tests.lab.watch import live_state, pause_events

CHECKOUT = Path(__file__).parents[2]


def deployed(fleet, *args, **keys):
    result = fleet.deploy(*args, **keys)
    assert result.exit_code == 0, result
    return result.json


def test_twenty_deploys_in_a_row_under_load_harm_no_job(make_fleet):
    fleet = make_fleet(hosts=2, workers=2)
    releases = ["1"]

    with fleet.producing(every=0.02, ms=20), pause_events(fleet) as pauses:
        for number in range(1, 21):
            commit = fleet.commit(fleet.migration(number, ms=50) if number % 5 == 0 else {})
            outcome = deployed(fleet)
            releases.append(outcome["release"])
            assert outcome["commit"] == commit
            for host in fleet.hosts:
                assert fleet.current(host) == releases[-1]
                assert fleet.worker_releases(host) == [releases[-1]] * 2
            assert not fleet.paused()
            fleet.wait_for_jobs(fleet.push())

    fleet.assert_jobs_unharmed()
    assert len(set(releases)) == 21
    assert {run.release for run in fleet.stamps()} == set(releases)
    assert [run.id for run in fleet.runs("migrations")] == [5, 10, 15, 20]
    assert pauses.count("del") >= 20


def test_a_rename_with_200_jobs_waiting_is_stopped_before_any_pause(make_fleet):
    fleet = make_fleet(workers=1, files={"app/Jobs/SendBill.php": Fleet.job_source("SendBill")})
    busy = [fleet.start_held_job() for _ in fleet.hosts]
    fleet.push(200, job="SendBill")
    renamed = {"app/Jobs/SendInvoice.php": fleet.job_source("SendInvoice")}
    fleet.commit(renamed, delete=["app/Jobs/SendBill.php"])
    before = live_state(fleet)

    with pause_events(fleet) as pauses:
        result = fleet.deploy()

    assert result.exit_code == 3, result
    assert result.json["verdict"] == "blocked"
    [finding] = [one for one in result.json["findings"] if one["severity"] == "breaks"]
    assert finding["class"] == "App\\Jobs\\SendBill"
    assert (finding["count"], finding["queues"]) == (200, ["redis:default"])
    for said in ("App\\Jobs\\SendBill", "redis:default", "200"):
        assert said in result.stderr
    assert pauses == []
    assert live_state(fleet) == before
    for job in busy:
        fleet.finish(job)
    fleet.assert_jobs_unharmed()


def test_an_operators_pause_of_one_queue_survives_a_deploy(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, queues=("mail,default",))
    fleet.artisan("host1", "queue:pause", "redis:mail")
    fleet.wait_for_jobs(fleet.push())  # so the worker has looked again since the pause
    mail = fleet.push(3, queue="mail")

    release = deployed(fleet)["release"]

    fleet.assert_jobs_unharmed(fleet.push(3))  # the worker prefers mail, and passed it over
    assert fleet.pending("mail") == 3
    fleet.artisan("host1", "queue:resume", "redis:mail")
    assert {run.release for run in fleet.wait_for_jobs(mail)} == {release}


@pytest.mark.parametrize("when", ["before the deploy", "during the drain"])
def test_an_operators_pause_of_all_queues_survives_a_deploy(make_fleet, when):
    fleet = make_fleet(hosts=1, workers=1)
    busy = fleet.start_held_job()
    waiting = fleet.push(3)
    if when == "during the drain":
        deploy = fleet.start()
        deploy.wait_until(fleet.paused, "the pause")
    fleet.artisan("host1", "queue:pause", "--all")
    operators = fleet.cache.get(PAUSE_KEY)
    fleet.finish(busy)

    result = deploy.wait() if when == "during the drain" else fleet.deploy()

    assert result.exit_code == 0, result
    assert "stay paused" in result.stderr
    assert (fleet.cache.get(PAUSE_KEY), fleet.cache.ttl(PAUSE_KEY)) == (operators, -1)
    fleet.assert_all_on(result.json["release"])
    assert fleet.pending() == 3
    fleet.artisan("host1", "queue:resume", "--all")
    assert {run.release for run in fleet.wait_for_jobs(waiting)} == {result.json["release"]}


def test_a_first_deploy_to_empty_hosts_gives_a_working_site(make_fleet):
    fleet = make_fleet(hosts=2, workers=1, empty=True, web=True)
    fleet.commit(fleet.migration(1))

    release = deployed(fleet, build=None)["release"]

    assert [run.id for run in fleet.runs("migrations")] == [1]
    for host, url in fleet.urls.items():
        assert fleet.run(host, "curl", "--fail", "--silent", url).stdout == release
    fleet.start_workers()
    fleet.assert_all_on(release)
    fleet.assert_jobs_unharmed(fleet.push(5))


@pytest.mark.parametrize("workers", [(0, 2), (0,)], ids=["beside a worker host", "alone"])
def test_a_host_with_no_workers_is_deployed_to(make_fleet, workers):
    fleet = make_fleet(hosts=len(workers), workers=workers)
    fleet.push(5)

    outcome = deployed(fleet)

    assert outcome["release"] != "1"
    assert tuple(host["workers"] for host in outcome["hosts"]) == workers
    fleet.assert_all_on(outcome["release"])
    assert not fleet.paused()
    if any(workers):
        fleet.assert_jobs_unharmed()
    else:
        assert fleet.pending() == 5


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_before_the_switch_leaves_the_old_release_serving(make_fleet, name):
    fleet = make_fleet(hosts=2, workers=1)
    reached = fleet.database.with_name("reached")  # a folder that the hosts can write to
    linger = [f"touch {reached}; sleep 300"]

    def interrupt(deploy, moment, exit_codes):
        deploy.wait_until(moment)
        deploy.signal(signal.Signals[name])
        result = deploy.wait(timeout=60)
        assert result.exit_code in exit_codes, result
        assert name in result.json["error"]["cause"]
        assert not fleet.paused()
        assert fleet.switches() == []
        assert {run.release for run in fleet.wait_for_jobs(fleet.push(2))} == {"1"}
        reached.unlink(missing_ok=True)

    # Each deploy also shows that the one before gave the lock back without waiting for its lease.
    patient = {"lease": 600}
    with fleet.producing(every=0.05, ms=10):
        interrupt(fleet.start(build=linger, queue=patient), reached.exists, (2, 4))
        busy = fleet.start_held_job()
        interrupt(fleet.start(queue=patient), fleet.paused, (4,))
        fleet.finish(busy)
        interrupt(fleet.start(hooks={"before_switch": linger}, queue=patient), reached.exists, (4,))

    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("1")
    for host in map(fleet.host, fleet.hosts):
        assert fleet.releases(host.name) == ["1"]
        wait_for(
            lambda host=host: all(one.argv[0] != "sleep" for one in host.processes().values()),
            what="the interrupted commands to be stopped",
        )


def test_dry_runs_and_help_change_nothing_that_is_live(make_fleet):
    page = {"resources/views/page.blade.php": "Hello"}
    fleet = make_fleet(hosts=1, workers=1, files=page)
    fleet.artisan("host1", "view:cache")
    fleet.push(3, queue="unserved")
    fleet.commit(fleet.migration(1))
    hook = ["touch storage/a-hook-ran"]
    hooks = dict.fromkeys(("before_pause", "before_switch", "on_success", "on_failure"), hook)
    deploy = ("deploy", "--playbook", fleet.playbook(build=None, hooks=hooks), "--json")
    invoke = (sys.executable, "-m", "invoke", "--search-root", CHECKOUT)
    before = live_state(fleet)

    with pause_events(fleet) as pauses:
        for argv in (
            (DEPLOYKIT, *deploy, "--dry-run"),
            (DEPLOYKIT, *deploy, "--dry"),
            (*invoke, "--dry", *deploy),
            (*invoke, *deploy, "--dry"),
        ):
            result = fleet.launch(*argv).wait()
            assert result.exit_code == 0, result
            assert (result.json["dry_run"], result.json["jobs"]) == (True, 3)
            assert any("migrat" in line.lower() for line in result.json["plan"])
            assert live_state(fleet) == before, argv
        for program in ((DEPLOYKIT,), invoke):
            result = fleet.launch(*program, *deploy, "--help").wait()
            assert (result.exit_code, "--dry-run" in result.stdout) == (0, True), result
            assert live_state(fleet) == before

    assert pauses == []


def test_the_demo_runs_to_its_end(root, tmp_path):
    result = Running([sys.executable, "-m", "invoke", "-r", CHECKOUT, "demo"], tmp_path).wait()

    assert result.exit_code == 0, result
    assert "App\\Jobs\\SendBill" in result.stderr
    assert "The hosts are gone" in result.stdout

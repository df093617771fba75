"""Once the migrations have succeeded, every host switches, whatever has happened meanwhile."""

import signal
import time

import pytest

from deploykit.cli.signals import ECHO_SECONDS
from tests.lab import apps
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS
from tests.lab.support import wait_for

SHORT_LEASE = {"queue": {"lease": 4}}


@pytest.fixture
def fleet(make_fleet):
    fleet = make_fleet(workers=1, files=apps.bills_table())
    fleet.commit(apps.renaming_release())
    return fleet


def assert_went_forward(fleet, bills):
    fleet.wait_until_left_alone()
    fleet.assert_all_on("2")
    fleet.assert_jobs_unharmed(bills)
    assert not any(map(fleet.holds, fleet.hosts))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda it: it.name)
def test_a_signal_is_answered_and_the_deploy_goes_on(fleet, number):
    deploy = fleet.start_held_migration()
    bills = fleet.push(20, job="Bill")

    deploy.signal(number)
    deploy.wait_for_output(f"{number.name} came too late to stop the migrations")
    fleet.let_go(1)

    assert deploy.wait().exit_code == 0
    assert_went_forward(fleet, bills)


def test_a_second_signal_leaves_the_hosts_to_finish(fleet):
    deploy = fleet.start_held_migration(**SHORT_LEASE)
    bills = fleet.push(20, job="Bill")
    deploy.signal(signal.SIGINT)
    deploy.wait_for_output("Interrupt again")
    time.sleep(ECHO_SECONDS)  # a signal that comes sooner is taken for a copy of the first

    deploy.signal(signal.SIGINT)
    result = deploy.wait()
    fleet.let_go(1)

    assert result.exit_code == 6, result
    assert "The hosts finish alone" in result.json["error"]["state"]
    assert_went_forward(fleet, bills)


def test_a_signal_during_the_hook_that_follows_them_does_not_turn_back(fleet):
    fleet.hold("hook")
    deploy = fleet.start(hooks={"before_switch": [apps.waiting_hook("hook")]})
    deploy.wait_for_output("hook is waiting")
    bills = fleet.push(20, job="Bill")

    deploy.signal(signal.SIGINT)
    result = deploy.wait()

    assert (result.exit_code, "host2 is on release 2" in result.stderr) == (6, True), result
    assert_went_forward(fleet, bills)


@pytest.mark.parametrize("host", ["host1", "host2"])
def test_a_host_whose_link_drops_switches_with_the_other(fleet, host):
    deploy = fleet.start_held_migration(**SHORT_LEASE)
    bills = fleet.push(20, job="Bill")

    fleet.link(host).cut()
    fleet.let_go(1)
    result = deploy.wait()

    assert (result.exit_code, host in result.json["error"]["cause"]) == (6, True), result
    assert_went_forward(fleet, bills)


@pytest.mark.parametrize("deployer", ["stays", "dies"])
def test_a_store_that_restarts_empty_has_no_say(fleet, deployer):
    fleet.push(7, queue="later")
    deploy = fleet.start_held_migration(**SHORT_LEASE)
    if deployer == "dies":
        deploy.kill()

    fleet.valkey.restart()
    fleet.let_go(1)
    result = deploy.wait()

    assert_went_forward(fleet, fleet.push(5, job="Bill"))
    if deployer == "stays":
        assert result.exit_code == 6, result
        assert "At least 7 jobs left redis:later" in result.json["error"]["cause"]


@pytest.mark.parametrize("deployer", ["stays", "dies"])
def test_a_full_store_takes_the_verdict(fleet, deployer):
    deploy = fleet.start_held_migration(**SHORT_LEASE)
    bills = fleet.push(20, job="Bill")
    fleet.redis.config_set("maxmemory", 1)
    if deployer == "dies":
        deploy.kill()

    fleet.let_go(1)

    assert_went_forward(fleet, bills)
    assert deploy.wait().exit_code == (0 if deployer == "stays" else -signal.SIGKILL)


def test_jobs_that_a_migration_deletes_unforeseen_are_counted(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    flush = "app('redis')->connection()->{'flush'.'db'}();"
    fleet.commit(fleet.migration(1, then=flush))
    fleet.push(12, queue="later")

    result = fleet.deploy()

    assert result.exit_code == 6, result
    assert "At least 12 jobs left redis:later" in result.json["error"]["cause"]


def test_a_host_that_reboots_starts_nothing_until_it_has_switched(database_fleet):
    files = SQLITE_FOR_SEVERAL_WRITERS | apps.bills_table() | apps.scheduling("* * * * *")
    fleet = database_fleet("sqlite", workers=1, files=files)
    fleet.commit(apps.renaming_release())
    deploy = fleet.start_held_migration(**SHORT_LEASE)
    bills = fleet.push(20, job="Bill")

    fleet.power_off("host2")
    fleet.power_on("host2")
    lease = fleet.shop("host2") / ".deploykit/gate"
    wait_for(lambda: lease.stat().st_mtime < time.time() - 1)
    cron = fleet.start_scheduler("host2")
    fleet.wait_until_held("host2", 1)
    assert fleet.runs() == []
    fleet.let_go(1)

    assert deploy.wait().exit_code == 6
    assert {run.host for run in fleet.wait_for_jobs(bills)} == {"host1"}
    assert fleet.start("recover").wait().exit_code == 0
    assert cron.wait().exit_code == 0
    assert_went_forward(fleet, [*bills, apps.TASK])

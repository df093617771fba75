"""The lab's own checks must be able to fail, or the scenarios prove nothing."""

import signal
import subprocess
import urllib.request

import pytest

from tests.lab import wait_for
from tests.lab.fleet import DEPLOY_PATH


def test_the_lab_notices_each_way_of_harming_a_job(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    fleet.assert_jobs_unharmed(fleet.push(3))

    doubled = fleet.push(ids=[7, 7])
    wait_for(lambda: len([run for run in fleet.stamps() if run.id == 7]) == 2)
    with pytest.raises(AssertionError, match="1 ran twice"):
        fleet.assert_jobs_unharmed(doubled)

    sleeper = fleet.push(ms=50_000)
    [run] = wait_for(lambda: [run for run in fleet.runs() if run.id in sleeper])
    wait_for(lambda: fleet.signal("host1", run.pid, signal.SIGCONT) or not fleet.reserved())
    with pytest.raises(AssertionError, match="1 were cut short"):
        fleet.assert_jobs_unharmed(sleeper)

    held = fleet.start_held_job()
    with pytest.raises(AssertionError, match="1 never finished"):
        fleet.assert_jobs_unharmed([held.id], timeout=0)
    fleet.commit(fleet.migration(1))
    fleet.stage("2")
    fleet.artisan("host1", "migrate", "--force", release="2")
    fleet.finish(held)
    with pytest.raises(AssertionError, match="1 ran during a migration"):
        fleet.assert_jobs_unharmed([held.id])

    fleet.run("host1", "ln", "-sfn", "releases/2", f"{DEPLOY_PATH}/current")
    assert fleet.worker_releases("host1") == ["1"]
    with pytest.raises(AssertionError, match="1 ran on the old release"):
        fleet.assert_jobs_unharmed(fleet.push())

    with pytest.raises(AssertionError, match="1 failed"):
        fleet.assert_jobs_unharmed(fleet.push(job="Missing"))


def test_a_host_is_up_only_once_supervisor_listens(make_fleet):
    fleet = make_fleet(hosts=1, empty=True)

    assert fleet.run("host1", "test", "-S", "/run/supervisor.sock", check=False).returncode == 0


def test_links_hosts_and_valkey_can_be_broken_and_mended(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, durable=True, password="open sesame", web=True)

    def reachable(patience=60):
        ssh = ["ssh", "-F", fleet.ssh_config, "-o", f"ConnectTimeout={patience}", "host1", "true"]
        return subprocess.run(ssh, capture_output=True).returncode == 0

    for breaking in (fleet.link("host1").silence, fleet.link("host1").cut):
        breaking()
        assert not reachable(patience=1)
        fleet.link("host1").restore()
        assert reachable()

    fleet.power_off("host1")
    assert not reachable()
    fleet.power_on("host1")
    assert reachable()
    with urllib.request.urlopen(fleet.urls["host1"]) as page:
        assert page.read() == b"1"

    fleet.artisan("host1", "lab:push", "5")
    fleet.valkey.restart()
    assert fleet.pending() == 5

"""Settings that differ between the running workers, the live release and the candidate."""

import json
import re

import pytest

from tests.lab.fleet import PAUSE_KEY, QUEUE_PREFIX, RESTART_KEY
from tests.lab.support import wait_for

CACHE_CONFIG = {"build": ["php artisan config:cache"]}


def edit_env(fleet, line, hosts=None):
    for host in hosts or fleet.hosts:
        with (fleet.shop(host) / "shared/.env").open("a") as env:
            env.write(f"{line}\n")


@pytest.mark.parametrize("cached", [True, False], ids=["cached config", "read at each boot"])
@pytest.mark.parametrize("line", ["APP_NAME=Store", "REDIS_DB=5"])
def test_a_change_that_strands_waiting_jobs_is_refused(make_fleet, line, cached):
    fleet = make_fleet(hosts=1)
    if cached:
        assert fleet.deploy(**CACHE_CONFIG).exit_code == 0
    fleet.push(3, queue="later")
    edit_env(fleet, line)
    workers = fleet.worker_pids("host1")

    result = fleet.deploy(**CACHE_CONFIG)

    assert result.exit_code == 2
    assert "stranded" in result.stderr
    assert fleet.worker_pids("host1") == workers


def test_the_queue_may_move_while_no_job_waits(make_fleet):
    fleet = make_fleet(hosts=1)
    assert fleet.deploy(**CACHE_CONFIG).exit_code == 0
    edit_env(fleet, "REDIS_PREFIX=moved-")

    assert fleet.deploy(**CACHE_CONFIG).exit_code == 0

    fleet.artisan("host1", "lab:push", "1")
    assert fleet.wait_for_jobs([1])[0].release == "3"


@pytest.mark.parametrize("cached", [True, False], ids=["cached config", "read at each boot"])
def test_workers_are_held_and_replaced_across_a_new_cache_prefix(make_fleet, cached):
    fleet = make_fleet()
    assert fleet.deploy(**CACHE_CONFIG if cached else {}).exit_code == 0
    edit_env(fleet, "CACHE_PREFIX=moved-")
    fleet.commit(fleet.migration(1, ms=500))

    with fleet.producing(backlog=30, ms=20):
        result = fleet.deploy(**CACHE_CONFIG, queue={"drain_timeout": 20})

    assert result.exit_code == 0
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on(result.json["release"])


@pytest.mark.parametrize("cached", [True, False], ids=["cached config", "read at each boot"])
def test_an_operators_pause_moves_with_the_cache(make_fleet, cached):
    fleet = make_fleet(hosts=1)
    assert fleet.deploy(**CACHE_CONFIG if cached else {}).exit_code == 0
    fleet.artisan("host1", "queue:pause", "--all")
    edit_env(fleet, "CACHE_PREFIX=moved-")

    assert fleet.deploy(**CACHE_CONFIG).exit_code == 0

    assert fleet.cache.get(PAUSE_KEY.replace("shop-cache-", "moved-")) == b"b:1;"


@pytest.mark.parametrize("line", ["CACHE_PREFIX=moved-", "REDIS_CACHE_DB=5"])
def test_a_pause_is_refused_where_the_record_does_not_name_the_cache(make_fleet, line):
    fleet = make_fleet(hosts=1, workers=1)
    assert fleet.deploy().exit_code == 0
    [record] = (fleet.shop("host1") / ".deploykit/records").iterdir()
    as_before, taken_out = re.subn(r',"cache":\{.*?\}', "", record.read_text())
    assert taken_out == 1
    record.write_text(as_before)
    fleet.artisan("host1", "queue:pause", "--all")
    edit_env(fleet, line)

    result = fleet.deploy()

    assert result.exit_code == 2
    assert PAUSE_KEY in result.stderr
    resumed = fleet.start("resume").wait()
    assert resumed.exit_code == 6 and "may obey a pause" in resumed.json["error"]["cause"]


def test_the_record_does_not_speak_for_a_worker_that_started_after_it(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    assert fleet.deploy().exit_code == 0
    fleet.artisan("host1", "queue:pause", "--all")
    [old] = fleet.worker_pids("host1")
    edit_env(fleet, "CACHE_PREFIX=between-")
    fleet.cache.set(RESTART_KEY, 1)
    wait_for(lambda: set(fleet.worker_pids("host1")) - {old}, what="a new worker")
    fleet.push(1)
    wait_for(lambda: not fleet.redis.llen(f"{QUEUE_PREFIX}default"), what="it to ignore the pause")
    edit_env(fleet, "CACHE_PREFIX=shop-cache-")

    paused = fleet.start("pause").wait()
    assert paused.exit_code == 6 and "may not hear" in paused.json["error"]["cause"]

    edit_env(fleet, "CACHE_PREFIX=moved-")
    result = fleet.deploy()
    assert result.exit_code == 2 and PAUSE_KEY in result.stderr  # and not carried over


def test_another_apps_queued_mail_is_not_taken_for_stranded_jobs(make_fleet):
    fleet = make_fleet(hosts=1)
    mail = {
        "displayName": "Blog\\Digest",
        "data": {"commandName": "Illuminate\\Mail\\SendQueuedMailable"},
    }
    fleet.redis.rpush("blog-queues:default", json.dumps(mail))
    edit_env(fleet, "APP_URL=https://shop.example")

    assert fleet.deploy().exit_code == 0


@pytest.mark.parametrize("cached", [True, False], ids=["cached config", "read at each boot"])
def test_hosts_that_do_not_share_their_queues_are_refused(make_fleet, cached):
    fleet = make_fleet(workers=(0, 1))
    if cached:
        assert fleet.deploy(**CACHE_CONFIG).exit_code == 0
    edit_env(fleet, "REDIS_DB=5", ["host2"])

    result = fleet.deploy()

    assert result.exit_code == 2
    assert ("no longer share" if cached else "do not share") in result.stderr


@pytest.mark.parametrize("build", [["true"], ["php artisan config:cache"]])
def test_a_password_that_breaks_dotenv_is_not_shown(make_fleet, build):
    fleet = make_fleet(hosts=1, workers=0)
    edit_env(fleet, "MAIL_PASSWORD=correct horse")

    result = fleet.deploy(build=build)

    assert result.exit_code == 2
    assert "Failed to parse dotenv file" in result.stderr
    assert "horse" not in result.stdout + result.stderr

"""Settings that differ between the running workers, the live release and the candidate."""

import json

import pytest

from tests.lab.fleet import PAUSE_KEY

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
    if cached:
        assert fleet.deploy(**CACHE_CONFIG).exit_code == 0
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
    if cached:
        assert fleet.deploy(**CACHE_CONFIG).exit_code == 0
    fleet.artisan("host1", "queue:pause", "--all")
    edit_env(fleet, "CACHE_PREFIX=moved-")

    assert fleet.deploy(**CACHE_CONFIG).exit_code == 0

    assert fleet.cache.get(PAUSE_KEY.replace("shop-cache-", "moved-")) == b"b:1;"


def test_a_pause_under_a_prefix_that_cannot_be_placed_is_refused(make_fleet):
    fleet = make_fleet(hosts=1, worker_user="www-data")
    fleet.artisan("host1", "queue:pause", "--all")
    edit_env(fleet, "CACHE_PREFIX=moved-")

    result = fleet.deploy()

    assert result.exit_code == 2
    assert PAUSE_KEY in result.stderr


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

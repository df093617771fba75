"""The queues stay held for the whole window and no longer, and other people's pauses stay."""

import signal

import pytest

from tests.lab import apps
from tests.lab.fleet import CACHE_PREFIX, PAUSE_KEY, RESTART_KEY
from tests.lab.support import wait_for

ONE_QUEUE_PAUSE = f"{CACHE_PREFIX}illuminate:queue:paused:redis:default"


def test_clearing_the_cache_lets_no_job_into_a_migration(make_fleet):
    fleet = make_fleet()
    fleet.commit(fleet.migration(1))
    fleet.hold(1)
    with fleet.producing():
        deploy = fleet.start(hooks={"before_migrate": ["php artisan optimize:clear"]})
        deploy.wait_until(lambda: fleet.runs("migrations"))
        fleet.artisan("host1", "cache:clear")
        deploy.wait_until(fleet.paused, "the pause to be set again")
        fleet.let_go(1)
        assert deploy.wait().exit_code == 0
    fleet.assert_jobs_unharmed()


def test_clearing_the_cache_does_not_cancel_the_restart(make_fleet):
    fleet = make_fleet(hosts=1, worker_user="www-data")
    held = fleet.start_held_job()
    deploy = fleet.start(queue={"drain_timeout": 8})
    deploy.wait_until(lambda: fleet.cache.exists(RESTART_KEY))

    fleet.signal("host1", held.pid, signal.SIGSTOP)
    fleet.cache.flushdb()
    fleet.let_go(held.id)
    fleet.signal("host1", held.pid, signal.SIGCONT)

    assert deploy.wait().exit_code == 0
    fleet.assert_all_on("2")


@pytest.mark.parametrize(
    "keys",
    [
        {"build": ["php artisan optimize:clear"]},
        {"hooks": {"after_switch": ["sh tidy.sh"]}},
        {"build": None},
    ],
    ids=["build command", "script of a hook", "composer script"],
)
def test_a_flush_of_a_cache_that_shares_the_queues_database_is_refused(make_fleet, keys):
    fleet = make_fleet(hosts=1, env={"REDIS_CACHE_DB": 0})
    composer = '{"scripts": {"post-install-cmd": "@tidy", "tidy": ["@php artisan cache:clear"]}}'
    files = {"composer.json": composer} if "build" in keys else {}
    fleet.commit({"tidy.sh": "php artisan cache:clear\n"} | files)
    fleet.push(5, queue="later")

    result = fleet.deploy(**keys)

    assert result.exit_code == 2
    assert "deletes every waiting job" in result.stderr
    assert fleet.pending("later") == 5


@pytest.mark.parametrize(
    "options",
    [
        {"env": {"CACHE_STORE": "file"}},
        {"env": {"CACHE_STORE": "array"}},
        {"files": apps.booting_with("Queue::withoutInterruptionPolling();")},
        {
            "files": apps.booting_with(
                "Illuminate\\Queue\\Worker::popUsing('default', fn ($pop, $queue) => $pop($queue));"
            )
        },
    ],
    ids=["file cache", "array cache", "no polling", "own pop"],
)
def test_workers_that_the_pause_does_not_reach_are_held_all_the_same(make_fleet, options):
    fleet = make_fleet(**options)
    fleet.commit(fleet.migration(1, ms=1000))
    with fleet.producing(every=0.05, ms=5):
        assert fleet.deploy(queue={"drain_timeout": 20}).exit_code == 0
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")


def test_workers_that_can_be_neither_told_nor_signalled_are_refused(make_fleet):
    fleet = make_fleet(hosts=1, env={"CACHE_STORE": "array"}, worker_user="www-data")
    workers = fleet.worker_pids("host1")

    result = fleet.deploy()

    assert result.exit_code == 2
    assert "does not hear `queue:restart`" in result.stderr
    assert fleet.worker_pids("host1") == workers


@pytest.mark.parametrize(
    ("pause", "key"), [("--all", PAUSE_KEY), ("redis:default", ONE_QUEUE_PAUSE)]
)
def test_an_operators_pause_that_a_hook_flushes_is_put_back(make_fleet, pause, key):
    fleet = make_fleet(hosts=1)
    fleet.artisan("host1", "queue:pause", pause)
    fleet.push(3)

    again_and_again = "for n in $(seq 8); do php artisan cache:clear; done"
    hooks = {"after_switch": [again_and_again]}

    result = fleet.deploy(hooks=hooks)

    assert result.exit_code == 0
    assert "stay paused" in result.stderr
    assert (fleet.cache.get(key), fleet.cache.ttl(key)) == (b"b:1;", -1)
    assert fleet.pending() == 3


def test_a_pause_that_its_operator_ends_during_a_deploy_stays_ended(make_fleet):
    fleet = make_fleet(hosts=1)
    fleet.artisan("host1", "queue:pause", "--all")
    fleet.hold("hook")
    deploy = fleet.start(hooks={"before_switch": [apps.waiting_hook("hook")]})
    deploy.wait_for_output("hook is waiting")
    fleet.artisan("host1", "queue:resume", "--all")
    fleet.let_go("hook")

    assert deploy.wait().exit_code == 0
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"


def test_the_hold_is_renewed_and_lapses_when_deployer_and_agent_both_die(make_fleet):
    fleet = make_fleet(hosts=1)
    fleet.hold("hook")
    deploy = fleet.start(hooks={"before_switch": [apps.waiting_hook("hook")]}, queue={"lease": 6})
    deploy.wait_for_output("hook is waiting")
    job = fleet.push()
    expiry = fleet.cache.pexpiretime(PAUSE_KEY)
    deploy.wait_until(lambda: fleet.cache.pexpiretime(PAUSE_KEY) > expiry, "a renewal")
    assert 0 < fleet.cache.ttl(PAUSE_KEY) <= 6

    for pid, process in fleet.host("host1").processes().items():
        if process.argv[-1].endswith("deploykit agent"):
            fleet.signal("host1", pid, signal.SIGKILL)
    deploy.kill()

    assert fleet.wait_for_jobs(job, timeout=20)[0].release == "1"
    assert fleet.deploy().exit_code == 0
    assert "deploykit" not in (fleet.shop("host1") / "current/artisan").read_text()


def test_laravels_pause_and_resume_events_fire_once(make_fleet):
    log = "fn ($it) => file_put_contents(storage_path('events'), get_class($it).' ', FILE_APPEND)"
    events = "Illuminate\\Queue\\Events\\QueuesPaused", "Illuminate\\Queue\\Events\\QueuesResumed"
    fleet = make_fleet(files=apps.booting_with(f"Event::listen({list(events)!r}, {log});"))

    assert fleet.deploy().exit_code == 0

    logs = [fleet.shop(host) / "shared/storage/events" for host in fleet.hosts]
    assert sorted("".join(log.read_text() for log in logs if log.exists()).split()) == [*events]


def test_a_deployer_that_wakes_after_losing_its_lease_changes_nothing(make_fleet):
    fleet = make_fleet()
    fleet.hold("hook")
    hooks = {"before_switch": [apps.waiting_hook("hook")]}
    sleeper = fleet.start(hooks=hooks, queue={"lease": 6})
    sleeper.wait_for_output("hook is waiting")
    sleeper.signal(signal.SIGSTOP)
    assert fleet.wait_for_jobs(fleet.push())[0].release == "1"
    fleet.let_go("hook")
    wait_for(lambda: fleet.deploy().exit_code == 0, what="the lock")
    switches = fleet.switches()

    sleeper.signal(signal.SIGCONT)

    assert sleeper.wait().exit_code == 4
    assert fleet.switches() == switches
    assert not fleet.paused()
    fleet.assert_all_on(switches[-1].new)


def cache_files(fleet):
    folder = fleet.shop("host1") / "shared/storage/framework/cache/data"
    return [file.read_text() for file in folder.glob("*/*/*")]


def slow_flush(first):
    """The watcher looks between its two halves. The pause is `b:1`, and the canary `i:1`."""
    remove = "grep -rl '{}' storage/framework/cache/data/ | xargs -r dirname | xargs -r rm -r"
    rest = "i:1" if first == "b:1" else "b:1"
    return f"{remove.format(first)}; sleep 1.2; {remove.format(rest)}"


@pytest.mark.parametrize("flush", ["php artisan cache:clear", slow_flush("b:1"), slow_flush("i:1")])
def test_a_pause_that_the_very_last_hook_flushes_is_put_back(make_fleet, flush):
    fleet = make_fleet(hosts=1, workers=0, env={"CACHE_STORE": "file"})
    fleet.artisan("host1", "queue:pause", "--all")

    assert fleet.deploy(hooks={"on_success": [flush]}).exit_code == 0

    assert "9999999999b:1;" in cache_files(fleet)


def test_a_resume_soon_after_a_flush_of_a_file_cache_stands(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, env={"CACHE_STORE": "file"})
    fleet.artisan("host1", "queue:pause", "--all")
    paused = "grep -qr b:1 storage/framework/cache/data/"
    flush = f"php artisan cache:clear; until {paused}; do sleep 0.02; done"

    result = fleet.deploy(hooks={"on_success": [flush, "php artisan queue:resume --all"]})

    assert result.exit_code == 0, result
    assert "9999999999b:1;" not in cache_files(fleet)


def test_a_signal_while_connecting_changes_nothing(make_fleet):
    fleet = make_fleet(hosts=1, host_files={"etc/profile.d/slow.sh": apps.waiting_hook("login")})
    fleet.hold("login")
    deploy = fleet.start()
    deploy.wait_for_output("lock")

    deploy.signal(signal.SIGINT)
    fleet.let_go("login")

    assert deploy.wait().exit_code == 4


def test_no_way_in_lets_a_hook_flush_the_queues(make_fleet):
    fleet = make_fleet(hosts=1, env={"REDIS_CACHE_DB": 0})
    assert fleet.deploy().exit_code == 0
    fleet.push(5, queue="later")
    flush = ["php /var/www/shop/releases/1/artisan optimize:clear"]

    assert fleet.start("rollback", hooks={"after_switch": flush}).wait().exit_code == 2
    assert fleet.deploy("--ref", "nowhere", hooks={"on_failure": flush}).exit_code == 2
    (fleet.shop("host1") / "current/bootstrap/app.php").write_text("<?php broken(")
    assert fleet.deploy(build=["php artisan optimize:clear"]).exit_code == 2

    assert fleet.pending("later") == 5


def test_a_dry_runs_build_flushes_no_real_cache(make_fleet):
    fleet = make_fleet(hosts=1, workers=0)
    fleet.artisan("host1", "queue:pause", "--all")

    build = ["php artisan config:cache", "php artisan optimize:clear"]
    assert fleet.deploy("--dry-run", build=build).exit_code == 0

    assert fleet.paused()

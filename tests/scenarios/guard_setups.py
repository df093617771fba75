"""`guard` and `restart` on more set-ups than CI has time for. Run this file by its name."""

import os
import re
import shlex
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.lab import apps, horizon
from tests.lab.dep import dep
from tests.lab.deployer import DEPLOYKIT
from tests.lab.scripts import Stop, agents, everywhere, link, migrate, on
from tests.lab.support import APP, DEPLOY_PATH, read, wait_for, write
from tests.scenarios.test_env_restart import FILES, colour_of_next_job
from tests.scenarios.test_fleets import lend_python
from tests.scenarios.test_guard import assert_no_gate_in, guard, release_of_next_job, stage
from tests.scenarios.test_in_place import git, start, version, version_of_next_job
from tests.scenarios.test_takeover import RECIPE

RELATIVE = {"command": "php artisan queue:work --sleep=0.2", "directory": f"{DEPLOY_PATH}/current"}
CACHE_CONFIG = "php current/artisan config:cache"


def guard_under_load(fleet, *more):
    new = stage(fleet, fleet.migration(1, 500))
    script = [migrate(fleet, new), everywhere(fleet, " && ".join([link(new), *more]))]
    with fleet.producing(every=0.2, ms=100):
        wait_for(fleet.stamps)
        result = guard(fleet, "--run", " && ".join(script)).wait()
    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert release_of_next_job(fleet) == new


def edit_env(fleet, **values):
    for host in fleet.hosts:
        with (fleet.shop(host) / "shared/.env").open("a") as env:
            env.writelines(f"{name}={value}\n" for name, value in values.items())


@pytest.mark.parametrize("user", ["deploy", "www-data"])
def test_workers_that_start_by_a_relative_path_survive_the_pruning(make_fleet, user):
    fleet = make_fleet(hosts=1, worker_user=user, program=RELATIVE)
    guard_under_load(fleet, "rm -rf releases/1")


@pytest.mark.parametrize("engine", ["sqlite", "pgsql"])
def test_a_database_queue_and_cache_are_guarded(database_fleet, engine):
    fleet = database_fleet(engine, hosts=2 if engine == "pgsql" else 1, workers=1)
    guard_under_load(fleet, "php current/artisan optimize:clear")


def test_a_release_that_is_a_copy_of_the_last_keeps_no_gate(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    copy = "mkdir releases/2 && cp -a releases/1/* releases/1/.env releases/2"

    result = guard(fleet, "--run", on(fleet, "host1", f"{copy} && {link(2)}")).wait()

    assert result.exit_code == 0, result
    assert read(fleet.shop("host1") / "current/artisan") == read(APP / "artisan")
    assert_no_gate_in(fleet.shop("host1") / "current")


def test_a_migration_puts_off_the_lapse_on_every_host(make_fleet):
    fleet = make_fleet(workers=1)
    new = stage(fleet, fleet.migration(1, 9000))

    with fleet.producing(every=0.1):
        assert guard(fleet, "--begin", "--for", "5s").wait().exit_code == 0
        fleet.launch("sh", "-c", f"{migrate(fleet, new)} && {everywhere(fleet, link(new))}").wait()
        ended = guard(fleet, "--end").wait()

    assert ended.exit_code == 0, ended
    fleet.assert_jobs_unharmed()


def test_a_signal_reaches_the_command_and_its_migration_ends_first(make_fleet):
    fleet = make_fleet(workers=1)
    new = stage(fleet, fleet.migration(1, 4000))

    with fleet.producing(every=0.1):
        running = guard(fleet, "--run", f"exec {migrate(fleet, new)}")
        running.wait_until(lambda: fleet.runs("migrations"))
        running.process.send_signal(signal.SIGTERM)
        result = running.wait()

    assert result.exit_code == 4, result
    assert fleet.runs("migrations")[0].end
    fleet.assert_jobs_unharmed()


def test_a_job_that_outlasts_the_drain_keeps_the_command_from_running(make_fleet):
    fleet = make_fleet(hosts=1)
    held = fleet.start_held_job()

    result = fleet.start("guard", "--run", "touch ran", queue={"drain_timeout": 1}).wait()

    assert result.exit_code == 4, result
    assert not (fleet.dir / "ran").exists() and not fleet.paused()
    assert fleet.finish(held).release == release_of_next_job(fleet) == "1"


def test_a_lost_host_is_named_and_follows_the_switch_by_itself(make_fleet):
    fleet = make_fleet(workers=1)
    new, stop = stage(fleet), Stop(fleet)

    running = guard(fleet, "--run", f"{stop}; {on(fleet, 'host1', link(new))}")
    stop.reached(running)
    fleet.link("host2").cut()
    stop.go_on()
    result = running.wait()
    fleet.run("host2", "sh", "-c", f"cd {DEPLOY_PATH} && {link(new)}")

    assert result.exit_code == 6 and "host2 is out of reach" in result.stderr, result
    wait_for(lambda: fleet.worker_releases("host2") == [new])


@pytest.mark.parametrize("form", ["run", "begin"])
def test_a_release_that_does_not_boot_needs_a_person(make_fleet, form):
    fleet = make_fleet(hosts=1, workers=1)
    switch = on(fleet, "host1", link(stage(fleet, apps.booting_with("throw new Error('no');"))))

    if form == "begin":
        assert guard(fleet, "--begin").wait().exit_code == 0
        fleet.launch("sh", "-c", switch).wait()
    result = guard(fleet, *(["--run", switch] if form == "run" else ["--end"])).wait()

    assert result.exit_code == 6, result
    assert not fleet.paused()


def test_what_would_lose_jobs_is_refused_before_the_command(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, env={"REDIS_CACHE_DB": 0})
    write(fleet.dir / "deploy.sh", "touch ran\nssh web php artisan optimize:clear\n")
    flushing = guard(fleet, "--run", "sh deploy.sh").wait()
    fleet.artisan("host1", "config:cache")
    fleet.push(queue="later")
    edit_env(fleet, REDIS_PREFIX="other-")
    moving = guard(fleet, "--run", "touch ran").wait()

    assert flushing.exit_code == 2 and "deletes every waiting job" in flushing.stderr, flushing
    assert moving.exit_code == 2 and "stranded" in moving.stderr, moving
    assert not (fleet.dir / "ran").exists()


def test_jobs_that_the_old_code_queues_during_the_command_are_parked(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.job("Old"))
    fleet.commit(delete=["app/Jobs/Old.php"])
    new, stop = stage(fleet), Stop(fleet)

    running = guard(fleet, "--ref", "main", "--run", f"{stop}; {everywhere(fleet, link(new))}")
    stop.reached(running)
    fleet.push(3, job="Old")
    stop.go_on()
    result = running.wait()

    assert result.exit_code == 0, result
    assert [parked["count"] for parked in result.json["parked"]] == [3]
    assert release_of_next_job(fleet) == new and not fleet.failed_jobs()


@pytest.mark.parametrize("by", ["guard", "restart"])
def test_a_pause_moves_with_the_cache_prefix(make_fleet, by):
    fleet = make_fleet(hosts=1, workers=1)
    fleet.artisan("host1", "config:cache")
    fleet.artisan("host1", "queue:restart")
    fleet.artisan("host1", "queue:pause", "redis:default")
    edit_env(fleet, CACHE_PREFIX="moved-")

    run = ["--run", on(fleet, "host1", CACHE_CONFIG)] if by == "guard" else []
    result = fleet.start(by, *run).wait()

    assert result.exit_code == 0, result
    assert fleet.cache.keys("*moved-illuminate:queue:paused:redis:default")


def test_restart_follows_a_redis_password_that_has_changed(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, password="old-secret")
    fleet.artisan("host1", "config:cache")
    fleet.redis.config_set("requirepass", "new-secret")
    edit_env(fleet, REDIS_PASSWORD="new-secret")

    result = fleet.start("restart").wait()

    assert result.exit_code == 0, result
    assert "new-secret" in read(fleet.shop("host1") / "current/bootstrap/cache/config.php")
    assert "new-secret" not in str(result)


def test_forges_script_guards_itself_on_the_server(make_fleet):
    fleet = start(make_fleet)
    fleet.commit(version("v2") | fleet.migration(1, 300))
    playbook = fleet.playbook(hosts=["local"], ssh_config=None)
    words = shlex.join(map(str, [*lend_python(fleet, "host1"), "guard", "--playbook", playbook]))
    script = f"""cd {DEPLOY_PATH}; guard() {{ {words} "$@"; }}
        guard --begin --for 5m; trap 'guard --end' EXIT
        git -c safe.directory='*' pull -q; php artisan migrate --force"""

    with fleet.producing(every=0.05, ms=20):
        ran = fleet.run("host1", "sh", "-ec", script)

    assert "2 workers on release in-place" in ran.stdout, ran
    fleet.assert_jobs_unharmed()
    assert version_of_next_job(fleet) == "v2"
    assert git(fleet.shop("host1"), "status", "--porcelain") == ""
    wait_for(lambda: not agents(fleet))


@pytest.mark.needs_copy(horizon.VARIABLE)
@pytest.mark.parametrize("more", [[], ["php current/artisan horizon:terminate"]])
def test_horizon_is_replaced(make_fleet, more):
    fleet = make_fleet(hosts=1, **horizon.with_horizon({"main": {}}))
    horizon.settle(fleet)
    guard_under_load(fleet, *more)
    assert horizon.releases(fleet) == {"2"}

    new = stage(fleet)
    assert guard(fleet, "--begin").wait().exit_code == 0
    fleet.launch("sh", "-c", everywhere(fleet, link(new))).wait()
    assert (ended := guard(fleet, "--end").wait()).exit_code == 0, ended
    assert horizon.releases(fleet) == {new}

    late = stage(fleet)
    assert guard(fleet, "--begin", "--for", "1s").wait().exit_code == 0
    assert release_of_next_job(fleet) == new
    fleet.launch("sh", "-c", everywhere(fleet, link(late))).wait()
    wait_for(lambda: horizon.running(fleet, "host1") and horizon.releases(fleet) == {late})


@pytest.mark.needs_copy(horizon.VARIABLE)
def test_restart_replaces_horizon(make_fleet):
    options = horizon.with_horizon({"main": {}})
    options["files"] |= FILES
    fleet = make_fleet(hosts=1, **options)
    horizon.settle(fleet)
    fleet.artisan("host1", "config:cache")
    edit_env(fleet, COLOUR="blue")
    [master] = horizon.running(fleet, "host1", "horizon")

    result = fleet.start("restart").wait()

    assert result.exit_code == 0, result
    assert colour_of_next_job(fleet) == "blue"
    assert master.pid not in fleet.host("host1").processes()


@pytest.mark.needs_copy("DEPLOYKIT_LAB_DEPLOYER")
def test_deployer_is_guarded_from_outside_and_from_its_recipe(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, empty=True)
    fleet.commit({f"storage/{part}/.gitignore": "" for part in ("framework/views", "app/public")})
    recipe, program = (
        fleet.dir / "deploy.php",
        Path(os.environ["DEPLOYKIT_LAB_DEPLOYER"], "bin/dep"),
    )
    plain = RECIPE % (fleet.repo, DEPLOY_PATH, fleet.ssh_config) + "set('keep_releases', 1);\n"
    write(recipe, plain)
    assert (first := dep(fleet, program, recipe, "deploy")).exit_code == 0, first
    fleet.start_workers()
    manual = read(Path(__file__).parents[2] / "docs/guard.md")
    # Deployer sees the lab's /usr, where this Python may not be.
    ours = f"nsenter -m -t {os.getpid()} {DEPLOYKIT} guard --playbook {fleet.playbook()}"
    hooks = re.search(r"```php\n(.*?)```", manual, re.DOTALL)[1].replace("deploykit guard", ours)

    def launch_guarded(*argv, env):
        command = shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *argv])
        return guard(fleet, "--ref", "main", "--run", command)

    with fleet.producing(every=0.1, ms=20):
        fleet.commit(fleet.migration(1, 500))
        guarded = SimpleNamespace(root=fleet.root, launch=launch_guarded)
        outside = dep(guarded, program, recipe, "deploy")
        assert outside.exit_code == 0 and outside.json["release"] == "2", outside
        assert release_of_next_job(fleet) == "2"

        fleet.commit(fleet.migration(2, 500))
        write(recipe, plain + hooks)
        assert (inside := dep(fleet, program, recipe, "deploy")).exit_code == 0, inside

    assert len(fleet.runs("migrations")) == 2
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("3")

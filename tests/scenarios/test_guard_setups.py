"""`guard` and `restart` on other set-ups: another user's workers, a database, Horizon, Deployer."""

import os
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.lab import apps, horizon
from tests.lab.dep import dep
from tests.lab.deployer import DEPLOYKIT
from tests.lab.fleet import Fleet
from tests.lab.scripts import Stop, everywhere, link, migrate, on
from tests.lab.support import APP, DEPLOY_PATH, read, wait_for, write
from tests.scenarios.test_doctor import add_to_env
from tests.scenarios.test_env_restart import FILES, colour_of_next_job
from tests.scenarios.test_guard import assert_no_gate_in, guard, release_of_next_job, stage
from tests.scenarios.test_takeover import RECIPE

RELATIVE = {"command": "php artisan queue:work --sleep=0.2", "directory": f"{DEPLOY_PATH}/current"}


@pytest.fixture(scope="module")
def shared_fleet(root):
    """Another user's worker, started by a relative path. The cache is in the queue's database."""
    worker = {"workers": 1, "worker_user": "www-data", "program": RELATIVE}
    with Fleet(root, hosts=1, files=apps.job("Old"), env={"REDIS_CACHE_DB": 0}, **worker) as fleet:
        yield fleet


def test_a_script_may_copy_the_live_release_and_then_remove_it(fleet):
    old = fleet.current("host1")
    new = str(max(map(int, fleet.releases("host1"))) + 1)
    copy = f"mkdir releases/{new} && cp -a releases/{old}/* releases/{old}/.env releases/{new}"

    with fleet.producing(every=0.2, ms=100):
        script = on(fleet, "host1", f"{copy} && {link(new)} && rm -rf releases/{old}")
        result = guard(fleet, "--run", script).wait()

    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert release_of_next_job(fleet) == new
    assert read(fleet.shop("host1") / "current/artisan") == read(APP / "artisan")
    assert_no_gate_in(fleet.shop("host1") / "current")


def test_a_script_is_not_run_if_it_would_lose_jobs_or_one_is_still_running(fleet):
    write(fleet.dir / "deploy.sh", "touch ran\nphp artisan optimize:clear\n")
    held = fleet.start_held_job()

    flushing = guard(fleet, "--run", "sh deploy.sh").wait()
    early = fleet.start("guard", "--run", "touch ran", queue={"drain_timeout": 1}).wait()

    assert fleet.finish(held).release == release_of_next_job(fleet)
    assert flushing.exit_code == 2 and "deletes every waiting job" in flushing.stderr, flushing
    assert early.exit_code == 4, early
    assert not (fleet.dir / "ran").exists()


def test_a_signal_ends_the_script_but_no_job_runs_before_its_migration_has_ended(fleet):
    old, new = fleet.current("host1"), stage(fleet, fleet.migration(1, 2000))
    write(fleet.dir / "deploy.sh", f"{migrate(fleet, new)}; {on(fleet, 'host1', link(new))}")

    with fleet.producing(every=0.1):
        running = guard(fleet, "--run", "sh deploy.sh")
        running.wait_until(lambda: fleet.runs("migrations"))
        running.process.terminate()
        result = running.wait()

    assert result.exit_code == 4, result
    assert fleet.runs("migrations")[0].end
    fleet.assert_jobs_unharmed()
    assert fleet.current("host1") == old


def test_jobs_that_the_old_code_queues_during_the_command_are_parked(fleet):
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


def test_a_database_queue_is_held_and_the_end_says_what_still_stops_it(database_fleet):
    fleet = database_fleet("sqlite", hosts=1, workers=1)
    new, name = stage(fleet), 'it\'s "build" $(1)'
    fleet.artisan("host1", "queue:pause", "database:default")

    assert (
        begun := guard(fleet, "--begin", "--for", "2m", "--name", name).wait()
    ).exit_code == 0, begun
    waiting, second = fleet.push(), guard(fleet, "--begin").wait()
    script = f"php current/artisan cache:clear && php current/artisan down && {link(new)}"
    assert fleet.launch("sh", "-c", on(fleet, "host1", script)).wait().exit_code == 0
    ended = guard(fleet, "--end", "--name", name).wait()

    assert second.exit_code == 5 and "guard --end" in second.json["error"]["fix"], second
    assert ended.exit_code == 0, ended
    assert "stay paused" in ended.stderr and "maintenance mode" in ended.stderr
    assert not fleet.runs()
    fleet.artisan("host1", "up")
    fleet.artisan("host1", "queue:resume", "database:default")
    assert fleet.wait_for_jobs(waiting)[0].release == new


@pytest.mark.needs_copy(horizon.VARIABLE)
@pytest.mark.parametrize("more", [[], ["php current/artisan horizon:terminate"]])
def test_horizon_is_replaced(make_fleet, more):
    fleet = make_fleet(hosts=1, **horizon.with_horizon({"main": {}}))
    horizon.settle(fleet)
    new = stage(fleet, fleet.migration(1, 500))
    script = f"{migrate(fleet, new)} && {everywhere(fleet, ' && '.join([link(new), *more]))}"
    with fleet.producing(every=0.2, ms=100):
        wait_for(fleet.stamps)
        assert (ran := guard(fleet, "--run", script).wait()).exit_code == 0, ran
    fleet.assert_jobs_unharmed()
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
    add_to_env(fleet, "host1", COLOUR="blue")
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

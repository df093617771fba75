"""`guard` holds the queues around someone else's script, and lets them go however that ends."""

import os
import signal

import pytest

from tests.lab import apps
from tests.lab.fleet import Fleet
from tests.lab.scripts import Stop, agents, everywhere, link, migrate, on
from tests.lab.support import read, wait_for
from tests.scenarios.test_in_place import git, start, version, version_of_next_job

QUEUE = {"lease": 9}


@pytest.fixture(scope="module")
def shared_fleet(root):
    with Fleet(root, hosts=2, workers=1, supervisorctl=True) as fleet:
        yield fleet


def stage(fleet, files=None):
    name = str(max(map(int, fleet.releases("host1"))) + 1)
    fleet.commit(files or {"version": name})
    fleet.stage(name)
    return name


def guard(fleet, *args):
    return fleet.start("guard", *args, queue=QUEUE)


def release_of_next_job(fleet):
    return fleet.wait_for_jobs(fleet.push())[0].release


def assert_no_gate_in(folder):
    assert "deploykit" not in read(folder / "artisan")
    assert not list(folder.glob(".artisan*"))


def test_no_job_runs_on_old_code_or_in_a_migration_whatever_the_script_does(fleet):
    old, new = fleet.current("host1"), stage(fleet, fleet.migration(1, 500))
    (fleet.shop("host1") / ".dep").mkdir()
    (fleet.shop("host1") / ".dep").chmod(0o777)
    fleet.artisan("host1", "queue:pause", "redis:reports")
    script = [
        on(fleet, "host1", "(set -C; echo me > .dep/deploy.lock) && rm -r .dep"),
        on(fleet, "host1", f"{link(new)} && supervisorctl restart all"),
        on(fleet, "host1", "php current/artisan optimize:clear"),
        migrate(fleet, new),
        on(fleet, "host2", f"{link(new)} && php current/artisan queue:restart"),
        everywhere(fleet, f"rm -rf releases/{old}"),
    ]

    with fleet.producing(every=0.05, ms=20):
        wait_for(fleet.stamps)
        result = guard(fleet, "--run", " && ".join(script)).wait()

    assert result.exit_code == 0, result
    assert (result.json["release"], result.json.get("verdict")) == (new, None)
    assert [host["workers"] for host in result.json["hosts"]] == [1, 1]
    assert "redis:reports" in result.stderr and fleet.cache.keys("*paused:redis:reports")
    fleet.assert_jobs_unharmed()
    assert {run.release for run in fleet.runs()} == {old, new}
    assert len(fleet.runs("migrations")) == 1
    assert_no_gate_in(fleet.shop("host1") / "current")
    wait_for(lambda: not agents(fleet), what="the agents to end")


def test_the_queues_flow_again_when_the_script_fails_or_is_killed(fleet):
    old, new, stop = fleet.current("host1"), stage(fleet), Stop(fleet)

    running = guard(fleet, "--run", f"echo building; {stop}")
    os.kill(stop.reached(running), signal.SIGKILL)
    killed = running.wait()

    assert killed.exit_code == 4, killed
    assert "signal 9" in killed.stderr and killed.json["error"]["output"] == "building"
    assert not fleet.paused() and release_of_next_job(fleet) == old

    half = guard(fleet, "--run", f"{on(fleet, 'host1', link(new))}; exit 3").wait()

    assert half.exit_code == 6, half
    state = half.json["error"]["state"]
    assert f"host1 is on release {new} " in state and f"host2 is on release {old} " in state
    assert [fleet.worker_releases(host) for host in fleet.hosts] == [[new], [old]]
    assert not fleet.paused()
    assert guard(fleet, "--run", on(fleet, "host2", link(new))).wait().exit_code == 0


def test_a_script_that_outlives_deploykit_leaves_no_worker_on_old_code(fleet):
    soon, late = stage(fleet), stage(fleet)
    first, second = Stop(fleet), Stop(fleet)
    switches = [everywhere(fleet, link(name)) for name in (soon, late)]

    with fleet.producing(every=0.05, ms=20):
        running = guard(fleet, "--run", f"{first}; echo on; {switches[0]}; {second}; {switches[1]}")
        first.reached(running)
        running.process.kill()
        first.go_on()
        second.reached()
    fleet.assert_jobs_unharmed()  # which needs the queues to flow, though the script still runs
    assert release_of_next_job(fleet) == soon

    second.go_on()
    wait_for(lambda: all(fleet.worker_releases(host) == [late] for host in fleet.hosts))
    assert release_of_next_job(fleet) == late


def test_a_ref_is_audited_first_and_a_blocked_script_never_runs(fleet):
    fleet.git("checkout", "-qb", "renamed")
    fleet.commit(apps.job("Renamed"), delete=["app/Jobs/Stamp.php"])
    fleet.git("checkout", "-q", "main")
    fleet.push(3, queue="later")

    result = guard(fleet, "--ref", "renamed", "--run", "touch ran").wait()
    fleet.redis.delete(*fleet.redis.keys("*queues:later*"))

    assert result.exit_code == 3, result
    assert result.json["findings"][0]["class"] == "App\\Jobs\\Stamp"
    assert not (fleet.dir / "ran").exists()


def test_begin_and_end_bracket_the_migration_and_the_switch(fleet):
    new = stage(fleet, fleet.migration(2, 300))

    with fleet.producing(every=0.05, ms=20):
        begun = guard(fleet, "--begin", "--for", "2m", "--name", "a", "--ref", "main").wait()
        assert begun.exit_code == 0, begun
        assert fleet.paused() and begun.json["verdict"] == "safe"
        assert guard(fleet, "--end").wait().exit_code == 5
        assert fleet.deploy().exit_code == 5
        script = f"{migrate(fleet, new)} && {everywhere(fleet, link(new))}"
        assert fleet.launch("sh", "-c", script).wait().exit_code == 0
        ended = guard(fleet, "--end", "--name", "a").wait()

    assert ended.exit_code == 0, ended
    assert ended.json["release"] == new and ended.json["held"] > 0.3
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on(new)
    wait_for(lambda: not agents(fleet), what="the agents to end")
    assert not list(fleet.shop("host1").glob(".deploykit/scratch/*"))


def test_a_begin_that_is_not_ended_lapses_and_a_late_end_says_so(fleet):
    old, new = fleet.current("host1"), stage(fleet)

    assert (begun := guard(fleet, "--begin", "--for", "1s").wait()).exit_code == 0, begun
    assert release_of_next_job(fleet) == old

    assert fleet.launch("sh", "-c", everywhere(fleet, link(new))).wait().exit_code == 0
    wait_for(lambda: all(fleet.worker_releases(host) == [new] for host in fleet.hosts))
    late = guard(fleet, "--end").wait()

    assert late.exit_code == 6 and "had lapsed" in late.json["error"]["cause"], late
    assert release_of_next_job(fleet) == new
    assert guard(fleet, "--end").wait().exit_code == 2


def test_git_can_pull_and_reset_a_checkout_whose_artisan_changes(make_fleet):
    fleet = start(make_fleet, supervisorctl=True, env={"CACHE_STORE": "file"})  # the gate alone
    shop = fleet.shop("host1")
    fleet.commit(version("v2") | fleet.migration(1, 500))
    wrapped = "until grep -q 'deploykit gate' artisan; do sleep 0.02; done"
    update = [
        "git -c safe.directory='*' pull -q --rebase",
        f"{wrapped} && git clean -qfd",
        "supervisorctl restart all && php artisan migrate --force",
        "git reset -q --hard",
    ]

    with fleet.producing(every=0.05, ms=20):
        wait_for(fleet.stamps)
        result = guard(fleet, "--run", on(fleet, "host1", " && ".join(update))).wait()

    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    [migration] = fleet.runs("migrations")
    changed = (shop / "app/Stamps.php").stat().st_mtime
    for run in fleet.runs():
        assert run.end < changed if run.release == "v1" else run.start > migration.end
    assert version_of_next_job(fleet) == "v2"
    assert git(shop, "status", "--porcelain") == "" and "// v2" in read(shop / "artisan")

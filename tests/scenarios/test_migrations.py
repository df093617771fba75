"""Migrations run once, with no job running."""

import tomllib
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from tests.lab import apps
from tests.lab.support import DEPLOY_PATH, wait_for


def test_a_failed_migration_abandons_the_deploy_and_says_which_were_applied(make_fleet):
    fleet = make_fleet()
    fleet.commit(fleet.migration(1) | fleet.migration(2, then="throw new Exception('no room');"))
    with fleet.producing():
        result = fleet.deploy()

    assert result.exit_code == 4
    error = result.json["error"]
    assert error["state"].endswith("applied and not undone: 2000_01_01_000001_step_1.")
    assert "no room" in error["output"]
    assert [run.id for run in fleet.runs("migrations")] == [1, 2]
    fleet.assert_all_on("1")
    fleet.assert_jobs_unharmed()


def test_a_migration_outlives_its_deployer_and_keeps_the_queues_held(make_fleet):
    fleet = make_fleet()
    fleet.commit(fleet.migration(1, ms=9000))
    after = {"after_switch": [f"touch {apps.STORAGE}/reloaded"]}
    with fleet.producing():
        deploy = fleet.start(queue={"lease": 6}, hooks=after)
        deploy.wait_until(lambda: fleet.runs("migrations"))
        deploy.kill()
        wait_for(lambda: {fleet.current(host) for host in fleet.hosts} == {"2"})
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")
    assert all((fleet.shop(host) / "shared/storage/reloaded").exists() for host in fleet.hosts)


def test_custom_commands_run_unless_their_paths_are_unchanged(make_fleet):
    fleet = make_fleet(files={"tenants/one.sql": ""})
    log = fleet.shop("host1") / "shared/storage/tenants"
    run = [f"echo ran >> {apps.STORAGE}/tenants"]

    assert fleet.deploy(migrate={"run": run, "paths": ["tenants"]}).exit_code == 0
    assert not log.exists()
    fleet.commit({"tenants/two.sql": ""})
    assert fleet.deploy(migrate={"run": run, "paths": ["tenants"]}).exit_code == 0
    assert fleet.deploy(migrate=run).exit_code == 0

    assert log.read_text() == "ran\nran\n"
    assert not (fleet.shop("host2") / "shared/storage/tenants").exists()


def test_migrations_can_run_before_the_pause_or_not_at_all(make_fleet):
    fleet = make_fleet(hosts=1)
    fleet.commit(fleet.migration(1))
    assert fleet.deploy(migrate=False).exit_code == 0
    assert fleet.runs("migrations") == []

    fleet.hold(1)
    deploy = fleet.start(migrate={"when": "before_pause"})
    deploy.wait_until(lambda: fleet.runs("migrations"))
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"
    fleet.let_go(1)
    assert deploy.wait().exit_code == 0


def test_a_sqlite_database_that_would_be_lost_with_its_release_is_refused(make_fleet):
    """With one host, a first deploy would share it: see test_first_deploy.py."""
    fleet = make_fleet(workers=0, empty=True, env={"DB_DATABASE": "database/database.sqlite"})

    for task in ((), ("--dry-run",)):
        result = fleet.deploy(*task)
        assert result.exit_code == 2
        assert "database/database.sqlite, inside the release folder" in result.stderr
    for task in (("--dry-run",), ()):
        assert (
            fleet.deploy(*task, hosts=["host1"], shared=["database/database.sqlite"]).exit_code == 0
        )

    with (fleet.shop("host2") / "shared/.env").open("a") as env:
        env.write(f"DB_DATABASE={DEPLOY_PATH}/current/database/shop.sqlite\n")
    assert "database/shop.sqlite, inside the release folder" in fleet.deploy(hosts=["host2"]).stderr


def test_a_harmed_job_that_is_queued_during_the_migration_is_parked(make_fleet):
    fleet = make_fleet(hosts=1, files=apps.job("Retired"))
    fleet.commit(fleet.migration(1), delete=["app/Jobs/Retired.php"])
    fleet.hold(1)
    deploy = fleet.start()
    deploy.wait_until(lambda: fleet.runs("migrations"))
    fleet.push(job="Retired")
    fleet.let_go(1)

    result = deploy.wait()

    assert result.exit_code == 0, result
    assert "last moment" in result.stderr
    assert [(it["class"], it["count"]) for it in result.json["parked"]] == [
        ("App\\Jobs\\Retired", 1)
    ]
    assert (fleet.pending(), fleet.failed_jobs()) == (0, [])
    assert [it["class"] for it in result.json["findings"] if it["count"]] == ["App\\Jobs\\Retired"]
    fleet.assert_all_on("2")


def test_the_manuals_hooks_put_the_site_in_maintenance_mode_for_the_migration(make_fleet):
    manual = (Path(__file__).parents[2] / "docs/migrations.md").read_text()
    keys = tomllib.loads(manual.split("```toml")[1].split("```")[0])
    fleet = make_fleet(hosts=1, workers=1, web=True)
    fleet.commit(fleet.migration(1))

    deploy = fleet.start_held_migration(**keys, health_url=fleet.urls["host1"])
    with pytest.raises(HTTPError, match="503"):
        urlopen(fleet.urls["host1"])
    fleet.let_go(1)

    assert deploy.wait().exit_code == 0
    fleet.assert_jobs_unharmed(fleet.push())

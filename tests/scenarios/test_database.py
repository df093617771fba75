"""Deploys with Laravel's defaults: the queue and the cache in the database."""

import pytest

from tests.lab import apps, proof, wait_for
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, insert
from tests.lab.databases import EACH_ENGINE, ENGINES, MYSQL
from tests.lab.jobs import payload

LOCKS = {
    "sqlite": ("BEGIN EXCLUSIVE", "COMMIT"),
    "mariadb": ("LOCK TABLES jobs WRITE, cache WRITE", "UNLOCK TABLES"),
    "mysql": ("LOCK TABLES jobs WRITE, cache WRITE", "UNLOCK TABLES"),
    "pgsql": ("LOCK TABLE jobs, cache", "SELECT 1"),  # until the migration's transaction ends
}


def files_for(engine):
    return SQLITE_FOR_SEVERAL_WRITERS if engine == "sqlite" else {}


def jobs_in(table):
    connection = f"'driver' => 'database', 'table' => '{table}', 'retry_after' => 90"
    return {"config/queue.php": f"<?php return ['connections' => ['database' => [{connection}]]];"}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_deploy_under_load_harms_no_job_and_a_rename_is_blocked(database_fleet, engine):
    fleet = database_fleet(engine, files=files_for(engine), workers=1)
    insert(fleet.sql, [payload("Stamp", 1)], "other", reserved_at=1, attempts=1)  # a dead worker's

    proof.prove(fleet)

    assert fleet.records() == []


@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_a_locking_migration_that_outlives_its_deployer_ends_on_one_release(database_fleet, engine):
    fleet = database_fleet(engine, files=files_for(engine), workers=1)
    lock, unlock = (f"DB::unprepared('{statement}');" for statement in LOCKS[engine])
    # The lock outlasts the leader's claim, and the next migration gives the other host its chance.
    locking = f"{lock} App\\Stamps::work(2, 6000, 'migrations'); {unlock}"
    fleet.commit(fleet.migration(1, then=locking) | fleet.migration(3, ms=1500))
    with fleet.producing(every=0.1):
        deploy = fleet.start(queue={"lease": 10})
        deploy.wait_until(lambda: len(fleet.runs("migrations")) == 2)
        deploy.kill()
        wait_for(lambda: {fleet.current(host) for host in fleet.hosts} == {"2"})

    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")
    wait_for(lambda: not fleet.records(), what="the hosts to remove the record")


def test_a_new_app_is_deployed_twice_with_nothing_configured(database_fleet):
    """At first there is not even the file. Later the worker would sleep for ten minutes."""
    env = {"DB_DATABASE": f"{apps.STORAGE}/database.sqlite"}
    fleet = database_fleet("sqlite", hosts=1, workers=1, empty=True, env=env, work="--sleep=600")
    refused = fleet.deploy(migrate=False)
    assert refused.exit_code == 2
    assert "make:cache-table" in refused.stderr

    first = fleet.deploy()
    assert first.exit_code == 0, first
    fleet.start_workers()
    fleet.wait_until_asleep()
    fleet.artisan("host1", "lab:push", "3")
    second = fleet.deploy(queue={"drain_timeout": 30})

    assert second.exit_code == 0, second
    assert second.json["jobs"] == 3
    assert {run.release for run in fleet.wait_for_jobs([1, 2, 3])} == {second.json["release"]}


@pytest.mark.parametrize("engine", ["mariadb", MYSQL])
def test_a_sleeping_job_is_waited_for_and_an_operators_pause_survives(database_fleet, engine):
    signalled = "pcntl_signal(SIGTERM, fn () => throw new Exception('signalled'));"
    timed = "Artisan::command('lab:pause-mail', fn () => Queue::pauseFor('database', 'mail', 900));"
    files = apps.job("Wary", signalled) | {"routes/console.php": f"<?php {timed}"}
    fleet = database_fleet(engine, hosts=1, workers=1, files=files)
    held = fleet.start_held_job(job="Wary")
    fleet.artisan("host1", "queue:pause", "--all")
    fleet.artisan("host1", "lab:pause-mail")
    pause = "SELECT `key`, value, expiration < unix_timestamp() + 999 FROM cache"
    pause += " WHERE `key` LIKE '%:paused%' ORDER BY 1"
    before = fleet.sql(pause)

    deploy = fleet.start(hooks={"after_switch": ["php artisan cache:clear"]})
    deploy.wait_for_output("waiting for App\\Jobs\\Wary on database:default")
    fleet.finish(held)

    assert deploy.wait().exit_code == 0
    assert "All queues stay paused" in deploy.wait().stderr
    assert len(before) == 2
    assert fleet.sql(pause) == before
    fleet.assert_jobs_unharmed()


def test_a_change_of_table_neither_strands_jobs_nor_skips_those_in_the_new_one(database_fleet):
    fleet = database_fleet("sqlite", hosts=1, workers=0)
    fleet.sql("CREATE TABLE tasks AS SELECT * FROM jobs")
    fleet.push(2)
    fleet.commit(jobs_in("tasks"))

    stranding = fleet.deploy()
    assert stranding.exit_code == 2
    assert "2 waiting jobs would be stranded" in stranding.stderr

    fleet.sql("DELETE FROM jobs")
    insert(fleet.sql, [payload("Gone", 1)], table="tasks", id=1)
    assert fleet.deploy().json["jobs"] == 1


def test_an_edit_of_env_that_would_strand_the_running_workers_jobs_is_refused(database_fleet):
    fleet = database_fleet("sqlite", hosts=1, workers=1)
    fleet.push(queue="later")
    env = fleet.shop("host1") / "shared/.env"
    before = env.read_text()
    for edit, place in [
        ("DB_DATABASE=/var/www/shop/shared/new.sqlite", "the table jobs of /srv/"),
        ("QUEUE_CONNECTION=redis", "the queue connection 'database'"),
    ]:
        env.write_text(f"{before}{edit}\n")
        result = fleet.deploy()
        assert result.exit_code == 2, result
        assert f"Jobs would be stranded in {place}" in result.stderr


@pytest.mark.parametrize("first", [False, True])
def test_hosts_that_do_not_share_the_database_are_noticed(database_fleet, first):
    fleet = database_fleet("sqlite", workers=0, empty=first)
    own = fleet.shop("host2") / "shared/own.sqlite"
    fleet.sql(f"VACUUM INTO '{own}'")
    with (fleet.shop("host2") / "shared/.env").open("a") as env:
        env.write("DB_DATABASE=/var/www/shop/shared/own.sqlite\n")

    result = fleet.deploy()

    assert result.exit_code == (4 if first else 2), result
    assert "host2 and host1 do not share the queue connection 'database'" in result.stderr
    assert {fleet.current(host) for host in fleet.hosts} == {None if first else "1"}
    assert fleet.records() == []


def test_a_cache_table_that_is_missing_holds_no_pause(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, env={"CACHE_STORE": "database"})

    assert "could not be read" not in fleet.deploy().stderr

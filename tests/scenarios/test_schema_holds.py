"""Where the old release stays or returns, the statements that ran decide about its workers."""

import shlex

import pytest

from tests.lab import apps, versions
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS
from tests.lab.databases import MYSQL
from tests.lab.fleet import Fleet

THROW = "throw new Exception('no luck');"
ADD = "Schema::table('bills', fn ($t) => $t->integer('tax')->nullable());"
FAILS_SECOND = apps.renaming_release() | Fleet.migration(2, then=THROW)
SICK = {"routes/web.php": "<?php Route::get('/', fn () => abort(500));"}


def assert_held(fleet, result):
    assert result.exit_code == 6, result
    assert "renames bills.amount" in result.json["error"]["cause"]
    for host in fleet.hosts:
        fleet.wait_until_held(host, 1)


def undo_and_resume(fleet, fix):
    """Types the commands that the message gives."""
    undo, resume = fix.splitlines()[-2:]
    assert resume == "deploykit resume"
    fleet.run("host1", *shlex.split(undo))
    assert fleet.start("resume").wait().exit_code == 0


@pytest.mark.parametrize("cache", ["redis", "database", "file"])
@pytest.mark.parametrize("laravel", [10, 13])
def test_a_hold_lasts_and_shows_and_ends_by_resume_or_by_a_deploy(make_fleet, laravel, cache):
    cache_table = """Schema::create('cache', function ($t) {
        $t->string('key')->primary(); $t->text('value'); $t->integer('expiration'); });"""
    files = apps.bills_table(then=cache_table)
    options = versions.on_laravel(10, files) if laravel == 10 else {"files": files}
    fleet = make_fleet(hosts=1, workers=1, env={"CACHE_STORE": cache}, **options)
    fleet.commit(FAILS_SECOND)

    result = fleet.deploy()
    bills = fleet.push(5, job="Bill")
    assert_held(fleet, result)
    fleet.artisan("host1", "cache:clear")
    fleet.power_off("host1")
    fleet.power_on("host1")
    fleet.wait_until_held("host1", 1)
    [hold] = fleet.start("status").wait().json["holds"]
    assert (hold["reason"], "renames bills.amount" in hold["cause"]) == ("schema", True)
    assert fleet.runs() == []

    undo_and_resume(fleet, hold["fix"])
    assert {run.release for run in fleet.wait_for_jobs(bills)} == {"1"}

    assert_held(fleet, fleet.deploy())
    bills = fleet.push(5, job="Bill")
    fleet.commit(fleet.migration(2))
    mended = fleet.deploy()
    assert mended.exit_code == 0, mended
    assert {run.release for run in fleet.wait_for_jobs(bills)} == {mended.json["release"]}
    assert (fleet.holds("host1"), fleet.failed_jobs()) == ([], [])


@pytest.fixture
def held(make_fleet):
    """One migration has renamed a column, and the next has failed."""
    fleet = make_fleet(hosts=1, workers=1, files=apps.bills_table())
    fleet.commit(FAILS_SECOND)
    assert_held(fleet, fleet.deploy())
    return fleet


def lines_of(fleet, command):
    shown = fleet.deploykit(command, "--playbook", fleet.playbook()).stdout
    return [" ".join(line.split()) for line in shown.splitlines()]


def test_status_and_doctor_give_each_way_out_a_line_of_its_own(held):
    for command in ("status", "doctor"):
        assert {"deploykit deploy", "deploykit resume"} <= set(lines_of(held, command))


def test_history_does_not_call_a_failed_migration_migrated(held):
    held.commit(held.migration(2))
    assert held.deploy().exit_code == 0

    assert [it for it in lines_of(held, "history") if "_step_" in it] == [
        "migrated 2000_01_01_000002_step_2",
        "migrated 2000_01_01_000001_step_1",
        "tried 2000_01_01_000002_step_2",
    ]


def test_a_rollback_names_once_a_migration_that_was_undone_and_run_again(held):
    undo_and_resume(held, held.start("status").wait().json["holds"][0]["fix"])
    held.commit(held.migration(2))
    assert held.deploy().exit_code == 0

    cause = held.start("rollback").wait().json["error"]["cause"]

    assert cause.startswith("A migration of release 3 renames bills.amount. A rollback does not")


@pytest.mark.parametrize(
    ("engine", "keeps_half"),
    [("mariadb", True), pytest.param("mysql", True, marks=MYSQL.marks), ("pgsql", False)],
)
def test_half_a_migration_counts_where_the_database_keeps_it(database_fleet, engine, keeps_half):
    fleet = database_fleet(engine, hosts=1, workers=1, files=apps.bills_table())
    fleet.commit(apps.renaming_release(then=THROW))

    result = fleet.deploy()

    if keeps_half:
        assert_held(fleet, result)
        assert "step_1 stopped half-way" in result.json["error"]["fix"]
        assert "migrate:rollback" not in result.json["error"]["fix"]  # it would undo an earlier one
        assert fleet.start("recover").wait().exit_code == 6
    else:
        assert result.exit_code == 4, result
        fleet.assert_jobs_unharmed(fleet.push(3, job="Bill"))


def test_a_hooks_veto_holds_the_workers_unless_the_migrations_only_added(make_fleet):
    fleet = make_fleet(workers=1, files=apps.bills_table())
    veto = {"hooks": {"before_switch": ["false"]}}
    fleet.commit(fleet.migration(5, then=ADD))

    added = fleet.deploy(**veto)
    assert added.exit_code == 4, added
    assert "releases/2/artisan migrate:rollback --force --step=1" in added.json["error"]["fix"]
    assert fleet.releases("host1") == ["1", "2"]
    fleet.assert_jobs_unharmed(fleet.push(3, job="Bill"))

    fleet.commit(apps.renaming_release(6))
    assert_held(fleet, fleet.deploy(**veto))

    older = fleet.deploy("--ref", fleet.git("rev-parse", "HEAD~").decode().strip())
    assert (older.exit_code, "still applied" in older.json["error"]["cause"]) == (2, True), older
    assert all(map(fleet.holds, fleet.hosts))


def test_a_command_of_the_playbooks_own_that_fails_leaves_a_hold(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)

    result = fleet.deploy(migrate=["false"])

    assert result.exit_code == 6, result
    assert "cannot be seen" in result.json["error"]["cause"]
    fleet.wait_until_held("host1", 1)
    assert fleet.deploy(migrate=["true"]).exit_code == 0
    fleet.assert_jobs_unharmed(fleet.push())


@pytest.mark.parametrize("first", [ADD, apps.rename_column()], ids=["adds", "renames"])
def test_hosts_that_are_left_alone_judge_a_failed_migration_too(make_fleet, first):
    fleet = make_fleet(workers=1, files=apps.bills_table())
    back = apps.rename_column("total", "amount")
    fleet.commit(fleet.migration(1, then=first, down=back) | fleet.migration(2, then=THROW))
    deploy = fleet.start_held_migration(queue={"lease": 4})
    bills = fleet.push(10, job="Bill")

    deploy.kill()
    fleet.let_go(1)
    fleet.wait_until_left_alone()

    if first != ADD:
        assert (fleet.runs(), all(map(fleet.holds, fleet.hosts))) == ([], True)
        recovered = fleet.start("recover").wait()
        assert_held(fleet, recovered)
        undo_and_resume(fleet, recovered.json["error"]["fix"])
    fleet.assert_jobs_unharmed(bills)
    fleet.assert_all_on("1")


def test_the_others_stay_held_when_the_host_that_migrates_loses_power(database_fleet):
    files = SQLITE_FOR_SEVERAL_WRITERS | apps.bills_table()
    fleet = database_fleet("sqlite", workers=1, files=files)
    fleet.commit(apps.renaming_release() | fleet.migration(2))
    deploy = fleet.start_held_migration(2, queue={"lease": 4})
    bills = fleet.push(10, job="Bill")

    fleet.power_off("host1")
    result = deploy.wait()
    fleet.let_go(2)
    fleet.power_on("host1")

    assert result.exit_code == 6, result
    assert_held(fleet, fleet.start("recover").wait())
    assert fleet.deploy().exit_code == 0
    fleet.assert_jobs_unharmed(bills)


def test_an_automatic_rollback_holds_the_workers_unless_the_migrations_only_added(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.bills_table(), web=True, web_user="deploy")
    health = {"health_url": fleet.urls["host1"] + "/"}
    fleet.commit(SICK | fleet.migration(5, then=ADD))
    assert fleet.deploy(**health).exit_code == 4
    fleet.assert_jobs_unharmed(fleet.push(job="Bill"))

    fleet.commit(apps.renaming_release(6))
    with fleet.producing(every=0.1, job="Bill"):
        result = fleet.deploy(**health)

    assert_held(fleet, result)
    assert fleet.current("host1") == "1"
    undo_and_resume(fleet, result.json["error"]["fix"])
    fleet.assert_jobs_unharmed()


def test_a_rollback_names_the_migrations_and_stops_at_those_that_did_more_than_add(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.bills_table())
    fleet.commit(fleet.migration(1, then=ADD))
    assert fleet.deploy().exit_code == 0
    added = fleet.start("rollback").wait()
    assert (added.exit_code, "stay applied: 2000_01_01_000001_step_1" in added.stderr) == (0, True)

    fleet.commit(apps.renaming_release(2))
    for _ in range(2):
        assert fleet.deploy().exit_code == 0
    assert fleet.start("rollback").wait().exit_code == 0  # that release has the migration too
    for flags in ((), ("--dry-run",)):
        refused = fleet.start("rollback", "--to", "1", *flags).wait()
        assert refused.exit_code == 2, refused
        assert "renames bills.amount" in refused.json["error"]["cause"]
        assert "--across-migrations" in refused.json["error"]["fix"]
    anyway = fleet.start("rollback", "--to", "1", "--across-migrations", "--dry-run").wait()
    assert anyway.exit_code == 0

    fleet.artisan("host1", "migrate:rollback", "--force", "--step=1")
    assert fleet.start("rollback", "--to", "1").wait().exit_code == 0
    fleet.assert_jobs_unharmed(fleet.push(job="Bill"))


def test_a_record_without_migrations_as_those_of_the_first_release_still_rolls_back(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.bills_table())
    fleet.commit(apps.renaming_release())
    assert fleet.deploy().exit_code == 0
    [record] = fleet.shop("host1").glob(".deploykit/records/*")
    lines = record.read_text().splitlines(keepends=True)
    record.write_text("".join(line for line in lines if '"migrat' not in line))

    result = fleet.start("rollback").wait()

    assert result.exit_code == 0, result
    assert "stay applied: 2000_01_01_000001_step_1" in result.stderr

"""A release whose jobs fail is stopped after a handful, whatever the cause."""

import signal

import pytest

from tests.lab import apps, horizon
from tests.lab.backlog import backlog, deploy_onto
from tests.lab.databases import MYSQL
from tests.lab.deployer import DEPLOYKIT
from tests.lab.support import read, wait_for
from tests.lab.versions import on_laravel

BILL = "App\\Jobs\\Bill"
SECRET = "card 4111"
CHECK = f"if (config('shop.rate', 1) < 1) throw new \\DomainException('{SECRET}');"
BILLING = apps.job("Bill", CHECK)
BROKEN = {"config/shop.php": "<?php return ['rate' => 0];"}
MENDED = {"config/shop.php": "<?php return ['rate' => 1];"}
FILE_CACHE = {"CACHE_STORE": "file"}


def assert_each_ran_once(fleet, ids):
    fleet.wait_for_jobs(ids)
    assert sorted(run.id for run in fleet.stamps() if run.id in ids) == sorted(ids)


def assert_nothing_is_left(fleet):
    fleet.wait_until_left_alone()
    for shop in map(fleet.shop, fleet.hosts):
        assert "deploykit" not in read(shop / "current/artisan")
        assert not list(shop.glob(".deploykit/watch*"))


def assert_rolled_back(fleet, result, ids):
    assert result.exit_code == 4, result
    assert f"{BILL} keeps failing with DomainException at app/Jobs/Bill.php:" in result.stderr
    assert f"deploykit retry --class '{BILL}'" in result.stderr
    assert SECRET not in result.stdout + result.stderr
    assert {fleet.current(host) for host in fleet.hosts} == {"1"}
    assert len(fleet.failed_jobs()) <= 20
    assert fleet.start("retry", "--class", BILL).wait().exit_code == 0
    assert_each_ran_once(fleet, ids)
    assert_nothing_is_left(fleet)


def parked(fleet):
    return sum(it["count"] for it in fleet.start("status").wait().json["parked"])


@pytest.mark.parametrize(
    "options",
    [
        {"hosts": 2, "workers": 2, "rtt_ms": 150},
        {"env": FILE_CACHE, "worker_user": "www-data"},
        {"worker_args": "--sleep=0.2 --tries=3"},
        {"worker_args": "--sleep=0.2 --tries=3 --backoff=3"},
        on_laravel(8, BILLING) | {"workers": 2},
    ],
    ids=["paused, 150 ms", "gate alone, www-data", "tries", "backoff", "Laravel 8"],
)
def test_a_bad_release_is_rolled_back_after_a_handful(make_fleet, options):
    fleet = make_fleet(**{"hosts": 1, "workers": 4, "files": BILLING} | options)
    fleet.commit(BROKEN)

    assert_rolled_back(fleet, *deploy_onto(fleet))


@pytest.mark.parametrize("engine", ["mariadb", MYSQL])
def test_the_same_on_a_database_queue(database_fleet, engine):
    fleet = database_fleet(engine, hosts=1, workers=4, files=BILLING)
    fleet.commit(BROKEN)

    assert_rolled_back(fleet, *deploy_onto(fleet))


@pytest.mark.needs_copy(horizon.VARIABLE)
def test_the_same_under_horizon(make_fleet):
    options = horizon.with_horizon({"main": {"maxProcesses": 4}})
    fleet = make_fleet(hosts=1, **options | {"files": options["files"] | BILLING})
    horizon.settle(fleet, 1)
    fleet.commit(BROKEN)

    assert_rolled_back(fleet, *deploy_onto(fleet))


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("ini_set('memory_limit', '64M'); str_repeat('x', 1 << 27);", "a fatal error at app/Jobs"),
        ("sleep(5);", "a timeout"),
    ],
    ids=["out of memory", "timeout"],
)
def test_jobs_that_end_their_worker_count_too(make_fleet, fault, named):
    fleet = make_fleet(hosts=1, workers=4, worker_args="--sleep=0.2 --timeout=1", files=BILLING)
    fleet.commit(apps.job("Bill", fault))

    result, _ = deploy_onto(fleet, 50)

    assert result.exit_code == 4, result
    assert f"{BILL} keeps failing with {named}" in result.stderr
    assert len(fleet.failed_jobs()) + fleet.reserved() <= 20


def test_a_few_jobs_that_all_fail_are_enough_and_need_no_failed_job_table(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=BILLING, env={"QUEUE_FAILED_DRIVER": "null"})
    fleet.commit(BROKEN)

    result, _ = deploy_onto(fleet, 3)

    assert result.exit_code == 4, result
    assert "3 failed, 0 ran" in result.stderr
    assert "keeps no failed jobs" in result.stderr


def test_after_a_migration_each_bad_class_is_parked_and_retry_keeps_the_order(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=BILLING | apps.job("Refund", CHECK))
    fleet.commit(BROKEN | fleet.migration(1))

    result, ids = deploy_onto(fleet, 100, "Bill Refund Stamp")

    assert result.exit_code == 6, result
    assert "Refund keeps failing" in result.stderr
    assert "Parked: 190 waiting jobs" in result.stderr
    assert_each_ran_once(fleet, ids[200:])
    assert (fleet.current("host1"), len(fleet.failed_jobs())) == ("2", 10)

    fleet.commit(MENDED)
    assert fleet.deploy().exit_code == 0
    assert fleet.start("retry").wait().json["queued"] == 200
    assert_each_ran_once(fleet, ids)
    in_order = [run.id for run in sorted(fleet.stamps(), key=lambda run: run.start)]
    assert [it for it in in_order if it in ids[:100]] == ids[:100]


@pytest.mark.parametrize("store", ["redis", "sqlite"])
def test_a_job_that_was_parked_between_two_tries_starts_over(make_fleet, database_fleet, store):
    noting = 'file_put_contents(storage_path("try$this->id"), $this->attempts());'
    options = {"hosts": 1, "workers": 1, "files": apps.job("Bill", noting + CHECK)}
    work = "--sleep=0.2 --tries=2 --backoff=3"
    if store == "redis":
        fleet = make_fleet(worker_args=work, **options)
    else:
        fleet = database_fleet(store, work=work, **options)
    fleet.commit(BROKEN | fleet.migration(1))
    result, ids = deploy_onto(fleet, 20)
    assert (result.exit_code, parked(fleet)) == (6, 20), result

    fleet.commit(MENDED)
    assert fleet.deploy().exit_code == fleet.start("retry").wait().exit_code == 0

    assert_each_ran_once(fleet, ids)
    assert {read(fleet.shop("host1") / f"shared/storage/try{it}") for it in ids} == {"1"}


def test_hosts_that_are_left_alone_stop_it_and_park(make_fleet):
    fleet = make_fleet(hosts=2, workers=2, files=BILLING)
    fleet.commit(BROKEN)
    fleet.hold("resume")
    told = f"touch {apps.STORAGE}/told"
    hooks = {"after_switch": [apps.waiting_hook("resume")], "on_failure": [told]}
    deploy = fleet.start(hooks=hooks)
    deploy.wait_for_output("resume is waiting")
    bills, others = fleet.push(200, job="Bill"), fleet.push(20)

    deploy.signal(signal.SIGKILL)
    fleet.let_go("resume")

    assert_each_ran_once(fleet, others)
    assert_nothing_is_left(fleet)
    assert len(fleet.failed_jobs()) <= 20
    assert len(fleet.failed_jobs()) + parked(fleet) == len(bills)
    assert list(fleet.dir.glob("host*/**/shared/storage/told"))


def test_a_rollback_that_the_audit_blocks_ends_in_parking(make_fleet):
    fleet = make_fleet(hosts=1, files=BILLING)
    fleet.commit(BROKEN | apps.job("Novel"))
    fleet.push(queue="later", job="Novel")

    result, ids = deploy_onto(fleet)

    assert result.exit_code == 6, result
    assert "could not be rolled back" in result.stderr
    assert len(fleet.failed_jobs()) + parked(fleet) == len(ids)
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"
    assert_nothing_is_left(fleet)


def test_where_parking_fails_the_workers_are_held(make_fleet):
    # Only one worker boots in time, so the other is still awaited when the hold begins.
    slow = """<?php $first = storage_path('first');
        if (in_array('queue:work', $_SERVER['argv']) && ! @mkdir($first)) {
            while (! glob('/var/www/shop/.deploykit/holds/*')) usleep(20000);
        }"""
    fleet = make_fleet(hosts=1, files=BILLING)
    fleet.commit(BROKEN | fleet.migration(1) | {"routes/console.php": slow})
    push, keys = backlog(fleet)
    running = fleet.start(**keys)
    running.wait_for_output("switch is waiting")
    fleet.redis.set("shop-database-deploykit:parked", "not a set")
    ids = push(running)

    result = running.wait()

    assert result.exit_code == 6, result
    assert "could not be parked" in result.stderr
    assert "A safety hold keeps" in result.stderr
    fleet.wait_until_held("host1", 2)
    assert fleet.pending() == len(ids) - len(fleet.failed_jobs()) >= 180

    fleet.redis.delete("shop-database-deploykit:parked")
    fleet.commit(MENDED | {"routes/console.php": "<?php"})
    assert fleet.deploy().exit_code == 0
    wait_for(lambda: not fleet.pending())


@pytest.mark.parametrize("how", ["restart", "rollback", "guard", "guard --begin"])
def test_other_commands_park_the_class(make_fleet, how):
    check = CHECK.replace("config('shop.rate', 1)", "env('RATE', 1)")
    fleet = make_fleet(hosts=1, files=apps.job("Bill", check))
    if how == "rollback":
        fleet.commit()
        assert fleet.deploy().exit_code == 0
    with (fleet.shop("host1") / "shared/.env").open("a") as env:
        env.write("RATE=0\n")

    with fleet.producing(job="Bill", ms=100, backlog=100):
        wait_for(fleet.stamps)
        if how == "guard --begin":
            assert fleet.start("guard", "--begin").wait().exit_code == 0
        if how.startswith("guard"):
            running = fleet.start("guard", *(["--end"] if "--" in how else ["--run", "true"]))
        else:
            running = fleet.start(how)
        running.wait_until(fleet.failed_jobs)
    result = running.wait()

    assert result.exit_code == 6, result
    assert f"{BILL} keeps failing" in result.stderr
    assert len(fleet.failed_jobs()) <= 20
    assert parked(fleet) >= 80
    assert_nothing_is_left(fleet)


HARMLESS = {
    "Sync": "throw new \\RuntimeException('the partner is down');",
    "Flaky": "if ($this->id % 10 === 0) throw new \\RuntimeException('now and then');",
    "Limited": "$this->release(); return;",
    "Outer": "try { dispatch_sync(new Bill(1)); } catch (\\DomainException $e) {}",
    "Bill": CHECK,
}


def test_failures_that_say_nothing_of_the_release_do_not_stop_it(make_fleet):
    files = {path: it for job in HARMLESS.items() for path, it in apps.job(*job).items()}
    fleet = make_fleet(hosts=1, files=files)
    fleet.push(job="Sync")
    wait_for(fleet.failed_jobs)
    fleet.commit(BROKEN)

    result, _ = deploy_onto(fleet, 30, " ".join(HARMLESS), "--allow", BILL.lower())

    assert result.exit_code == 0, result
    watched = result.json["watched"]
    assert {*watched["ran"]} == {"App\\Jobs\\Flaky", "App\\Jobs\\Outer"}
    assert {*watched["failed"]} == {"App\\Jobs\\Flaky"}
    assert {*watched["excused"]} == {"App\\Jobs\\Sync", "App\\Jobs\\Limited", BILL}


def test_a_class_that_was_being_retried_and_jobs_of_deleted_models_do_not_either(make_fleet):
    cleanup = """<?php namespace App\\Jobs;
        class Row extends \\Illuminate\\Database\\Eloquent\\Model {
            protected $table = 'migrations';
        }
        class Cleanup implements \\Illuminate\\Contracts\\Queue\\ShouldQueue {
            use \\Illuminate\\Foundation\\Queue\\Queueable;
            public $deleteWhenMissingModels = true;
            public function __construct(public Row $row) {}
            public function handle() {}
        }"""
    files = apps.job("Sync", HARMLESS["Sync"]) | {"app/Jobs/Cleanup.php": cleanup}
    row = "class_exists(App\\Jobs\\Cleanup::class);"
    row += "$row = (new App\\Jobs\\Row)->forceFill(['id' => 999]);"
    dispatch = f"{row} for ($n = 0; $n < 20; $n++) dispatch(new App\\Jobs\\Cleanup($row));"
    files |= apps.booting_with(f"Artisan::command('cleanups', function () {{ {dispatch} }});")
    fleet = make_fleet(hosts=1, worker_args="--sleep=0.2 --tries=3 --backoff=600", files=files)
    fleet.push(3, job="Sync")
    wait_for(lambda: fleet.redis.zcard("shop-database-queues:default:delayed") == 3)
    fleet.commit()
    fleet.hold("resume")
    running = fleet.start(hooks={"after_switch": [apps.waiting_hook("resume")]})
    running.wait_for_output("resume is waiting")
    fleet.push(20, job="Sync")
    fleet.artisan("host1", "cleanups")
    fleet.let_go("resume")

    result = running.wait()

    assert result.exit_code == 0, result
    assert result.json["watched"]["excused"] == {"App\\Jobs\\Sync": 20}
    assert result.json["watched"]["ran"] == {"App\\Jobs\\Cleanup": 20}


def test_it_ends_once_each_class_has_run_and_leaves_the_workers_as_they_were(make_fleet):
    listeners = (
        "count(app('events')->getRawListeners()[\\Illuminate\\Queue\\Events\\Looping::class] ?? [])"
    )
    count = apps.job("Count", f'file_put_contents(storage_path("n$this->id"), {listeners});')
    fleet = make_fleet(hosts=1, workers=1, files=count | apps.job("Ledger"))
    [before] = fleet.wait_for_jobs(fleet.push(job="Count"))
    fleet.commit()

    with fleet.producing(backlog=20, ms=20):
        result = fleet.deploy(queue={"watch": 3600})
    assert [*result.json["watched"]["ran"]] == ["App\\Jobs\\Stamp"], result
    assert_nothing_is_left(fleet)
    [after] = fleet.wait_for_jobs(fleet.push(job="Count"))
    counts = [read(fleet.shop("host1") / f"shared/storage/n{it.id}") for it in (before, after)]
    assert counts[0] == counts[1]

    idle = fleet.deploykit("deploy", "--playbook", fleet.playbook(queue={"watch": 3600}))
    assert "no job was waiting" in idle.stdout + idle.stderr, idle

    push, keys = backlog(fleet, 1, "Stamp Ledger")
    running = fleet.launch(
        DEPLOYKIT, "deploy", "--playbook", fleet.playbook(queue={"watch": 1}, **keys)
    )
    fleet.hold(fleet.queues.new_id() + 2)
    push(running)
    result = running.wait()
    assert "1 job of 1 class ran, none failed; Ledger not seen yet" in result.stdout, result


def test_it_can_be_turned_off(make_fleet):
    fleet = make_fleet(hosts=1, files=BILLING)
    fleet.commit(BROKEN)

    result, ids = deploy_onto(fleet, 30, queue={"watch": 0})

    assert (result.exit_code, result.json["watched"]) == (0, None), result
    wait_for(lambda: len(fleet.failed_jobs()) == len(ids))

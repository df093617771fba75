"""[renames] on real queues: every place that holds a name, and every way a deploy can end.

`--all-faults` adds more databases, clusters and a site that is one checkout.
"""

import base64
import json
import signal
import sqlite3
import stat
from contextlib import ExitStack, closing

import pytest

from tests.lab import apps, every_kind, horizon, wait_for
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS
from tests.lab.databases import ENGINES
from tests.lab.every_kind import OLD, RENAMES, SAID, commit_renames, said
from tests.lab.fleet import DEPLOY_PATH, QUEUE_PREFIX
from tests.lab.jobs import payload
from tests.lab.redis_setups import RedisFleet, both, cluster
from tests.lab.valkey import Valkey
from tests.scenarios.test_in_place import start as start_in_place
from tests.scenarios.test_redis_setups import IGBINARY, PASSWORD, ZSTD, on_cluster

FILES = every_kind.files(OLD)
LATER = QUEUE_PREFIX + "later"
SETS = ("delayed", "reserved")
BROKEN = json.dumps(  # it lacks its label, so it fails on any release
    {
        "uuid": "1",
        "displayName": r"App\Old\Bill",
        "job": r"Illuminate\Queue\CallQueuedHandler@call",
        "data": {"commandName": r"App\Old\Bill", "command": r'O:12:"App\Old\Bill":0:{}'},
        "attempts": 0,
    }
)


def stored(fleet):
    """Each waiting job with all that decides when it runs."""
    if hasattr(fleet, "sql"):
        return [tuple(row) for row in fleet.sql("SELECT * FROM jobs ORDER BY id")]
    later = getattr(fleet, "later", LATER)
    sets = (fleet.redis.zrange(f"{later}:{it}", 0, -1, withscores=True) for it in SETS)
    return [*fleet.redis.lrange(later, 0, -1), *(job for jobs in sets for job in jobs)]


def unencrypted(jobs):
    return [job for job in jobs if "Secret" not in str(job)]


def work_off(fleet):
    if hasattr(fleet, "sql"):
        fleet.sql("UPDATE jobs SET available_at = 1")
    else:
        for key in (f"{getattr(fleet, 'later', LATER)}:{it}" for it in SETS):
            fleet.redis.zunionstore(key, {key: 0})
    work = ("queue:work", "--queue=later", "--stop-when-empty", "--sleep=0", "--tries=2")
    fleet.artisan("host1", *work)
    assert fleet.failed_jobs() == []


def journals(fleet):
    return sorted(fleet.shop("host1").glob("releases/*/.deploykit/renames/*"))


def assert_ok(result):
    assert result.exit_code == 0, result.stderr
    return result


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        rest = ["mariadb", "mysql", "sqlite"]
        rest += ["phpredis cluster", "predis cluster", "igbinary", "in place"]
        setups = ["redis", "pgsql", *(rest if metafunc.config.getoption("--all-faults") else [])]
        metafunc.parametrize("setup", setups)


@pytest.fixture
def fleet(setup, request, root, make_fleet):
    """One host with no workers."""
    options = {"hosts": 1, "workers": 0, "files": FILES}
    with ExitStack() as stack:
        if setup in ENGINES:
            options["files"] = FILES | (SQLITE_FOR_SEVERAL_WRITERS if setup == "sqlite" else {})
            yield request.getfixturevalue("database_fleet")(setup, **options)
        elif setup.endswith("cluster"):
            nodes = stack.enter_context(cluster(root, password=PASSWORD))
            jobs, config = on_cluster(nodes, setup.split()[0])
            fleet = stack.enter_context(RedisFleet(root, jobs, config, **options))
            fleet.redis, fleet.later = jobs, QUEUE_PREFIX + "{later}"
            yield fleet
        elif setup == "igbinary":
            valkey = stack.enter_context(Valkey(root))
            config = both(host="127.0.0.1", port=valkey.port)
            config["cache"]["options"] = {"serializer": IGBINARY, "compression": ZSTD}
            fleet = stack.enter_context(RedisFleet(root, valkey.client(), config, **options))
            fleet.redis = valkey.client()
            yield fleet
        elif setup == "in place":
            fleet = start_in_place(make_fleet, FILES, workers=0)
            artisan = ("php", f"{DEPLOY_PATH}/artisan")
            fleet.artisan = lambda host, *words: fleet.run(host, *artisan, *words)
            yield fleet
        else:
            yield make_fleet(**options)


def test_every_kind_of_job_survives_and_a_rollback_restores_its_bytes(fleet):
    fleet.artisan("host1", "lab:everything")
    before = stored(fleet)
    assert len(before) == 10
    commit_renames(fleet)

    deployed = assert_ok(fleet.deploy(renames=RENAMES)).json
    assert_ok(fleet.start("rollback").wait())
    assert unencrypted(stored(fleet)) == unencrypted(before)
    target = deployed["release"] if fleet.releases("host1") else deployed["commit"]
    assert_ok(fleet.start("rollback", "--to", target).wait())

    fleet.artisan("host1", "lab:unique")
    assert len(stored(fleet)) == len(before), "a unique job lost its lock"
    work_off(fleet)
    assert said(fleet) == SAID
    fleet.artisan("host1", "lab:unique")
    assert len(stored(fleet)) == 2, "a unique job kept its lock"


def test_nothing_changes_before_the_commit_and_a_spent_line_is_harmless(make_fleet):
    fleet = make_fleet(workers=1, files=FILES)
    fleet.artisan("host1", "lab:everything")
    fleet.redis.zadd(f"{LATER}:reserved", {(reserved := fleet.redis.rpop(LATER)): 2**31})
    dead = ("--dead", json.loads(reserved)["uuid"])
    before = stored(fleet)
    commit_renames(fleet)

    plan = assert_ok(fleet.deploy("--dry-run", renames=RENAMES)).json["plan"]
    assert f"apply the renames to {len(before)} jobs" in plan
    assert_ok(fleet.start("audit", renames=RENAMES).wait())
    assert fleet.deploy(*dead, renames=RENAMES, hooks={"before_switch": ["false"]}).exit_code == 4
    misspelt = fleet.deploy(renames=RENAMES | {r"App\Old\Bill": r"App\Fresh\Invoce"})
    assert (misspelt.exit_code, r"has no App\Fresh\Invoce" in misspelt.stderr) == (3, True)
    fleet.redis.execute_command("ACL", "SETUSER", "default", "-lset")
    refused = fleet.deploy(renames=RENAMES)
    fleet.redis.execute_command("ACL", "SETUSER", "default", "+lset")
    assert (refused.exit_code, "LSET" in refused.json["error"]["fix"]) == (2, True)
    assert (stored(fleet), journals(fleet)) == (before, [])

    assert_ok(fleet.deploy(*dead, renames=RENAMES))
    [journal] = journals(fleet)
    head, *entries = map(json.loads, journal.read_text().splitlines())
    backed_up = {base64.b64decode(it[2]) for it in entries if it[0] == "job" and it[2:]}
    assert backed_up == {job if isinstance(job, bytes) else job[0] for job in before}
    assert (head["format"], stat.S_IMODE(journal.stat().st_mode)) == (1, 0o600)

    # The old name comes back as another class, while the lines are still in the playbook.
    fleet.commit(every_kind.files(OLD) | every_kind.files(every_kind.NEW))
    assert_ok(fleet.deploy(*dead, renames=RENAMES))
    fleet.redis.rpush(LATER, next(job for job in before if b"plain" in job))
    renamed = stored(fleet)
    assert_ok(fleet.deploy(*dead, renames=RENAMES))
    assert_ok(fleet.start("rollback", *dead, renames=RENAMES).wait())
    assert (stored(fleet), journals(fleet)) == (renamed, [journal])
    fleet.redis.rpop(LATER)
    work_off(fleet)
    assert said(fleet) == SAID


def test_stragglers_run_once_whether_the_deploy_or_recover_finds_them(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=FILES)
    fleet.redis.rpush(QUEUE_PREFIX + "default", BROKEN)
    [earlier] = wait_for(fleet.failed_jobs)
    commit_renames(fleet)

    def old_code_queues(label, queue="default"):
        return f"php {DEPLOY_PATH}/releases/1/artisan lab:one {label} {queue}"

    fleet.hold("last")
    hooks = {"after_resume": [old_code_queues("late"), apps.waiting_hook("last")]}
    deploy = fleet.start(renames=RENAMES, reload=[old_code_queues("early")], hooks=hooks)
    deploy.wait_until(lambda: len(fleet.failed_jobs()) == 2)
    assert said(fleet) == ["early 8"]
    fleet.let_go("last")
    assert_ok(deploy.wait())
    wait_for(lambda: said(fleet) == ["early 8", "late 8"])

    for queue in ("default", "later"):
        fleet.run("host1", "sh", "-c", old_code_queues(f"left-on-{queue}", queue))
    wait_for(lambda: len(fleet.failed_jobs()) == 2)
    assert "Would queue 1 failed job" in fleet.start("recover", "--dry-run").wait().stderr
    assert "Nothing to do" not in assert_ok(fleet.start("recover").wait()).stderr
    assert "Nothing to do" in assert_ok(fleet.start("recover").wait()).stderr

    fleet.artisan("host1", "queue:work", "--queue=later", "--stop-when-empty", "--sleep=0")
    wait_for(lambda: len(said(fleet)) >= 4)
    assert said(fleet) == ["early 8", "late 8", "left-on-default 8", "left-on-later 8"]
    assert fleet.failed_jobs() == [earlier]

    fleet.artisan("host1", "queue:flush")
    with closing(sqlite3.connect(fleet.database, isolation_level=None, timeout=60)) as db:
        db.execute("DELETE FROM sqlite_sequence WHERE name = 'failed_jobs'")  # as TRUNCATE does
    fleet.run("host1", "sh", "-c", old_code_queues("under-a-used-id"))
    wait_for(fleet.failed_jobs)
    assert_ok(fleet.start("recover").wait())
    assert fleet.failed_jobs() == []
    wait_for(lambda: "under-a-used-id 8" in said(fleet))


def test_hosts_left_alone_in_a_migration_rewrite_and_a_failed_release_is_rewritten_back(make_fleet):
    fleet = make_fleet(workers=1, files=FILES)
    fleet.artisan("host1", "lab:everything")
    before = stored(fleet)
    commit_renames(fleet)
    broken = fleet.commit(apps.booting_with(f"{apps.RUNS_A_WORKER} && exit(1);"))

    result = fleet.deploy("--ref", broken, renames=RENAMES)

    assert result.exit_code == 4, result.stderr
    assert unencrypted(stored(fleet)) == unencrypted(before)

    fleet.commit(apps.booting_with("") | fleet.migration(1))
    fleet.hold(1)
    deploy = fleet.start(renames=RENAMES, queue={"lease": 9})
    deploy.wait_until(lambda: fleet.runs("migrations"))
    deploy.signal(signal.SIGKILL)
    fleet.let_go(1)
    wait_for(lambda: fleet.current("host2") == "3" and not fleet.paused())
    work_off(fleet)
    assert said(fleet) == SAID


def test_a_job_that_is_left_to_finish_is_not_rewritten_under_its_worker(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    held = fleet.start_held_job()
    waiting = fleet.push(2)
    fleet.commit(apps.job("Renamed"), delete=["app/Jobs/Stamp.php"])

    renames = {r"App\Jobs\Stamp": r"App\Jobs\Renamed"}
    assert_ok(fleet.deploy(renames=renames, queue={"let_finish": ["default"]}))
    fleet.finish(held)

    fleet.assert_jobs_unharmed(waiting)
    wait_for(lambda: not fleet.reserved(), what="the worker to delete its job")


@pytest.mark.needs_copy(horizon.VARIABLE)
def test_horizon_runs_the_renamed_jobs_and_an_older_laravel_keeps_its_locks(make_fleet):
    fleet = make_fleet(hosts=1, **horizon.with_horizon({"main": {}}))
    fleet.artisan("host1", "queue:restart")  # its key shows the cache's prefix
    [prefix] = (it.decode().partition("illuminate")[0] for it in fleet.cache.keys("*queue:restart"))
    lock = prefix + "laravel_unique_job:App\\Jobs\\%s7"
    fleet.cache.set(lock % "Stamp", "owner")
    fleet.commit(apps.job("Renamed"), delete=["app/Jobs/Stamp.php"])
    horizon.settle(fleet)
    fleet.push(60, ms=300)

    assert_ok(fleet.deploy(renames={r"App\Jobs\Stamp": r"App\Jobs\Renamed"}))

    fleet.assert_jobs_unharmed()
    assert {run.release for run in fleet.stamps()} == {"1", "2"}
    assert fleet.cache.mget(lock % "Stamp", lock % "Renamed") == [None, b"owner"]


def test_a_straggler_keeps_its_renamed_value_though_the_deployer_has_died(make_fleet):
    def files(amount):  # it has a default, so a job without it would run
        return every_kind.files(OLD | {"AMOUNT": amount}) | {
            "app/Old/Bill.php": f"""<?php namespace App\\Old;
                class Bill implements \\Illuminate\\Contracts\\Queue\\ShouldQueue {{
                    use \\Illuminate\\Foundation\\Queue\\Queueable;
                    public ${amount} = 0;
                    function __construct(public $label, $it) {{ $this->{amount} = $it; }}
                    function handle() {{ Base::say($this->label, $this->{amount}); }}
                }}"""
        }

    fleet = make_fleet(hosts=1, workers=1, files=files("amount"))
    fleet.commit(files("total") | fleet.migration(1))
    fleet.hold(1)
    renames = {rf"App\Old\{it}::$amount": "$total" for it in ("Base", "Bill")}
    deploy = fleet.start(renames=renames, reload=["true"], queue={"lease": 9})
    deploy.wait_until(lambda: fleet.runs("migrations"))
    deploy.signal(signal.SIGKILL)
    fleet.artisan("host1", "lab:one", "late", "default")
    fleet.let_go(1)
    fleet.assert_jobs_unharmed(fleet.push(1))
    fleet.run("host1", "flock", f"{DEPLOY_PATH}/.deploykit/lock", "true")

    assert_ok(fleet.start("recover").wait())

    assert wait_for(lambda: said(fleet)) == ["late 8"]


def test_batches_that_cannot_be_read_block_only_a_deploy_that_renames(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=apps.job("Old"))  # it has no job_batches
    job = json.loads(payload("Stamp", 1))
    job["data"]["command"] = job["data"]["command"].replace('":3:{', '":4:{s:7:"batchId";s:1:"b";')
    fleet.redis.rpush(LATER, json.dumps(job))
    fleet.commit(apps.job("New"), delete=["app/Jobs/Old.php"])

    assert_ok(fleet.deploy("--dry-run"))
    blocked = fleet.deploy("--dry-run", renames={r"App\Jobs\Old": r"App\Jobs\New"})

    assert (blocked.exit_code, "--allow unread-batch" in blocked.stderr) == (3, True)

"""status, pause and resume against real workers."""

import json
import signal
import time

import pytest

from tests.lab import horizon
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, insert
from tests.lab.databases import EACH_ENGINE
from tests.lab.deployer import DEPLOYKIT
from tests.lab.fleet import CACHE_PREFIX, PAUSE_KEY, QUEUE_PREFIX
from tests.lab.jobs import payload
from tests.lab.support import wait_for
from tests.lab.versions import on_laravel

MAIL_KEY = CACHE_PREFIX + "illuminate:queue:paused:redis:mail"
QUEUE_CONFIG = """<?php return ['connections' => ['redis' => ['driver' => 'redis',
    'connection' => 'default', 'queue' => 'default', 'retry_after' => 90, 'block_for' => 0]]];"""


def run(fleet, command, *flags, code=0, **keys):
    result = fleet.start(command, *flags, **keys).wait()
    assert result.exit_code == code, result
    return result.json


def queues(status):
    return {it["queue"]: it for it in status["queues"]}


def pauses(document):
    return {it["queue"]: it["by"] for it in document["pauses"]}


def frames(watching):
    return [json.loads(line) for line in watching.output.split("\n")[:-1] if line.startswith("{")]


def seen(watching, what, check):
    start = len(frames(watching))
    return watching.wait_until(lambda: [it for it in frames(watching)[start:] if check(it)], what)[
        0
    ]


def test_the_switches_are_laravels_own_and_independent(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, queues=("default", "mail"))

    assert "lacks the name" in run(fleet, "pause", "--queue", "redis:", code=2)["error"]["cause"]
    assert run(fleet, "pause", "--queue", "redis: mail", "--for", "1h")["queue"] == "redis:mail"
    assert 3500 < fleet.cache.ttl(MAIL_KEY) <= 3600
    assert run(fleet, "pause", "--wait")["drained"]
    assert fleet.cache.ttl(PAUSE_KEY) == -1
    mail, other = fleet.push(3, queue="mail"), fleet.push(2)
    old = json.loads(payload("Stamp", 1)) | {"createdAt": int(time.time()) - 7200}
    fleet.redis.rpush(QUEUE_PREFIX + "a:delayed", json.dumps(old))
    fleet.redis.zadd(QUEUE_PREFIX + "later:delayed", {payload("Stamp", 2): time.time() + 999})
    fleet.redis.zadd(QUEUE_PREFIX + "later:reserved", {payload("Stamp", 3): 1})

    flushing = {"after_switch": ["php artisan cache:clear"]}
    assert fleet.deploy(hooks=flushing).exit_code == 0
    status = run(fleet, "status")
    assert pauses(status) == {None: "deploykit", "redis:mail": "deploykit"}
    assert {it["who"] for it in status["pauses"]} == {status["deploys"][0]["who"]}
    assert {
        name: (it["pending"], it["delayed"], it["reserved"], it["overdue"], it["workers"])
        for name, it in queues(status).items()
    } == {
        "redis:default": (2, 0, 0, 0, 1),
        "redis:mail": (3, 0, 0, 0, 1),
        "redis:a:delayed": (1, 0, 0, 0, 0),
        "redis:later": (0, 1, 1, 1, 0),
    }
    assert 7200 <= queues(status)["redis:a:delayed"]["oldest_seconds"] < 7500
    assert queues(status)["redis:mail"]["oldest_job"] == "App\\Jobs\\Stamp"
    assert [(it["release"], it["outcome"]) for it in status["deploys"]] == [("2", "success")]
    assert status["lock"] is None

    assert pauses(run(fleet, "resume")) == {"redis:mail": "deploykit"}
    fleet.wait_for_jobs(other)
    assert fleet.pending("mail") == 3
    fleet.artisan("host1", "queue:resume", "mail")
    fleet.wait_for_jobs(mail)

    fleet.artisan("host1", "queue:pause", "--all")
    unchanged = run(fleet, "resume", "--queue", "mail")
    assert (unchanged["changed"], pauses(unchanged)) == (False, {None: "artisan"})
    assert run(fleet, "resume")["changed"]
    assert not fleet.paused()


def test_wait_ends_when_no_job_runs_whatever_reserved_says(make_fleet):
    fleet = make_fleet(
        hosts=1, workers=1, queues=("default", "idle"), files={"config/queue.php": QUEUE_CONFIG}
    )
    held = fleet.start_held_job()
    fleet.redis.delete(QUEUE_PREFIX + "default:reserved")  # H6: it runs on, out of sight
    dead = {payload("Stamp", 1): time.time() + 999}
    fleet.redis.zadd(QUEUE_PREFIX + "idle:reserved", dead)  # H5: its worker is gone

    late = run(fleet, "pause", "--wait", code=6, queue={"drain_timeout": 1})
    assert "stays in force" in late["error"]["state"]
    assert fleet.paused()

    waiting = fleet.start("pause", "--wait")
    waiting.wait_for_output("waiting for")
    assert waiting.running
    fleet.finish(held)
    assert waiting.wait().json["drained"]
    assert "1 job stayed reserved" in waiting.output

    ids = fleet.push(queue="idle") + fleet.push()  # H1: no worker is left blocked on a queue
    fleet.settle()
    assert (fleet.pending("idle"), fleet.pending()) == (1, 1)
    run(fleet, "resume")
    fleet.assert_jobs_unharmed([held.id, *ids])


def test_a_watch_ends_when_its_output_fills_the_disk(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    watch = [DEPLOYKIT, "status", "--playbook", fleet.playbook(), "--watch"]
    ended = fleet.launch("sh", "-c", 'exec "$@" > /dev/full', "sh", *watch).wait()
    assert ended.exit_code == 1
    assert "No space left on device" in ended.stderr


def test_a_watch_follows_a_deploy_and_a_host_going_down_and_resume_leaves_the_hold(make_fleet):
    fleet = make_fleet(workers=1)
    watching = fleet.start("status", "--watch", "--every", "0.3s")
    held = fleet.start_held_job()
    seen(watching, "the job", lambda it: queues(it)["redis:default"]["reserved"] == 1)

    deploying = fleet.start("deploy")
    during = seen(watching, "the hold", lambda it: pauses(it).get(None) == "deploy")
    assert during["lock"]["action"] == "deploy"
    resumed = run(fleet, "resume")
    assert (resumed["changed"], pauses(resumed)[None]) == (False, "deploy")
    assert fleet.paused()
    run(fleet, "pause")
    run(fleet, "resume")  # lifts the operator's own, which took the place of the deploy's
    meanwhile = fleet.push()
    seen(watching, "the hold again", lambda it: pauses(it).get(None) == "deploy")
    assert fleet.pending() == 1
    fleet.finish(held)
    assert deploying.wait().exit_code == 0
    fleet.assert_jobs_unharmed(meanwhile)
    seen(watching, "a free lock", lambda it: it["lock"] is None)

    fleet.push(job="Missing")
    after = seen(watching, "a failure", lambda it: (it["failed_since_switch"] or {}).get("count"))
    assert after["failed_since_switch"]["latest"][0]["class"] == "App\\Jobs\\Missing"
    assert [(it["release"], len(it["workers"])) for it in after["hosts"]] == [("2", 1), ("2", 1)]

    fleet.power_off("host1")
    down = seen(watching, "the rest", lambda it: not it["hosts"][0]["reachable"] and it["queues"])
    assert down["hosts"][1]["release"] == "2"
    assert "--skip-host host1" in run(fleet, "pause", "--wait", code=6)["error"]["fix"]
    fleet.power_on("host1")
    seen(watching, "the host", lambda it: it["hosts"][0]["reachable"])
    watching.signal(signal.SIGINT)
    assert watching.wait().exit_code == 0

    (fleet.shop("host2") / "current/bootstrap/app.php").write_text("<?php syntax error")
    broken = run(fleet, "status", "--skip-host", "host1")
    assert "syntax error" in broken["hosts"][0]["problem"]
    assert pauses(broken) == {None: "deploykit"}  # read through the release before


def test_a_pause_that_workers_would_not_hear_is_no_success(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    assert fleet.deploy().exit_code == 0  # whose record names the workers' cache
    env, app = (fleet.shop("host1") / it for it in ("shared/.env", "current/bootstrap/app.php"))
    settings, boot = env.read_text(), app.read_text()

    env.write_text(settings + "\n# only a comment\n")
    run(fleet, "pause", "--for", "1m")
    run(fleet, "resume")

    env.write_text(settings + "\nCACHE_PREFIX=other\n")
    assert "do not hear" in run(fleet, "pause", code=6)["error"]["cause"]

    env.write_text(settings + "\nCACHE_STORE=array\n")
    assert "array" in run(fleet, "pause", code=2)["error"]["cause"]

    env.write_text(settings)
    app.write_text(
        boot.replace("return ", "Illuminate\\Queue\\Worker::$pausable = false; return ", 1)
    )
    assert "polling" in run(fleet, "pause", code=2)["error"]["cause"]
    assert not fleet.paused()

    app.write_text(boot)
    fleet.redis.execute_command("ACL", "SETUSER", "default", "-get")
    assert "does not answer" in run(fleet, "pause", code=2)["error"]["cause"]
    assert "redis:default" in queues(run(fleet, "status"))


def test_an_old_laravel_refuses_a_pause_and_gives_its_status(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, **on_laravel(8))
    fleet.push(2, queue="unworked")
    assert "cannot pause" in run(fleet, "pause", code=2)["error"]["cause"]
    status = run(fleet, "status")
    assert (queues(status)["redis:unworked"]["pending"], status["problems"]) == (2, [])


@pytest.mark.needs_copy(horizon.VARIABLE)
def test_horizons_own_pause_is_shown(make_fleet):
    fleet = make_fleet(hosts=1, **horizon.with_horizon({"main": {}}, None))
    horizon.settle(fleet, 1)
    assert not run(fleet, "status")["hosts"][0]["paused_in_horizon"]
    fleet.artisan("host1", "horizon:pause")
    wait_for(lambda: run(fleet, "status")["hosts"][0]["paused_in_horizon"], what="the pause")


def test_with_a_file_cache_each_host_is_told(make_fleet):
    fleet = make_fleet(workers=1, env={"CACHE_STORE": "file"})
    assert run(fleet, "pause", "--wait", "--for", "1h")["pauses"][0]["seconds_left"] > 3000
    ids = fleet.push(4)
    fleet.settle()
    assert fleet.pending() == 4
    run(fleet, "resume")
    fleet.assert_jobs_unharmed(ids)
    fleet.power_off("host2")
    assert "could not be told" in run(fleet, "pause", code=6)["error"]["cause"]


@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_database_queues_are_counted_and_paused(database_fleet, engine):
    files = SQLITE_FOR_SEVERAL_WRITERS if engine == "sqlite" else {}
    fleet = database_fleet(engine, hosts=1, workers=1, files=files)
    fleet.push(job="Missing")
    wait_for(fleet.failed_jobs, what="a failed job")
    run(fleet, "pause", "--queue", "default", "--wait")
    ids, now = fleet.push(3), int(time.time())
    insert(fleet.sql, [payload("Stamp", 1)], "other", available_at=now - 600)
    insert(fleet.sql, [payload("Stamp", 2)] * 2, "other", available_at=now + 600)
    insert(fleet.sql, [payload("Stamp", 3)], "other", reserved_at=1)

    status = run(fleet, "status")

    default, other = queues(status)["database:default"], queues(status)["database:other"]
    assert (default["pending"], default["paused"], other["paused"]) == (3, True, False)
    assert [other[it] for it in ("pending", "delayed", "reserved", "overdue")] == [1, 2, 1, 1]
    assert 600 <= other["oldest_seconds"] < 900
    assert status["failed_since_switch"]["count"] == 1
    run(fleet, "resume", "--queue", "default")
    fleet.wait_for_jobs(ids)

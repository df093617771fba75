"""The ways forward from a blocked deploy: waiting, parking and retrying."""

import json
import shlex
import signal
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.lab import APP, apps, wait_for
from tests.lab.jobs import QUEUE_PREFIX, payload
from tests.lab.stores import fail
from tests.lab.support import DEPLOY_PATH, in_background, read
from tests.scenarios.test_in_place import start as start_in_place

OLD, OLD_FILE = "App\\Jobs\\Old", "app/Jobs/Old.php"


def retry(fleet, *args, **keys):
    result = fleet.start("retry", *args, **keys).wait()
    assert result.exit_code == 0, result
    return result.json


def counts(groups):
    return {(it["class"].rpartition("\\")[2], it["queue"]): it["count"] for it in groups}


def delay(fleet, seconds, queue="default"):
    job = payload("Old", fleet.queues.new_id(), queue=queue)
    fleet.redis.zadd(f"{QUEUE_PREFIX}{queue}:delayed", {job: int(time.time()) + seconds})
    return job


@contextmanager
def healthy_while(condition):
    class Health(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if condition() else 500)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Health) as server:
        in_background(server.serve_forever)
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_parked_jobs_outlast_a_killed_deploy_and_run_once_they_are_renamed(make_fleet):
    fleet = make_fleet(workers=1, queues=("default,bills",), files=apps.job("Old"))
    fleet.artisan("host1", "queue:pause", "redis:bills")
    old, sound = fleet.push(20, queue="bills", job="Old"), fleet.push(5, queue="bills")
    as_they_were = fleet.redis.lrange(f"{QUEUE_PREFIX}bills", 0, -1)
    fleet.commit(apps.job("Fresh"), delete=[OLD_FILE])

    blocked = fleet.deploy("--dry-run")
    assert blocked.exit_code == 3
    [command] = [it for it in blocked.json["error"]["fix"].splitlines() if "--park" in it]
    park = shlex.split(command)[2:]

    abandoned = fleet.deploy(*park, hooks={"before_switch": ["false"]})
    assert abandoned.exit_code == 4, abandoned
    assert fleet.redis.lrange(f"{QUEUE_PREFIX}bills", 0, -1) == as_they_were

    # Killed before the commit, which the host that migrates then makes on its own.
    fleet.commit(fleet.migration(1))
    fleet.hold(1)
    deploy = fleet.start("deploy", *park, queue={"lease": 9})
    deploy.wait_until(lambda: fleet.runs("migrations"))
    deploy.signal(signal.SIGKILL)
    assert fleet.pending("bills") == 25
    fleet.artisan("host1", "queue:resume", "redis:bills")
    fleet.let_go(1)
    fleet.assert_jobs_unharmed(sound)
    wait_for(lambda: not any((fleet.shop(it) / ".deploykit/marks").exists() for it in fleet.hosts))

    stays = retry(fleet, "--dry-run")
    assert (stays["queued"], counts(stays["left"])) == (0, {("Old", "redis:bills"): 20})
    assert stays["left"][0]["rule"] == "missing-class"
    config = (APP / "config/queue.php").read_text()
    fleet.commit({"config/queue.php": config.replace("n' => 'default'", "n' => 'cache'")})
    assert "Parked jobs of redis:bills would be stranded" in fleet.deploy("--dry-run").stderr
    renames = {OLD: "App\\Jobs\\Fresh"}
    assert retry(fleet, "--class", "App\\Jobs\\Fresh", renames=renames)["queued"] == 20
    assert retry(fleet, renames=renames)["queued"] == 0
    fleet.assert_jobs_unharmed(old + sound)


def test_waiting_ends_at_once_where_it_is_hopeless_and_otherwise_deploys(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.job("Old"))
    fleet.commit(delete=[OLD_FILE])

    def hopeless(*more):
        result = fleet.deploy("--wait-for-clear", "1h", *more)
        assert (result.exit_code, fleet.current("host1")) == (3, "1"), result
        assert not any(it["parked"] for it in result.json["findings"])
        fleet.redis.delete(*fleet.redis.keys(f"{QUEUE_PREFIX}*"))
        return result.json["error"]["cause"]

    delay(fleet, 5 * 86400 + 1800)
    assert "redis:default is not due for 5d," in hopeless("--dry-run")
    fleet.push(queue="forgotten", job="Old")
    assert "no worker on these hosts takes jobs from redis:forgotten" in hopeless()
    fleet.artisan("host1", "queue:pause", "redis:held")
    fleet.push(queue="held", job="Old")
    assert "redis:held is paused" in hopeless()

    running = fleet.start_held_job(job="Old")
    old = [running.id, *fleet.push(9, job="Old")]
    deploy = fleet.start("deploy", "--wait-for-clear", "10m")
    deploy.wait_for_output("10 affected jobs left on redis:default")
    assert not fleet.paused()
    fleet.let_go(running.id)

    result = deploy.wait()
    assert (result.exit_code, result.json["parked"]) == (0, []), result
    assert not any(it["count"] for it in result.json["findings"])
    fleet.assert_jobs_unharmed(old)
    assert {run.release for run in fleet.stamps()} == {"1"} != {fleet.current("host1")}


def test_on_a_database_queue_a_lost_value_keeps_a_job_parked(database_fleet):
    source = apps.job("Old")[OLD_FILE]
    fleet = database_fleet("pgsql", hosts=1, workers=1, files={OLD_FILE: source})
    old = fleet.push(3, ms=7, queue="later", job="Old")
    rows = fleet.sql("SELECT * FROM jobs ORDER BY id")
    forgetful = source.replace(", public int $ms = 0) {}", ") {}\n    public int $pause = 0;")
    forgetful = forgetful.replace(") {}", ", int $pause = 0) { $this->pause = $pause; }")
    fleet.commit({OLD_FILE: forgetful.replace("$this->ms", "$this->pause")} | apps.job("Fresh"))

    with healthy_while(lambda: fleet.current("host1") == "1") as url:
        unhealthy = fleet.deploy("--park", OLD, health_url=url)
    assert unhealthy.exit_code == 4, unhealthy
    assert "The 3 jobs that it parked went back" in unhealthy.json["error"]["state"]
    assert fleet.sql("SELECT * FROM jobs ORDER BY id") == rows

    result = fleet.deploy("--park", OLD)
    assert result.exit_code == 0, result
    assert counts(result.json["parked"]) == {("Old", "database:later"): len(old)}

    recent, stale = fleet.queues.new_id(), fleet.queues.new_id()
    fail(fleet.sql, [payload("Stamp", stale)], "database", ago=7200)
    fail(fleet.sql, [payload("Stamp", recent)], "database")
    fail(fleet.sql, [payload("Stamp", 0)], "sqs")
    in_neither_release = json.loads(payload("Unknown", 0)) | {"createdAt": 1}
    fail(fleet.sql, [json.dumps(in_neither_release)], "database")
    done = retry(fleet, "--newer-than", "1h")
    assert counts(done["retried"]) == {("Stamp", "database:default"): 1}
    rules = [it["rule"] for it in done["left"]]
    assert rules == ["renamed-property", "unsupported-queue", "missing-class"]
    assert fleet.wait_for_jobs([recent])

    fleet.push(queue="later", job="Fresh")
    back = fleet.start("rollback", "--park", "App\\Jobs\\Fresh").wait()
    assert counts(back.json["parked"]) == {("Fresh", "database:later"): 1}
    assert retry(fleet, "--queue", "later")["queued"] == 3
    assert fleet.sql("SELECT * FROM jobs WHERE queue = 'later' ORDER BY id") == rows


def test_hosts_that_are_left_alone_park_the_stragglers_of_a_class_at_risk(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.job("Old"))
    fleet.commit(fleet.migration(1), delete=[OLD_FILE])
    fleet.hold(1)
    deploy = fleet.start("deploy", queue={"lease": 9})
    deploy.wait_until(lambda: fleet.runs("migrations"))
    deploy.signal(signal.SIGKILL)
    fleet.push(2, job="Old")
    sound = fleet.push(2)
    fleet.let_go(1)

    fleet.assert_jobs_unharmed(sound)
    assert fleet.failed_jobs() == []
    assert counts(retry(fleet, "--parked", "--dry-run")["left"]) == {("Old", "redis:default"): 2}


def test_beside_a_job_that_is_left_to_finish_only_those_that_wait_are_parked(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.job("Old"))
    keys = {"queue": {"let_finish": ["default"]}}
    running = fleet.start_held_job(job="Old")
    long = fleet.queues.new_id()
    fleet.hold(long)
    fleet.push(ids=[long])
    old, sound = fleet.push(3, job="Old"), fleet.push(2)
    fleet.commit(delete=[OLD_FILE])

    blocked = fleet.deploy("--park", OLD, **keys)
    assert (blocked.exit_code, fleet.pending()) == (3, 6), blocked
    assert "1 job on redis:default cannot be parked" in blocked.json["error"]["cause"]

    fleet.finish(running)
    wait_for(lambda: long in {run.id for run in fleet.runs()})
    result = fleet.deploy("--park", OLD, **keys)
    assert result.exit_code == 0, result
    assert counts(result.json["parked"]) == {("Old", "redis:default"): 3}
    assert fleet.finish(next(it for it in fleet.runs() if it.id == long)).release == "1"
    fleet.wait_for_jobs(sound)
    assert {run.id for run in fleet.runs()}.isdisjoint(old)

    assert fleet.start("rollback", **keys).wait().exit_code == 0
    assert retry(fleet, "--parked")["queued"] == 3
    fleet.assert_jobs_unharmed()


def test_on_a_site_that_is_one_checkout_jobs_are_parked_and_come_back(make_fleet):
    fleet = start_in_place(make_fleet, apps.job("Old"), workers=1)
    source, key = fleet.shop("host1") / OLD_FILE, f"{QUEUE_PREFIX}later"
    old = fleet.push(3, queue="later", job="Old")
    as_they_were = fleet.redis.lrange(key, 0, -1)
    fleet.commit(delete=[OLD_FILE])

    with healthy_while(lambda: read(source)) as url:
        unhealthy = fleet.deploy("--park", OLD, health_url=url)
    assert unhealthy.exit_code == 4, unhealthy
    assert "The 3 jobs that it parked went back" in unhealthy.json["error"]["state"]
    assert fleet.redis.lrange(key, 0, -1) == as_they_were

    old += fleet.push(queue="later", job="Old")
    result = fleet.deploy("--park", OLD)
    assert result.exit_code == 0, result
    assert counts(result.json["parked"]) == {("Old", "redis:later"): 4}
    assert counts(fleet.start("status").wait().json["parked"]) == {("Old", "redis:later"): 4}
    assert [it["rule"] for it in retry(fleet)["left"]] == ["missing-class"]

    assert fleet.start("rollback").wait().exit_code == 0
    assert (retry(fleet)["queued"], retry(fleet)["queued"]) == (4, 0)
    work = ("queue:work", "--queue=later", "--stop-when-empty", "--sleep=0")
    fleet.run("host1", "php", f"{DEPLOY_PATH}/artisan", *work)
    fleet.assert_jobs_unharmed(old)

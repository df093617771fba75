"""The doctor on real hosts. Each fleet carries many faults that do not depend on each other."""

import json
import os
import re
import signal
import time

import pytest

from deploykit import api
from deploykit.doctor.checks import CHECKS
from tests.lab import horizon, versions
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, insert
from tests.lab.fleet import DEPLOY_PATH
from tests.lab.jobs import QUEUE_PREFIX, payload
from tests.lab.repository import job_source
from tests.lab.support import APP, settings, wait_for
from tests.lab.systemd import service
from tests.scenarios.test_managers import NO_PCNTL

ARTISAN = f"php {DEPLOY_PATH}/current/artisan"
PASSWORD = "a-password-for-valkey"
PINNED = {"REDIS_PREFIX": "shop-database-", "CACHE_PREFIX": "shop-cache-"}
PRUNING = {
    "routes/console.php": (APP / "routes/console.php").read_text()
    + "use Illuminate\\Support\\Facades\\Schedule;"
    + "Schedule::command('queue:prune-failed --hours=48')->daily();"
    + "Schedule::command('queue:work --queue=nightly --once')->daily();"
}
TWO_CONNECTIONS = {
    "config/queue.php": """<?php
        $redis = ['driver' => 'redis', 'queue' => 'default', 'after_commit' => true];
        return ['connections' => [
            'redis' => $redis + ['retry_after' => 90],
            'slow' => $redis + ['retry_after' => 900],
        ]];"""
}
LOCALE_BY_PROVIDER = {
    "bootstrap/providers.php": r"<?php return [App\Locale::class];",
    "app/Locale.php": r"""<?php namespace App;
        class Locale extends \Illuminate\Support\ServiceProvider {
            public function boot() { config(['app.locale' => 'nl']); }
        }""",
}


def job(name, body, also=""):
    source = job_source(name).replace("use Queueable;", f"use Queueable; {body}")
    return {f"app/Jobs/{name}.php": source.replace("implements ", f"implements {also}")}


def programs(**commands):
    usual = {"user": "deploy", "autorestart": "true", "stopwaitsecs": 1000}
    text = "".join(f"[program:{name}]\n{settings(usual | it)}" for name, it in commands.items())
    return {"etc/supervisor/conf.d/more.conf": text}


def doctor(fleet, *args, **keys):
    return fleet.start("doctor", *args, **keys).wait()


def said(result, severity="breaks"):
    """By rule, all that its findings of that severity say."""
    found = {}
    for it in result.json["findings"]:
        if it["severity"] == severity:
            assert it["problem"] and it["fix"]
            text = f"{' '.join(it['hosts'])}: {it['problem']} {it['fix']}\n"
            found[it["rule"]] = found.get(it["rule"], "") + text
    return found


def assert_found(result, expected, severity="breaks"):
    """Exactly these rules, each with a match for all of its patterns."""
    found = said(result, severity)
    assert found.keys() == expected.keys(), result
    for rule, patterns in expected.items():
        for pattern in patterns:
            assert re.search(pattern, found[rule]), (pattern, found[rule])
    assert not found.keys() & set(result.json["passed"])


def not_checked(result):
    return {rule: it["reason"] for it in result.json["not_checked"] for rule in it["rules"]}


def looping(fleet, workers):
    wait_for(lambda: all(len(fleet.worker_releases(host)) >= workers for host in fleet.hosts))


def add_to_env(fleet, host, **values):
    file = fleet.shop(host) / "shared/.env"
    kept = [line for line in file.read_text().splitlines() if line.split("=")[0] not in values]
    file.write_text("\n".join(kept) + "\n" + settings(values))


def everything_stored(fleet):
    files = [path for host in fleet.hosts for path in fleet.shop(host).rglob("*")]
    times = {path: path.lstat().st_mtime_ns for path in (*files, fleet.database)}
    return times, fleet.redis.info()["rdb_changes_since_last_save"]


def test_a_healthy_fleet_passes_every_check_and_is_left_as_it_was(make_fleet):
    slow = {"command": f"{ARTISAN} queue:work slow --queue=exports --timeout=800 --sleep=0.2"}
    export = job("Export", "public $timeout = 600;")
    fleet = make_fleet(
        workers=0,
        durable=True,
        env=PINNED,
        files=TWO_CONNECTIONS | PRUNING | export,
        host_files=programs(fast={"command": f"{ARTISAN} queue:work --sleep=0.2"}, slow=slow),
    )
    looping(fleet, 2)
    fleet.push(queue="nightly")
    later = json.loads(payload("Export", 1)) | {"timeout": 600}
    fleet.redis.zadd(f"{QUEUE_PREFIX}exports:delayed", {json.dumps(later): time.time() + 3600})
    fleet.artisan("host1", "config:cache")
    fleet.artisan("host1", "queue:restart")
    before_restart = fleet.worker_pids("host1")
    wait_for(lambda: len(set(fleet.worker_pids("host1")) - set(before_restart)) == 2)
    looping(fleet, 2)
    before = everything_stored(fleet)

    result = doctor(fleet)

    assert (result.exit_code, result.json["verdict"]) == (0, "safe"), result
    assert (result.json["findings"], result.json["not_checked"]) == ([], []), result
    assert result.json["passed"] == list(CHECKS)
    assert result.json["jobs"] == 2
    assert everything_stored(fleet) == before

    fleet.redis.execute_command("ACL", "SETUSER", "default", "-config", "-info")
    managed = doctor(fleet)
    assert (managed.exit_code, managed.json["findings"]) == (0, []), managed
    assert {"eviction-policy", "no-persistence", "redis-memory"} <= not_checked(managed).keys()
    assert not not_checked(managed).keys() & set(managed.json["passed"])


def test_laravels_defaults_give_no_fault_during_a_deploy_or_after_it(make_fleet):
    fleet = make_fleet(
        workers=1, worker_user="www-data", durable=True, program={"stopwaitsecs": 70}
    )
    advice = {
        "after-commit-off": ["host1 host2: .*'redis' has after_commit=false"],
        "prefix-from-app-name": ["REDIS_PREFIX=shop-database- CACHE_PREFIX=shop-cache-"],
        "failed-never-pruned": ["failed_jobs holds 0 jobs"],
    }
    fleet.commit(fleet.migration(1))
    fleet.hold(1)
    deploy = fleet.start(build=["php artisan config:cache"])
    deploy.wait_until(lambda: fleet.runs("migrations"), "the migration")
    fleet.push(3)

    during = doctor(fleet)

    assert_found(during, {})
    assert "deploy is running" in not_checked(during)["old-code"]
    fleet.let_go(1)
    assert deploy.wait().exit_code == 0
    fleet.assert_jobs_unharmed()
    after = doctor(fleet)
    assert after.exit_code == 0, after
    assert_found(after, advice, "warning")

    fleet.power_off("host2")
    fleet.push(queue="elsewhere")
    (fleet.shop("host1") / "current/bootstrap/app.php").write_text("<?php not php")
    broken = doctor(fleet)
    assert broken.exit_code == 2, broken
    assert_found(broken, {"host-down": ["host2"], "broken-release": ["host1: .*syntax error"]})
    assert "host2 could not be asked" in not_checked(broken)["unworked-queue"]
    assert "worker-timeout" not in broken.json["passed"]


def test_faults_of_supervisor_redis_and_the_settings_are_found_with_their_values(make_fleet):
    work = "queue:work redis --sleep=0.2"
    fleet = make_fleet(
        workers=0,
        password=PASSWORD,
        env={"REDIS_CACHE_DB": 0, "QUEUE_FAILED_DRIVER": "null", "REDIS_QUEUE_BLOCK_FOR": 0},
        files=job("Export", "public $timeout = 600;") | job("Unbounded", "public $timeout = 0;"),
        host_files=programs(
            hasty={"command": f"{ARTISAN} {work} --queue=a --timeout 90", "stopwaitsecs": 15},
            once={"command": f"{ARTISAN} {work} --queue=b --tries=0", "autorestart": "false"},
            pinned={
                "command": f"php artisan {work} --queue=c --memory=99999999",
                "directory": f"{DEPLOY_PATH}/releases/1",
            },
        ),
    )
    looping(fleet, 3)
    fleet.push(3, queue="nobody")
    fleet.redis.rpush("old-name-queues:default", payload("Stamp", 1))
    fleet.artisan("host1", "queue:pause", "redis:b")
    forgotten = json.loads(payload("Stamp", 2)) | {"createdAt": time.time() - 86400, "timeout": 95}
    fleet.redis.rpush(f"{QUEUE_PREFIX}b", json.dumps(forgotten))
    fleet.artisan("host1", "config:cache")
    add_to_env(fleet, "host1", MAIL_PASSWORD="a-new-mail-password")
    add_to_env(fleet, "host2", APP_DEBUG="true")
    add_to_env(fleet, "host2", REDIS_QUEUE_RETRY_AFTER=80, APP_KEY="base64:" + "B" * 43 + "=")
    fleet.commit()
    fleet.stage("2")
    fleet.run("host2", "ln", "-sfn", "releases/2", f"{DEPLOY_PATH}/current")
    fleet.redis.setrange("ballast", 64 << 20, "x")
    fleet.redis.config_set("maxmemory", int(fleet.redis.info()["used_memory"] * 1.05))
    fleet.redis.config_set("maxmemory-policy", "allkeys-lru")

    result = doctor(fleet)

    assert (result.exit_code, result.json["verdict"]) == (2, "blocked"), result
    assert_found(
        result,
        {
            "worker-timeout": ["host1: .*--queue=a` has a timeout of 90 s.*retry_after=90"],
            "job-timeout": [
                "Export has a timeout of 600 s",
                "Unbounded .*no limit",
                "Stamp .*95 s",
            ],
            "stop-wait": ["program hasty with stopwaitsecs=15, but its timeout is 90 s"],
            "endless-tries": ["host1 host2: .*--queue=b` has --tries=0"],
            "unsupervised-worker": ["program once does not restart.*autorestart=true"],
            "pinned-release": ["--queue=c` is started from .*/releases/1/artisan"],
            "old-code": ["host2: Release 2 is live.*3 workers.*on release 1"],
            "stale-config": ["host1: .*mail.mailers.smtp.password", "host1: .*start of 3 workers"],
            "worker-memory": ["3 workers may grow to 100,000,255 MB"],
            "debug-mode": ["^host2: APP_DEBUG is on, with APP_ENV=production"],
            "endless-block": ["'redis' has block_for=0"],
            "hosts-disagree": ["90 on host1; 80 on host2", "APP_KEY", "different code"],
            "unworked-queue": ["redis:nobody holds 3 jobs.*serve: redis:a, redis:b, redis:c"],
            "stranded-jobs": ["'old-name-queues:default' in database 0"],
            "forgotten-pause": ["redis:b was paused.*1 job, the oldest for 24 h"],
            "eviction-policy": ["allkeys-lru"],
            "no-persistence": ['appendonly no and save ""'],
            "redis-memory": [r"uses [\d.]+ MB of [\d.]+ MB \(maxmemory\)"],
            "cache-shares-database": ["both in database 0"],
            "no-failed-store": ["driver is null"],
        },
    )
    export = next(it for it in result.json["findings"] if it["class"] == r"App\Jobs\Export")
    assert export["file"] == "app/Jobs/Export.php"
    for secret in (PASSWORD, "a-new-mail-password", "B" * 43):
        assert secret not in result.stdout + result.stderr

    fleet.valkey.kill()
    down = fleet.deploykit("doctor", "--playbook", fleet.playbook())
    assert down.exit_code == 2, down
    assert "store-unreachable on host1" in down.stdout
    assert "broken-release" not in down.stdout
    assert "The pauses could not be read" in down.stdout


def test_files_as_people_save_them_and_what_a_build_sets_raise_no_false_alarm(make_fleet):
    def program(name, text):
        return f"[program:{name}] ; why\n" + text.replace("WORK", f"{work} --queue={name}")

    work, folder = f"{ARTISAN} queue:work --sleep=0.2", "etc/supervisor/conf.d"
    listen = f"{ARTISAN} queue:listen slow --queue=e --timeout=20"
    sound = "user=deploy\nautorestart=true\nstopwaitsecs=70\n"
    host_files = {
        f"{folder}/a.conf": program("a", f"command = WORK\n{sound}").replace("\n", " \r\n"),
        f"{folder}/b.conf": program(
            "b", "  command: WORK\n  AutoRestart=true # on\n\n  user=deploy"
        )
        + "\n  StopWaitSecs\t= 70\n  environment=A=1,\n    stopwaitsecs=2",
        f"{folder}/c.conf": program("c", f"command=WORK\n; why\n\t--tries=2\n{sound}"),
        "opt/workers/d.cnf": program("d", f"command=WORK\n{sound}".replace("70", "5 # soon")),
        f"{folder}/e.conf": program("e", f"command={listen}\n{sound}"),
        "etc/supervisor/supervisord.conf": "[supervisord]\npidfile=/tmp/pid\n"
        "logfile=/var/log/supervisor/supervisord.log\n"
        "[include]\nfiles = conf.d/*.conf\n  /opt/workers/*.cnf\n",
        "etc/cron.d/shop": f"* * * * * deploy {ARTISAN} queue:work 2>&1\n"
        f"* * * * * deploy php {DEPLOY_PATH}-staging/artisan queue:work --queue=x\n",
    }
    queues = TWO_CONNECTIONS["config/queue.php"].replace("900", "30")
    files = PRUNING | LOCALE_BY_PROVIDER | {"config/queue.php": queues}
    fleet = make_fleet(
        hosts=1, workers=0, durable=True, env=PINNED, files=files, host_files=host_files
    )
    looping(fleet, 4)
    fleet.start_held_job("e")
    for queue in ("default", "x", "a b; c"):
        fleet.push(queue=queue)
    built_with = ["MAIL_HOST=mail.internal", "VIEW_COMPILED_PATH=/tmp"]
    fleet.run("host1", "env", *built_with, *ARTISAN.split(), "config:cache")
    os.utime(fleet.shop("host1") / "current/bootstrap/cache/config.php", (1, 1))
    fleet.artisan("host1", "down")

    reports = ["--summary", "summary.md", "--junit", "junit.xml"]
    result = doctor(fleet, *reports, env={"MAIL_HOST": "mail.internal"})

    assert_found(
        result,
        {
            "stop-wait": ["^[^\n]*program d with stopwaitsecs=5[^\n]*\n$"],
            "unworked-queue": ["redis:x holds", "`queue:work redis '--queue=a b; c'`"],
        },
    )
    assert_found(result, {"forgotten-pause": ["maintenance mode"]}, "warning")
    assert "redis:default" not in result.stdout and result.json["not_checked"] == []
    summary = (fleet.dir / "summary.md").read_text()
    assert summary.count("fault    stop-wait on host1\n  problem") == 1
    assert "doctor: Unhealthy" in summary
    assert 'name="stop-wait redis:d host1"' in (fleet.dir / "junit.xml").read_text()

    fleet.redis.delete(*fleet.redis.keys("*queues:[xa]*"))
    add_to_env(fleet, "host1", MAIL_PASSWORD="two words")
    broken = api.doctor(fleet.playbook())
    [problem] = [it.problem for it in broken.findings if it.rule == "stale-config"]
    assert "does not boot on .env" in problem and "two words" not in problem


def test_the_job_of_a_killed_worker_and_a_cache_that_hosts_do_not_share_are_found(make_fleet):
    fleet = make_fleet(
        workers=(1, 0),
        worker_args="--sleep=0.2 --timeout=60",
        program={"autorestart": "false"},
        env={"REDIS_QUEUE_RETRY_AFTER": 1, "CACHE_STORE": "file"},
        files=job("Bill", "", also=r"\Illuminate\Contracts\Queue\ShouldBeUnique, "),
    )
    fleet.start_held_job()
    fleet.signal("host1", fleet.worker_pids("host1")[0], signal.SIGKILL)
    fleet.run("host2", "sh", "-c", f"setsid {ARTISAN} queue:work --queue=x >/dev/null 2>&1 &")
    wait_for(lambda: fleet.worker_releases("host2"))
    wait_for(lambda: fleet.redis.zcount(f"{QUEUE_PREFIX}default:reserved", 0, time.time() - 1))

    found = said(doctor(fleet))

    assert "redis:default has 1 reserved job past retry_after" in found["dead-reservations"]
    assert "only one of the 2 hosts" in found["cache-without-signals"]
    assert r"App\Jobs\Bill can run twice" in found["cache-without-locks"]
    assert "host2: `queue:work --queue=x` has no process manager" in found["unsupervised-worker"]


def test_faults_of_a_database_queue_and_of_php_are_found(database_fleet):
    cron = f"* * * * * deploy {ARTISAN} queue:work --queue=hourly --stop-when-empty > /dev/null\n"
    worker = {"command": f"{ARTISAN} queue:work --sleep=0.2"}
    fleet = database_fleet(
        "sqlite",
        hosts=1,
        workers=0,
        files=SQLITE_FOR_SEVERAL_WRITERS | NO_PCNTL["files"] | PRUNING,
        host_files=NO_PCNTL["host_files"] | programs(work=worker) | {"etc/cron.d/shop": cron},
    )
    wait_for(lambda: fleet.worker_pids("host1"))
    fleet.push(queue="hourly")
    slow = json.dumps(json.loads(payload("Stamp", 1)) | {"timeout": 120})
    insert(fleet.sql, [slow], available_at=int(time.time()) + 3600)
    insert(fleet.sql, [payload("Stamp", 2)], queue="mail", reserved_at=1)
    fleet.sql("CREATE TABLE old_jobs AS SELECT * FROM jobs")
    fleet.sql(
        "INSERT INTO failed_jobs (uuid, connection, queue, payload, exception, failed_at) "
        "VALUES ('1', 'database', 'default', '{}', '', '2020-01-01 00:00:00')"
    )

    result = doctor(fleet)

    assert_found(
        result,
        {
            "no-pcntl": ["host1: PHP has no pcntl"],
            "job-timeout": ["Stamp has a timeout of 120 s.*'database' has retry_after=90"],
            "unworked-queue": ["^: database:mail holds 1 job[^\n]*\n$"],
            "dead-reservations": ["database:mail has 1 reserved job"],
        },
    )
    assert_found(
        result,
        {
            "after-commit-off": ["'database'"],
            "prefix-from-app-name": ["in .env: CACHE_PREFIX=shop-cache-"],
            "stranded-jobs": ["the table old_jobs"],
            "failed-never-pruned": ["--hours=48` is scheduled, but failed_jobs holds 1 job"],
        },
        "warning",
    )

    for table in ("jobs", "failed_jobs", "cache"):
        fleet.sql(f"DROP TABLE {table}")
    found = said(doctor(fleet))
    assert "the table jobs of" in found["store-unreachable"]
    assert "failed_jobs, which does not exist" in found["no-failed-store"]
    assert "make:cache-table" in found["cache-without-signals"]


def test_faults_of_systemd_units_are_found_and_a_sound_unit_gives_none(make_fleet):
    def unit(queue, **values):
        start = f"php artisan queue:work --queue={queue} --sleep=0.2"
        usual = {"User": "www-data", "WorkingDirectory": f"{DEPLOY_PATH}/current"}
        return service(ExecStart=start, **usual | {"Restart": "always"} | values)

    units = {
        "sound.service": unit("a", TimeoutStopSec="infinity"),
        "hasty.service": unit("b", TimeoutStopSec="20"),
        "once.service": unit("c", Restart="on-failure"),
        "pinned.service": unit("d", WorkingDirectory=f"{DEPLOY_PATH}/releases/1"),
    }
    fleet = make_fleet(
        hosts=1,
        workers=0,
        worker_user="www-data",
        units=units,
        durable=True,
        env={"CACHE_STORE": "array"},
        **versions.on_laravel(10),
    )
    looping(fleet, 4)
    started = int(time.time())
    wait_for(lambda: time.time() > started + 1.1)  # a link's time is read in whole seconds
    fleet.stage("2")
    fleet.run("host1", "ln", "-sfn", "releases/2", f"{DEPLOY_PATH}/current")

    result = doctor(fleet)

    assert_found(
        result,
        {
            "stop-wait": ["hasty.service with TimeoutStopSec=20, but its timeout is 60 s"],
            "unsupervised-worker": ["once.service does not restart.*Restart=always"],
            "pinned-release": ["--queue=d` is started from"],
            "old-code": ["4 workers.*from before it went live"],
            "cache-without-signals": ["driver is array"],
        },
    )
    assert "--queue=a" not in result.stdout
    assert result.json["not_checked"] == []


@pytest.mark.needs_copy(horizon.VARIABLE)
def test_horizons_supervisors_are_judged_as_workers_are(make_fleet):
    supervisors = {
        "sound": {"timeout": 30, "balance": "auto", "maxProcesses": 3},
        "long": {"queue": ["mail"], "maxProcesses": 1, "timeout": 300, "tries": 0},
    }
    options = horizon.with_horizon(supervisors, {"stopwaitsecs": 100})
    fleet = make_fleet(hosts=1, durable=True, **options)
    horizon.settle(fleet, 2)
    fleet.push(queue="nobody")

    with fleet.producing(every=0.05, ms=100):
        result = doctor(fleet)

    assert_found(
        result,
        {
            "worker-timeout": ["supervisor 'long' has a timeout of 300 s.*config/horizon.php"],
            "endless-tries": ["supervisor 'long'"],
            "stop-wait": ["'long' is run by Supervisor's program horizon with stopwaitsecs=100"],
            "unworked-queue": ["redis:nobody.*serve: redis:default, redis:mail"],
        },
    )
    assert "'sound'" not in result.stdout
    assert result.json["not_checked"] == []

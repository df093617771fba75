"""The doctor's judgement at the borders between a fault, a warning and nothing."""

import re
from pathlib import Path

import pytest

from deploykit.app.questions.about_health import AppExtras, RedisNode
from deploykit.doctor.checks import CHECKS, examine
from deploykit.doctor.facts import HostFacts, Job, Jobs, PauseFacts, Queue, Stray, System
from deploykit.facts import CacheStore, Process, QueueConnection, RedisServer, Settings
from deploykit.releases.paths import SitePaths
from deploykit.workers import horizon
from deploykit.workers.managers import parse_managers
from deploykit.workers.table import Artisan, parse

TESTS = Path(__file__).parents[1]
REDIS = RedisServer(host="redis", port=6379, database=0, prefix="shop-")
SETTINGS = Settings(
    laravel="13.0.0",
    base_path="/srv/shop/releases/1",
    default_connection="redis",
    connections={
        "redis": QueueConnection(name="redis", driver="redis", retry_after=90, redis=REDIS),
        "slow": QueueConnection(name="slow", driver="redis", retry_after=900, redis=REDIS),
        "sqs": QueueConnection(name="sqs", driver="sqs", retry_after=60),
    },
    cache=CacheStore(name="file", driver="file", prefix=""),
    pausable=True,
    restartable=True,
    pcntl=True,
    sqlite_files={},
)


def host(*commands, stopwaitsecs=10, **facts):
    launches = tuple(parse_managers(f"[program:a]\nstopwaitsecs={stopwaitsecs}\n"))
    running = []
    for pid, command in enumerate(commands, 10):
        argv = ("php", "/srv/shop/current/artisan", *command.split())
        process = Process(pid=pid, ppid=2, name="php", argv=argv, started=0)
        manager = horizon.MANAGER if command.startswith("horizon") else None
        running.append(Artisan(process, *parse(process), "1", launches, manager))
    workers = [it for it in running if it.command == "queue:work"]
    usual = {"name": "web1", "paths": SitePaths("/srv/shop"), "live": "1", "settings": SETTINGS}
    return HostFacts(running=running, workers=workers, **usual | facts)


def verdict(rule, *hosts, **facts):
    usual = {"in_use": ["redis"], "jobs": Jobs(), "queues": []}
    result = examine(System(hosts=hosts or [host()], **usual | facts))
    found = {it.severity.value for it in result.findings if it.rule == rule}
    found |= {"not checked" for it in result.not_checked if rule in it.rules}
    assert bool(found) != (rule in result.passed)
    return ", ".join(sorted(found)) or "passed"


def test_the_manual_lists_every_check_and_a_scenario_plants_each():
    manual = (TESTS.parent / "docs/doctor.md").read_text()
    scenarios = "".join(
        (TESTS / f"scenarios/test_{name}.py").read_text()
        for name in ("doctor", "safety_holds", "reminders")
    )

    assert re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE) == list(CHECKS)
    assert set(re.findall(r'"([a-z-]+)"(?:: \[|\])', scenarios)) >= set(CHECKS)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("queue:work", "passed"),
        ("queue:work --timeout=89", "passed"),
        ("queue:work --timeout=90", "breaks"),
        ("queue:work --timeout=0", "breaks"),
        ("queue:listen --timeout=90", "breaks"),
        ("queue:work slow --timeout=800", "passed"),
        ("queue:work sqs --timeout=800", "not checked"),
        ("horizon:supervisor web1-abcd:main slow --timeout=800", "passed"),
        ("horizon:supervisor web1-abcd:main redis --timeout=800", "breaks"),
    ],
)
def test_a_workers_timeout_is_held_against_its_own_connection(command, expected):
    assert verdict("worker-timeout", host(command)) == expected


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"timeout": 60}, "passed"),
        ({"timeout": 600}, "not checked"),
        ({"timeout": None}, "not checked"),
        ({"timeout": 900}, "breaks"),
        ({"timeout": 600, "queue": "exports"}, "passed"),
        ({"timeout": 600, "queue": "default"}, "breaks"),
        ({"timeout": 600, "queue": "default", "connection": "slow"}, "breaks"),
    ],
)
def test_a_jobs_timeout_is_held_against_the_workers_that_can_take_it(job, expected):
    both = host("queue:work", "queue:work slow --queue=exports")

    assert verdict("job-timeout", both, jobs=Jobs(timed=[Job(name="Export", **job)])) == expected


@pytest.mark.parametrize(
    ("stopwaitsecs", "timeout", "expected"),
    [(60, 30, "passed"), (59, 30, "breaks"), (70, 80, "breaks"), ("%(ENV_W)s", 30, "not checked")],
)
def test_the_stop_wait_must_cover_the_worker_and_its_jobs(stopwaitsecs, timeout, expected):
    one = host("queue:work", stopwaitsecs=stopwaitsecs)

    assert verdict("stop-wait", one, jobs=Jobs(timed=[Job(name="A", timeout=timeout)])) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("queue:work", "passed"),
        ("horizon:supervisor web1-abcd:main redis --max-processes=10", "warning"),
        ("queue:work --memory=1500", "warning"),
        ("queue:work --memory=4096", "breaks"),
    ],
)
def test_a_ceiling_that_only_load_would_reach_is_a_warning(command, expected):
    assert verdict("worker-memory", host(command, memory=1000, swap=1000)) == expected


@pytest.mark.parametrize(
    ("rule", "info", "save", "expected"),
    [
        ("eviction-policy", {"maxmemory_policy": "volatile-lru"}, None, "warning"),
        ("eviction-policy", {"maxmemory_policy": "noeviction"}, None, "passed"),
        ("no-persistence", {"aof_enabled": "0"}, "3600 1", "passed"),
        ("no-persistence", {"aof_enabled": "1"}, None, "passed"),
        ("no-persistence", {"aof_enabled": "0"}, None, "not checked"),
        ("no-persistence", {"aof_enabled": "0", "connected_slaves": "1"}, "", "warning"),
        ("no-persistence", {"rdb_last_bgsave_status": "err"}, "3600 1", "breaks"),
        ("redis-memory", {"used_memory": "89", "maxmemory": "100"}, None, "passed"),
        ("redis-memory", {"used_memory": "95", "total_system_memory": "100"}, None, "breaks"),
        ("redis-memory", {"used_memory": "95", "maxmemory": "0"}, None, "not checked"),
    ],
)
def test_redis_is_judged_by_what_it_may_tell(rule, info, save, expected):
    assert verdict(rule, host(redis={"redis": [RedisNode(info=info, save=save)]})) == expected


@pytest.mark.parametrize(
    ("command", "facts", "expected"),
    [
        ("queue:work slow --queue=high,mail", {}, "passed"),
        ("queue:work --queue={mail}", {}, "passed"),
        ("queue:work sqs --queue=mail", {}, "breaks"),
        ("queue:work", {"schedule": ["queue:work 'redis' --queue='mail'"]}, "passed"),
        ("queue:work", {"schedule": ["queue:work --once"]}, "breaks"),
        ("queue:work", {"schedule": ['queue:work --queue mail slow" 2>']}, "passed"),
        ("queue:work", {"schedule": ["queue:work --queue=mail 2>"]}, "passed"),
        ("queue:work", {"schedule": ["queue:work --queue=mail sqs"]}, "breaks"),
        ("queue:work", {"down": {"web2": ("It is down.", "Start it.")}}, "not checked"),
        ("queue:work", {"skipped": ["web2"]}, "not checked"),
    ],
)
def test_a_queue_is_unworked_only_if_nothing_could_be_taking_from_it(command, facts, expected):
    mail = Queue(connection="redis", name="mail", pending=1)

    assert verdict("unworked-queue", host(command), queues=[mail], **facts) == expected


def test_what_may_be_meant_is_a_warning():
    old = [Queue(connection="redis", name="default", pending=1, waited=3600)]
    strays = [Stray(place="staging's", idle=True)]

    assert verdict("forgotten-pause", pauses=[PauseFacts(queue=None)]) == "warning"
    assert (
        verdict("forgotten-pause", pauses=[PauseFacts(queue=None, age=5)], queues=old) == "warning"
    )
    assert verdict("forgotten-pause", pauses=[PauseFacts(queue=None)], queues=old) == "breaks"
    down = {"in_maintenance": True}
    assert verdict("forgotten-pause", host("queue:work", **down), pauses=[]) == "warning"
    assert verdict("forgotten-pause", host("queue:work", **down), pauses=[], queues=old) == "breaks"
    assert verdict("forgotten-pause", host("queue:work --force", **down), pauses=[]) == "passed"
    assert verdict("stranded-jobs", host(neighbours=True), strays=strays) == "warning"
    assert verdict("cache-without-signals") == verdict("cache-without-locks") == "passed"


def test_hosts_agree_on_a_redis_by_what_it_is_and_not_by_its_address():
    def reaching(name, run_id):
        return host(name=name, redis={"redis": [RedisNode(info={"run_id": run_id}, save=None)]})

    assert verdict("hosts-disagree", reaching("a", "1"), reaching("b", "1")) == "passed"
    assert verdict("hosts-disagree", reaching("a", "1"), reaching("b", "2")) == "breaks"


@pytest.mark.parametrize(
    ("debug", "environment", "expected"),
    [
        (True, "production", "breaks"),
        (True, "staging", "warning"),
        (True, "local", "passed"),
        (False, "production", "passed"),
    ],
)
def test_debug_mode_is_a_fault_only_in_production(debug, environment, expected):
    extras = AppExtras(after_commit=[], debug=debug, environment=environment, key_print="")

    assert verdict("debug-mode", host(extras=extras)) == expected

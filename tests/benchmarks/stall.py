"""For how long no job starts during a deploy, by what the jobs themselves wrote down."""

import time
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from tests.benchmarks import scripts
from tests.benchmarks.figures import Figure, interleaved
from tests.lab import apps, versions
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, DatabaseFleet
from tests.lab.databases import Databases
from tests.lab.fleet import QUEUE_PREFIX, Fleet
from tests.lab.support import wait_for

WAITING, JOB_MS = 50_000, 20
FLEET = {"hosts": 2, "workers": 2, "worker_args": "--sleep=3", "rtt_ms": 50}


class Stall(NamedTuple):
    longest_gap: float
    all_back: float  # from the first old worker's last job to the last new worker's first


def stalls(root, runs):
    name = "supervisorctl"
    with Fleet(root, **FLEET, supervisorctl=True) as fleet, scripts.connected(fleet):
        found = interleaved(
            runs,
            ours=lambda: _measure(fleet, lambda: _deploy(fleet)),
            theirs=lambda: _measure(fleet, scripts.staged(fleet, scripts.SUPERVISORCTL)),
        )
    ours, theirs = (Stall(*zip(*found[who], strict=True)) for who in ("ours", "theirs"))
    limits = {"must": 0.25, "goal": 0.15}
    yield Figure("Queue stall", ours.longest_gap, name, theirs.longest_gap, **limits)
    yield Figure("Until all are back", ours.all_back, name, theirs.all_back, must=1, goal=0.5)

    others = {
        "without Supervisor's socket": ({}, limits),
        "through the gate alone": ({"supervisorctl": True, "env": {"CACHE_STORE": "file"}}, {}),
    }
    for how, (options, limits) in others.items():
        with Fleet(root, **FLEET, **options) as fleet:
            each = [_measure(fleet, lambda fleet=fleet: _deploy(fleet)) for _ in range(runs)]
        ours = Stall(*zip(*each, strict=True))
        yield Figure(f"Queue stall, {how}", ours.longest_gap, name, theirs.longest_gap, **limits)
        yield Figure(f"Until all are back, {how}", ours.all_back, name, theirs.all_back)


def beside_a_slow_job(root, runs):
    """Every worker serves both queues. The slow job starts just before the deploy does."""
    options = {"queues": ("slow,default",), "supervisorctl": True}
    with Fleet(root, **FLEET, **options) as fleet, scripts.connected(fleet):
        found = interleaved(
            runs,
            ours=lambda: _beside(fleet, 10, lambda: _deploy(fleet)),
            plain=lambda: _beside(fleet, 10, scripts.staged(fleet, scripts.PLAIN)),
        )
    name = "Stall of a fast queue beside a 10 s job"
    yield Figure(name, found["ours"], "the plain sequence", found["plain"], **_share_of(10))


def beside_a_slow_job_in_a_table(root, runs):
    """The same with the queue and the cache in the database, and no way to wake Supervisor."""
    setups = {
        "Laravel 13 on SQLite": ("sqlite", nullcontext(SQLITE_FOR_SEVERAL_WRITERS)),
        "Laravel 13 on MariaDB": ("mariadb", nullcontext({})),
        "Laravel 10 on MariaDB": ("mariadb", versions.laravel_10_in_mariadb()),
    }
    for name, (engine, app) in setups.items():
        with (
            app as files,
            Databases(root) as databases,
            DatabaseFleet(
                root,
                databases.create(engine),
                work="--queue=slow,default --sleep=3",
                files=files,
                **FLEET,
            ) as fleet,
        ):
            ours = [_beside(fleet, 30, partial(_deploy, fleet), 10_000) for _ in range(runs)]
        yield Figure(f"Stall of a fast queue beside a 30 s job: {name}", ours, **_share_of(30))


def beside_a_rewrite(root, runs):
    """Every worker serves both queues, and 30,000 of the other's 250,000 jobs are of one class."""

    def plain():
        fleet.queues.clear("bulk")
        fleet.commit(apps.job("Old"))
        _measure(fleet, partial(_deploy, fleet))  # so that the live release has the class
        for _ in range(1000):
            fleet.push(220, queue="bulk")
            fleet.push(30, queue="bulk", job="Old")
        return measure()

    def renamed():
        fleet.commit(apps.job("Fresh"), delete=["app/Jobs/Old.php"])
        stall = measure(renames={"App\\Jobs\\Old": "App\\Jobs\\Fresh"})
        assert b"Fresh" in fleet.redis.lindex(f"{QUEUE_PREFIX}bulk", -1)
        return stall

    def parked():
        fleet.commit({}, delete=["app/Jobs/Fresh.php"])
        stall = measure("--park", "App\\Jobs\\Fresh")
        assert fleet.pending("bulk") == 220_000
        fleet.redis.delete(*fleet.redis.keys("*deploykit:parked*"))
        return stall

    def measure(*flags, **keys):
        return _measure(fleet, lambda: _deploy(fleet, *flags, **keys)).longest_gap

    with Fleet(root, **FLEET, queues=("default,bulk",), supervisorctl=True) as fleet:
        found = interleaved(runs, plain=plain, renamed=renamed, parked=parked)
    for how in ("renamed", "parked"):
        name = f"Stall of another queue while 30,000 of 300,000 jobs are {how}"
        yield Figure(name, found[how], "a plain deploy", found["plain"], must=2, goal=1)


def _share_of(seconds):
    return {"must": 0.15 * seconds, "goal": 0.05 * seconds, "relative": False}


def _beside(fleet, seconds, switch, waiting=WAITING):
    def begin_slow_job_and_switch():
        fleet.push(ms=seconds * 1000, queue="slow")
        wait_for(lambda: not fleet.pending("slow"), what="the slow job to start")
        switch()

    return _measure(fleet, begin_slow_job_and_switch, waiting).longest_gap


def _deploy(fleet, *flags, **keys):
    result = fleet.deploy(*flags, **keys)
    assert result.exit_code == 0, result


def _measure(fleet, switch, waiting=WAITING):
    everyone = len(fleet.hosts) * fleet.options.workers

    def await_all_busy():
        release, since = fleet.current(fleet.hosts[0]), time.time()

        def all_busy():
            time.sleep(0.5)  # reading the stamps takes CPU from the workers
            busy = {
                (r.host, r.pid) for r in fleet.runs() if r.start > since and r.release == release
            }
            return len(busy) >= everyone

        wait_for(all_busy, what="every worker to be busy")
        return release

    while (lacking := waiting - fleet.pending()) > 0:
        fleet.push(min(lacking, 5000), JOB_MS)
    fleet.settle()
    fleet.clear_stamps()
    old, since = await_all_busy(), time.time()
    switch()
    ended = time.time()
    await_all_busy()

    runs = [run for run in fleet.runs() if run.ms == JOB_MS]
    last_old = {(run.host, run.pid): run.start for run in runs if run.release == old}
    first_new = {(run.host, run.pid): run.start for run in reversed(runs) if run.release != old}
    return Stall(
        fleet.stall(since, max(ended, *first_new.values())),
        max(first_new.values()) - min(last_old.values()),
    )

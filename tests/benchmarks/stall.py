"""For how long no job starts during a deploy, by what the jobs themselves wrote down."""

import time
from typing import NamedTuple

from tests.benchmarks import scripts
from tests.benchmarks.figures import Figure, interleaved
from tests.lab.fleet import Fleet
from tests.lab.support import wait_for

WAITING, JOB_MS, SLOW_SECONDS = 50_000, 20, 10
FLEET = {"hosts": 2, "workers": 2, "worker_args": "--sleep=3", "rtt_ms": 50}


class Stall(NamedTuple):
    longest_gap: float
    all_back: float  # from the first old worker's last job to the last new worker's first


def stalls(root, runs):
    with Fleet(root, **FLEET, supervisorctl=True) as fleet, scripts.connected(fleet):
        found = interleaved(
            runs,
            ours=lambda: _measure(fleet, lambda: _deploy(fleet)),
            theirs=lambda: _measure(fleet, scripts.staged(fleet, scripts.SUPERVISORCTL)),
        )
    ours, theirs = (Stall(*zip(*found[who], strict=True)) for who in ("ours", "theirs"))
    name = "supervisorctl"
    yield Figure("Queue stall", ours.longest_gap, name, theirs.longest_gap, must=0.5, goal=0.25)
    yield Figure("Until all are back", ours.all_back, name, theirs.all_back, must=1, goal=0.5)

    others = {
        "without Supervisor's socket": {},
        "through the gate alone": {"supervisorctl": True, "env": {"CACHE_STORE": "file"}},
    }
    for how, options in others.items():
        with Fleet(root, **FLEET, **options) as fleet:
            each = [_measure(fleet, lambda fleet=fleet: _deploy(fleet)) for _ in range(runs)]
        ours = Stall(*zip(*each, strict=True))
        yield Figure(f"Queue stall, {how}", ours.longest_gap, name, theirs.longest_gap)
        yield Figure(f"Until all are back, {how}", ours.all_back, name, theirs.all_back)


def beside_a_slow_job(root, runs):
    """Every worker serves both queues. The slow job starts just before the deploy does."""

    def measure(switch):
        def begin_slow_job_and_switch():
            fleet.push(ms=SLOW_SECONDS * 1000, queue="slow")
            wait_for(lambda: not fleet.pending("slow"), what="the slow job to start")
            switch()

        return _measure(fleet, begin_slow_job_and_switch).longest_gap

    options = {"queues": ("slow,default",), "supervisorctl": True}
    with Fleet(root, **FLEET, **options) as fleet, scripts.connected(fleet):
        found = interleaved(
            runs,
            ours=lambda: measure(lambda: _deploy(fleet)),
            plain=lambda: measure(scripts.staged(fleet, scripts.PLAIN)),
        )
    limits = {"must": 0.15 * SLOW_SECONDS, "goal": 0.05 * SLOW_SECONDS, "relative": False}
    name = f"Stall of a fast queue beside a {SLOW_SECONDS} s job"
    yield Figure(name, found["ours"], "the plain sequence", found["plain"], **limits)


def _deploy(fleet):
    result = fleet.deploy()
    assert result.exit_code == 0, result


def _measure(fleet, switch):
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

    while (lacking := WAITING - fleet.pending()) > 0:
        fleet.push(min(lacking, 5000), JOB_MS)
    fleet.settle()
    fleet.clear_stamps()
    old, since = await_all_busy(), time.time()
    switch()
    await_all_busy()

    runs = [run for run in fleet.runs() if run.ms == JOB_MS]
    last_old = {(run.host, run.pid): run.start for run in runs if run.release == old}
    first_new = {(run.host, run.pid): run.start for run in reversed(runs) if run.release != old}
    return Stall(
        fleet.stall(since, max(first_new.values())),
        max(first_new.values()) - min(last_old.values()),
    )

"""A full audit, against the least that Laravel's own inspection can do: are the classes there?"""

import json
import sys
import time
from collections import defaultdict
from functools import partial

from tests.benchmarks import audit_jobs, contents
from tests.benchmarks.figures import Figure, interleaved
from tests.conformance.apps import write
from tests.conformance.auditor import DEPLOYKIT
from tests.lab.fleet import Fleet
from tests.lab.jobs import QUEUE_PREFIX
from tests.lab.root import ensure_root, php_shim
from tests.lab.support import DEPLOY_PATH
from tests.lab.valkey import Valkey

THEIRS = "allPendingJobs()"

_INSPECT = """<?php
ini_set('memory_limit', '-1');
require 'vendor/autoload.php';
(require 'bootstrap/app.php')->make(Illuminate\\Contracts\\Console\\Kernel::class)->bootstrap();
$found = 0;
foreach (Queue::allPendingJobs() as $job) {
    class_exists($job->name);
    $found++;
}
echo json_encode(['jobs' => $found]);
"""
# A child starts with its parent's peak memory, so a small parent stands between.
_WEIGH = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak, file=sys.stderr)
"""


def uniform(runs):
    found = _measure(runs, 500_000, audit_jobs.waiting)
    name = "Local audit of 500,000 uniform jobs"
    yield Figure(name, found["deploykit"], THEIRS, found["laravel"], must=1 / 4, goal=1 / 10)
    yield _memory(found)


def by_content(runs):
    for it in contents.CONTENTS:
        found = _measure(runs, 300_000, partial(contents.waiting, [it]))
        name = f"Local audit of 300,000 jobs: {it.lower()}"
        yield Figure(name, found["deploykit"], THEIRS, found["laravel"], must=1 / 2, goal=1 / 4)


def growth(runs):
    """Without the baseline, which would need 20 GB."""
    for jobs in (300_000, 3_000_000):
        found = _measure(runs, jobs, partial(contents.waiting, contents.CONTENTS), alone=True)
        yield Figure(f"Local audit of {jobs:,} mixed jobs", found["deploykit"])
        yield _memory(found)


def over_ssh(root, runs, jobs=300_000):
    """No worker takes the jobs. For a dry run without them, their list has another name."""
    key, hidden = f"{QUEUE_PREFIX}idle", "hidden"
    files = contents.FILES | {"inspect.php": _INSPECT}
    with Fleet(root, hosts=1, files=files, rtt_ms=50) as fleet:
        with (
            Valkey(root) as valkey,
            contents.waiting(contents.CONTENTS, php_shim(root), valkey, jobs),
        ):
            for start in range(0, jobs, 10_000):
                some = valkey.client().lrange(f"{QUEUE_PREFIX}default", start, start + 9999)
                fleet.redis.rpush(key, *some)

        def dry_run(waiting):
            started = time.monotonic()
            result = fleet.start("deploy", "--dry-run").wait()
            assert result.exit_code == 0 and result.json["jobs"] == waiting, result
            return time.monotonic() - started

        def added():
            fleet.redis.rename(key, hidden)
            without = dry_run(0)
            fleet.redis.rename(hidden, key)
            return dry_run(jobs) - without

        def inspect():
            started = time.monotonic()
            said = fleet.run(
                "host1", "sh", "-c", f"cd {DEPLOY_PATH}/current && php inspect.php"
            ).stdout
            assert json.loads(said)["jobs"] == jobs, said
            return time.monotonic() - started

        fleet.commit({"README.md": "A change."})
        dry_run(jobs)  # the first also clones the repository
        found = interleaved(runs, ours=added, theirs=inspect)
    name = f"What {jobs:,} mixed jobs add to a dry run at 50 ms"
    yield Figure(name, found["ours"], THEIRS, found["theirs"], must=1 / 2, goal=1 / 5)


def _memory(found):
    limits = {"unit": "MB", "must": 200, "relative": False}
    return Figure("Its memory", found["deploykit MB"], THEIRS, found["laravel MB"], **limits)


def _measure(runs, jobs, waiting, *, alone=False):
    """Wall seconds, and the peak memory of the largest process, taking turns."""
    root, figures = ensure_root(), defaultdict(list)
    with Valkey(root) as valkey, waiting(php_shim(root), valkey, jobs) as apps:
        write(apps.folder / "inspect.php", _INSPECT)
        releases = ("--live", apps.before, "--candidate", apps.after)
        commands = {
            "deploykit": (DEPLOYKIT, "audit", *releases, "--json"),
            **({} if alone else {"laravel": (apps.php, "../inspect.php")}),
        }
        for _ in range(runs):
            for name, command in commands.items():
                done = apps.run(sys.executable, "-Sc", _WEIGH, *command, cwd=apps.before)
                assert done.returncode == 0, done.stderr + done.stdout
                assert json.loads(done.stdout)["jobs"] == jobs, done.stdout
                seconds, kilobytes = done.stderr.split()[-2:]
                figures[name].append(float(seconds))
                figures[f"{name} MB"].append(int(kilobytes) / 1024)
    return figures

"""A full audit, against the least that Laravel's own inspection can do: are the classes there?"""

import json
import sys
from collections import defaultdict

from tests.benchmarks import audit_jobs
from tests.conformance.apps import write
from tests.conformance.auditor import DEPLOYKIT
from tests.lab.root import ensure_root, php_shim
from tests.lab.valkey import Valkey

_INSPECT = """<?php
ini_set('memory_limit', '-1');
require __DIR__.'/boot.php';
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


def measure(runs, jobs=500_000, waiting=audit_jobs.waiting):
    """Wall seconds and peak memory of each whole process, taking turns."""
    root, figures = ensure_root(), defaultdict(list)
    with Valkey(root) as valkey, waiting(php_shim(root), valkey, jobs) as apps:
        write(apps.folder / "inspect.php", _INSPECT)
        releases = ("--live", apps.before, "--candidate", apps.after)
        commands = {
            "deploykit": (DEPLOYKIT, "audit", *releases, "--json"),
            "laravel": (apps.php, "../inspect.php"),
        }
        for _ in range(runs):
            for name, command in commands.items():
                done = apps.run(sys.executable, "-Sc", _WEIGH, *command, cwd=apps.before)
                assert done.returncode == 0, done.stderr + done.stdout
                assert json.loads(done.stdout)["jobs"] == jobs, done.stdout
                seconds, kilobytes = done.stderr.split()[-2:]
                figures[name].append(float(seconds))
                figures[f"{name} MB"].append(int(kilobytes) / 1024)
    return dict(figures)

"""Parks and retries many jobs, and gives the deployer's CPU time and memory for each size.

python -m tests.benchmarks.parking redis|sqlite|mariadb|pgsql 10000 100000
"""

import json
import signal
import sqlite3
import sys
from contextlib import ExitStack

from tests.lab import apps
from tests.lab.database_fleet import DatabaseFleet
from tests.lab.databases import Databases
from tests.lab.deployer import DEPLOYKIT
from tests.lab.fleet import Fleet
from tests.lab.jobs import QUEUE_PREFIX, id_in, payload
from tests.lab.root import ensure_root
from tests.lab.stores import fail

RENAMES = {"App\\Jobs\\Old": "App\\Jobs\\Fresh"}
MEASURED = """
import resource, subprocess, sys, time
began, status = time.monotonic(), subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
cpu, wall = used.ru_utime + used.ru_stime, time.monotonic() - began
print(f"{wall:.1f} s, {cpu:.1f} s of CPU, {used.ru_maxrss >> 10} MB", file=sys.stderr)
sys.exit(status)
"""


def measure(fleet, *words, **keys):
    argv = [DEPLOYKIT, *words, "--json", "--playbook", fleet.playbook(**keys)]
    result = fleet.launch(sys.executable, "-c", MEASURED, *argv).wait(timeout=900)
    assert result.exit_code == 0, result
    held = f", held for {result.json['held']:.1f} s" if result.json.get("held") else ""
    print(f"  {' '.join(words[:2])}: {result.stderr.splitlines()[-1]}{held}", flush=True)
    return result.json


def run(fleet, size, sql, connection):
    """Every other job is parked. Then as many fail, and the first retry of those is killed."""
    for _ in range(size // 100):
        fleet.push(100, queue="idle", job="Old")
        fleet.push(100, queue="idle")
    fleet.commit(apps.job("Fresh"), delete=["app/Jobs/Old.php"])
    assert measure(fleet, "deploy", "--park", "App\\Jobs\\Old")["parked"][0]["count"] == size
    assert measure(fleet, "retry", "--parked", renames=RENAMES)["queued"] == size

    failed = [fleet.queues.new_id() for _ in range(size)]
    fail(sql, [payload("Stamp", number) for number in failed], connection, "idle")
    killed = fleet.start("retry")
    killed.wait_until(lambda: sql("SELECT count(*) FROM failed_jobs")[0][0] < size)
    killed.signal(signal.SIGKILL)
    fleet.run("host1", "flock", "/var/www/shop/.deploykit/lock", "true")
    assert 0 < measure(fleet, "retry", "--failed")["queued"] < size

    if connection == "redis":
        waiting = [job.decode() for job in fleet.redis.lrange(f"{QUEUE_PREFIX}idle", 0, -1)]
    else:
        waiting = [job for [job] in sql("SELECT payload FROM jobs WHERE queue = 'idle'")]
    assert sorted(map(id_in, waiting)) == sorted(fleet.queues.pushed + failed)
    assert sum(json.loads(job)["displayName"].endswith("Fresh") for job in waiting) == size


def main(store, *sizes):
    root, options = ensure_root(), {"hosts": 1, "workers": 1, "files": apps.job("Old")}
    for size in map(int, sizes):
        print(f"{size:,} jobs on {store}")
        with ExitStack() as stack:
            if store == "redis":
                fleet = stack.enter_context(Fleet(root, **options))
                db = sqlite3.connect(fleet.database, isolation_level=None, timeout=60)
                run(fleet, size, lambda it, *row, db=db: db.execute(it, row).fetchall(), "redis")
            else:
                database = stack.enter_context(Databases(root)).create(store)
                fleet = stack.enter_context(DatabaseFleet(root, database, **options))
                run(fleet, size, fleet.sql, "database")


if __name__ == "__main__":
    main(*sys.argv[1:])

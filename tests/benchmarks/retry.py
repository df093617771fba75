"""`deploykit retry` over SSH, beside `queue:retry all` on the host.

The failed jobs are in MariaDB. They hold every sort of content, and a fix has been deployed since.

python -m tests.benchmarks.retry redis|database JOBS RUNS
"""

import json
import sys
import time
from contextlib import ExitStack

from tests.benchmarks import contents
from tests.benchmarks.figures import Figure, interleaved
from tests.lab import apps
from tests.lab.database_fleet import DatabaseFleet
from tests.lab.databases import Databases
from tests.lab.fleet import DEPLOY_PATH
from tests.lab.jobs import QUEUE_PREFIX
from tests.lab.repository import migration
from tests.lab.root import ensure_root
from tests.lab.stores import fail
from tests.lab.support import wait_for

# The table fits in memory. As elsewhere in the lab no commit waits for the disk, which spares the
# baseline a wait for every job.
MARIADB = ("--innodb-buffer-pool-size=2G", "--innodb-log-file-size=512M")
USERS = 1000  # `queue:retry` fetches each job's models
_HELPERS = contents.HELPERS.replace("mt_rand()], 'sqlite'", f"mt_rand(1, {USERS})], 'mariadb'")
_SORTS = ", ".join(f"function () {{\n{it};\n}}" for it in contents.CONTENTS.values())
_DISPATCH = f"""{_HELPERS}
require __DIR__.'/vendor/autoload.php';
(require __DIR__.'/bootstrap/app.php')->make(Illuminate\\Contracts\\Console\\Kernel::class)
    ->bootstrap();
$sorts = [{_SORTS}];
DB::beginTransaction();
for ($n = $argv[1]; $n; $n--) $sorts[array_rand($sorts)]();
DB::commit();
"""
_USERS = f"""Schema::create('users', fn ($table) => $table->id());
    DB::table('users')->insert(array_map(fn ($id) => ['id' => $id], range(1, {USERS})));"""
_FILES = {
    **contents.FILES,
    **migration(0, then=_USERS),
    **apps.job("Broken", "throw new \\RuntimeException('The gateway timed out.');"),
    "dispatch.php": _DISPATCH,
}


def retries(root, runs, connection="redis", jobs=100_000):
    with ExitStack() as stack:
        database = stack.enter_context(Databases(root, mariadb=MARIADB)).create("mariadb")
        env = {"QUEUE_CONNECTION": connection, "CACHE_STORE": connection}
        options = {"hosts": 1, "workers": 0, "files": _FILES, "env": env, "rtt_ms": 50}
        fleet = stack.enter_context(DatabaseFleet(root, database, **options))
        failed = _Failed(fleet, connection, jobs)
        fleet.commit(apps.job("Broken"))
        assert (deployed := fleet.deploy()).exit_code == 0, deployed
        artisan = fleet.command("host1", "php", f"{DEPLOY_PATH}/current/artisan")
        found = interleaved(
            runs,
            ours=lambda: failed.time(lambda: fleet.start("retry")),
            theirs=lambda: failed.time(lambda: fleet.launch(*artisan, "queue:retry", "all")),
        )
    name = f"Retry of {jobs:,} failed jobs at 50 ms, to the {connection} queue"
    yield Figure(name, found["ours"], "queue:retry all", found["theirs"], must=1 / 2, goal=1 / 5)


class _Failed:
    """Jobs that Laravel has dispatched, each with a real worker's stack trace."""

    def __init__(self, fleet, connection, jobs):
        self._fleet, self._sql, self._on_redis = fleet, fleet.sql, connection == "redis"
        self._queues = fleet.redis_queues if self._on_redis else fleet.queues
        self._queues.push(job="Broken")
        fleet.artisan("host1", "queue:work", "--once")
        [[self._trace]] = self._sql("SELECT exception FROM failed_jobs")
        fleet.forget_failed_jobs()

        fleet.run("host1", "php", f"{DEPLOY_PATH}/current/dispatch.php", jobs, timeout=None)
        payloads = self._take_waiting()
        self._uuids = _uuids(payloads)
        # On Redis, a job with three tries fails with two in its payload.
        payloads[::2] = [it.replace('"attempts":0', '"attempts":2') for it in payloads[::2]]
        fail(self._sql, payloads, connection)
        self._sql("CREATE TABLE kept AS SELECT * FROM failed_jobs")

    def time(self, start):
        columns = "uuid, connection, queue, payload, failed_at"
        self._sql("TRUNCATE failed_jobs")
        self._sql(
            f"INSERT INTO failed_jobs ({columns}, exception) "
            f"SELECT {columns}, ? FROM kept ORDER BY id",
            self._trace,
        )
        self._wait_for_the_database()
        began = time.monotonic()
        result = start().wait(timeout=None)
        seconds = time.monotonic() - began
        assert result.exit_code == 0, str(result)[-2000:]
        assert self._sql("SELECT count(*) FROM failed_jobs") == [[0]], str(result)[-2000:]
        assert _uuids(self._take_waiting()) == self._uuids
        return seconds

    def _wait_for_the_database(self):
        """Until it has cleared away the last run's rows, which would slow the next."""
        behind = "SHOW GLOBAL STATUS LIKE 'Innodb_history_list_length'"
        wait_for(lambda: self._sql(behind)[0][1] == "0", 600)

    def _take_waiting(self):
        if self._on_redis:
            jobs = self._fleet.redis.lrange(f"{QUEUE_PREFIX}default", 0, -1)
            self._queues.clear("default")
            return [job.decode() for job in jobs]
        jobs = [job for [job] in self._sql("SELECT payload FROM jobs WHERE queue = 'default'")]
        self._sql("TRUNCATE jobs")
        return jobs


def _uuids(payloads):
    return sorted(json.loads(job)["uuid"] for job in payloads)


if __name__ == "__main__":
    connection, jobs, runs = sys.argv[1:]
    print(*retries(ensure_root(), int(runs), connection, int(jobs)))

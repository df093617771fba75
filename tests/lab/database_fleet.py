"""A fleet with Laravel's defaults: the queue and the cache in the database."""

import json
import os
import subprocess
import time

from tests.lab.databases import SqlError
from tests.lab.fleet import DEPLOY_PATH, Fleet
from tests.lab.history import FailedJob
from tests.lab.jobs import Queues, id_in, payload
from tests.lab.root import php_shim

TABLES = {
    "database/migrations/0001_01_01_000001_create_jobs_and_cache.php": """<?php

return new class extends Illuminate\\Database\\Migrations\\Migration
{
    public function up(): void
    {
        foreach (['Queue/Console/stubs/jobs.stub', 'Cache/Console/stubs/cache.stub'] as $stub) {
            $source = file_get_contents("/usr/share/php/Illuminate/$stub");
            $migration = eval('?>'.str_replace('{{table}}', 'jobs', $source));
            $migration->up();
        }
    }
};
"""
}
# With Laravel's default, two SQLite workers fail each other's jobs with no deploy going on.
SQLITE_FOR_SEVERAL_WRITERS = {
    "config/database.php": """<?php return ['connections' => ['sqlite' => [
        'driver' => 'sqlite', 'database' => env('DB_DATABASE'), 'transaction_mode' => 'IMMEDIATE',
        'journal_mode' => 'wal', 'synchronous' => 'off']]];"""
}


def migrate(root, app, database):
    """Runs the migrations of a folder, from outside any host."""
    env = {"PATH": os.environ["PATH"], "CACHE_STORE": "array"} | database.env
    subprocess.run(
        [php_shim(root), app / "artisan", "migrate", "--force"],
        env={name: str(value) for name, value in env.items()},
        check=True,
        capture_output=True,
    )


def insert(sql, payloads, queue="default", table="jobs", **columns):
    row = {"queue": queue, "attempts": 0, "available_at": 1, "created_at": int(time.time())}
    row |= columns
    names = ", ".join([*row, "payload"])
    marks = f"({', '.join('?' * (len(row) + 1))})"
    for start in range(0, len(payloads), 1000):
        part = payloads[start : start + 1000]
        sql(
            f"INSERT INTO {table} ({names}) VALUES {', '.join([marks] * len(part))}",
            *(value for text in part for value in (*row.values(), text)),
        )


class TableQueues(Queues):
    REFUSALS = (SqlError,)

    def __init__(self, sql):
        super().__init__(None)
        self._sql = sql

    def push(self, count=1, ms=0, queue="default", job="Stamp", ids=None):
        ids = ids or [self.new_id() for _ in range(count)]
        try:
            insert(self._sql, [payload(job, number, ms, queue) for number in ids], queue)
        except SqlError:
            self.doubtful += ids
            raise
        self.pushed += ids
        return ids

    def pending(self, queue="default"):
        waiting = "SELECT count(*) FROM jobs WHERE queue = ? AND reserved_at IS NULL"
        return self._sql(waiting, queue)[0][0]

    def clear(self, queue):
        self._sql("DELETE FROM jobs WHERE queue = ?", queue)

    def drop_reservations(self):
        self._sql("DELETE FROM jobs WHERE reserved_at > 0")

    def reserved_payloads(self):
        return [job for [job] in self._sql("SELECT payload FROM jobs WHERE reserved_at > 0")]


class DatabaseFleet(Fleet):
    """`push` and `producing` fill the table, and `redis_queues` is there for a second connection.

    `work` is what follows `queue:work`. In it, %(process_num)s tells a host's workers apart,
    and {queues} stands for each of `queues`.
    """

    def __init__(self, root, database, *, work="--sleep=0.2", env=(), files=(), **options):
        self.app_database = database
        on_database = {"QUEUE_CONNECTION": "database", "CACHE_STORE": "database"}
        super().__init__(
            root,
            env=database.env | on_database | dict(env),
            files=TABLES | dict(files),
            program={"command": f"php {DEPLOY_PATH}/current/artisan queue:work {work}"},
            **options,
        )

    def _start_shared_parts(self):
        super()._start_shared_parts()
        self.sql = self._cleanup.enter_context(self.app_database.connect())
        self.redis_queues, self.queues = self.queues, TableQueues(self.sql)
        self.redis_queues.new_id = self.queues.new_id
        self.redis_queues.pushed = self.queues.pushed
        self.push, self.producing = self.queues.push, self.queues.producing
        self.pending, self.reserved = self.queues.pending, self.queues.reserved

    def _start_hosts(self):
        """The tables come before the workers, which crash without them."""
        if not self.options.empty:
            app = self.dir / "migrator"
            self._repository.export("main", app)
            migrate(self.root, app, self.app_database)
        super()._start_hosts()

    def failed_jobs(self):
        return [
            FailedJob(json.loads(job)["displayName"], queue, error.partition("\n")[0], id_in(job))
            for job, queue, error in self.sql("SELECT payload, queue, exception FROM failed_jobs")
        ]

    def forget_failed_jobs(self):
        self.sql("DELETE FROM failed_jobs")

    def paused(self):
        pauses = "SELECT 1 FROM cache WHERE cache.key LIKE '%queues:paused' AND expiration > ?"
        return bool(self.sql(pauses, int(time.time())))

    def records(self):
        """The commit records in the jobs table."""
        return self.sql("SELECT payload FROM jobs WHERE queue LIKE 'deploykit:%'")

"""One booted app on each kind of queue store, with the same view of what waits there."""

import json
import shutil
import time
from contextlib import ExitStack, contextmanager

import redis

from deploykit.agent.client import Agent
from deploykit.local import LocalTransport
from tests.lab.database_fleet import TABLES, insert, migrate
from tests.lab.databases import EACH_ENGINE, ENGINES
from tests.lab.jobs import QUEUE_PREFIX
from tests.lab.redis_setups import both, cluster, database_config
from tests.lab.support import APP, write
from tests.lab.valkey import Valkey

KINDS = ("redis", "cluster", *EACH_ENGINE)
RETRY_AFTER = 90


class Store:
    def __init__(self, boot, sql):
        self.boot, self.sql = boot, sql
        self.probe = boot("store")

    def fail(self, payloads, queue="default"):
        fail(self.sql, payloads, self.connection, queue)

    def truncate(self, table):
        """As Laravel's `truncate()` does it: the ids start over."""
        self.sql(f"{'DELETE FROM' if self.engine == 'sqlite' else 'TRUNCATE'} {table}")
        self.count_ids_from(table, 1)

    def count_ids_from(self, table, first):
        statements = {
            "sqlite": f"UPDATE sqlite_sequence SET seq = {first - 1} WHERE name = '{table}'",
            "mariadb": f"ALTER TABLE {table} AUTO_INCREMENT = {first}",
            "mysql": f"ALTER TABLE {table} AUTO_INCREMENT = {first}",
            "pgsql": f"ALTER SEQUENCE {table}_id_seq RESTART WITH {first}",
        }
        self.sql(statements[self.engine])

    def failed(self):
        return [job for [job] in self.sql("SELECT payload FROM failed_jobs ORDER BY id")]


class OnRedis(Store):
    connection = "redis"

    def __init__(self, boot, sql, client):
        super().__init__(boot, sql)
        self.redis = client
        tagged = isinstance(client, redis.RedisCluster)
        self.key = QUEUE_PREFIX + ("{default}" if tagged else "default")

    def clear(self):
        self.redis.flushall()

    def add(self, payloads, due=None, reserved_at=None):
        if due or reserved_at:
            key = f"{self.key}:{'delayed' if due else 'reserved'}"
            self.redis.zadd(key, dict.fromkeys(payloads, due or reserved_at + RETRY_AFTER))
        else:
            self.redis.rpush(self.key, *payloads)
            self.redis.rpush(f"{self.key}:notify", *[1] * len(payloads))

    def pending(self):
        jobs = [job.decode() for job in self.redis.lrange(self.key, 0, -1)]
        assert self.redis.llen(f"{self.key}:notify") == len(jobs)
        return jobs

    def delayed(self):
        jobs = self.redis.zrange(f"{self.key}:delayed", 0, -1, withscores=True)
        return {job.decode(): due for job, due in jobs}

    def reserved(self):
        return [job.decode() for job in self.redis.zrange(f"{self.key}:reserved", 0, -1)]


class InTable(Store):
    connection = "database"

    def clear(self):
        self.sql("DELETE FROM jobs")

    def add(self, payloads, due=None, reserved_at=None):
        insert(self.sql, payloads, available_at=due or 1, reserved_at=reserved_at)

    def pending(self):
        due = f"reserved_at IS NULL AND available_at <= {time.time()}"
        return [job for job, _ in self._rows(due)]

    def delayed(self):
        return dict(self._rows(f"available_at > {time.time()}"))

    def reserved(self):
        return list(dict(self._rows("reserved_at IS NOT NULL")))

    def _rows(self, where):
        columns = "payload, available_at"
        return self.sql(
            f"SELECT {columns} FROM jobs WHERE queue = 'default' AND {where} ORDER BY id"
        )


def fail(sql, payloads, connection, queue="default", ago=0):
    """Adds rows to `failed_jobs`."""
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - ago))
    for start in range(0, len(payloads), 1000):
        part = payloads[start : start + 1000]
        rows = [(json.loads(job)["uuid"], connection, queue, job, "Oops", at) for job in part]
        sql(
            "INSERT INTO failed_jobs (uuid, connection, queue, payload, exception, failed_at) "
            f"VALUES {', '.join(['(?, ?, ?, ?, ?, ?)'] * len(rows))}",
            *(value for row in rows for value in row),
        )


@contextmanager
def store(kind, root, php, databases, folder, files):
    app, database = folder / "app", databases.create(kind if kind in ENGINES else "sqlite")
    shutil.copytree(APP, app)
    with ExitStack() as stack:
        files, client = TABLES | files, None
        if kind == "redis":
            server = stack.enter_context(Valkey(root))
            client = server.client()
            files = files | database_config(both(host="127.0.0.1", port=server.port))
        elif kind == "cluster":
            port = stack.enter_context(cluster(root))[0].port
            seeds = [{"host": "127.0.0.1", "port": port}]
            client = redis.RedisCluster("127.0.0.1", port, protocol=2)
            config = {"options": {"cluster": "redis"}, "clusters": {"default": seeds}}
            files = files | database_config({"client": "phpredis"} | config)
        else:  # so that the spare connection leads to no server of anyone else's
            files = files | database_config(both(host=str(folder / "no.sock"), port=0))
        for name, text in files.items():
            write(app / name, text)
        migrate(root, app, database)
        agent = Agent.start(LocalTransport(), host="here", php=str(php), lease=180, login=False)
        stack.enter_context(agent)
        env = database.env | {"QUEUE_CONNECTION": "redis" if client else "database"}
        env |= {"CACHE_STORE": "array"}

        def boot(name, **more):
            return agent.boot(name, str(app), {k: str(v) for k, v in (env | more).items()})

        sql = stack.enter_context(database.connect())
        it = OnRedis(boot, sql, client) if client else InTable(boot, sql)
        it.agent, it.engine, it.connect = agent, database.engine, database.connect
        yield it

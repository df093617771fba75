"""Times every task, varying one thing at a time from a small fleet. It sets no limits.

python -m tests.benchmarks.wide [WORD]...

Each word narrows the run to a store, a variation, a task or a launcher, as the table spells them.
A variation may have another size: `wide redis jobs=100000 status fix deploykit`.
"""

import contextlib
import os
import random
import sqlite3
import sys

from tests.benchmarks.parking import MEASURED
from tests.lab.database_fleet import DatabaseFleet, insert
from tests.lab.databases import ENGINES, Databases
from tests.lab.deployer import DEPLOYKIT
from tests.lab.fleet import Fleet
from tests.lab.host import hand_over
from tests.lab.jobs import QUEUE_PREFIX, payload
from tests.lab.repository import job_source
from tests.lab.root import ensure_root, php_shim
from tests.lab.stores import fail
from tests.lab.support import write

BASE = {"jobs": 100, "bytes": 1000, "classes": 10, "hosts": 1}
VARIATIONS = ("base", "jobs=1000000", "bytes=1000000", "classes=1000", "hosts=50")
STORES = ("redis", "mariadb")
LAUNCHERS = ("deploykit", "invoke")
RTT_MS = 50
RENAMES = {"App\\Jobs\\Job0": "App\\Jobs\\Fresh"}
# In this order, they leave the fleet as they found it. Only `fix` is not told of the rename.
TASKS = {
    "help": ("deploy", "--help"),
    "status": ("status",),
    "doctor": ("doctor",),
    "audit": ("audit",),
    "fix": ("fix", "--candidate", "repo"),
    "deploy": ("deploy",),
    "rollback": ("rollback",),
    "retry": ("retry", "--failed"),
    "since": ("audit", "--since", "HEAD~", "--candidate", "repo"),
    "history": ("history",),
    "transcript": ("history", "last"),
    "logs": ("logs", "--lines", "1000"),
    "run": ("run", "--all", "--", "php", "artisan", "--version"),
    "env": ("env",),
    "env-set": ("env", "--set", "SHOP_TOKEN"),
    "lock": ("lock", "--reason", "A benchmark"),
    "unlock": ("unlock",),
    "pause": ("pause", "--wait"),
    "resume": ("resume",),
    "restart": ("restart",),
    "recover": ("recover",),
    "guard": ("guard", "--run", "true"),
    "init": (
        "init",
        "--host",
        "host1",
        "--ssh-config",
        "ssh_config",
        "--repository",
        "REPO",
        "--force",
    ),
    "completion": ("completion", "--shell", "bash"),
}
_WITHOUT_A_PLAYBOOK = ("help", "init", "completion")
_LOG_LINE = '[2026-01-01 00:00:00] production.INFO: Order 12345 was paid {"total":1999}\n'
_ROW = "{:8} {:14} {:10} {:10} {}"


def run(root, only=()):
    stores = [it for it in only if it in ("redis", *ENGINES)]
    variations = [it for it in only if it == "base" or it.partition("=")[0] in BASE]
    tasks, launchers = ([it for it in known if it in only] for known in (TASKS, LAUNCHERS))
    unknown = set(only).difference(stores, variations, tasks, launchers)
    assert not unknown, f"The table has no {', '.join(unknown)}."
    for task in {"rollback", "transcript"}.intersection(tasks):
        assert "deploy" in tasks, f"{task} needs deploy before it."
    print(_ROW.format("store", "variation", "task", "launcher", "wall, the deployer's CPU, peak"))
    for store in stores or STORES:
        for variation in variations or VARIATIONS:
            name, _, number = variation.partition("=")
            size = BASE | ({name: int(number)} if number else {})
            with Shop(root, store, size) as shop:
                for launcher in launchers or LAUNCHERS:
                    for task in tasks or TASKS:
                        figures = shop.measure(launcher, task)
                        print(_ROW.format(store, variation, task, launcher, figures), flush=True)


class Shop(contextlib.ExitStack):
    """A fleet with jobs that no worker takes, and a commit that renames one of their classes."""

    def __init__(self, root, store, size):
        super().__init__()
        self.root, self.store, self.size = root, store, size
        self.jobs = max(size["jobs"], size["classes"])

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._start(stack)
            for portion in self._payloads():
                self._push(portion)
            self.fleet.commit(_job("Fresh"), delete=["app/Jobs/Job0.php"])
            for shop in map(self.fleet.shop, self.fleet.hosts):
                write(shop / "shared/storage/logs/laravel.log", _LOG_LINE * 20_000)
                hand_over(shop / "shared/storage/logs")
            (self.fleet.dir / "tasks.py").write_text("from deploykit.cli.tasks import *\n")
            self.push(stack.pop_all())
        return self

    def _start(self, stack):
        files = {}
        for number in range(self.size["classes"]):
            files |= _job(f"Job{number}")
        options = {"hosts": self.size["hosts"], "workers": 1, "files": files, "rtt_ms": RTT_MS}
        if self.store == "redis":
            self.fleet = stack.enter_context(Fleet(self.root, **options))
            db = sqlite3.connect(self.fleet.database, isolation_level=None, timeout=60)
            stack.callback(db.close)
            self.sql, self.connection = lambda it, *row: db.execute(it, row).fetchall(), "redis"
        else:
            database = stack.enter_context(Databases(self.root)).create(self.store)
            self.fleet = stack.enter_context(DatabaseFleet(self.root, database, **options))
            self.sql, self.connection = self.fleet.sql, "database"

    def _payloads(self):
        """In portions of about a megabyte."""
        chance, padding = random.Random(1), self.size["bytes"] - len(payload("Job0", 0))
        at_once = max(1, 1_000_000 // self.size["bytes"])

        def job(number):
            name, notes = f"Job{number % self.size['classes']}", chance.randbytes(padding // 2)
            return payload(name, number, queue=notes.hex()).replace('\\"queue\\"', '\\"notes\\"')

        for start in range(0, self.jobs, at_once):
            yield [job(number) for number in range(start, min(start + at_once, self.jobs))]

    def _push(self, payloads):
        if self.store == "redis":
            self.fleet.redis.rpush(f"{QUEUE_PREFIX}idle", *payloads)
        else:
            insert(self.sql, payloads, "idle")

    def measure(self, launcher, task):
        name, *words = (self.fleet.repo if it == "REPO" else it for it in TASKS[task])
        if task not in _WITHOUT_A_PLAYBOOK:
            keys = {"renames": RENAMES} if task in ("audit", "deploy", "since") else {}
            words = ["--json", "--playbook", self.fleet.playbook(**keys), *words]
        argv = [sys.executable, "-c", MEASURED, DEPLOYKIT.with_name(launcher), name, *words]
        path = f"{php_shim(self.root).parent}:{os.environ['PATH']}"
        if task == "retry":
            for portion in self._payloads():
                fail(self.sql, portion, self.connection, "retried")
        result = self.fleet.launch(*argv, env={"PATH": path, "SHOP_TOKEN": launcher}).wait(3600)
        assert result.exit_code in ((0, 2) if task == "doctor" else (0,)), result  # 2: a fault
        if task == "audit":
            assert result.json["jobs"] == self.jobs, result
        elif task == "fix":
            assert result.json["repaired"] == len(range(0, self.jobs, self.size["classes"])), result
        elif task == "retry":
            assert result.json["queued"] == self.jobs, result
            self._forget_the_retried()
        held = task not in _WITHOUT_A_PLAYBOOK and result.json.get("held")
        return result.stderr.splitlines()[-1] + (f", held for {held:.1f} s" if held else "")

    def _forget_the_retried(self):
        if self.store == "redis":
            self.fleet.redis.unlink(*self.fleet.redis.keys(f"{QUEUE_PREFIX}retried*"))
        else:
            self.sql("DELETE FROM jobs WHERE queue = 'retried'")


def _job(name):
    head, _, _ = job_source(name).rpartition("}")
    return {f"app/Jobs/{name}.php": f"{head}\n    public string $notes = '';\n}}\n"}


if __name__ == "__main__":
    run(ensure_root(), sys.argv[1:])

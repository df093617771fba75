"""The fleet that faults are tried on, with its queue and cache in Valkey or in MariaDB."""

import contextlib
import http.server
import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.lab import apps
from tests.lab.database_fleet import DatabaseFleet
from tests.lab.databases import Databases
from tests.lab.fleet import DEPLOY_PATH, Fleet
from tests.lab.support import in_background, read, wait_for

LEASE = 6
# A migration waits for the reservations that an outage leaves, so it must give up in good time.
QUEUE = {"lease": LEASE, "drain_timeout": 15}
STORES = ("redis", "database")
DOOMED = "app/Jobs/Doomed.php"
_STEPWISE = Path(__file__).with_name("stepwise.py")
_QUEUE_DOOMED = """<?php
Artisan::command('doom', function () { App\\Jobs\\Doomed::dispatch(1)->onQueue('parked'); });"""
_FILES = apps.job("Doomed") | apps.bills_table("column0") | {"routes/console.php": _QUEUE_DOOMED}
_OPTIONS = {"hosts": 3, "workers": (2, 1, 1), "rtt_ms": 20, "files": _FILES}


class _Valkey:
    def __init__(self, fleet):
        self.kill, self.start = fleet.valkey.kill, fleet.valkey.start
        self.fill = partial(fleet.redis.config_set, "maxmemory", 1)
        self.free = partial(fleet.redis.config_set, "maxmemory", 0)


class _MariaDB:
    def __init__(self, fleet, servers):
        self.kill, self.start = partial(servers.kill, "mariadb"), partial(servers.start, "mariadb")
        self._sql = fleet.sql

    def fill(self):
        """The queue's and the cache's tables take no new row, as on a full disk."""
        full = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'The table is full'"
        for table in ("jobs", "cache"):
            self._sql(f"CREATE TRIGGER full_{table} BEFORE INSERT ON {table} FOR EACH ROW {full}")

    def free(self):
        for table in ("jobs", "cache"):
            self._sql(f"DROP TRIGGER full_{table}")


class _Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def _proving_ground(root, store):
    with contextlib.ExitStack() as stack:
        if store == "redis":
            fleet = stack.enter_context(Fleet(root, durable=True, **_OPTIONS))
            server = _Valkey(fleet)
        else:
            servers = stack.enter_context(Databases(root))
            database = servers.create("mariadb")
            servers.restart("mariadb")
            fleet = stack.enter_context(DatabaseFleet(root, database, **_OPTIONS))
            server = _MariaDB(fleet, servers)
        health = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Healthy))
        in_background(health.serve_forever, 0.05)
        stack.callback(health.shutdown)
        yield Ground(fleet, server, f"http://127.0.0.1:{health.server_port}/")


class Grounds(contextlib.ExitStack):
    """Keeps one ground at a time, for as long as the same store is asked for."""

    def __init__(self, root):
        super().__init__()
        self._root, self._kept = root, {}

    def on(self, store):
        if store not in self._kept:
            self.close()
            self._kept[store] = self.enter_context(_proving_ground(self._root, store))
            self.callback(self._kept.clear)
        return self._kept[store]


class Ground:
    """It is ready for another trial after each one in which the promises held."""

    def __init__(self, fleet, store, health_url):
        self.fleet, self.store, self._health_url = fleet, store, health_url
        self._numbers = itertools.count(1)

    def start(self, kind, step="none"):
        """Starts one of the deploys of `faults.STEPS`. Returns it and its stepwise folder."""
        fleet, keys, files = self.fleet, {}, apps.job("Doomed")
        fleet.settle()
        fleet.queues.clear("parked")  # no worker serves it
        if kind == "blocked":
            fleet.commit(files)
            fleet.commit(delete=[DOOMED])
            arrive = f"php {DEPLOY_PATH}/current/artisan doom"
            keys["hooks"] = {"before_pause": [{"run": arrive, "once": True}]}
        else:
            fleet.queues.pushed.remove(*fleet.push(job="Doomed", queue="parked"))
            if kind == "full":
                files |= self._rename_the_column()
                points = ("before_switch", "after_switch", "after_resume")
                keys["hooks"] = {point: ["sleep 0.05"] for point in points}
                keys["health_url"] = self._health_url
            fleet.commit(files)
        folder = Path(tempfile.mkdtemp(dir=fleet.dir))
        playbook = fleet.playbook(queue=QUEUE, **keys)
        argv = (sys.executable, "-P", _STEPWISE, folder, step, "deploy", "--playbook", playbook)
        return fleet.launch(*argv, "--json"), folder

    def restart_given_up_workers(self):
        """With or without a deploy, Supervisor gives up on workers that an outage keeps down."""

        def settled():
            for host in self.fleet.hosts:
                if "gave up" in self.fleet.supervisor_log(host)[-2000:]:
                    self.fleet.run(host, "supervisorctl", "start", "all", user="root", check=False)
            with contextlib.suppress(TimeoutError):
                self.fleet.settle(3, or_held=True)
                return True

        wait_for(settled, what="the workers to be back after the outage")

    def _rename_the_column(self):
        """Half-way through a migration, so that a fault can land on either side."""
        number = next(self._numbers)
        rename = apps.rename_column(f"column{number - 1}", f"column{number}")
        rest = f"App\\Stamps::work({number}, 150, 'migrations');"
        return apps.billing(f"column{number}") | self.fleet.migration(number, 150, rename + rest)


def steps_in(folder):
    return read(folder / "steps").split()

"""An app that renames a job and one of its properties, with real producers and a ledger."""

import contextlib
import itertools
import threading
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.lab.apps import STORAGE
from tests.lab.jobs import QUEUE_PREFIX, id_in
from tests.lab.support import DEPLOY_PATH, in_background, read, wait_for

OLD, NEW = r"App\Jobs\SendBill", r"App\Billing\SendInvoice"
RENAMES = {OLD: NEW, f"{OLD}::$amount": "$total"}
# Like a web server's reload, it ends when the requests that had begun have ended.
RELOAD = f"flock {STORAGE}/producing true"
WORKED = "high,default"
KINDS = ("pending", "encrypted", "delayed", "chained", "link")

_JOB = r"""<?php

namespace %(namespace)s;

class %(name)s implements \Illuminate\Contracts\Queue\ShouldQueue
{
    use \Illuminate\Foundation\Queue\Queueable;

    public $shouldBeEncrypted = false;

    public function __construct(public int $id, private string $%(amount)s) {}

    public function handle(): void
    {
        $line = implode(' ', [$this->id, getmypid(), static::class, $this->%(amount)s])."\n";
        file_put_contents(storage_path('ledger'), $line, FILE_APPEND);
        clearstatcache();
        $this->queue !== 'high' && file_exists(storage_path('slow')) && usleep(250_000);
    }
}
"""
_COMMANDS = r"""<?php

$bill = fn (int $id) => new \%(namespace)s\%(name)s($id, "App\\Jobs\\SendBill/€$id");

Artisan::command('lab:backlog {count}', function ($count) use ($bill) {
    for ($id = 0; $id < $count; $id++) {
        $job = $bill($id);
        $job->shouldBeEncrypted = $id %% 5 === 1;
        $id %% 5 === 2 && $job->delay(86400);
        $id %% 5 === 3 && $job->chain([$bill($id + 1)]);
        $id %% 5 === 4 || dispatch($job);
    }
});

Artisan::command('lab:request {from} {count=10}', function ($from, $count) use ($bill) {
    for ($id = (int) $from; $id < $from + $count; $id++, usleep(20_000)) {
        dispatch($bill($id)->onQueue($id %% 2 ? 'default' : 'high'));
    }
});
"""


class Entry(NamedTuple):
    id: int
    worker: tuple
    job: str
    data: str


def files(job, amount):
    namespace, _, name = job.rpartition("\\")
    words = {"namespace": namespace, "name": name, "amount": amount}
    return {_path(job): _JOB % words, "routes/console.php": _COMMANDS % words}


def _path(job):
    return "app/" + job.removeprefix("App\\").replace("\\", "/") + ".php"


BEFORE, AFTER = files(OLD, "amount"), files(NEW, "total")


class Billing:
    """On a fleet that began with the files BEFORE, and whose workers serve WORKED."""

    def __init__(self, fleet):
        self.fleet, self.queued = fleet, set()
        self._requests = itertools.count(1_000_000, 10)
        fleet.commit(AFTER, delete=[_path(OLD)])

    def queue_backlog(self, jobs):
        """That many wait, a quarter of each kind. The workers go slowly until `work_off`."""
        for host in self.fleet.hosts:
            (self._storage(host) / "slow").touch()
        count = jobs * 5 // 4
        self.fleet.artisan(self.fleet.hosts[0], "lab:backlog", str(count))
        self.queued.update(range(count))

    @contextlib.contextmanager
    def producing(self):
        """One request after another, each on the code that was live when it began."""
        stop, errors = threading.Event(), []

        def produce():
            artisan = ("php", f"{DEPLOY_PATH}/current/artisan", "lab:request")
            while not stop.is_set():
                first = next(self._requests)
                command = ("flock", f"{STORAGE}/producing", *artisan, str(first))
                done = self.fleet.run(self.fleet.hosts[0], *command, check=False)
                errors.extend([done] if done.returncode else [])
                self.queued.update(range(first, first + 10))

        thread = in_background(produce)
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert not errors, errors[0]

    def waiting(self):
        if hasattr(self.fleet, "sql"):
            return self.fleet.sql("SELECT count(*) FROM jobs")[0][0]
        return self.fleet.pending() + self.fleet.redis.zcard(f"{QUEUE_PREFIX}default:delayed")

    def failed(self):
        """The ids of the failed jobs; None for an encrypted one."""
        if hasattr(self.fleet, "sql"):
            return [id_in(job) for [job] in self.fleet.sql("SELECT payload FROM failed_jobs")]
        return [job.id for job in self.fleet.failed_jobs()]

    def ledger(self):
        found = []
        for host in self.fleet.hosts:
            for line in read(self._storage(host) / "ledger").split("\n")[:-1]:
                number, pid, job, data = line.split(" ")
                found.append(Entry(int(number), (host, pid), job, data))
        return found

    def work_off(self, timeout=900):
        """Lets every job run, and gives the ledger. Each must have run once, with its data."""
        ran_early = [it.id for it in self.ledger() if _kind(it.id) == "delayed"]
        assert not ran_early, "jobs lost their delay"
        for host in self.fleet.hosts:
            (self._storage(host) / "slow").unlink()
        self._make_due(timeout)
        wait_for(lambda: not (self.waiting() or self._busy()), timeout, "the queues to empty")
        wait_for(lambda: len(self.ledger()) >= len(self.queued) or self.failed())

        ledger = self.ledger()
        assert self.failed() == []
        assert Counter(it.id for it in ledger) == Counter(self.queued)
        assert [it for it in ledger if it.data != f"{OLD}/€{it.id}"] == []
        for host in self.fleet.hosts:
            (self._storage(host) / "ledger").unlink(missing_ok=True)
        self.queued = set()
        return ledger

    def _busy(self):
        return self.fleet.reserved() or self.fleet.pending("high")

    def _make_due(self, timeout):
        if hasattr(self.fleet, "sql"):
            # Workers skip the rows that an update has locked, so the others have to run first.
            due = "SELECT 1 FROM jobs WHERE available_at < created_at + 3600 LIMIT 1"
            wait_for(lambda: not self.fleet.sql(due), timeout, "the pending jobs to run")
            self.fleet.sql("UPDATE jobs SET available_at = 1 WHERE queue = 'default'")
        else:
            key = f"{QUEUE_PREFIX}default:delayed"
            self.fleet.redis.zunionstore(key, {key: 0})

    def _storage(self, host):
        return self.fleet.shop(host) / "shared/storage"


def out_of_order(ledger):
    """The jobs that a worker ran after one that was queued behind them."""
    last, late = defaultdict(int), []
    for entry in ledger:
        if _kind(entry.id) not in ("delayed", "link"):
            line = entry.worker, _kind(entry.id) == "high"
            late += [entry.id] if entry.id < last[line] else []
            last[line] = max(last[line], entry.id)
    return late


def _kind(number):
    return KINDS[number % 5] if number < 1_000_000 else ("high", "pending")[number % 2]

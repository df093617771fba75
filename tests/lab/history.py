"""What happened on the hosts, as the jobs wrote it down and the file system showed it."""

import contextlib
import itertools
import json
import sqlite3
import threading
from collections import Counter
from dataclasses import dataclass

from tests.lab.jobs import id_in
from tests.lab.support import in_background, read


@dataclass(frozen=True)
class Stamp:
    """One run of a job or a migration. Times are those of time.time()."""

    id: int
    ms: int
    start: float
    end: float | None  # None while it runs, or if it was killed
    pid: int
    release: str
    host: str

    @property
    def cut_short(self):
        return self.end is not None and self.end - self.start < self.ms / 1000 - 0.001


@dataclass(frozen=True)
class Switch:
    host: str
    time: float
    old: str | None
    new: str | None


@dataclass(frozen=True)
class FailedJob:
    job: str
    queue: str
    error: str  # the first line of the exception
    id: int | None  # of a job like Stamp


def stamp_file(host, log):
    return host.shop / f"shared/storage/{log}.stamps"


def read_runs(hosts, log):
    """Every run that started, by start time."""
    runs = {}
    for host in hosts:
        for line in read(stamp_file(host, log)).split("\n")[:-1]:
            number, ms, start, pid, release, *end = line.split()
            ended = float(end[0]) if end else None
            run = Stamp(int(number), int(ms), float(start), ended, int(pid), release, host.name)
            runs[host.name, pid, start] = run  # the line for the end replaces that for the start
    return sorted(runs.values(), key=lambda run: run.start)


def read_failed_jobs(database):
    with contextlib.closing(sqlite3.connect(f"file:{database}?mode=ro", 60, uri=True)) as db:
        rows = db.execute("SELECT payload, queue, exception FROM failed_jobs ORDER BY id")
        return [
            FailedJob(
                json.loads(payload)["displayName"], queue, error.partition("\n")[0], id_in(payload)
            )
            for payload, queue, error in rows
        ]


class SwitchWatcher:
    """Notes each change of `current`. The time is the link's own, so a late look does no harm."""

    def __init__(self, hosts):
        self._live = {host: host.current() for host in hosts}
        self._switches = []
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = in_background(self._watch)

    def _watch(self):
        while not self._stop.wait(0.03):
            self.switches()

    def switches(self):
        with self._lock:
            for host, old in self._live.items():
                if (new := host.current()) != old:
                    changed = host.shop / "current" if new else host.shop
                    with contextlib.suppress(FileNotFoundError):
                        self._switches.append(Switch(host.name, changed.lstat().st_ctime, old, new))
                        self._live[host] = new
            return sorted(self._switches, key=lambda switch: switch.time)

    def close(self):
        self._stop.set()
        self._thread.join()


def harm(ids, runs, migrations, switches, failed):
    """For each kind of harm, the evidence by job id. Any failed job counts, among `ids` or not."""
    runs = [run for run in runs if run.id in ids]
    times = Counter(run.id for run in runs)
    return {
        "failed": {job.id or -n: job for n, job in enumerate(failed)},
        "never finished": {n: n for n in sorted(ids - {run.id for run in runs if run.end})},
        "ran twice": {run.id: run for run in runs if times[run.id] > 1},
        "were cut short": {run.id: run for run in runs if run.cut_short},
        "ran on the old release": {run.id: run for run in stale_runs(runs, switches)},
        "ran during a migration": {run.id: run for run in overlapping(runs, migrations)},
    }


def stale_runs(runs, switches):
    """The runs that started on a release other than the one that a host last switched to."""

    def stale(run):
        earlier = [switch for switch in switches if switch.time < run.start]
        return bool(earlier) and earlier[-1].new != run.release

    return [run for run in runs if stale(run)]


def overlapping(runs, migrations):
    """The finished runs that shared any time with a finished migration."""
    spans = [(migration.start, migration.end) for migration in migrations if migration.end]
    return [
        r for r in runs if r.end and any(r.start < end and start < r.end for start, end in spans)
    ]


def longest_gap(starts, since, until):
    """The longest gap between consecutive starts that overlaps the span.

    A gap that crosses an end of the span counts in full; if nothing has started since, it counts
    up to `until`.
    """
    first = max((t for t in starts if t <= since), default=since)
    last = min((t for t in starts if t >= until), default=until)
    points = [first, *(t for t in starts if since < t < until), last]
    return max(b - a for a, b in itertools.pairwise(points))

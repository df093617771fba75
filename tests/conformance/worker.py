"""Asks a real `queue:work` whether jobs queued by the old code still work under the new."""

import contextlib
import itertools
import re
import sqlite3
from typing import NamedTuple

from tests.conformance import store
from tests.conformance.apps import DATABASE, queued, read
from tests.conformance.case import BrokenCase, Outcome

MAX_ROUNDS = 5  # a job may queue another, on a queue that the worker was not given
WORK = ("queue:work", "redis", "--stop-when-empty", "--tries=1", "--sleep=0")


class Run(NamedTuple):
    output: list[str]
    error: str | None


def judge(case, php, valkey):
    with queued(case, php, valkey) as apps:
        if not store.busy_queues(valkey):
            raise BrokenCase("dispatch.php queued nothing")
        if read(apps.before / "storage/emitted.log"):
            raise BrokenCase("dispatch.php emitted output before any worker ran")
        waiting = store.snapshot(valkey)
        control = work(apps, apps.before)
        store.restore(valkey, waiting)
        return compare(control, work(apps, apps.after))


def compare(control, trial):
    """The verdict, from one run on the old code and one on the new."""
    if control.error or not control.output:
        raise BrokenCase(f"control run: {control.error or 'no output'}")
    if trial.error:
        return Outcome("fails", trial.error)
    if not trial.output:
        return Outcome("fails", "the job left the queue with no error and no output")
    for old, new in itertools.zip_longest(control.output, trial.output):
        if old != new:
            return Outcome("differs", f"emitted {new!r} instead of {old!r}")
    return Outcome("fine")


def migrate(apps):
    """As a deploy would, once. Gives the exit status and output of a failure."""
    new = [
        f"--path={path.relative_to(apps.after)}"
        for path in sorted(apps.after.glob("database/migrations/*.php"))
        if not (apps.before / path.relative_to(apps.after)).exists()
    ]
    done = (
        apps.run(apps.php, "artisan", "migrate", "--force", *new, cwd=apps.after) if new else None
    )
    return (done.returncode, done.stderr + done.stdout) if done and done.returncode else None


def work(apps, app):
    crash = migrate(apps) if app == apps.after else None
    for _ in range(MAX_ROUNDS):
        queues = store.busy_queues(apps.valkey)
        if crash or not queues:
            break
        store.make_delayed_jobs_due(apps.valkey)
        done = apps.run(apps.php, "artisan", *WORK, f"--queue={','.join(queues)}", cwd=app)
        if done.returncode:
            crash = (done.returncode, done.stderr + done.stdout)
    return read_run(
        app,
        app / "storage",
        crash=crash,
        failure=next(iter(failures(app).values()), None),
        stuck=bool(store.busy_queues(apps.valkey)),
    )


def failures(app):
    """The exception of the first failed job on each queue, earliest first."""
    query = "select queue, exception, min(id) from failed_jobs group by queue order by 3"
    with contextlib.closing(sqlite3.connect(app / DATABASE)) as database:
        return {queue: exception for queue, exception, _ in database.execute(query)}


def read_run(app, storage, *, crash, failure, stuck):
    """What came of a worker's run. `crash` is its exit status and output, if it died."""
    log = read(storage / "logs/laravel.log")
    found = re.search(r'\.(?:ERROR|CRITICAL): (.*?)(?: \{".*)?$', log, re.MULTILINE)
    logged = found[1] if found else None
    if crash:
        error = f"worker exited {crash[0]}: {logged or crash[1]}"
    else:
        error = failure or logged or ("a job never left the queue" if stuck else None)
    return Run(read(storage / "emitted.log").splitlines(), error and _shorten(error, app))


def _shorten(error, app):
    """Keeps the first line, without file positions or PHP's long advice on incomplete objects."""
    closure = r"\{closure:laravel-serializable-closure:.*?\}\(\)"
    line = re.sub(closure, "{closure}()", error.strip(), flags=re.DOTALL).splitlines()[0]
    line = re.sub(r"(,? called)? in (/|laravel-serializable-closure:).*| \(View: .*", "", line)
    advice = r'(\S+\(\): )?(The script tried .*?)\. Please ensure .*? (".*?").*'
    line = re.sub(advice, r"\2 (\3)", line).replace(f"{app}/", "").replace("\0", "")
    return line if len(line) <= 180 else line[:177] + "..."

"""Judges and audits many generated cases in one pair of apps, which saves booting for each.

Cases share no class and no queue. Each has its own worker process, and owns the findings that
name its queue.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from tests.conformance import auditor, store, worker
from tests.conformance.apps import laid_out, read, run_script, share_database, write
from tests.conformance.case import BrokenCase, Case, Outcome, format_case

CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "deploykit-conformance"
HERE = Path(__file__).parent
JUDGE_FILES = ("apps.py", "crowd.py", "store.py", "worker.py", "php/*")


class Result(NamedTuple):
    case: Case
    outcome: Outcome | None  # None if the old code cannot run its own job
    answer: auditor.Answer

    @property
    def status(self):
        if self.outcome is None:
            return "no verdict"
        verdict = "harmful" if self.outcome.harmful else "fine"
        return f"{verdict} {'blocked' if self.answer.blocking else 'passed'}"


def compare(cases, php, valkey, cache=None):
    """Each case's verdict beside the audit's answer. `cache` is a folder of earlier verdicts."""
    before = {path: text for case in cases for path, text in case.before.items()}
    after = {path: text for case in cases for path, text in case.after.items()}
    with laid_out(before, after, php, valkey) as apps:
        queue(apps, cases)
        answer = auditor.audit_apps(apps)
        outcomes = _remembered(apps, cases, cache) if cache else _judge(apps, cases)
    answers = _divide(answer, cases)
    return [Result(case, outcomes[case.name], answers[case.name]) for case in cases]


def queue(apps, cases):
    for case in cases:
        write(apps.folder / f"dispatch/{case.name}.php", case.dispatch)
    run_script(apps, apps.before, "each.php", "queue", *(case.name for case in cases))
    share_database(apps)
    busy = store.busy_queues(apps.valkey)
    for case in cases:
        folder = apps.before / "storage/cases/queue" / case.name
        if read(folder / "status") != "0" or case.name not in busy:
            said = read(folder / "output") + read(folder / "logs/laravel.log")[:500]
            raise BrokenCase(f"{case.name} was not queued: {said}")


def _divide(answer, cases):
    answers = {case.name: auditor.Answer(answer.jobs, []) for case in cases}
    for finding in answer.findings:
        owners = answers.keys() & {queue.removeprefix("redis:") for queue in finding["queues"]}
        if not owners and finding in answer.blocking:
            raise auditor.AuditFailed(f"a blocking finding names no case's queue: {finding}")
        for owner in owners:
            answers[owner].findings.append(finding)
    return answers


def _judge(apps, cases):
    names = [case.name for case in cases]
    store.make_delayed_jobs_due(apps.valkey)
    waiting = store.snapshot(apps.valkey)
    controls = work(apps, apps.before, names)
    store.restore(apps.valkey, waiting)
    trials = work(apps, apps.after, names)
    return {
        name: None if control.error else worker.compare(control, trials[name])
        for name, control in controls.items()
    }


def work(apps, app, names):
    run_script(apps, app, "each.php", "work", *names)
    failures, busy = worker.failures(app), store.busy_queues(apps.valkey)
    runs = {}
    for name in names:
        folder = app / "storage/cases/work" / name
        status = int(read(folder / "status"))
        crash = (status, read(folder / "output")) if status else None
        runs[name] = worker.read_run(
            app, folder, crash=crash, failure=failures.get(name), stuck=name in busy
        )
    return runs


def _remembered(apps, cases, cache):
    """A verdict is kept until the case, the PHP or the code that judges changes."""
    judge = str(apps.php) + "".join(read(p) for f in JUDGE_FILES for p in sorted(HERE.glob(f)))
    files = {
        case.name: cache / hashlib.sha256((judge + format_case(case)).encode()).hexdigest()
        for case in cases
    }
    if unknown := [case for case in cases if not files[case.name].exists()]:
        for name, outcome in _judge(apps, unknown).items():
            write(files[name], json.dumps(outcome))
    stored = {name: json.loads(read(file)) for name, file in files.items()}
    return {name: outcome and Outcome(*outcome) for name, outcome in stored.items()}

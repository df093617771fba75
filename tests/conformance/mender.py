"""Runs `deploykit fix --write` as a user would, then has a real worker run the old jobs."""

import contextlib
import json
import sqlite3
import tomllib
from typing import NamedTuple

from deploykit.agent.client import Agent
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.local import LocalTransport
from deploykit.renames.table import RenameTable
from tests.conformance import auditor, crowd, store, worker
from tests.conformance.apps import DATABASE, laid_out, queued, read, write
from tests.conformance.case import Case

REPAIRED, LEFT, WRONG = "repaired", "no offer", "WRONG"
PLAYBOOK = 'repository = "shop.git"\npath = "/srv/shop"\nhosts = ["web"]\n'


class Result(NamedTuple):
    case: Case
    status: str
    detail: str


def run_fix(apps, *flags):
    """Its JSON document. The playbook is there only to take [renames]."""
    playbook = apps.folder / "playbook.toml"
    write(playbook, read(playbook) or PLAYBOOK)
    where = ("--live", apps.before, "--candidate", apps.after, "--playbook", playbook)
    done = apps.run(auditor.DEPLOYKIT, "fix", *where, "--json", *flags, cwd=apps.folder)
    if done.returncode not in (auditor.SAFE, auditor.BLOCKED):
        raise auditor.AuditFailed(f"exit {done.returncode}: {(done.stderr + done.stdout)[-1500:]}")
    return json.loads(done.stdout)


def mend(case, php, valkey, *flags):
    with queued(case, php, valkey) as apps:
        answer = run_fix(apps, "--write", *flags)
        if not answer["written"]:
            return Result(case, LEFT, "\n".join(it["fix"] for it in answer["findings"]))
        outcome = outcome_after_repair(apps)
    detail = "\n".join([*answer["repairs"], answer["diff"], outcome.observed or ""])
    return Result(case, WRONG if outcome.harmful else REPAIRED, detail)


def outcome_after_repair(apps):
    waiting = store.snapshot(apps.valkey)
    control = worker.work(apps, apps.before)
    store.restore(apps.valkey, waiting)
    _apply_renames(apps)
    return worker.compare(control, worker.work(apps, apps.after))


def mend_crowd(cases, php, valkey, *flags):
    """The cases that a worker finds harmful, and any other that is so once it has been changed."""
    before = {path: text for case in cases for path, text in case.before.items()}
    after = {path: text for case in cases for path, text in case.after.items()}
    names = [case.name for case in cases]
    with laid_out(before, after, php, valkey) as apps:
        crowd.queue(apps, cases)
        store.make_delayed_jobs_due(valkey)
        waiting = store.snapshot(valkey)
        controls = crowd.work(apps, apps.before, names)
        store.restore(valkey, waiting)
        unrepaired = crowd.work(apps, apps.after, names)
    with laid_out(before, after, php, valkey) as apps:
        crowd.queue(apps, cases)
        answer = run_fix(apps, "--write", *flags)
        _apply_renames(apps)
        store.make_delayed_jobs_due(valkey)
        trials = crowd.work(apps, apps.after, names)
    for case in (case for case in cases if not controls[case.name].error):
        was, now = (
            worker.compare(controls[case.name], it[case.name]) for it in (unrepaired, trials)
        )
        left = [it for it in answer["findings"] if f"redis:{case.name}" in it["queues"]]
        left = auditor.Answer(0, left).blocking
        if left and f"/{case.name}/" not in answer["diff"]:
            if was.harmful:
                yield Result(case, LEFT, "\n".join(f"  {it['problem']} {it['fix']}" for it in left))
        elif was.harmful or now.harmful:
            yield Result(case, WRONG if now.harmful else REPAIRED, f"  {now.observed or ''}")


def _apply_renames(apps):
    """What a deploy does inside its window, with nothing else running."""
    lines = tomllib.loads(read(apps.folder / "playbook.toml")).get("renames")
    if not lines:
        return
    client = apps.valkey.client(0)
    with Agent.start(LocalTransport(), host="lab", php=str(apps.php), login=False) as agent:
        after, before = (agent.boot(app.name, str(app)) for app in (apps.after, apps.before))
        rewriter = PayloadRewriter(RenameTable.parse(lines), after, before)
        for key in (it for it in client.keys("*queues:*") if not it.endswith(b":notify")):
            if client.type(key) == b"list":
                for index, job in enumerate(rewriter.rewrite(client.lrange(key, 0, -1))):
                    client.lset(key, index, job)
            else:
                jobs = dict(client.zpopmin(key, client.zcard(key)))
                client.zadd(
                    key, dict(zip(rewriter.rewrite(list(jobs)), jobs.values(), strict=True))
                )
        for cache in map(apps.valkey.client, store.DATABASES):
            for key in cache.keys("*laravel_*_job:*"):
                start = key.index(b"laravel_")
                cache.rename(key, key[:start] + rewriter.rewrite_locks([key[start:]])[0])
        with contextlib.closing(sqlite3.connect(apps.after / DATABASE)) as database, database:
            batches = dict(database.execute("select id, cast(options as blob) from job_batches"))
            rewritten = rewriter.rewrite_batches(list(batches.values()))
            for name, options in zip(batches, rewritten, strict=True):
                update = "update job_batches set options = cast(? as text) where id = ?"
                database.execute(update, (options, name))

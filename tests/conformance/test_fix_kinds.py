"""Repairs in which the wrong change would run a job on another's row or value."""

import json
import shutil

import pytest

from tests.conformance import auditor, mender, worker
from tests.conformance.apps import (
    DATABASE,
    laid_out,
    queued,
    run_script,
    share_database,
    write,
)
from tests.conformance.case import load_cases


def named(name):
    [one] = load_cases([name])
    return one


def findings(apps, live, candidate):
    where = ("--live", live, "--candidate", candidate, "--json")
    report = json.loads(apps.run(auditor.DEPLOYKIT, "audit", *where, cwd=apps.folder).stdout)
    return {(it["rule"], it["count"]) for it in report["findings"]}


def run(apps, app, script):
    head = "<?php use App\\Billing\\{Customer, Send}; require __DIR__.'/boot.php';"
    write(apps.folder / "script.php", head + script)
    run_script(apps, app, "script.php")


def deploy_with_a_shim(apps):
    """Copies of the new app without it and with it. The waiting jobs need it."""
    without = shutil.copytree(apps.after, apps.folder / "without")
    assert mender.run_fix(apps, "--write")["verdict"] == "safe"
    deployed = shutil.copytree(apps.after, apps.folder / "deployed")
    assert findings(apps, deployed, apps.after) == set()
    return without, deployed


@pytest.mark.parametrize(
    "name",
    [
        "property-renamed-static-new-default",
        "listener-closure-property-renamed",
    ],
)
def test_a_worker_gives_the_old_output_after_a_move_is_repaired(name, php, shared_valkey):
    result = mender.mend(named(name), php, shared_valkey)

    assert result.status == mender.REPAIRED, result.detail


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("default-dropped-and-retyped", "has a default for $tag that is not ?int"),
    ],
)
def test_where_no_change_is_certain_none_is_offered_and_the_reason_is_given(
    name, reason, php, shared_valkey
):
    result = mender.mend(named(name), php, shared_valkey)

    assert result.status == mender.LEFT
    assert reason in result.detail


def test_a_shim_that_converts_is_needed_while_a_job_holds_the_old_type(php, shared_valkey):
    with queued(named("type-int-to-string-native"), php, shared_valkey) as apps:
        without, deployed = deploy_with_a_shim(apps)
        assert findings(apps, deployed, without) == {("changed-type", 1)}

        assert mender.outcome_after_repair(apps).verdict == "fine"
        assert findings(apps, deployed, apps.after) == {("unneeded-shim", 0)}


@pytest.mark.parametrize("late", ["042", 19.99])
def test_a_shim_that_converts_fails_a_late_job_whose_value_would_change(late, php, shared_valkey):
    def job(kind):
        return {
            "app/Jobs/Bill.php": f"""<?php namespace App\\Jobs;
            class Bill implements \\Illuminate\\Contracts\\Queue\\ShouldQueue {{
                use \\Illuminate\\Bus\\Queueable;
                public function __construct(public {kind} $amount) {{}}
                public function handle(): void {{ emit("billed {{$this->amount}}"); }}
            }}"""
        }

    def bill(amount):
        write(apps.folder / "dispatch.php", f"<?php dispatch(new App\\Jobs\\Bill({amount!r}));")
        write(apps.before / DATABASE, "")  # queue.php makes the tables
        run_script(apps, apps.before, "queue.php")

    kind = "string" if isinstance(late, str) else "float"
    with laid_out(job(kind), job("int"), php, shared_valkey) as apps:
        bill(type(late)(42))
        share_database(apps)
        deploy_with_a_shim(apps)
        bill(late)
        assert findings(apps, apps.before, apps.after) >= {("changed-type", 1)}

        run = worker.work(apps, apps.after)

    assert run.output == ["billed 42"]
    assert "amount does not fit its new type" in run.error


@pytest.mark.parametrize(
    ("name", "rewrites"), [("enum-case-renamed", False), ("enum-case-renamed-name-unread", True)]
)
def test_jobs_are_given_a_cases_new_name_only_if_no_code_reads_it(
    name, rewrites, php, shared_valkey
):
    result = mender.mend(named(name), php, shared_valkey, "--use-renames")

    assert result.status == mender.REPAIRED, result.detail
    assert ("+[renames]" in result.detail) == rewrites

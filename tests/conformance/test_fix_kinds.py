"""Repairs in which the wrong change would run a job on another's row or value."""

import json
import shutil

import pytest

from tests.conformance import auditor, mender, worker
from tests.conformance.apps import (
    DATABASE,
    laid_out,
    queued,
    read,
    run_script,
    share_database,
    write,
)
from tests.conformance.case import load_cases
from tests.conformance.test_fix import php_file


def named(name):
    [one] = load_cases([name])
    return one


def findings(apps, live, candidate):
    where = ("--live", live, "--candidate", candidate, "--json")
    report = json.loads(apps.run(auditor.DEPLOYKIT, "audit", *where, cwd=apps.folder).stdout)
    return {(it["rule"], it["count"]) for it in report["findings"]}


def deploy_with_a_shim(apps):
    """Copies of the new app without it and with it. The waiting jobs need it."""
    without = shutil.copytree(apps.after, apps.folder / "without")
    assert mender.run_fix(apps, "--write")["verdict"] == "safe"
    deployed = shutil.copytree(apps.after, apps.folder / "deployed")
    assert findings(apps, deployed, apps.after) == set()
    return without, deployed


def test_old_and_new_jobs_with_one_id_each_get_their_own_row_until_the_shim_can_go(
    php, shared_valkey
):
    """Northfield has the id 1 and the number 2; Westgate has them the other way round."""
    with queued(named("model-key-to-other-int"), php, shared_valkey) as apps:
        without, deployed = deploy_with_a_shim(apps)
        assert findings(apps, deployed, without) == {("changed-model-lookup", 1)}

        model = "app/Billing/Customer.php"
        edited = read(apps.after / model).replace("(string) $id", "$id")
        write(deployed / model, edited)
        assert ("changed-model-lookup", 1) in findings(apps, apps.before, deployed)
        write(deployed / model, read(apps.after / model))

        script = r"""
            $westgate = App\Billing\Customer::findOrFail(1);
            App\Billing\Send::dispatch($westgate);
            $all = App\Billing\Customer::orderBy('number')->get();
            dispatch(fn () => emit($all->implode('name', ' and ')));
        """
        boot = "<?php require __DIR__.'/boot.php';"
        write(apps.folder / "again.php", boot + script)
        run_script(apps, apps.after, "again.php")
        [queue] = shared_valkey.client(0).keys("*queues:default")
        old_job = shared_valkey.client(0).lpop(queue)
        assert findings(apps, deployed, apps.after) == {("unneeded-shim", 0)}
        assert findings(apps, deployed, without) == set()
        assert ("changed-model-lookup", 1) in findings(apps, deployed, apps.before)  # a rollback

        shared_valkey.client(0).lpush(queue, old_job)
        assert worker.work(apps, apps.after) == (
            ["Northfield owes 1975", "Westgate owes 40", "Westgate and Northfield"],
            None,
        )


@pytest.mark.parametrize(
    "name",
    [
        "model-table-changed",
        "model-key-swapped-by-migration",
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


BY_CODE = (
    "protected $primaryKey = 'code'; protected $keyType = 'string'; public $incrementing = false;"
)
HAS_ULIDS = "use \\Illuminate\\Database\\Eloquent\\Concerns\\HasUlids;"


def with_keys(name, before, after):
    """That case, with other members in its model."""
    head = "class % extends \\Illuminate\\Database\\Eloquent\\Model"
    one, was, now = named(name), *(php_file("Billing/Customer", head, it) for it in (before, after))
    return one._replace(before=one.before | was, after=one.after | now)


@pytest.mark.parametrize(
    "members",
    [
        HAS_ULIDS + " public function uniqueIds() { return ['id', 'token']; }",
        "public function getIncrementing() { return false; }",
        "function __construct($a = []) { parent::__construct($a); $this->keyType = 'string'; }",
    ],
)
def test_a_key_that_only_looks_incrementing_is_never_cast_to_an_int(members, php, shared_valkey):
    """MySQL finds the row '01HZ...' by the id 1, and every other that begins so."""
    one = with_keys("model-key-string-to-string", BY_CODE, members)

    with queued(one, php, shared_valkey) as apps:
        answer = mender.run_fix(apps)

    assert "behind a mark" in answer["repairs"][0]
    assert "(int)" not in answer["diff"]


def test_a_subclass_with_a_string_key_does_not_inherit_a_cast_to_int(php, shared_valkey):
    one = with_keys("model-key-string-to-string", BY_CODE, "")
    child = php_file("Billing/Reseller", "class % extends Customer", BY_CODE)

    result = mender.mend(one._replace(after=one.after | child), php, shared_valkey)

    assert result.status == mender.LEFT, result.detail
    assert "subclasses of Customer" in result.detail


def test_old_ids_that_may_have_either_type_are_told_apart_by_a_mark(php, shared_valkey):
    untyped = "protected $primaryKey = 'code'; public $incrementing = false;"
    with queued(with_keys("model-key-string-to-string", untyped, ""), php, shared_valkey) as apps:
        shared_valkey.client(0).flushdb()
        answer = mender.run_fix(apps, "--possible")

    assert "behind a mark" in answer["repairs"][0]
    assert not answer["findings"]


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

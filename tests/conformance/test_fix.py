"""`deploykit fix`, held to a real worker. `python -m tests.conformance fix` runs every case."""

import json
import shutil
import subprocess

import pytest

from tests.conformance import auditor, mender, store, worker
from tests.conformance.apps import queued, read, run_script, write
from tests.conformance.case import Case, load_cases
from tests.conformance.generator import generate

QUEUED = (
    r"implements \Illuminate\Contracts\Queue\ShouldQueue",
    r"use \Illuminate\Foundation\Queue\Queueable;",
)


def php_file(name, head, *members):
    namespace, _, short = name.rpartition("/")
    body = "\n\n".join(f"    {member}" for member in members)
    text = f"<?php\n\nnamespace App\\{namespace};\n\n{head.replace('%', short)}\n{{\n{body}\n}}\n"
    return {f"app/{name}.php": text}


def job(name, parameters, says, *members, head="class %", also=""):
    return php_file(
        f"Jobs/{name}",
        f"{head} {QUEUED[0]}{also}",
        QUEUED[1],
        f"public function __construct({parameters}) {{}}",
        f'public function handle(): void {{ emit("{says}"); }}',
        *members,
    )


def case(before, after, dispatch):
    return Case("case", "", before, after, f"<?php namespace App; {dispatch}")


def files_of(app):
    return {path: path.read_bytes() for path in app.rglob("*.php") if path.parent.name != "cache"}


def shop(bill, money, cents, plan, sync, paid):
    return {
        **job(bill, "private int $id, private \\App\\Data\\" + money + " $sum",
              "billed {$this->id} for {$this->sum->text()}", head="final class %"),
        **php_file(f"Data/{money}", "final readonly class %",
                   f"public function __construct(private int ${cents}, private {plan} $plan) {{}}",
                   "public function text(): string\n"
                   f'    {{ return "{{$this->{cents}}} on the plan {{$this->plan->value}}"; }}'),
        **php_file(f"Data/{plan}", "enum %: string", "case Free = 'free';", "case Pro = 'pro';"),
        **job(sync, "private int $shop", "synced the stock of {$this->shop}",
              "public function uniqueId() { return 7; }", head="final class %",
              also=r", \Illuminate\Contracts\Queue\ShouldBeUnique"),
        **php_file("Events/Paid", "class %", "public int $id = 5;"),
        **php_file(f"Listeners/{paid}", f"final class % {QUEUED[0]}",
                   'public function handle(\\App\\Events\\Paid $event) { emit("thanked"); }'),
    }  # fmt: skip


EVERYTHING_RENAMED = case(
    shop("SendBill", "Money", "cents", "Plan", "Sync", "Thank"),
    shop("SendInvoice", "Amount", "minor", "Tariff", "SyncStock", "SayThanks"),
    r"Jobs\SendBill::dispatch(42, new Data\Money(1975, Data\Plan::Pro)); Jobs\Sync::dispatch(3);"
    r"event(new Events\Paid);",
)


@pytest.mark.parametrize(
    "one",
    load_cases(["closure-calls-renamed-method", "default-changed", "vendor-property-renamed"]),
    ids=lambda one: one.name,
)
def test_a_worker_gives_the_old_output_after_a_repair(one, php, shared_valkey):
    result = mender.mend(one, php, shared_valkey)

    assert result.status == mender.REPAIRED, result.detail


def test_properties_that_are_renamed_and_reordered_together_keep_their_own_values(
    php, shared_valkey
):
    before = job("Move", "public int $a, public int $b", "{$this->a} to {$this->b}")
    after = job("Move", "public int $to, public int $from", "{$this->from} to {$this->to}")

    result = mender.mend(case(before, after, r"Jobs\Move::dispatch(1, 2);"), php, shared_valkey)

    assert result.status == mender.REPAIRED, result.detail


def test_a_file_of_any_size_is_repaired(php, shared_valkey):
    long = f"const TERMS = '{'à la carte ' * 20_000}';"
    before = job("Send", "public int $id", "sent {$this->id}", long)
    after = job("Send", "public int $bill", "sent {$this->bill}", long)

    result = mender.mend(case(before, after, r"Jobs\Send::dispatch(1);"), php, shared_valkey)

    assert result.status == mender.REPAIRED, result.detail


def test_no_default_is_declared_where_the_code_asks_whether_it_is_set(php, shared_valkey):
    [one] = load_cases(["read-in-isset-else"])

    assert mender.mend(one, php, shared_valkey).status == mender.LEFT


def test_no_repair_of_a_generated_case_is_wrong(php, shared_valkey):
    cases = [generate(7, number) for number in range(16)]

    statuses = [it.status for it in mender.mend_crowd(cases, php, shared_valkey)]

    assert mender.WRONG not in statuses
    assert mender.REPAIRED in statuses


def test_shims_of_final_readonly_and_private_code_survive_an_authoritative_classmap(
    php, shared_valkey
):
    with queued(EVERYTHING_RENAMED, php, shared_valkey) as apps:
        assert mender.run_fix(apps, "--write")["verdict"] == "safe"
        manifest = json.loads(read(apps.after / "composer.json"))
        manifest["autoload"]["files"].append("app/helpers.php")
        write(apps.after / "composer.json", json.dumps(manifest))
        composer = ("/usr/bin/composer", "dump-autoload", "--classmap-authoritative")
        home = f"COMPOSER_HOME={apps.folder}/composer"
        dumped = apps.run("env", home, php, *composer, "--no-plugins", cwd=apps.after)
        assert dumped.returncode == 0, dumped.stderr

        assert not auditor.audit_apps(apps).blocking
        assert mender.outcome_after_repair(apps).verdict == "fine"
        assert not shared_valkey.client(1).keys("*unique*") + shared_valkey.client(0).keys("*uniq*")

        # New jobs run too, and the listener's shim is not taken for a second listener.
        (apps.after / "storage/emitted.log").unlink()
        script = r"Jobs\SendInvoice::dispatch(1, new Data\Amount(2, Data\Tariff::Free));"
        script = f"<?php namespace App; {script} event(new Events\\Paid);"
        write(apps.folder / "dispatch.php", script)
        write(apps.after / "database/database.sqlite", "")
        run_script(apps, apps.after, "queue.php")
        assert worker.work(apps, apps.after) == (
            ["billed 1 for 2 on the plan free", "thanked"],
            None,
        )


def test_the_audit_says_when_a_live_shim_is_no_longer_needed(php, shared_valkey):
    def unneeded(live):
        where = ("--live", live, "--candidate", apps.after, "--json")
        report = json.loads(apps.run(auditor.DEPLOYKIT, "audit", *where, cwd=apps.folder).stdout)
        return {it["subject"] for it in report["findings"] if it["rule"] == "unneeded-shim"}

    with queued(EVERYTHING_RENAMED, php, shared_valkey) as apps:
        mender.run_fix(apps, "--write")
        deployed = shutil.copytree(apps.after, apps.folder / "deployed")
        assert unneeded(deployed) == set()

        [queue] = shared_valkey.client(0).keys("*queues:default")
        shared_valkey.client(0).lpop(queue)  # the bill; the other two wait

        assert unneeded(apps.before) == set()  # that release can queue another
        assert unneeded(deployed) == {
            "App\\Jobs\\SendBill",
            "App\\Jobs\\SendInvoice::__unserialize()",
            "App\\Data\\Money",
            "App\\Data\\Amount::__unserialize()",
            "App\\Data\\Plan",
        }


def test_nothing_is_written_unasked_and_the_diff_is_what_write_would_do(php, shared_valkey):
    with queued(EVERYTHING_RENAMED, php, shared_valkey) as apps:
        for path in (apps.after / "app").glob("*/*.php"):
            path.write_bytes(path.read_bytes().replace(b"    ", b"\t").replace(b"\n", b"\r\n"))
        untouched, jobs = files_of(apps.after), store.snapshot(shared_valkey)

        shown = mender.run_fix(apps)

        assert (shown["written"], shown["repaired"]) == (False, 3)
        assert files_of(apps.after) == untouched
        assert [it[3] for it in store.snapshot(shared_valkey)] == [it[3] for it in jobs]
        subprocess.run(["git", "apply"], input=shown["diff"].encode(), cwd=apps.after, check=True)
        assert not auditor.audit_apps(apps).blocking
        for path in (it for it in shown["files"] if it.startswith("app/")):
            text = (apps.after / path).read_bytes()
            assert text.count(b"\n") == text.count(b"\r\n") and b"\n  " not in text, path


def test_an_ambiguous_name_is_asked_for_and_taken_from_a_flag(php, shared_valkey):
    twins = job("SendA", "public int $id", "sent") | job("SendB", "public int $id", "sent")
    one = case(job("Send", "public int $id", "sent"), twins, r"Jobs\Send::dispatch(1);")
    with queued(one, php, shared_valkey) as apps:
        asked = mender.run_fix(apps, "--write")
        chosen = mender.run_fix(apps, "--use-renames", "--rename", r"App\Jobs\Send=App\Jobs\SendB")

    assert (asked["verdict"], asked["written"]) == ("blocked", False)
    assert r"ambiguous: App\Jobs\SendA or App\Jobs\SendB" in asked["findings"][0]["fix"]
    assert chosen["diff"].endswith("+[renames]\n+'App\\Jobs\\Send' = 'App\\Jobs\\SendB'\n")


def test_only_jobs_that_the_audit_then_passes_get_a_change(php, shared_valkey):
    before = (
        job("Remind", "public int $id", "reminded {$this->id}")
        | job("Bill", "public int $id", "billed the customer {$this->id}")
        | job("Export", "public int $id", "exported {$this->id} as csv")
    )
    after = (
        job("Archive", "public int $id", "archived {$this->id}")  # not Remind's successor
        | job("Charge", "public array $id", "billed the customer {$this->id}")
        | job("Export", "public int $id, public string $as = 'csv'",
              "exported {$this->id} as {$this->as}")
    )  # fmt: skip
    script = r"Jobs\Remind::dispatch(1); Jobs\Bill::dispatch(2); Jobs\Export::dispatch(3);"
    with queued(case(before, after, script), php, shared_valkey) as apps:
        answer = mender.run_fix(apps, "--write")

    assert (answer["files"], answer["verdict"]) == (["app/Jobs/Export.php"], "blocked")
    left = {it["class"]: it["fix"] for it in answer["findings"] if it["count"]}
    assert left.keys() == {"App\\Jobs\\Remind", "App\\Jobs\\Bill"}
    assert "the audit then found: $id is now array" in left["App\\Jobs\\Bill"]
    for name, advice in left.items():
        assert "--wait-for-clear" in advice and advice.endswith(f"--park '{name}'`.")


def test_git_names_the_successor_of_a_class_that_was_rewritten_after_its_rename(php, shared_valkey):
    def git(*words):
        identity = ("-c", "user.name=Lab", "-c", "user.email=lab@example.invalid")
        assert apps.run("git", *identity, *words, cwd=apps.after).returncode == 0

    old = job("Bill", "public int $id", "billed the customer {$this->id} by post today")
    new = job("Charge", "public int $id", "billed the customer {$this->id} through their card")
    with queued(case(old, old, r"Jobs\Bill::dispatch(1);"), php, shared_valkey) as apps:
        git("init", "-q")
        git("add", "app")
        git("commit", "-qm", "Start")
        (apps.after / "app/Jobs/Bill.php").unlink()
        write(apps.after / "app/Jobs/Charge.php", new["app/Jobs/Charge.php"])
        unsure = mender.run_fix(apps)
        git("add", "app")
        git("commit", "-qm", "Rename")
        sure = mender.run_fix(apps)

    assert not unsure["diff"] and "is not sure" in unsure["findings"][0]["fix"]
    assert "App\\Jobs\\Charge (git sees a rename" in sure["repairs"][0]

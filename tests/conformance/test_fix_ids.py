"""A model that is replaced by its id, or the reverse, is no rename."""

import json

from deploykit.audit.classes.former import TRAITS_METHOD, hook
from tests.conformance import auditor, mender, worker
from tests.conformance.apps import queued, write
from tests.conformance.test_fix import QUEUED, case, php_file

MODELS = r"\Illuminate\Queue\SerializesModels"
ORDER = r"\App\Models\Order"
NUMBER = "emit($this->order->number);"
NUMBER_BY_ID = NUMBER.replace("order", "orderId")
FOUND = f"emit({ORDER}::where('id', $this->orderId)->value('number') ?? 'none');"
LOOKED_UP = FOUND.replace("orderId", "order")
PRINTED = "emit(data_get($this->order, 'number', 'none'));"

# The job's class: its old constructor and handler, its new ones, and what it is given.
MODEL, ID = "Models\\Order::find(7)", "7"
SWAPS = {
    "Typed": (f"public {ORDER} $order", NUMBER, "public int $orderId", FOUND, MODEL),
    "HalfTyped": (f"public {ORDER} $order", NUMBER, "public $orderId", FOUND, MODEL),
    "Untyped": ("public $order", NUMBER, "public $orderId", FOUND, MODEL),
    "OnlyNamed": ("public $order", NUMBER, "public $orderId", "emit($this->orderId);", MODEL),
    "BackTyped": ("public int $orderId", FOUND, f"public {ORDER} $order", NUMBER, ID),
    "BackUntyped": ("public $orderId", FOUND, "public $order", PRINTED, ID),
}
RENAMES = {
    "StillAnId": ("public $orderId", FOUND, "public $order", LOOKED_UP, ID),
    "StillAModel": ("public $order", NUMBER, "public $orderId", NUMBER_BY_ID, MODEL),
}


def names_in(row):
    return [parameter.rpartition("$")[2] for parameter in (row[0], row[2])]


def app(rows, *, shims=False):
    before = php_file("Models/Order", r"class % extends \Illuminate\Database\Eloquent\Model")
    after, dispatch = dict(before), [
        "app('db')->statement('create table orders (id integer primary key, number text)');",
        "app('db')->table('orders')->insert(['id' => 7, 'number' => 'A-1']);",
    ]  # fmt: skip
    for name, row in rows.items():
        aliasing = f"use {MODELS} {{ {MODELS}::__unserialize as private {TRAITS_METHOD}; }}"
        old, new = names_in(row)
        shim = [aliasing, hook({old: new}, "trait")] if shims and old != new else []
        before |= job(name, *row[:2])
        after |= job(name, *row[2:4], *shim)
        dispatch.append(f"Jobs\\{name}::dispatch({row[4]});")
    return case(before, after, "".join(dispatch))


def job(name, parameter, handler, *members):
    constructor = f"public function __construct({parameter}) {{}}"
    handle = f"public function handle() {{ {handler} }}"
    return php_file(
        f"Jobs/{name}", f"class % {QUEUED[0]}", QUEUED[1], constructor, handle, *members
    )


def blocked(findings):
    return {it["class"].rpartition("\\")[2] for it in auditor.Answer(0, findings).blocking}


def test_fix_suggests_no_rename_and_writes_none_when_told_to(php, shared_valkey):
    flags = []
    for name, row in SWAPS.items():
        flags += ["--rename", "App\\Jobs\\{}::${}=${}".format(name, *names_in(row))]

    with queued(app(SWAPS), php, shared_valkey) as apps:
        asked, told = mender.run_fix(apps), mender.run_fix(apps, *flags)

    assert asked["files"] == told["files"] == []
    assert blocked(asked["findings"]) == blocked(told["findings"]) == SWAPS.keys()
    for finding in asked["findings"]:
        assert "no rename converts" in finding["fix"] and "--rename" not in finding["fix"]


def test_a_line_of_renames_does_not_get_it_past_the_audit(php, shared_valkey):
    rows = SWAPS | RENAMES
    lines = ("'App\\Jobs\\{}::${}' = '${}'".format(it, *names_in(rows[it])) for it in rows)

    with queued(app(rows), php, shared_valkey) as apps:
        write(apps.folder / "playbook.toml", "\n".join([mender.PLAYBOOK, "[renames]", *lines]))
        flags = ("--live", "before", "--candidate", "after", "--playbook", "playbook.toml")
        done = apps.run(auditor.DEPLOYKIT, "audit", *flags, "--json", cwd=apps.folder)

    assert blocked(json.loads(done.stdout)["findings"]) == SWAPS.keys()


def test_behind_a_shim_the_audit_blocks_just_the_jobs_that_a_worker_gets_wrong(php, shared_valkey):
    swaps = SWAPS | {"SameName": ("public $order", NUMBER, "public $order", LOOKED_UP, MODEL)}

    with queued(app(swaps | RENAMES, shims=True), php, shared_valkey) as apps:
        findings = auditor.audit_apps(apps).findings
        output = worker.work(apps, apps.after).output

    assert blocked(findings) == swaps.keys()
    assert output.count("A-1") == len(RENAMES)

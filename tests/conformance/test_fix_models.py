"""A model's new key or table, with a real worker on real databases."""

import contextlib
import itertools
import os
import re
import shutil

import pytest

from tests.conformance import mender, worker
from tests.conformance.apps import laid_out, read, run_script, share_database, write
from tests.conformance.test_fix import php_file
from tests.conformance.test_fix_kinds import deploy_with_a_shim, findings
from tests.lab.databases import ENGINES, Databases
from tests.lab.valkey import Valkey

MODEL = "app/Billing/Customer.php"
# MariaDB takes '1', '01' and '1st' for 1, and 'N' for 0. Each id is some other row's, too.
ROWS = """
    Schema::connection('shop')->create('customers', function ($table) {
        $table->integer('id');
        $table->integer('number');
        $table->string('code');
        $table->string('slug');
        $table->string('name');
    });
    Schema::connection('shop')->create('clients', function ($table) {
        $table->integer('id');
        $table->string('name');
    });
    $insert = DB::connection('shop')->insert(...);
    $insert("insert into customers values (0, 3, '01', 'N', 'Ashby'), (3, 0, '1st', '01', 'Birch'),
        (1, 2, 'N', '1', 'Northfield'), (2, 1, '1', '1st', 'Westgate')");
    $insert("insert into clients values (1, 'Eastbrook'), (2, 'Southam')");
"""
SEND = php_file(
    "Billing/Send",
    "class % implements \\Illuminate\\Contracts\\Queue\\ShouldQueue",
    "use \\Illuminate\\Foundation\\Queue\\Queueable;",
    "public function __construct(public $to, public bool $again = false) {}",
    """public function handle(): void {
        $all = $this->to instanceof Customer ? [$this->to] : $this->to;
        emit(collect($all)->implode('name', '+'));
        $this->again && self::dispatch($this->to);
    }""",
)
EACH = "foreach (Customer::orderBy('name')->get() as $it) Send::dispatch($it);"
ALL = "Send::dispatch(Customer::orderByDesc('name')->get(), true);"
JOBS = {"models": EACH, "collections": EACH + ALL}
NAMES = ["Ashby", "Birch", "Northfield", "Westgate"]
CLIENTS = "protected $table = 'clients';"


def by(column):
    return (
        f"protected $primaryKey = '{column}'; protected $keyType = 'string'; "
        "public $incrementing = false;"
    )


def migration(*steps):
    up = "".join(
        f"Schema::connection('shop')->table('customers', fn ($table) => $table->{step});\n"
        for step in steps
    )
    text = f"""<?php return new class extends Illuminate\\Database\\Migrations\\Migration {{
        public function up(): void {{ {up} }}
    }};"""
    return {"database/migrations/2026_03_01_000000_change_customers.php": text}


DROP = migration("dropColumn('id')")
CHANGES = {
    "int to int": ("", "protected $primaryKey = 'number';", {}),
    "int to string": ("", by("code"), {}),
    "string to int": (by("code"), "", {}),
    "string to string": (by("code"), by("slug"), {}),
    "dropped": ("", by("code"), DROP),
    "replaced": ("", by("id"), migration("dropColumn('id')", "renameColumn('code', 'id')")),
    "table": ("", CLIENTS, {}),
}


@pytest.fixture(scope="module")
def shop(root, php):
    """Lays out a model's two versions on a new database, and queues jobs from the first."""
    with Valkey(root) as valkey, Databases(root) as databases:
        yield lambda engine, *change: _shop(php, valkey, databases.create(engine), *change)


@contextlib.contextmanager
def _shop(php, valkey, database, jobs, was, now, added):
    settings = f"""'driver' => '{database.engine}', 'database' => '{database.name}',
        'host' => '127.0.0.1', 'port' => '{database.port}', 'username' => 'shop', 'prefix' => ''"""
    both = SEND | {
        "config/database.php": f"<?php return ['connections' => ['shop' => [{settings}]]];"
    }
    head = "class % extends \\Illuminate\\Database\\Eloquent\\Model"
    before, after = (
        both | php_file("Billing/Customer", head, "protected $connection = 'shop';", it)
        for it in (was, now)
    )
    with laid_out(before, after | added, php, valkey) as apps:
        run(apps, apps.before, f"create_tables(); {ROWS} {jobs}")
        share_database(apps)
        yield apps


def run(apps, app, script):
    head = "<?php use App\\Billing\\{Customer, Send}; require __DIR__.'/boot.php';"
    write(apps.folder / "script.php", head + script)
    run_script(apps, app, "script.php")


def worked(apps):
    output, error = worker.work(apps, apps.after)
    assert error is None
    (apps.after / "storage/emitted.log").unlink()
    return output


def expected(names, jobs):
    together = "+".join(reversed(names))
    return names + [together] * 2 * (ALL in jobs)


EVERY = list(itertools.product(ENGINES, CHANGES, JOBS))
SOME = [("mariadb", "string to string", "collections"), ("mariadb", "replaced", "collections")]


@pytest.mark.parametrize(
    ("engine", "change", "held"), EVERY if os.environ.get("DEPLOYKIT_EVERY_KEY") else SOME
)
def test_old_and_new_jobs_each_get_their_own_rows(engine, change, held, shop):
    jobs = JOBS[held]
    with shop(engine, jobs, *CHANGES[change]) as apps:
        assert mender.run_fix(apps, "--write")["verdict"] == "safe"
        assert worked(apps) == expected(NAMES, jobs)

        run(apps, apps.after, EACH + ALL)
        assert worked(apps) == expected(
            ["Eastbrook", "Southam"] if change == "table" else NAMES, ALL
        )


def without(method, apps, app, name):
    """A copy of the app, less one of the model's methods."""
    copy = shutil.copytree(app, apps.folder / name)
    whole = rf"(?s)    // deploykit shim for \S+::{method}\(.*?\n    }}\n(?=\n    //|}})"
    text, count = re.subn(whole, "", read(copy / MODEL))
    assert count == 1
    write(copy / MODEL, text)
    return copy


def test_marks_go_in_two_releases_and_the_audit_says_when(shop):
    """Among enough jobs that the audit sorts them by pattern, one unmarked id still counts."""
    blocked, unneeded = "changed-model-lookup", {("unneeded-shim", 0)}
    with shop(
        "sqlite", "Send::dispatch(Customer::find('N'));", *CHANGES["string to string"]
    ) as apps:
        bare, marking = deploy_with_a_shim(apps)
        reading = without("getQueueableId", apps, marking, "reading")
        client = apps.valkey.client(0)
        [queue] = client.keys("*queues:default")
        old_job = client.lpop(queue)
        run(apps, marking, f"foreach (range(1, 20) as $_) {{ {EACH} }}")
        client.rpush(queue, old_job)
        assert findings(apps, marking, reading) == {(blocked, 1)}

        client.rpop(queue)
        assert findings(apps, marking, marking) == unneeded
        assert findings(apps, reading, bare) == {(blocked, 80)}

        shutil.copyfile(reading / MODEL, apps.after / MODEL)
        run(apps, apps.after, EACH + ALL)
        assert worked(apps) == NAMES * 20 + expected(NAMES, ALL)
        run(apps, apps.after, EACH + ALL)
        assert findings(apps, reading, reading) == unneeded


def test_a_waiting_job_saves_to_the_old_table_and_may_queue_rows_of_both(shop):
    closure = """
        $old = Customer::find(1);
        dispatch(function () use ($old) {
            $old->timestamps = false;
            $old->forceFill(['name' => 'Norfield'])->save();
            Send::dispatch(Customer::whereKey(1)->get()->push($old));
        });"""
    with shop("sqlite", closure, *CHANGES["table"]) as apps:
        assert mender.run_fix(apps, "--write")["verdict"] == "safe"
        assert worked(apps) == ["Eastbrook+Norfield"]


def test_a_column_that_an_earlier_release_renamed_is_not_taken_for_the_old_key(shop):
    """The present 'code' was added afterwards."""
    [text] = migration("renameColumn('code', 'slug')", "string('code')").values()
    with shop("sqlite", EACH, by("code"), by("name"), {}) as apps:
        for app in (apps.before, apps.after):
            write(app / "database/migrations/2020_01_01_000000_long_ago.php", text)
        answer = mender.run_fix(apps, "--write")

        assert worked(apps) == NAMES
        assert answer["verdict"] == "safe"


ALIASING = (
    "<?php namespace App\\Billing; use App\\Billing\\Customer as Base; class Vip extends Base {}"
)


def updating(call):
    return migration(f"comment(DB::connection('shop')->table('customers')->{call})")


def test_a_migration_may_fill_in_the_new_key_by_the_old_one(shop):
    filling = updating("where('id', 1)->update(['code' => 'new'])")
    with shop("sqlite", EACH, "", by("code"), filling) as apps:
        assert mender.run_fix(apps, "--write")["verdict"] == "safe"
        assert worked(apps) == NAMES


def copier(folder):
    copying = "DB::table('clients')->insertUsing(['id'], DB::table('customers')->select('id'));"
    return {f"{folder}/2026_03_01_000000_copy.php": f"<?php {copying}"}


@pytest.mark.parametrize(
    ("now", "added", "reason"),
    [
        (CLIENTS, copier("database/migrations"), "may copy the rows"),
        (CLIENTS, copier("app"), "may copy the rows"),
        (CLIENTS + by("name"), {}, "could not save a row"),
        (by("uuid"), migration("uuid('uuid')", "dropColumn('id')"), "may not be final"),
        (
            by("code"),
            migration("comment(app(Ids::class)())", "dropColumn('id')"),
            "may not be final",
        ),
        (by("code") + "protected $casts = ['code' => Code::class];", {}, "may cast its key"),
        (by("code"), {"app/ids.php": "<?php $user->getQueueableId();"}, "handles queued ids"),
        (by("code") + "function ref() { return $this->getQueueableId(); }", {}, "handles queued"),
        (by("code"), {"app/Billing/Vip.php": ALIASING}, "The subclasses of Customer"),
        (by("code"), updating("update(['id' => DB::raw('number')])"), "may change the values"),
        (
            by("code"),
            updating("update('update customers set name = 1, id = 2')"),
            "may change the values",
        ),
    ],
)
def test_where_marks_could_go_wrong_none_are_offered(now, added, reason, shop):
    with shop("sqlite", ALL, "", now, added) as apps:
        answer = mender.run_fix(apps)

    assert not answer["repairs"]
    assert reason in answer["findings"][0]["fix"]


PARENT = "function parent() { return $this->belongsTo(self::class, 'number'); }"
NOTIFIABLE = "use \\Illuminate\\Notifications\\Notifiable;"
INVOICE = php_file(
    "Billing/Invoice",
    "class % extends \\Illuminate\\Database\\Eloquent\\Model",
    "function payer() { return $this->belongsTo(\nCustomer::class); }",
)


@pytest.mark.parametrize(
    ("member", "added", "culprit"),
    [
        (PARENT, {}, "Customer.php"),
        ("", INVOICE, "Invoice.php"),
        (NOTIFIABLE, {"app/via.php": "<?php return ['database'];"}, "Notifications.php"),
    ],
)
def test_a_row_that_has_relations_is_not_left_in_the_old_table(member, added, culprit, shop):
    """Northfield's parent is the customer 2, Westgate. The relation would give the client 2."""
    with shop("sqlite", EACH, member, member + CLIENTS, added) as apps:
        answer = mender.run_fix(apps)

    assert not answer["repairs"]
    assert f"{culprit} has a relation" in answer["findings"][0]["fix"]


def test_notifications_that_are_not_stored_are_no_relation(shop):
    with shop("sqlite", EACH, NOTIFIABLE, NOTIFIABLE + CLIENTS, {}) as apps:
        assert mender.run_fix(apps, "--write")["verdict"] == "safe"
        assert worked(apps) == NAMES

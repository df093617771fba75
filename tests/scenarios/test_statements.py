"""Judging what real databases received from real migrations."""

import json
import os
import stat
from pathlib import Path

import pytest

from deploykit.agent.gate import Gate
from deploykit.releases.paths import APPLIED, SitePaths
from deploykit.releases.scripts import command
from deploykit.schema.changes import UNJUDGED
from tests.lab import versions
from tests.lab.databases import EACH_ENGINE
from tests.lab.migrating import HERE, migrating
from tests.lab.root import ensure_root, php_shim
from tests.lab.support import write

SHOP = """
    Schema::create('users', function ($t) { $t->id(); $t->string('email')->unique(); });
    Schema::create('orders', function ($t) {
        $t->id(); $t->integer('total'); $t->string('note')->nullable()->index();
        $t->boolean('paid')->default(false); $t->decimal('tax', 8, 2)->default(0);
        $t->foreignId('user_id')->nullable()->constrained();
    });
    foreach (['carts', 'coupons', 'visits'] as $name) {
        Schema::create($name, function ($t) { $t->id(); $t->integer('a'); $t->integer('b'); });
    }"""
PLAIN = """
    Schema::create('tags', function ($t) {
        $t->string('name')->primary(); $t->string('slug')->unique()->comment('a; drop table x');
        $t->foreignId('order_id')->constrained(); $t->enum('kind', ['a', 'b;']);
    });
    Schema::table('orders', function ($t) {
        $t->string('drop, not null')->nullable(); $t->integer('rank')->default(1)->index();
        $t->enum('size', ['s', 'm'])->default('s'); $t->timestamps();
    });
    DB::table('users')->insert(['email' => 'hunter2']);
    DB::update("update users set email = 'hunter2; drop table users' where id <> 424242");
    DB::table('users')->where('id', 7)->delete();
    DB::table('orders')->count();"""
RENAME = "Schema::rename('carts', 'baskets');"
ADD = "Schema::table('orders', fn ($t) => $t->integer('extra')->nullable());"
THROW = "throw new Exception('no');"
KILL = "posix_kill(getmypid(), 9);"


@pytest.fixture(scope="module")
def app(php, tmp_path_factory):
    with migrating(tmp_path_factory.mktemp("shop"), php) as it:
        yield it


def new_shop(app, databases, engine):
    database = databases.create(engine)
    run = app.run(database, SHOP)
    assert (run.status, run.judgement.harms, run.alone) == (0, (), "additions"), run.output
    return database


@pytest.fixture(params=EACH_ENGINE)
def shop(request, app, databases):
    return new_shop(app, databases, request.param)


@pytest.fixture
def sqlite(app, databases):
    return new_shop(app, databases, "sqlite")


def test_additions_pass_and_what_is_new_may_be_changed_freely(app, shop):
    run = app.run(shop, PLAIN, "")
    assert (run.status, run.judgement.harms, run.alone) == (0, (), "additions"), run
    assert (run.judgement.applied, run.judgement.partial) == (tuple(app.names), None)
    assert "hunter2" not in run.text and "424242" not in run.text

    run = app.run(
        shop,
        """Schema::dropIfExists('drafts');
        Schema::create('drafts', function ($t) { $t->id()->from(9); $t->string('a')->index(); });
        Schema::table('drafts', fn ($t) => $t->text('b'));
        Schema::table('drafts', fn ($t) => $t->string('b')->change());
        Schema::table('drafts', fn ($t) => $t->renameColumn('b', 'c'));
        Schema::table('drafts', fn ($t) => $t->dropIndex(['a']));
        Schema::rename('drafts', 'notes'); DB::table('notes')->truncate();
        Schema::drop('notes');""",
        "Schema::table('orders', fn ($t) => $t->foreignId('cart_id')->nullable()->constrained());",
        """Schema::table('orders', fn ($t) => $t->string('x')->nullable()->index());
        Schema::table('orders', fn ($t) => $t->dropIndex(['x']));
        Schema::table('orders', fn ($t) => $t->integer('y')->nullable());
        Schema::table('orders', fn ($t) => $t->bigInteger('y')->default(0)->change());
        Schema::table('orders', fn ($t) => $t->renameColumn('x', 'z'));
        Schema::table('orders', fn ($t) => $t->dropColumn('z'));""",
    )
    assert (run.status, run.judgement.harms) == (0, ()), run
    assert ("__temp__orders" in run.text) == (shop.engine == "sqlite")


def test_each_harm_is_named(app, shop):
    run = app.run(
        shop,
        RENAME,
        "Schema::table('orders', fn ($t) => $t->string('total')->change());",
        "Schema::table('orders', fn ($t) => $t->dropIndex(['note']));",
        "Schema::table('orders', fn ($t) => $t->dropColumn(['note', 'tax']));",
        "Schema::table('coupons', fn ($t) => $t->renameColumn('a', 'c'));",
        "Schema::table('coupons', fn ($t) => $t->integer('must'));",
        "DB::table('visits')->truncate();",
        """DB::unprepared("create table t (a char(2) default '--');
            /* ' */ DROP TABLE visits -- x");""",
    )
    assert run.status == 0, run
    assert set(run.judgement.harms) - {"changes orders.total"} == {
        "renames the table carts",
        "retypes orders.total",
        "drops the index orders_note_index",
        "drops orders.note",
        "drops orders.tax",
        "renames coupons.a",
        "adds coupons.must as NOT NULL with no default",
        "empties the table visits",
        "drops the table visits",
    }


@pytest.mark.parametrize("ending", [THROW, KILL], ids=["throws", "is killed"])
def test_half_a_migration_counts_unless_the_database_undoes_it(app, shop, ending):
    failing = "try { Schema::drop('absent'); } catch (Exception $e) {}"
    run = app.run(shop, ADD, RENAME + failing + ending)

    with shop.connect() as sql:
        sql("select * from " + ("carts" if shop.engine == "pgsql" else "baskets"))
    assert run.status == (1 if ending == THROW else 137)
    assert run.judgement.applied == (app.names[0],)
    found = run.judgement.partial, run.judgement.harms, run.alone
    if shop.engine == "pgsql":
        assert found == (None, (), "additions")
    else:
        assert found == (app.names[1], ("renames the table carts",), "other")


def test_a_statement_that_failed_changed_nothing_but_those_sent_with_it_may_have(app, shop):
    run = app.run(shop, "Schema::rename('carts', 'orders');")
    assert (run.status, run.judgement.partial, run.alone) == (1, None, "additions"), run

    run = app.run(shop, "DB::connection('other')->unprepared('drop table carts; nonsense');")
    assert run.judgement.harms == ("drops the table carts", UNJUDGED)


def test_a_commit_by_hand_outlasts_the_rollback(app, databases):
    shop = new_shop(app, databases, "pgsql")
    run = app.run(shop, f"{RENAME} DB::unprepared('COMMIT'); {THROW}")
    assert run.judgement.harms == ("renames the table carts",)

    inner = f"try {{ DB::transaction(function () {{ Schema::drop('visits'); {THROW} }}); }}"
    run = app.run(shop, f"{ADD} {inner} catch (Exception $e) {{}}")
    assert (run.status, run.alone) == (0, "additions"), run

    cut = "drop table visits; select pg_terminate_backend(pg_backend_pid())"
    run = app.run(shop, f"DB::connection('other')->unprepared('{cut}');")
    assert (run.status, run.judgement.harms) == (1, ("drops the table visits",))


def test_what_goes_round_the_connection_is_not_passed(app, sqlite):
    def harms(body):
        return " ".join(app.run(sqlite, body).judgement.harms)

    assert "directly" in harms(f"DB::getPdo()->exec('drop table visits'); {KILL}")
    assert "another program" in harms("('shell'.'_exec')('true');")
    reporter = "app(Illuminate\\Contracts\\Debug\\ExceptionHandler::class)->reportable"
    assert not harms(f"{reporter}(fn (Exception $e) => ('shell'.'_exec')('true')); {THROW}")
    hidden = "DB::{'get'.'Pdo'}()->{'exec'}('alter table carts drop column a');"
    assert harms(hidden) == "drops carts.a"
    deaf = f"DB::connection()->unsetEventDispatcher(); {RENAME} DB::select('select 1'); {KILL}"
    assert harms(deaf) == "renames the table carts"
    dying = f"DB::beforeExecuting(function () {{ {KILL} }}); Schema::drop('coupons');"
    assert harms(dying) == "drops the table coupons"
    unlinked = "Schema::table('orders', fn ($t) => $t->dropForeign(['user_id']));"
    assert harms(unlinked) == "drops the foreign key on orders.user_id"


def test_a_rebuild_that_stops_short_of_the_rename_has_dropped_the_table(app, sqlite):
    run = app.run(
        sqlite,
        f"""DB::listen(function ($it) {{ if ($it->sql === 'drop table "orders"') {KILL} }});
        Schema::table('orders', fn ($t) => $t->foreign('total')->references('id')->on('carts'));""",
    )
    assert run.judgement.harms == ("drops the table orders",)


def test_a_schema_dump_cannot_be_judged_even_if_its_loading_fails(php, databases, tmp_path):
    database = databases.create("sqlite")
    with database.connect() as sql:
        sql("create table orders (id integer)")
    with migrating(tmp_path, php, {"database/schema/main-schema.sql": "nonsense"}) as app:
        harms = app.run(database, ADD).judgement.harms
    assert harms == ("loads a schema dump into a database that has tables",)


def test_the_log_is_small_and_private_and_only_the_last_are_kept(app, sqlite):
    logs = Path(app.paths.state, "migrations")
    for n in range(25):
        write(logs / f"old{n}", "")
        os.utime(logs / f"old{n}", (n, n))
    run = app.run(
        sqlite,
        """DB::transaction(function () {
            for ($n = 0; $n < 5000; $n++) {
                DB::transaction(fn () => DB::update("update carts set a = $n where id = $n"));
            }
            $rows = str_repeat("(1, 'x;'), ", 50000);
            DB::unprepared("insert into carts (a, b) values $rows (1, 2)");
        });""",
    )
    assert (run.status, run.alone) == (0, "additions"), run.output
    assert len(run.text) < 5000
    kept = sorted(logs.iterdir(), key=lambda log: log.stat().st_mtime)
    assert len(kept) == 20 and logs / "old0" not in kept
    assert stat.S_IMODE(kept[-1].stat().st_mode) == 0o600


def test_a_log_that_is_missing_or_damaged_is_a_harm(app, sqlite):
    text = app.run(sqlite, ADD).text
    lines = text.splitlines(keepends=True)
    unsynced = "".join(lines[:-1]).replace('"synced":true', '"synced":false')
    newer = text.replace('"format":1', '"format":2')
    for damaged in ("", lines[0], text[:-5], text + text, newer, unsynced):
        write(Path(app.paths.state, "migrations/damaged"), damaged)
        assert app.read("damaged")[1].harms, damaged
    assert app.read("missing")[1].harms


def test_it_prints_and_exits_as_artisan_does(app, sqlite):
    observed = app.run(sqlite, f"echo json_encode($_SERVER['argv']); {THROW}")
    text = "php artisan migrate --force --no-interaction"
    usual = app.agent.run(command(app.paths, app.release, HERE, text, app.env(sqlite)))

    def words(output):
        return [word for word in output.split() if word.strip(".") and not word.endswith("ms")]

    assert (observed.status, words(observed.output)) == (usual.status, words(usual.output))
    assert json.dumps(text.split()[1:], separators=(",", ":")) in observed.output


def test_a_file_that_the_host_prepends_still_runs(php, databases, tmp_path):
    files = {"first.php": "<?php echo 'first';", "ini/own.ini": "auto_prepend_file=first.php"}
    with migrating(tmp_path, php, files) as app:
        run = app.run(databases.create("sqlite"), SHOP, PHP_INI_SCAN_DIR=f":{app.app}/ini")
    assert run.output.startswith("first") and run.alone == "additions", run


AUTOLOAD = "require __DIR__.'/vendor/autoload.php';"
HANDLE = "->handleCommand(new Symfony\\Component\\Console\\Input\\ArgvInput)"
BOOT = "require __DIR__.'/bootstrap/app.php'"
OWN = "require __DIR__.'/own.php';"


@pytest.mark.parametrize(
    ("artisan", "harms"),
    [
        (f"{AUTOLOAD} exit(({BOOT}){HANDLE});", ()),
        (f"{OWN} {AUTOLOAD} $app = {BOOT}; exit($app{HANDLE});", ()),
        (f"{OWN} {AUTOLOAD} exit(({BOOT}){HANDLE});", ("runs without its statements being seen",)),
    ],
    ids=["as in Laravel 11", "with helpers that come first", "with no way in"],
)
def test_any_artisan_migrates_behind_the_gate_of_a_checkout(
    php, databases, tmp_path, artisan, harms
):
    files = {"artisan": f"<?php {artisan}", "own.php": "<?php function __() {}"}
    with migrating(tmp_path, php, files) as app:
        app.paths = SitePaths(str(app.app), in_place=True)
        Path(app.paths.folder(app.release)).mkdir(parents=True)
        Path(app.paths.update(app.release), APPLIED).touch()
        gate = Gate(app.paths, ("1",), "queue:work", 60, "id", "none", lingers=False)
        app.agent.send(*gate.close()).result()
        run = app.run(databases.create("sqlite"), SHOP)
    assert (run.status, run.judgement.harms) == (0, harms), run


@pytest.mark.parametrize("version", [8, 10])
def test_older_laravel_is_observed_too(root, databases, tmp_path, version):
    files = versions.classic_app()
    del files["config/database.php"]
    with migrating(tmp_path, php_shim(ensure_root(versions.SUITE_OF[version])), files) as app:
        shop = new_shop(app, databases, "sqlite")
        run = app.run(shop, PLAIN)
        assert (run.judgement.applied, run.alone) == (tuple(app.names), "additions"), run

        undone = f"DB::beginTransaction(); {RENAME} DB::rollBack();"
        run = app.run(shop, f"{undone} Schema::connection('other')->drop('visits'); {KILL}")
        assert run.judgement.harms == ("drops the table visits",)
        assert run.judgement.partial == app.names[0]

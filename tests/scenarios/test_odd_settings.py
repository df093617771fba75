"""Laravel looks at a setting only when it needs it, so config/ may hold any value."""

import pytest

from deploykit.app.questions import about_health, about_migrations, about_release
from deploykit.queues.odd import odd_setting
from tests.lab import apps

# Each boot sets what ODD says, after the providers have registered.
APP_FILES = apps.booting_with("config(eval('return ['.getenv('ODD').'];'));") | {
    "app/Lane.php": "<?php namespace App; enum Lane: string { case Usual = 'default'; }",
    "app/Plain.php": "<?php namespace App; enum Plain { case mail; }",
}
ON_REDIS = pytest.mark.parametrize("booted", ["redis"], indirect=True)
CLOSURE = "fn () => 1"
QUEUE, CACHE = "queue.connections.redis", "cache.stores.redis"
IN_A_TABLE = "'queue.default' => 'database', 'database.default' => 'pgsql'"
CACHED = "'cache.default' => 'redis'"
SPARES = """
    'queue.connections.list' => ['driver' => 'redis', 'queue' => ['high', 'low']],
    'queue.connections.waits' => ['driver' => 'redis', 'queue' => 'a', 'retry_after' => [1]],
    'queue.connections.none' => null,
    'queue.connections.text' => 'redis',
    'queue.connections.closure' => fn () => [],
    'queue.connections.7' => [],
    'queue.connections.driver' => ['driver' => ['redis']],
    'queue.connections.lost' => ['driver' => 'redis', 'connection' => 'missing'],
    'queue.connections.two' => ['driver' => 'redis', 'connection' => ['a', 'b']],
    'queue.connections.far' => ['driver' => 'redis', 'connection' => 'hosts'],
    'queue.connections.rows' => ['driver' => 'database', 'connection' => 'odd', 'table' => []],
    'queue.connections.tables' => ['driver' => 'database', 'table' => ['jobs']],
    'queue.connections.failover' => ['driver' => 'failover', 'connections' => 'redis'],
    'queue.connections.sqs' => ['driver' => 'sqs', 'queue' => fn () => 'a', 'prefix' => []],
    'cache.stores.text' => 'redis',
    'cache.stores.two' => ['driver' => 'redis', 'connection' => ['a'], 'prefix' => []],
    'cache.stores.failover' => ['driver' => 'failover', 'stores' => fn () => []],
    'database.redis.hosts' => ['host' => ['a', 'b']],
    'database.redis.url' => ['url' => 'redis:///:'],
    'database.redis.options_only' => ['options' => 'none'],
    'database.redis.closure' => fn () => [],
    'database.redis.clusters' => ['empty' => [], 'text' => 5, 'deep' => [['port' => []]]],
    'database.connections.odd' => ['driver' => 'sqlite', 'database' => ['a']],
    'database.connections.closure' => fn () => [],
    'session.connection' => ['a'],
"""


def settings_with(store, odd):
    return store.boot("odd", ODD=odd).answer(about_release.settings())


@ON_REDIS
def test_what_the_app_does_not_use_changes_no_answer(store):
    more = "'queue.failed.database' => ['a'], 'cache.stores.array.prefix' => ['a']"
    probe, usual = store.boot("spares", ODD=SPARES + more), store.probe.settings

    assert odd_setting(probe.settings, ["sync", "null"]) == ""
    assert probe.settings.connections["redis"] == usual.connections["redis"]
    assert probe.settings.sqlite_files == usual.sqlite_files
    assert probe.answer(about_health.app_extras("salt")).after_commit == []
    assert "cache" in probe.answer(about_health.prefixes_from_app_name())
    sources = probe.answer(about_migrations.migration_sources([]))
    assert sources.servers["default"] == usual.connections["redis"].redis


@ON_REDIS
@pytest.mark.parametrize(
    ("name", "value", "besides"),
    [
        ("queue.default", "['redis']", ""),
        (QUEUE, CLOSURE, ""),
        (f"{QUEUE}.driver", "['redis']", ""),
        (f"{QUEUE}.queue", "['high', 'low']", ""),
        (f"{QUEUE}.retry_after", "[90]", ""),
        (f"{QUEUE}.block_for", CLOSURE, ""),
        (f"{QUEUE}.connection", "['default']", ""),
        (f"{QUEUE}.connection", "'missing'", ""),
        (f"{QUEUE}.connections", "'a'", f"'{QUEUE}.driver' => 'failover'"),
        ("database.redis.default", CLOSURE, ""),
        ("database.redis.default.host", "['a', 'b']", ""),
        ("database.redis.default.port", "[1]", ""),
        ("database.redis.default.url", "'redis://:hunter2@:'", ""),
        ("database.redis.default.password", CLOSURE, ""),
        ("database.redis.options", "'none'", ""),
        ("database.redis.options.prefix", "['a']", ""),
        ("queue.connections.database.table", "['jobs']", IN_A_TABLE),
        ("queue.connections.database.connection", "'missing'", IN_A_TABLE),
        (
            "database.connections.pgsql",
            CLOSURE,
            f"{IN_A_TABLE}, 'queue.connections.database.connection' => null",
        ),
        ("cache.default", "['redis']", ""),
        (CACHE, "'text'", CACHED),
        (f"{CACHE}.connection", "'missing'", CACHED),
        ("cache.prefix", "['a']", CACHED),
    ],
)
def test_one_that_is_used_and_cannot_be_read_is_named(store, name, value, besides):
    odd = odd_setting(settings_with(store, f"'{name}' => {value}, {besides}"), [])

    assert odd.startswith(f"{name} "), odd
    assert "hunter2" not in odd


@ON_REDIS
@pytest.mark.parametrize(
    ("value", "queue"),
    [("App\\Lane::Usual", "default"), ("App\\Plain::mail", "mail"), ("7", "7"), ("str('a')", "a")],
)
def test_a_name_may_be_an_enum_a_number_or_stringable(store, value, queue):
    settings = settings_with(store, f"'{QUEUE}.queue' => {value}")

    assert (settings.connections["redis"].queue, odd_setting(settings, [])) == (queue, "")


def setting(values):
    return apps.booting_with(f"config([{values}]);") | {"app/Lane.php": APP_FILES["app/Lane.php"]}


def test_every_command_works_beside_odd_spares_and_with_an_enum_and_a_number(make_fleet):
    used = f"'{QUEUE}.queue' => 7, '{QUEUE}.connection' => App\\Lane::Usual,"
    program = {"command": "php /var/www/shop/current/artisan queue:work --sleep=0.2"}
    fleet = make_fleet(hosts=1, workers=1, program=program, files=setting(used + SPARES))
    fleet.commit(fleet.migration(1, 200))

    with fleet.producing(every=0.1, queue="7"):
        result = fleet.deploy()
    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()

    fleet.push(2, queue="later")
    status, doctor = fleet.start("status").wait(), fleet.start("doctor").wait()
    assert status.exit_code == 0, status
    assert {it["queue"] for it in status.json["queues"]} == {"redis:7", "redis:later"}
    assert "could not" not in doctor.stdout and "cannot use" not in doctor.stdout, doctor
    fleet.commit(delete=["app/Jobs/Stamp.php"])
    assert fleet.deploy().exit_code == 3


@pytest.mark.all_faults
def test_a_release_with_an_odd_setting_in_use_is_refused_and_can_be_left(make_fleet):
    """The live one works, since its workers and its jobs name their queues."""
    fleet = make_fleet(hosts=1, workers=1, files=setting(f"'{QUEUE}.queue' => ['high', 'low']"))
    named = f"the setting {QUEUE}.queue is an array, where text is expected"

    refused = fleet.deploy()
    assert refused.exit_code == 2 and named in refused.stderr, refused
    assert named in fleet.start("doctor").wait().stdout

    fleet.commit(setting(f"'{CACHE}.connection' => ['cache']"))
    refused = fleet.deploy()
    assert refused.exit_code == 2 and f"{CACHE}.connection is an array" in refused.stderr, refused

    fleet.commit(setting(""))
    with fleet.producing(every=0.1):
        result = fleet.deploy()
    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()


def test_a_live_release_whose_queue_cannot_be_found_is_replaced(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=setting(f"'{QUEUE}.connection' => ['default']"))
    fleet.commit(setting(""))

    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert f"does not work (the setting {QUEUE}.connection is an array" in result.stderr

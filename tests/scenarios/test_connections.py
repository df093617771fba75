"""Several queue connections at once, failover, and queues that cannot be read."""

import pytest

from tests.lab import apps, proof, wait_for
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS
from tests.lab.databases import MYSQL

# The workers of a host are `q0` and `q1`.
FAILOVER = """<?php return ['connections' => [
    'q0' => ['driver' => 'failover', 'connections' => ['redis', 'q1']],
    'q1' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default', 'retry_after' => 90],
    'redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90, 'block_for' => 0],
]];"""
# A driver of the app's own. That it keeps its jobs in the table is known only to the test.
CUSTOM = apps.booting_with(
    "$this->app['queue']->addConnector('courier',"
    " fn () => new Illuminate\\Queue\\Connectors\\DatabaseConnector($this->app['db']));"
) | {
    "config/queue.php": """<?php return ['connections' => [
        'courier' => ['driver' => 'courier', 'table' => 'jobs', 'queue' => 'default'],
        'database' => ['driver' => 'database', 'table' => 'spare'],
    ]];"""
}


def test_both_members_of_a_failover_connection_are_audited_and_drained(database_fleet):
    fleet = database_fleet(
        "sqlite",
        hosts=1,
        work="q%(process_num)s --sleep=0.2",
        env={"QUEUE_CONNECTION": "q0"},
        files={"config/queue.php": FAILOVER} | SQLITE_FOR_SEVERAL_WRITERS,
    )
    with fleet.redis_queues.producing(every=0.1, ms=30):
        proof.deploy_under_load(fleet)

    fleet.push(2, queue="later")
    fleet.redis_queues.push(3, queue="later")
    fleet.commit(delete=["app/Jobs/Stamp.php"])
    result = fleet.deploy()

    assert result.exit_code == 3
    [finding] = result.json["findings"]
    assert (finding["count"], finding["queues"]) == (5, ["q1:later", "redis:later"])


@pytest.mark.parametrize("engine", ["mariadb", MYSQL])
def test_a_queue_that_cannot_be_read_is_held_and_what_could_wait_on_it_blocks(
    database_fleet, engine
):
    fleet = database_fleet(engine, workers=1, env={"QUEUE_CONNECTION": "courier"}, files=CUSTOM)
    fleet.sql("CREATE TABLE spare LIKE jobs")  # where the two hosts can keep their record

    result = proof.deploy_under_load(fleet)

    assert result.json["jobs"] == 0
    [note] = result.json["findings"]
    assert (note["rule"], note["queues"]) == ("queue-not-read", ["courier:*"])
    assert fleet.sql("SHOW TABLE STATUS LIKE 'spare'")[0][10] == 2  # one row has come and gone
    wait_for(lambda: not fleet.sql("SELECT * FROM spare"))

    fleet.commit(apps.job("Renamed"), delete=["app/Jobs/Stamp.php"])
    blocked = fleet.deploy()
    assert blocked.exit_code == 3
    assert "would harm jobs that may wait on courier:* (App\\Jobs\\Stamp)" in blocked.stderr
    assert fleet.deploy("--dry-run", "--allow", "App\\Jobs\\Stamp").exit_code == 0

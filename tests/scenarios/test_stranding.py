"""A queue that holds jobs keeps a worker."""

import time

import pytest

from tests.lab import apps, versions
from tests.lab.database_fleet import insert
from tests.lab.jobs import QUEUE_PREFIX, payload
from tests.lab.support import APP, DEPLOY_PATH, wait_for
from tests.lab.systemd import service

FORWARD = apps.booting_with("Queue::forward('reports', 'bulk');")


def from_env(config):
    return config.replace("'queue' => 'default'", "'queue' => env('LANE', 'default')")


def delay_a_job(fleet, queue):
    key = f"{QUEUE_PREFIX}{queue}:delayed"
    fleet.redis.zadd(key, {payload("Stamp", 900, 0, queue): time.time() + 3600})
    return key


def test_a_forward_waits_until_its_queue_is_empty(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, queues=("reports",))
    fleet.push(queue="unserved")
    fleet.commit(FORWARD)
    key = delay_a_job(fleet, "reports")

    refused = fleet.deploy()
    assert refused.exit_code == 2, refused
    assert "1 waiting job would be stranded" in refused.stderr and "redis:reports" in refused.stderr

    fleet.redis.delete(key)
    fleet.hold("hook")
    late = fleet.start(hooks={"before_pause": [apps.waiting_hook("hook")]})
    late.wait_for_output("hook is waiting")
    delay_a_job(fleet, "reports")
    fleet.let_go("hook")
    assert (late.wait().exit_code, fleet.current("host1")) == (4, "1")

    fleet.redis.delete(key)
    assert fleet.deploy().exit_code == 0

    delay_a_job(fleet, "bulk")
    back = fleet.start("rollback").wait()
    assert back.exit_code == 2 and "redis:bulk" in back.stderr, back


def test_a_table_is_judged_queue_by_queue(database_fleet):
    fleet = database_fleet("sqlite", hosts=1, workers=1, work="--queue=reports --sleep=0.2")
    insert(fleet.sql, [payload("Stamp", 1)], "reports", available_at=int(time.time()) + 3600)
    fleet.commit(FORWARD)

    refused = fleet.deploy()
    assert refused.exit_code == 2 and "database:reports" in refused.stderr, refused

    fleet.sql("UPDATE jobs SET queue = 'unserved'")
    assert fleet.deploy("--dry-run").exit_code == 0


def test_a_default_queue_that_was_edited_under_the_workers_keeps_its_jobs(database_fleet):
    fleet = database_fleet("sqlite", hosts=1, workers=1)
    insert(fleet.sql, [payload("Stamp", 1)], available_at=int(time.time()) + 3600)
    with (fleet.shop("host1") / "shared/.env").open("a") as env:
        env.write("DB_QUEUE=main\n")

    refused = fleet.start("restart").wait()

    assert refused.exit_code == 2 and "database:default" in refused.stderr, refused


@pytest.mark.parametrize("user", ["deploy", "www-data"])
def test_a_config_cache_may_not_override_the_managers_variables(make_fleet, user):
    program = {
        "command": f"php {DEPLOY_PATH}/current/artisan queue:work --sleep=0.2",
        "environment": 'TOKEN="hunter2,x",\n  LANE=mail',
    }
    files = {"config/queue.php": from_env((APP / "config/queue.php").read_text())}
    fleet = make_fleet(hosts=1, workers=1, worker_user=user, program=program, files=files)
    delay_a_job(fleet, "mail")

    refused = fleet.deploy(build=["php artisan config:cache"])
    assert refused.exit_code == 2, refused
    assert "redis:mail" in refused.stderr and "config cache" in refused.stderr
    assert "hunter2" not in str(refused)

    assert fleet.deploy(build=None).exit_code == 0
    assert fleet.wait_for_jobs(fleet.push(queue="mail"))[0].release == fleet.current("host1")


def test_the_variables_of_another_users_unit_count_too(make_fleet):
    unit = service(
        User="www-data",
        ExecStart=f"php {DEPLOY_PATH}/current/artisan queue:work --sleep=0.2",
        Environment='"TOKEN=two words" LANE=mail',
        Restart="always",
    )
    queue = versions.classic_app()["config/queue.php"]
    options = versions.on_laravel(10, {"config/queue.php": from_env(queue)})
    units = {"shop.service": unit}
    fleet = make_fleet(hosts=1, workers=0, worker_user="www-data", units=units, **options)
    wait_for(lambda: fleet.worker_releases("host1"))
    delay_a_job(fleet, "mail")

    refused = fleet.deploy("--dry-run", build=["php artisan config:cache"])

    assert refused.exit_code == 2 and "redis:mail" in refused.stderr, refused

"""What fails after the commit leaves a safety hold, not workers that harm their jobs."""

import time

import pytest

from tests.lab import apps
from tests.lab.databases import MYSQL
from tests.lab.root import SUITE
from tests.lab.support import wait_for

BILL = "App\\Jobs\\Bill"
RENAMES = {BILL: "App\\Jobs\\Invoice"}


def fill_redis(fleet):
    fleet.redis.config_set("maxmemory", 1)


def forbid_updates(fleet):
    refuse = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'no room'"
    fleet.sql(
        "CREATE TRIGGER full BEFORE UPDATE ON jobs FOR EACH ROW IF OLD.queue = 'billing' AND "
        f"(NEW.queue <> OLD.queue OR NEW.payload <> OLD.payload) THEN {refuse}; END IF"
    )


def mend(fleet):
    fleet.redis.config_set("maxmemory", 0)
    if hasattr(fleet, "sql"):
        fleet.sql("DROP TRIGGER full")


@pytest.fixture(params=["redis", "mariadb", MYSQL])
def billing(request, make_fleet, database_fleet):
    """A fleet with a worker for `default` and one for `billing`, and a way to break its store."""
    options = {
        "hosts": 1,
        "workers": 1,
        "queues": ("default", "billing"),
        "files": apps.job("Bill"),
    }
    if request.param == "redis":
        return make_fleet(**options), fill_redis
    work = "--queue={queues} --sleep=0.2"
    return database_fleet(request.param, work=work, **options), forbid_updates


def deploy_while_the_store_breaks(fleet, breaks, *flags, **keys):
    """Five jobs of a removed class arrive in the window. The store fails after the switch."""
    fleet.commit(apps.job("Invoice"), delete=["app/Jobs/Bill.php"])
    for name in ("before", "after"):
        fleet.hold(name)
    hooks = {
        "before_switch": [apps.waiting_hook("before")],
        "after_switch": [apps.waiting_hook("after")],
    }
    deploy = fleet.start("deploy", *flags, hooks=hooks, queue={"lease": 4}, **keys)
    deploy.wait_for_output("before is waiting")
    bills = fleet.push(5, job="Bill", queue="billing")
    fleet.let_go("before")
    deploy.wait_for_output("after is waiting")
    breaks(fleet)
    return deploy, bills


def test_parking_that_fails_holds_only_that_queue_until_recover_has_parked_them(billing):
    fleet, breaks = billing
    deploy, _ = deploy_while_the_store_breaks(fleet, breaks, "--park", BILL)
    fleet.let_go("after")
    result = deploy.wait()
    mend(fleet)

    assert result.exit_code == 6, result
    assert "could not be parked" in result.json["error"]["cause"]
    assert f"deploykit recover --park '{BILL}'" in result.json["error"]["fix"]
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"
    fleet.wait_until_held("host1", 1)
    [hold] = fleet.start("status").wait().json["holds"]
    assert [queue.partition(":")[2] for queue in hold["queues"]] == ["billing"]
    doctor = fleet.start("doctor").wait().json["findings"]
    assert {it["rule"]: it["hosts"] for it in doctor}.items() >= {"safety-hold": ["host1"]}.items()

    assert fleet.start("restart").wait().exit_code == 2
    blocked = fleet.start("recover").wait()
    assert (blocked.exit_code, "safety hold" in blocked.json["error"]["state"]) == (3, True)
    assert fleet.pending("billing") == 5

    recovered = fleet.start("recover", "--park", BILL).wait()
    assert (recovered.exit_code, recovered.json["parked"][0]["count"]) == (0, 5)
    assert fleet.wait_for_jobs(fleet.push(queue="billing"))[0].release == "2"
    assert fleet.failed_jobs() == []
    assert "deploykit" not in (fleet.shop("host1") / "current/artisan").read_text()


def test_a_rewrite_that_fails_holds_the_workers_until_recover_has_finished_it(billing):
    fleet, breaks = billing
    deploy, bills = deploy_while_the_store_breaks(fleet, breaks, renames=RENAMES)
    fleet.let_go("after")
    result = deploy.wait()
    mend(fleet)

    assert result.exit_code == 6, result
    assert "FAIL rewrite" in result.stderr
    fleet.wait_until_held("host1", 2)

    assert fleet.start("recover").wait().exit_code == 0
    fleet.assert_jobs_unharmed(bills)


def test_a_host_that_cannot_park_alone_leaves_a_hold_that_outlasts_a_reboot(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, queues=("billing",), files=apps.job("Bill"))
    deploy, _ = deploy_while_the_store_breaks(fleet, fill_redis, "--park", BILL)
    deploy.kill()
    fleet.let_go("after")
    wait_for(lambda: not (fleet.shop("host1") / ".deploykit/gate").exists())
    mend(fleet)
    fleet.power_off("host1")
    fleet.power_on("host1")
    fleet.wait_until_held("host1", 1)
    assert (fleet.pending("billing"), fleet.failed_jobs()) == (5, [])

    resumed = fleet.start("resume").wait()

    assert (resumed.exit_code, resumed.json["changed"], resumed.json["holds"]) == (0, True, [])
    wait_for(lambda: len(fleet.failed_jobs()) == 5, what="the jobs to meet the workers")
    assert "deploykit" not in (fleet.shop("host1") / "current/artisan").read_text()


def test_a_host_whose_disk_turns_read_only_is_held_and_every_failure_is_told(make_fleet):
    fleet = make_fleet(workers=1)
    fleet.commit(apps.job("Fresh") | fleet.migration(1))
    fleet.hold(1)
    hooks = {"after_switch": [{"run": "echo no luck; false", "once": True}]}
    deploy = fleet.start(hooks=hooks, queue={"lease": 4})
    deploy.wait_until(lambda: fleet.runs("migrations"))
    fleet.host("host2").make_site_read_only()
    fleet.let_go(1)

    result = deploy.wait()

    assert result.exit_code == 6, result
    error = result.json["error"]
    assert "host2 could not switch" in error["cause"]
    assert "The after_switch hook" in error["cause"]
    assert "every worker on host2" in error["state"]
    lease = fleet.shop("host2") / ".deploykit/gate"
    wait_for(lambda: lease.stat().st_mtime < time.time() - 1)
    assert {run.host for run in fleet.wait_for_jobs(fleet.push(8, ms=100, job="Fresh"))} == {
        "host1"
    }

    fleet.power_off("host2")
    fleet.power_on("host2")  # its disk is writable again
    fleet.wait_until_held("host2", 1)
    assert fleet.start("recover").wait().exit_code == 0
    fleet.assert_all_on("2")
    fleet.assert_jobs_unharmed()


@pytest.mark.parametrize(
    ("ini", "flags", "user", "named"),
    [
        ("open_basedir=/var/www/shop/:/tmp/:/usr/share/php/:/srv/", "", "deploy", "open_basedir"),
        (
            "",
            "-d open_basedir=/var/www/shop/:/tmp/:/usr/share/php/:/srv/",
            "www-data",
            "open_basedir",
        ),
        (
            "opcache.enable_cli=1\nopcache.file_cache=/var/tmp",
            "-dopcache.validate_timestamps=Off",
            "www-data",
            "validate_timestamps",
        ),
        ("open_basedir=/var/www/shop/:/tmp/:/usr/share/php/:/srv/:/proc/", "", "deploy", None),
        ("opcache.enable_cli=1\nopcache.file_cache=/var/tmp", "", "deploy", None),
    ],
    ids=["basedir", "basedir flag", "file cache", "basedir with proc", "validated file cache"],
)
def test_a_gate_that_would_not_hold_is_refused_before_any_change(
    make_fleet, ini, flags, user, named
):
    fleet = make_fleet(
        hosts=1,
        workers=1,
        suite=SUITE,  # with no settings of OPcache but these
        worker_user=user,
        program={"command": f"php {flags} /var/www/shop/current/artisan queue:work --sleep=0.2"},
        host_files={"etc/php/8.4/cli/conf.d/99-shop.ini": ini},
    )
    workers = fleet.worker_pids("host1")
    fleet.commit(fleet.migration(1, ms=1500))

    with fleet.producing(every=0.1):
        result = fleet.deploy()

    assert result.exit_code == (2 if named else 0), result
    if named:
        assert named in result.json["error"]["fix"]
        assert fleet.worker_pids("host1") == workers
    fleet.assert_jobs_unharmed()

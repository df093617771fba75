"""A class and a property are renamed under a backlog, with producers running throughout.

`--all-faults` means a backlog of 10,000 jobs, 20 kills, and a database queue as well.
"""

import contextlib
import fcntl
import random
import signal
import time

import pytest

from tests.lab import billing, wait_for
from tests.lab.billing import NEW, OLD, RELOAD, RENAMES, Billing

KEYS = {"renames": RENAMES, "reload": [RELOAD], "queue": {"lease": 9}}


@pytest.fixture
def in_full(request):
    return request.config.getoption("--all-faults")


def pytest_generate_tests(metafunc):
    both = metafunc.config.getoption("--all-faults")
    metafunc.parametrize("engine", ["redis", "mariadb"] if both else ["redis"])


@pytest.fixture
def shop(engine, request, make_fleet):
    if engine == "redis":
        return Billing(make_fleet(files=billing.BEFORE, workers=1, queues=(billing.WORKED,)))
    start = request.getfixturevalue("database_fleet")
    work = f"--sleep=0.2 --queue={billing.WORKED}"
    return Billing(start(engine, files=billing.BEFORE, workers=1, work=work))


def test_each_job_runs_once_in_order_with_its_data_after_a_deploy_and_a_rollback(shop, in_full):
    jobs = 10_000 if in_full else 200
    for task, name, release in (("deploy", NEW, "2"), ("rollback", OLD, "1")):
        shop.queue_backlog(jobs + jobs // 10)
        with shop.producing():
            # A rollback goes by what the deploy recorded.
            keys = KEYS if task == "deploy" else KEYS | {"renames": None}
            result = shop.fleet.start(task, **keys).wait(600)
            waiting = shop.waiting()

        assert result.exit_code == 0, result.stderr
        assert waiting >= (jobs if in_full else jobs / 4)
        ledger = shop.work_off()
        assert sum(entry.job == name for entry in ledger) >= waiting
        assert billing.out_of_order(ledger) == []
        shop.fleet.assert_all_on(release)
        print(f"{task}: {waiting} waiting, {len(ledger)} ran, held {result.json['held']:.1f} s")


def test_a_killed_deployer_loses_and_doubles_no_job(shop, in_full, request):
    """The moment is drawn from a step, so that the short ones in the window get their share."""
    fleet, chance = shop.fleet, random.Random(request.config.getoption("--fault-seed"))
    steps = ["audit", "backup", "drain", "switch", "hooks", "rewrite", "resume", "verify"]
    moments = [*steps, *steps, *chance.choices(steps[2:7], k=4)] if in_full else ["drain", "hooks"]
    shop.queue_backlog(11_000 if in_full else 400)
    backlog = set(shop.queued)

    for step in moments:
        with shop.producing():
            deploy = fleet.start("deploy", **KEYS)
            wait_for(lambda: f"...  {step}" in deploy.output or not deploy.running, 300)  # noqa: B023
            time.sleep(chance.uniform(0, 0.15))  # the moment
            deploy.signal(signal.SIGKILL)
            deploy.wait()
            wait_for(lambda: all(map(is_unlocked, map(fleet.shop, fleet.hosts))), 120)
        failed = shop.failed()
        assert (backlog | {None}).isdisjoint(failed)

        recovered = fleet.start("recover").wait(600)

        assert recovered.exit_code == 0, recovered
        assert shop.failed() == []
        live = fleet.current("host1")
        fleet.assert_all_on(live)
        print(f"killed in {step}: on release {live}, {len(failed)} stragglers had failed")
        if live != "1":
            assert fleet.start("rollback", "--to", "1", **KEYS).wait(600).exit_code == 0

    late = billing.out_of_order(shop.work_off())
    assert backlog.isdisjoint(late)


def is_unlocked(shop):
    with (shop / ".deploykit/lock").open() as lock, contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True

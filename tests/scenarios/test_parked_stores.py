"""Parking and putting back, on each real store."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from deploykit.app.client import ProbeError
from deploykit.app.questions import about_jobs, about_release
from deploykit.audit.parking_policy import identify
from deploykit.backlog.copying import COPYING
from deploykit.backlog.parked import begin_requeue, idle_jobs, list_parked, requeue
from deploykit.backlog.pipeline import Pipeline
from deploykit.errors import Refused
from deploykit.local import LocalTransport
from deploykit.queues.stores import open_readers
from tests.lab import apps, stores
from tests.lab.jobs import payload

# PHP is killed once it has deleted failed jobs: before the commit, or just after one.
APP_FILES = apps.booting_with(
    """DB::listen(function ($query) {
        if (getenv('DIE_AT') && preg_match('/^delete from .failed_jobs/', $query->sql)) {
            getenv('DIE_AT') === 'after' && $query->connection->getPdo()->exec('COMMIT');
            posix_kill(getmypid(), 9);
        }
    });"""
)


def jobs(count, name="Old", **fields):
    made = [payload(name, number) for number in range(count)]
    return [json.dumps(json.loads(job) | fields) for job in made] if fields else made


def park(store, payloads, probe=None, copying=COPYING):
    marked = [identify(job.encode())[0] for job in payloads]
    mark = {"connection": store.connection, "queue": "default", "awaited": False, "jobs": marked}
    asked = {"marks": [mark], "stamp": 1_700_000_000, "copying": copying}
    while not (probe or store.probe).answer(about_jobs.park_marked(**asked)):
        pass


def parked(store):
    found = list_parked(store.probe, store.probe.settings)
    assert {it.queue for it in found} <= {f"{store.connection}:default"}
    return {it.class_name.removeprefix("App\\Jobs\\"): it.count for it in found}


def retry(store, probe=None, change=lambda job: job):
    probe = probe or store.probe
    return sum(
        requeue(probe, probe.settings, [(job, change(job.payload)) for job in it.jobs], it.now)
        for it in idle_jobs(probe, probe.settings, failed=True, parked=True)
    )


def test_jobs_come_back_whole_and_in_order_and_the_others_never_move(store):
    old, others = jobs(700, attempts=2, note="caf\u00e9\n"), jobs(700, "Stamp")
    later, due = jobs(30), int(time.time()) + 86400
    [running], [orphaned] = jobs(1), jobs(1)
    store.add([job for pair in zip(old, others, strict=True) for job in pair])
    store.add(later, due=due)
    store.add([running], reserved_at=int(time.time()))
    store.add([orphaned], reserved_at=int(time.time()) - 2 * stores.RETRY_AFTER)

    park(store, [*old, *later, running, orphaned])

    assert (store.pending(), store.delayed(), store.reserved()) == (others, {}, [running])
    assert parked(store) == {"Old": 731}
    transport = LocalTransport()
    [reader] = open_readers(store.probe.settings, transport, [], store.probe)
    assert reader.count() == sum(len(page.payloads) for page in reader.unread()) == 701
    reader.close()
    transport.close()

    assert (retry(store), retry(store), parked(store)) == (731, 0, {})
    assert [job for job in store.pending() if job in set(old)] == old
    assert sorted(store.pending()) == sorted([*old, *others, orphaned])
    assert store.delayed() == dict.fromkeys(later, due)


def test_two_hosts_that_park_at_once_under_a_producer_lose_and_double_nothing(store):
    old, others, arriving = jobs(1000), jobs(1000, "Stamp"), jobs(100, "Stamp")
    store.add([job for pair in zip(old, others, strict=True) for job in pair])
    second = store.boot("second")
    second.answer(about_release.ready())

    with ThreadPoolExecutor() as pool:
        hosts = [pool.submit(park, store, old, probe) for probe in (store.probe, second)]
        for job in arriving:
            store.add([job])
        for host in hosts:
            host.result()

    assert (store.pending(), parked(store)) == (others + arriving, {"Old": 1000})
    assert retry(store) == 1000
    assert [job for job in store.pending() if "Old" in job] == old


def test_a_job_is_found_after_a_worker_has_released_it_and_so_is_one_with_no_id(store):
    [job], garbage = jobs(1), "not JSON"
    store.add([json.dumps(json.loads(job) | {"attempts": 1}, sort_keys=True), garbage])

    park(store, [job, garbage])

    assert (store.pending(), parked(store)) == ([], {"Old": 1, "(unreadable)": 1})


def test_failed_jobs_are_queued_once_with_their_attempts_reset(store):
    store.fail(failed := jobs(600, attempts=3))

    assert retry(store, change=lambda job: job.replace(b"Old", b"New")) == 600

    fresh = [json.loads(job.replace("Old", "New")) | {"attempts": 0} for job in failed]
    assert list(map(json.loads, store.pending())) == fresh
    assert (retry(store), store.failed(), parked(store)) == (0, [], {})


def test_a_job_that_someone_else_retries_meanwhile_is_not_queued_again(store):
    store.fail(failed := jobs(2))
    [portion] = idle_jobs(store.probe, store.probe.settings, failed=True, parked=False)
    store.sql("DELETE FROM failed_jobs WHERE id = ?", portion.jobs[0].id)

    chosen = [(job, job.payload) for job in portion.jobs]
    assert requeue(store.probe, store.probe.settings, chosen, portion.now) == 1
    assert store.pending() == failed[1:]


@pytest.mark.parametrize("row_deleted", [False, True])
def test_a_retry_that_died_between_its_moves_is_finished_by_the_next(store, row_deleted):
    store.fail(failed := jobs(3))
    dying = store.boot("dying", DIE_AT="after" if row_deleted else "before")
    with pytest.raises(Refused):
        retry(store, dying)
    assert (store.pending(), parked(store)) == ([], {"Old": 3})
    assert store.failed() == ([] if row_deleted else failed)

    assert retry(store) == 3
    assert (store.pending(), store.failed(), parked(store)) == (failed, [], {})


@pytest.mark.parametrize("booted", ["redis"], indirect=True)
def test_no_portion_that_was_sent_ahead_overtakes_one_that_failed(store):
    store.fail(failed := jobs(50))
    store.sql(
        "CREATE TRIGGER stuck BEFORE DELETE ON failed_jobs "
        "WHEN old.id = (SELECT min(id) FROM failed_jobs) BEGIN SELECT raise(ABORT, 'stuck'); END"
    )
    pipeline, settings = Pipeline(store.agent), store.probe.settings
    begun = [
        begin_requeue(pipeline, settings, [(job, job.payload) for job in it.jobs], it.now)
        for it in idle_jobs(pipeline, settings, failed=True, parked=False)
    ]
    with pytest.raises(Refused, match="stuck"):
        begun[0]()
    with suppress(Refused):
        begun[-1]()
    store.sql("DROP TRIGGER stuck")

    retry(store)

    assert len(begun) > 1
    assert store.pending() == failed


@pytest.mark.parametrize("booted", ["redis"], indirect=True)
def test_a_redis_user_that_may_do_half_of_it_moves_nothing(store):
    store.add(old := jobs(3))
    store.redis.execute_command("ACL", "SETUSER", "default", "-lrem")
    try:
        with pytest.raises(ProbeError, match="Redis refuses lrem"):
            park(store, old)
    finally:
        store.redis.execute_command("ACL", "SETUSER", "default", "+lrem")
    assert (store.pending(), parked(store)) == (old, {})


@pytest.mark.parametrize("booted", ["redis"], indirect=True)
def test_delayed_jobs_that_came_due_while_parked_run_in_the_order_of_their_times(store):
    later, now = jobs(200), int(time.time())
    times = {job: now - 200 + number for number, job in enumerate(later)}
    store.redis.zadd(f"{store.key}:delayed", times)
    park(store, later)

    assert retry(store) == 200
    assert store.pending() + list(store.delayed()) == later


def test_a_parked_job_that_fails_as_soon_as_it_is_back_is_not_queued_again(store):
    [job], queued = jobs(1), 0
    store.add([job])
    park(store, [job])

    for it in idle_jobs(store.probe, store.probe.settings, failed=True, parked=True):
        queued += requeue(store.probe, store.probe.settings, [(it.jobs[0], job.encode())], it.now)
        store.fail([job] if queued == 1 else [])

    assert (queued, store.failed()) == (1, [job])

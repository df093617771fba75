"""Changing the rows of a table that others use, and whose ids start over after a TRUNCATE."""

import json
from functools import partial

import pytest

from deploykit.app.questions import about_jobs, about_release
from deploykit.app.questions.about_jobs import FailureMark
from deploykit.backlog.parked import idle_jobs, requeue
from deploykit.queues import database as paging
from deploykit.queues.stores import open_readers
from tests.lab import apps
from tests.lab.database_fleet import insert
from tests.lab.databases import EACH_ENGINE, MYSQL
from tests.lab.stores import fail
from tests.scenarios.test_long_lists import (
    beside_a_producer,
    follow,
    mixed,
    renamed,
    unlisted,
    where,
)
from tests.scenarios.test_parked_stores import jobs, park, parked, retry

# Between two transactions, once a query has matched AFTER, TABLE gets the rows of ROWS for its own.
APP_FILES = apps.booting_with(
    r"""DB::listen(function ($query) {
        $GLOBALS['met'] ??= getenv('AFTER') && preg_match(getenv('AFTER'), $query->sql) ?: null;
    });
    DB::beforeExecuting(function ($sql) {
        $begins = preg_match('/^(SET SESSION|BEGIN|PRAGMA busy)/', $sql);
        if ($begins && ($GLOBALS['met'] ?? false)) {
            $GLOBALS['met'] = false;
            DB::table(getenv('TABLE'))->truncate();
            DB::table(getenv('TABLE'))->insert(json_decode(getenv('ROWS'), true));
        }
    });
    config(json_decode(getenv('CONFIG') ?: '[]', true));
    getenv('PREFIX') && DB::connection()->setTablePrefix(getenv('PREFIX'));"""
)

ON_EACH_DATABASE = pytest.mark.parametrize("booted", EACH_ENGINE, indirect=True)


@pytest.fixture(autouse=True)
def ids_from_one(store):
    store.truncate("jobs")
    store.truncate("failed_jobs")


def failed_since(store, mark):
    portions = idle_jobs(store.probe, store.probe.settings, failed=True, parked=False, since=mark)
    return [job.payload.decode() for it in portions for job in it.jobs]


def refilling(store, after, payloads):
    row = {"queue": "default", "attempts": 0, "available_at": 1, "created_at": 1}
    rows = json.dumps([row | {"payload": job} for job in payloads])
    return store.boot("refilling", AFTER=after, TABLE="jobs", ROWS=rows)


@pytest.mark.parametrize("kept", [0, 100], ids=["all", "the highest"])
@ON_EACH_DATABASE
def test_a_later_walk_reads_the_jobs_under_ids_that_are_used_again(store, tmp_path, kept):
    store.add(first := jobs(300))
    walk = partial(unlisted, store.probe, where(store, tmp_path / "journal"))
    assert walk(0, None) == set(first)

    store.sql("DELETE FROM jobs WHERE id > ?", kept)
    store.count_ids_from("jobs", kept + 1)
    store.add(second := jobs(400))

    assert set(second) <= walk(1, 0) <= {*second, *first[:kept]}
    assert walk(2, 1) == set()


@ON_EACH_DATABASE
def test_a_later_walk_reads_only_the_rows_between_and_above_those_of_a_long_table(store, tmp_path):
    store.add(jobs(1000, "Stamp"))
    store.sql("DELETE FROM jobs WHERE id IN (1, 500, 501)")
    walk = partial(unlisted, store.probe, where(store, tmp_path / "journal"))
    assert walk(0, None) == set()

    store.add(late := jobs(4))
    for now, then in {1: 1001, 500: 1002, 501: 1003}.items():  # as a long transaction leaves them
        store.sql("UPDATE jobs SET id = ? WHERE id = ?", now, then)

    assert (walk(1, 0), walk(2, 1)) == (set(late), set())


@ON_EACH_DATABASE
def test_a_truncate_is_seen_that_comes_just_after_the_witnesses_were_checked(store, tmp_path):
    store.add(jobs(5))
    probe = refilling(store, r"/ in \(\d.* order by .id. desc/", second := jobs(30))
    walk = partial(unlisted, probe, where(store, tmp_path / "journal"))
    walk(0, None)

    assert walk(1, 0) | walk(2, 1) == set(second)


@pytest.mark.parametrize("booted", ["sqlite"], indirect=True)
def test_a_line_of_the_journal_that_was_cut_short_changes_no_job(store, tmp_path):
    store.add(old := jobs(3))
    asked = where(store, path := tmp_path / "journal", old)
    header, first, *rest = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, first[:-12], *rest]))

    follow(store.probe, asked)

    assert store.pending() == [*old[:2], renamed(old[2])]


@pytest.mark.parametrize("booted", ["sqlite"], indirect=True)
def test_a_line_of_the_journal_with_a_hole_in_it_changes_no_job(store, tmp_path):
    store.add(old := jobs(2))
    asked = where(store, path := tmp_path / "journal", old)
    header, first, second = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, first[:-28], "\0" * 16, first[-12:], second]))

    follow(store.probe, asked)

    assert store.pending() == [old[0], renamed(old[1])]


@ON_EACH_DATABASE
def test_a_later_walk_reads_what_a_truncate_hid_from_the_one_that_it_interrupted(store, tmp_path):
    store.add(jobs(20))
    probe = refilling(store, r"/^select .payload., .id. from .jobs/", second := jobs(30))
    walk = partial(unlisted, probe, where(store, tmp_path / "journal"))

    assert walk(0, None) | walk(1, 0) >= set(second)


@ON_EACH_DATABASE
def test_a_listed_job_is_rewritten_under_the_id_of_one_that_had_nothing_to_rename(store, tmp_path):
    old, others = jobs(20), jobs(20, "Stamp")
    store.add(others + old)
    asked = where(store, tmp_path / "journal", old)
    unlisted(store.probe, asked, 0, None)

    store.truncate("jobs")
    store.add(old + others)
    follow(store.probe, asked)

    assert store.pending() == [*map(renamed, old), *others]


@ON_EACH_DATABASE
def test_a_job_is_not_overwritten_for_having_the_id_of_one_that_was_just_read(store, tmp_path):
    store.add(old := jobs(3))
    others = [old[0].upper(), *jobs(2, "Stamp")]  # to most of MariaDB's collations, the same text
    probe = refilling(store, r"/^select .payload., .id. from .jobs/", others)

    follow(probe, where(store, tmp_path / "journal", old))

    assert store.pending() == others


@ON_EACH_DATABASE
def test_a_job_is_not_parked_for_having_the_id_of_one_that_was_just_read(store):
    store.add(old := jobs(3))
    park(store, old, refilling(store, r"/^select .* from .jobs. .* limit/", others := jobs(3)))
    assert (store.pending(), parked(store)) == (others, {})


@ON_EACH_DATABASE
def test_a_failed_job_is_not_replaced_by_the_one_that_had_its_id(store):
    store.fail(jobs(3, attempts=1))
    [portion] = idle_jobs(store.probe, store.probe.settings, failed=True, parked=False)
    store.truncate("failed_jobs")
    store.fail(others := jobs(3, "Stamp"))

    chosen = [(job, job.payload) for job in portion.jobs]
    queued = requeue(store.probe, store.probe.settings, chosen, portion.now)

    assert (queued, store.pending(), store.failed(), parked(store)) == (0, [], others, {})


@ON_EACH_DATABASE
def test_a_failed_job_is_not_deleted_for_having_the_id_of_one_that_was_just_copied(store):
    store.fail(jobs(1))
    [other] = jobs(1, "Stamp")
    row = {"uuid": "u", "connection": "database", "queue": "", "payload": other, "exception": ""}
    env = {"AFTER": "/^insert into .jobs/", "TABLE": "failed_jobs", "ROWS": json.dumps([row])}

    assert retry(store, store.boot("refilling", **env)) == 0
    assert (store.pending(), store.failed(), parked(store)) == ([], [other], {})


@pytest.mark.parametrize("booted", ["redis", "sqlite"], indirect=True)
def test_a_job_that_a_file_lists_as_failed_twice_is_queued_once(store, tmp_path):
    """There its id is its uuid."""
    twice, other = jobs(2, attempts=0)
    row = {"connection": store.connection, "queue": "default", "failed_at": "2026-01-01 00:00:00"}
    rows = [row | {"id": json.loads(job)["uuid"], "payload": job} for job in (twice, other, twice)]
    (file := tmp_path / "failed.json").write_text(json.dumps(rows))
    config = {"queue.failed": {"driver": "file", "path": str(file)}}

    assert retry(store, store.boot("filing", CONFIG=json.dumps(config))) == 2
    assert sorted(store.pending()) == sorted([twice, other])
    assert (json.loads(file.read_text()), parked(store)) == ([], {})


@ON_EACH_DATABASE
def test_odd_text_a_numeric_queue_and_a_table_prefix_change_nothing(store, tmp_path):
    def odd(count):
        note = "caf\u00e9 \U0001f4e6 ? ?? :id $1 \\' %s"
        made = map(json.loads, jobs(count, attempts=0, note=note))
        return [json.dumps(job, ensure_ascii=False) for job in made]

    store.add(old := odd(3))
    store.fail(failed := odd(3), queue="7")
    older = [job.replace("Old", "Older") for job in old + failed]
    for table in ("jobs", "failed_jobs"):
        store.sql(f"ALTER TABLE {table} RENAME TO shop_{table}")
    try:
        probe = store.boot("prefixed", PREFIX="shop_")
        park(store, old, probe)
        assert retry(store, probe, lambda job: job.replace(b"Old", b"Older")) == 6
        follow(probe, where(store, tmp_path / "journal", older))
    finally:
        for table in ("jobs", "failed_jobs"):
            store.sql(f"ALTER TABLE shop_{table} RENAME TO {table}")

    rows = store.sql("SELECT queue, payload FROM jobs ORDER BY id")
    queues = ["default"] * 3 + ["7"] * 3
    assert list(map(tuple, rows)) == list(zip(queues, map(renamed, older), strict=True))


@pytest.mark.parametrize("pages_before", [1, 3], ids=["during a reading", "between two"])
@ON_EACH_DATABASE
def test_the_audit_reads_every_job_that_follows_a_truncate(store, monkeypatch, pages_before):
    monkeypatch.setattr(paging, "PAGE_JOBS", 70)
    store.add(jobs(200))
    [reader] = open_readers(store.probe.settings, None, [], store.probe)
    reading = reader.unread()
    for _ in range(pages_before):
        next(reading)

    store.truncate("jobs")
    store.add(second := jobs(300))

    read = [job.decode() for page in (*reading, *reader.unread()) for job in page.payloads]
    assert sorted(job for job in read if job in second) == sorted(second)


@pytest.mark.parametrize("emptied", [False, True])
@ON_EACH_DATABASE
def test_the_jobs_that_failed_after_a_mark_are_told_from_those_before(store, emptied):
    store.fail(jobs(3))
    mark = store.probe.answer(about_jobs.failure_mark())
    if emptied:
        store.truncate("failed_jobs")
    store.fail(later := jobs(5))

    assert failed_since(store, mark) == later


@ON_EACH_DATABASE
def test_a_mark_whose_row_is_gone_or_has_no_print_goes_by_the_time(store):
    fail(store.sql, jobs(3), store.connection, ago=60)
    mark = store.probe.answer(about_jobs.failure_mark())
    store.fail(later := jobs(2))
    assert failed_since(store, FailureMark(mark.id, mark.at)) == later

    store.sql("DELETE FROM failed_jobs WHERE id = ?", mark.id)
    assert failed_since(store, mark) == later


@pytest.mark.parametrize("booted", ["mariadb", MYSQL, "pgsql"], indirect=True)  # not one writer
def test_no_change_waits_for_a_producer_whose_transaction_is_open(store, tmp_path):
    store.add(old := jobs(2500))  # MariaDB plans a list of 1,000 ids in another way
    store.fail(failed := jobs(400, attempts=0))
    with store.connect() as producer:
        producer("BEGIN")
        insert(producer, late := jobs(1))

        park(store, old)
        assert retry(store, change=lambda job: job.replace(b"Old", b"Older")) == 2900
        older = [job.replace("Old", "Older") for job in old + failed]
        follow(store.probe, where(store, tmp_path / "journal", older))
        producer("COMMIT")

    assert store.pending() == [*map(renamed, older[:2500]), *late, *map(renamed, older[2500:])]


@pytest.mark.parametrize("booted", ["mariadb", MYSQL], indirect=True)
def test_huge_jobs_behind_small_ones_do_not_outgrow_a_statement(store, tmp_path):
    store.fail(small := jobs(50))
    for job in (huge := jobs(20, notes="x" * 1_000_000)):  # MariaDB takes 16 MB in one
        store.fail([job])

    assert retry(store) == 70
    follow(store.probe, where(store, tmp_path / "journal", small + huge))

    assert store.pending() == [*map(renamed, small + huge)]


@pytest.mark.parametrize("booted", ["pgsql"], indirect=True)
def test_a_walk_goes_past_the_first_page_of_ids(store, tmp_path):
    store.add([*['{"command":0}'] * 10_000, *(old := jobs(3))])
    assert unlisted(store.probe, where(store, tmp_path / "journal"), 0, None) == set(old)


@pytest.mark.parametrize("booted", ["mariadb", MYSQL], indirect=True)
def test_jobs_are_retried_and_rewritten_in_far_fewer_statements_than_one_each(store, tmp_path):
    def statements():
        return int(store.sql("SHOW GLOBAL STATUS LIKE 'Questions'")[0][1])

    store.fail(failed := jobs(2000))
    before = statements()

    assert retry(store) == 2000
    follow(store.probe, where(store, tmp_path / "journal", failed))

    assert statements() - before < 500
    assert store.pending() == [*map(renamed, failed)]


@pytest.mark.parametrize("booted", ["mariadb", MYSQL], indirect=True)
def test_a_later_walk_does_not_step_through_the_rows_that_it_knows(store, tmp_path):
    def steps():
        return sum(int(n) for _, n in store.sql("SHOW GLOBAL STATUS LIKE 'Handler_read%next'"))

    store.add(jobs(2000, "Stamp"))
    walk = partial(unlisted, store.probe, where(store, tmp_path / "journal"))
    walk(0, None)
    before = steps()

    assert walk(1, 0) == set()
    assert steps() - before < 500


@ON_EACH_DATABASE
def test_two_hosts_rewrite_at_once_beside_a_producer(store, tmp_path):
    old, _, everything = mixed(store)
    asked, second = where(store, tmp_path / "journal", old), store.boot("second")
    second.answer(about_release.ready())

    hosts = (partial(follow, probe, asked) for probe in (store.probe, second))
    arriving = beside_a_producer(store, *hosts)

    assert store.pending() == [*map(renamed, everything), *arriving]

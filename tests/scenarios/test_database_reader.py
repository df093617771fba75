"""Reading a table of jobs, and keeping the commit record in it, on each real database."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from deploykit.agent.client import Agent
from deploykit.agent.record import ABANDON, COMMIT, MIGRATING, OPEN, UNKNOWN, CommitRecord
from deploykit.agent.steps import STORE
from deploykit.app.client import App
from deploykit.app.questions import about_queues
from deploykit.errors import Refused
from deploykit.local import LocalTransport
from deploykit.queues import database as paging
from deploykit.queues import database_ids
from deploykit.queues.stores import open_readers
from tests.lab import APP, wait_for
from tests.lab.database_fleet import TABLES, insert, migrate
from tests.lab.databases import EACH_ENGINE
from tests.lab.deployer import DEPLOYKIT
from tests.lab.jobs import payload
from tests.lab.processes import reserved_port
from tests.lab.support import write

LOCK = {
    "sqlite": ["BEGIN EXCLUSIVE"],
    "mariadb": ["LOCK TABLES jobs WRITE"],
    "mysql": ["LOCK TABLES jobs WRITE"],
    "pgsql": ["BEGIN", "LOCK TABLE jobs"],
}


@pytest.fixture(scope="module", params=EACH_ENGINE)
def booted(request, root, php, databases, tmp_path_factory):
    app, database = tmp_path_factory.mktemp("database") / "app", databases.create(request.param)
    shutil.copytree(APP, app)
    for name, text in TABLES.items():
        write(app / name, text)
    migrate(root, app, database)
    with ExitStack() as stack:
        agent = Agent.start(LocalTransport(), host="here", php=str(php), lease=90, login=False)
        stack.enter_context(agent)

        def boot(name, **env):
            return agent.boot(name, str(app), {k: str(v) for k, v in (database.env | env).items()})

        sql = stack.enter_context(database.connect())
        yield SimpleNamespace(
            app=app, database=database, agent=agent, boot=boot, probe=boot(STORE), sql=sql
        )


@pytest.fixture
def shop(booted):
    booted.sql("DELETE FROM jobs")
    booted.asked = []

    def send(question, seconds):
        booted.asked.append(reply := booted.probe.send(question, seconds))
        return reply

    [booted.reader] = open_readers(booted.probe.settings, None, [], App(send))
    return booted


def jobs(*numbers):
    return [payload("Stamp", number) for number in numbers]


def read(reader):
    return sorted(job.decode() for page in reader.unread() for job in page.payloads)


def test_every_state_and_queue_is_read_and_nothing_is_changed(shop):
    now, later, dead, odd = jobs(1, 2, 3, 4)
    insert(shop.sql, [now])
    insert(shop.sql, [later], available_at=2**31 - 1)
    insert(shop.sql, [dead], "mail", reserved_at=1, attempts=1)
    insert(shop.sql, [odd], "it's 100% é")
    before = shop.sql("SELECT * FROM jobs ORDER BY id")

    assert [page[:3] for page in shop.reader.unread()] == [
        ("database:default", "pending", [now.encode()]),
        ("database:default", "delayed", [later.encode()]),
        ("database:mail", "reserved", [dead.encode()]),
        ("database:it's 100% é", "pending", [odd.encode()]),
    ]
    assert shop.reader.count() == 4
    assert shop.sql("SELECT * FROM jobs ORDER BY id") == before


def test_a_payload_comes_back_byte_for_byte(shop):
    texts = ["", "123", 'é\u2028😀\x7f"\\/\n', "null"]
    insert(shop.sql, texts)
    expected = [text.encode() for text in texts]
    if shop.database.env["DB_CONNECTION"] == "sqlite":  # the others store only valid text
        shop.sql("UPDATE jobs SET payload = CAST(x'7bff00' AS TEXT) WHERE payload = 'null'")
        expected[-1] = b"{\xff\0"
    assert [job for page in shop.reader.unread() for job in page.payloads] == expected


def test_pages_are_bounded_by_count_and_by_bytes(shop, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_JOBS", 40)
    monkeypatch.setattr(paging, "PAGE_BYTES", 100_000)
    small, large = jobs(*range(100)), [json.dumps({"uuid": n, "x": "é" * 10_000}) for n in range(9)]
    insert(shop.sql, small + large)

    pages = list(shop.reader.unread())

    assert [job.decode() for page in pages for job in page.payloads] == small + large
    assert max(len(page.payloads) for page in pages) == 40
    assert max(sum(map(len, page.payloads[:-1])) for page in pages) < 100_000


def test_a_later_read_fetches_only_what_is_new_in_one_round_trip(shop):
    insert(shop.sql, old := jobs(*range(300)))
    assert read(shop.reader) == sorted(old)
    shop.sql("DELETE FROM jobs WHERE payload = ?", old[5])
    insert(shop.sql, [old[5]], attempts=1)  # as a worker releases a job
    insert(shop.sql, new := [*jobs(301), old[7]])
    shop.asked.clear()

    assert read(shop.reader) == sorted(new)
    assert [len(reply.result()[0]["rows"]) for reply in shop.asked] == [3]
    assert read(shop.reader) == []


def test_a_job_whose_transaction_commits_late_is_read_and_not_waited_for(shop):
    slow, quick = jobs(1), jobs(2)
    with shop.database.connect() as other:
        other("BEGIN")
        insert(other, slow)
        if shop.database.engine != "sqlite":  # which has one writer at a time
            insert(shop.sql, quick)
            assert read(shop.reader) == quick
        assert read(shop.reader) == []
        other("COMMIT")
    assert read(shop.reader) == slow


def test_any_number_of_gaps_is_looked_at_again(shop, monkeypatch):
    monkeypatch.setattr(database_ids, "GAPS_AT_ONCE", 7)
    monkeypatch.setattr(paging, "PAGE_JOBS", 5)
    for ids in (range(2, 90, 3), range(1, 99, 3), range(3, 120, 3)):
        for number, job in zip(ids, new := jobs(*ids), strict=True):
            insert(shop.sql, [job], id=number)
        assert read(shop.reader) == sorted(new)


def test_ids_that_are_used_again_are_read_again(shop):
    for number, job in enumerate(jobs(1, 2, 3), 1):
        insert(shop.sql, [job], id=number)
    assert len(read(shop.reader)) == 3
    shop.sql("DELETE FROM jobs WHERE id > 1")
    for number, job in enumerate(new := jobs(4, 5), 2):
        insert(shop.sql, [job], id=number)

    assert read(shop.reader) == sorted(new)


def test_a_spare_connection_is_in_use_only_if_it_holds_jobs(shop):
    def names(probe):
        return [reader.names for reader in open_readers(probe.settings, None, [], probe)]

    spare = shop.boot("spare", QUEUE_CONNECTION="sync")
    assert names(spare) == []
    insert(shop.sql, jobs(1))
    assert names(spare) == [["database"]]
    assert names(shop.boot("spare", QUEUE_CONNECTION="sync", DB_QUEUE_TABLE="none")) == []


def test_a_database_in_use_that_does_not_answer_is_refused_without_its_password(shop):
    with reserved_port() as closed:
        env = {"DB_PORT": closed, "DB_PASSWORD": "planted"}
        if shop.database.engine == "sqlite":
            env["DB_DATABASE"] = APP / "composer.json"
        probe = shop.boot("spare", **env)
        with pytest.raises(Refused, match="'database' could not be read") as refusal:
            open_readers(probe.settings, None, [], probe)
    assert "planted" not in str(vars(refusal.value))


def test_jobs_in_a_table_that_the_settings_do_not_name_are_found(shop):
    def search():
        files = [str(APP / "artisan")]
        return shop.probe.answer(
            about_queues.forsaken_tables(connections=["database"], files=files)
        )

    insert(shop.sql, jobs(1))
    before = search()  # a MariaDB server also has the databases of other tests
    shop.sql("CREATE TABLE former AS SELECT * FROM jobs")
    [found] = set(search()) - set(before)
    shop.sql("DROP TABLE former")

    assert "former" in found
    assert found.replace("former", "jobs") not in before


def test_two_checkouts_are_audited_against_the_table(shop, php, tmp_path):
    insert(shop.sql, jobs(1, 2))
    shutil.copytree(shop.app, tmp_path / "new")
    (tmp_path / "new/app/Jobs/Stamp.php").unlink()
    env = {"PATH": f"{php.parent}:{os.environ['PATH']}"} | shop.database.env
    env = os.environ | {name: str(value) for name, value in env.items()}

    argv = [DEPLOYKIT, "audit", "--live", shop.app, "--candidate", tmp_path / "new", "--json"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)

    assert done.returncode == 3, done.stderr
    [finding] = json.loads(done.stdout)["findings"]
    assert (finding["count"], finding["queues"]) == (2, ["database:default"])


def records(name="1", hosts="ab"):
    return [CommitRecord(name, "database", host, list(hosts)) for host in hosts]


def do(shop, step):
    return shop.agent.send(step).result()[0]


def test_the_first_verdict_wins_and_the_last_host_removes_the_record(shop):
    a, b = records()
    assert do(shop, b.decide(COMMIT, 5)) == UNKNOWN
    assert do(shop, a.create()) == OPEN
    assert (shop.reader.count(), read(shop.reader)) == (0, [])
    assert (
        shop.probe.answer(about_queues.queue_size(connection="database", queues=["default"])) == 0
    )
    assert do(shop, a.decide(COMMIT, 5)) == COMMIT
    do(shop, a.leave())
    assert do(shop, b.decide(ABANDON, 5)) == COMMIT
    do(shop, b.leave())
    assert shop.sql("SELECT * FROM jobs") == []


def test_a_commit_removes_the_records_of_earlier_deploys_to_that_host(shop):
    (lost, _), [other_app], [a] = records("1"), records("2", "c"), records("3", "a")
    for step in (lost.create(), other_app.create(), a.create()):
        do(shop, step)
    do(shop, a.decide(COMMIT, 5))
    do(shop, a.leave())
    assert shop.sql("SELECT queue FROM jobs") == [["deploykit:commit:2"]]


def test_a_claim_does_not_lapse_while_a_lock_keeps_it_from_being_renewed(shop):
    a, b = records()
    do(shop, a.create())
    assert do(shop, a.claim(0.4)) == MIGRATING
    one_try = b.decide(ABANDON, 5, outwait_locks=True)["step"]
    assert do(shop, one_try) == MIGRATING

    with shop.database.connect() as migration:
        for statement in LOCK[shop.database.engine]:
            migration(statement)
        assert do(shop, one_try) == "locked"  # after longer than the claim

    assert do(shop, one_try) == MIGRATING
    wait_for(lambda: do(shop, one_try) == ABANDON, what="the claim of a dead host to lapse")

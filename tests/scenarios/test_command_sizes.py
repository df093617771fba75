"""No command is longer than ElastiCache Serverless takes, by Valkey's own log of them."""

import re
from contextlib import closing, contextmanager

import pytest

from deploykit.backlog.copying import COPYING
from deploykit.backlog.parked import idle_jobs, requeue
from deploykit.local import LocalTransport
from deploykit.queues.redis import cursor, reader
from deploykit.queues.stores import open_readers
from tests.scenarios.test_long_lists import SOON, follow, renamed, where
from tests.scenarios.test_parked_stores import jobs, park, parked, retry

APP_FILES = {}
MOST_ARGUMENTS, MANY = 3999, 4500

pytestmark = pytest.mark.parametrize("booted", ["redis"], indirect=True)


@contextmanager
def no_command_too_long(redis):
    """The slow log has those of scripts too. A compact set comes whole from one ZSCAN."""
    settings = {"slowlog-log-slower-than": 0, "slowlog-max-len": 10**6}
    settings |= {"zset-max-listpack-entries": 10**4, "zset-max-listpack-value": 10**4}
    for setting in settings.items():
        redis.config_set(*setting)
    redis.client_setname("test")
    redis.slowlog_reset()
    yield
    log = [entry for entry in redis.execute_command("SLOWLOG", "GET", -1) if entry[5] != b"test"]
    commands = [entry[3] for entry in log]
    assert any(words[0].lower() in (b"zrem", b"type") for words in commands), "no script's"
    assert max(map(length, commands)) <= MOST_ARGUMENTS


def length(words):
    more = re.fullmatch(rb"\.\.\. \((\d+) more arguments\)", words[-1])
    return len(words) - 1 + int(more[1]) if more else len(words)


@pytest.mark.parametrize("copying", [COPYING, SOON], ids=["as usual", "through a copy"])
def test_renaming_parking_and_retrying_a_long_list(store, tmp_path, copying):
    with no_command_too_long(store.redis):
        store.add(old := jobs(2 * MANY))
        follow(store.probe, where(store, tmp_path / "journal", old), copying)
        park(store, old, copying=copying)
        assert parked(store) == {"Newer": len(old)}
        assert retry(store) == len(old)
    assert store.pending() == list(map(renamed, old))


def test_renaming_parking_and_retrying_a_large_set(store, tmp_path):
    old = [f'{{"uuid":"{number}","job":"Old"}}' for number in range(MANY)]
    with no_command_too_long(store.redis):
        store.add(old, due=2_000_000_000)
        follow(store.probe, where(store, tmp_path / "journal", old))
        park(store, old)
        assert parked(store) == {"Newer": MANY}
        assert retry(store) == MANY
    assert set(store.delayed()) == set(map(renamed, old))


def test_putting_back_any_number_of_failed_and_parked_jobs_at_once(store):
    store.fail(failed := jobs(MANY))
    settings = store.probe.settings
    portions = idle_jobs(store.probe, settings, failed=True, parked=False)
    everything = [(job, job.payload) for portion in portions for job in portion.jobs]
    with no_command_too_long(store.redis):
        assert requeue(store.probe, settings, everything, 0) == MANY
    assert store.pending() == failed


def test_reading_a_delayed_set_of_many_pieces_again(store, monkeypatch):
    small = reader._READ.replace("= 1000, 1048576,", "= 2, 1048576,")  # 2 jobs stand for 1,000
    monkeypatch.setattr(reader, "_READ", small)
    monkeypatch.setattr(cursor, "PIECE_JOBS", 2)
    *waiting, late = jobs(1501)
    store.redis.zadd(f"{store.key}:delayed", {job: 2e9 + n for n, job in enumerate(waiting)})

    with no_command_too_long(store.redis), closing(LocalTransport()) as transport:
        [queues] = open_readers(store.probe.settings, transport, [], store.probe)
        with closing(queues):
            counts = [sum(len(page.payloads) for page in queues.unread()) for _ in range(2)]
            store.add([late], due=2_100_000_000)
            found = [job.decode() for page in queues.unread() for job in page.payloads]

    assert (counts, found) == ([len(waiting), 0], [late])

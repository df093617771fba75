"""Reading queues on a real Valkey, at rest and while Laravel's own scripts move the jobs."""

import itertools
import json
import random
import re
import socket
import subprocess
import threading
import tracemalloc
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from deploykit.errors import HostLost, Refused
from deploykit.facts import QueueConnection, RedisServer
from deploykit.local import LocalTransport
from deploykit.queues.redis import client, cursor
from deploykit.queues.redis import reader as paging
from deploykit.queues.seen import Buckets, Seen
from deploykit.queues.stores import open_readers
from deploykit.ssh.network import Network
from tests.lab import wait_for
from tests.lab.jobs import payload
from tests.lab.processes import reserved_port
from tests.lab.redis_setups import certificates
from tests.lab.root import php_shim
from tests.lab.sshd import Relay, Sshd
from tests.lab.valkey import Valkey

KEY = "shop-queues:default"
PASSWORD = "planted-password"


def on_redis(port, name="redis", queue="default", **server):
    server = {"host": "127.0.0.1", "port": port, "database": 0, "prefix": "shop-"} | server
    return QueueConnection(name=name, driver="redis", queue=queue, redis=RedisServer(**server))


def app(*connections):
    by_name = {each.name: each for each in connections}
    return SimpleNamespace(odd="", default_connection=connections[0].name, connections=by_name)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def readers(stack):
    def open_them(*connections, named=(), transport=None):
        if not transport:
            stack.callback((transport := LocalTransport()).close)
        opened = open_readers(app(*connections), transport, named, None)
        for each in opened:
            stack.callback(each.close)
        return opened

    return open_them


@pytest.fixture
def reader(valkey, readers):
    return readers(on_redis(valkey.port))[0]


@pytest.fixture
def db(valkey):
    return valkey.client()


@pytest.fixture
def laravel(root, db):
    """Laravel's Lua scripts, by name."""
    source = (root / "usr/share/php/Illuminate/Queue/LuaScripts.php").read_text()
    found = re.findall(r"function (\w+)\(\)\s*\{\s*return <<<'LUA'\n(.*?)\nLUA;", source, re.S)
    return {name: db.register_script(text) for name, text in found}


@pytest.fixture
def trips(monkeypatch):
    """Grows by one for each round trip that the caller waits for."""
    made, exchange, caller = [], client.Client._exchange, threading.current_thread()

    def counted(self, commands):
        if threading.current_thread() is caller:
            made.append(len(commands))
        return exchange(self, commands)

    monkeypatch.setattr(client.Client, "_exchange", counted)
    return made


@pytest.fixture
def calls(monkeypatch):
    """How often each command was sent."""
    sent, exchange = Counter(), client.Client._exchange

    def counted(self, commands):
        sent.update(command[0] for command in commands)
        return exchange(self, commands)

    monkeypatch.setattr(client.Client, "_exchange", counted)
    return sent


def jobs(count):
    template = payload("Stamp", 1)
    own = json.loads(template)["uuid"]
    return [template.replace(own, str(uuid.uuid4())).encode() for _ in range(count)]


def read(reader):
    return [job for page in reader.unread() for job in page.payloads]


def spy(steps, checked):
    """Notes each deep span that Redis is asked to hash."""

    def spied(self):
        found = steps(self)
        checked.extend(step.spans for step in found if not step.front)
        return found

    return spied


def uuids(payloads):
    return [json.loads(each)["uuid"] for each in payloads]


def refusal(readers, *connections, **options):
    with pytest.raises(Refused) as caught:
        readers(*connections, **options)
    assert PASSWORD not in repr(vars(caught.value))
    return caught.value


# What is read


def test_every_job_of_every_queue_is_read_whatever_the_names(db, valkey, readers):
    prefix, expected = "s[h]o*p?\\-", {}
    names = [b"default", b"a:b", b"{tag}", b"\xff", b"x:delayed", b"x:notify", b"delayed", b"*"]
    for name in names:
        key = prefix.encode() + b"queues:" + name
        pending, delayed, reserved = jobs(3)
        db.rpush(key, pending)
        db.rpush(key + b":notify", 1)
        db.zadd(key + b":delayed", {delayed: 5})
        db.zadd(key + b":reserved", {reserved: 5})
        label = "redis:" + name.decode(errors="backslashreplace")
        expected[label, "pending"], expected[label, "delayed"] = [pending], [delayed]
        expected[label, "reserved"] = [reserved]
    db.rpush("shoopx-queues:default", "another app's")
    db.set(f"{prefix}queues:text", "not a queue")
    (reader,) = readers(on_redis(valkey.port, prefix=prefix))

    assert {(page.queue, page.state): page.payloads for page in reader.unread()} == expected
    assert reader.count() == len(expected)
    assert read(reader) == []


def test_copies_and_payloads_that_are_not_jobs_are_each_read(db, reader, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_JOBS", 7)
    (job,) = jobs(1)
    odd = [b"", b"1", b"\xff\x00", b"{", b'{"id":1,"data":' + b"[" * 100_000, b'{"uuid":[]}']
    pushed = [job] * 50 + odd * 2 + [job.replace(b"Stamp", b"Other"), job]
    db.rpush(KEY, *pushed)
    assert read(reader) == pushed
    db.rpush(KEY, job)
    assert read(reader) == [job]


def test_large_jobs_come_in_pages_of_a_bounded_size(db, reader):
    large = [b"%d" % n + bytes(1 << 20) for n in range(24)]
    db.rpush(KEY, *large[:12])
    db.zadd(f"{KEY}:delayed", dict.fromkeys(large[12:], 9))
    pages = list(reader.unread())
    assert sorted(job for page in pages for job in page.payloads) == sorted(large)
    assert max(len(page.payloads) for page in pages) <= 4


def test_a_long_even_list_is_read_past_the_script_and_once(db, reader, calls):
    db.rpush(KEY, *(pushed := jobs(30_000)))
    db.config_resetstat()
    assert read(reader) == pushed
    assert calls["LRANGE"] == 5
    assert db.info("stats")["total_net_output_bytes"] < 1.04 * sum(map(len, pushed))


def test_large_jobs_deep_in_a_long_list_still_come_in_bounded_pages(db, reader):
    pushed = [*jobs(12_000), *(b"%d" % n + bytes(1 << 20) for n in range(24)), *jobs(6000)]
    db.rpush(KEY, *pushed)
    pages = [page.payloads for page in reader.unread()]
    assert list(itertools.chain(*pages)) == pushed
    assert max(sum(map(len, page)) for page in pages) < 6 << 20


def test_a_long_list_is_read_by_a_user_who_may_not_weigh_it(db, valkey, readers, calls):
    db.execute_command(f"ACL SETUSER app on >{PASSWORD} ~shop-* +@read +@scripting -memory")
    db.rpush(KEY, *(pushed := jobs(16_000)))
    (reader,) = readers(on_redis(valkey.port, username="app", password=PASSWORD))
    assert read(reader) == pushed
    assert not calls["LRANGE"]


def test_hundreds_of_queues_share_the_pages(db, reader):
    for queue, job in enumerate(pushed := jobs(1200)):
        db.rpush(f"shop-queues:{queue}", job)
        db.rpush(f"shop-queues:{queue}:notify", 1)
    db.zadd(f"{KEY}:delayed", dict.fromkeys(delayed := jobs(6000), 1))
    assert sorted(read(reader)) == sorted(pushed + delayed)


def test_memory_holds_pages_and_not_the_queue(db, reader):
    for _ in range(12):
        db.rpush(KEY, *(job + b" " * 1500 for job in jobs(5000)))  # 115 MB in all
    tracemalloc.start()
    try:
        assert sum(len(page.payloads) for page in reader.unread()) == 60_000
        assert tracemalloc.get_traced_memory()[1] < 25 << 20
    finally:
        tracemalloc.stop()


def test_a_read_that_is_left_part_way_loses_nothing(db, reader):
    for queue, job in enumerate(pushed := jobs(3)):
        db.rpush(f"shop-queues:{queue}", job)
    assert next(reader.unread()).payloads + read(reader) == pushed


def test_a_user_who_cannot_write_can_read(db, valkey, readers):
    db.execute_command(f"ACL SETUSER app on >{PASSWORD} ~shop-* +@read +@scripting +select")
    db = valkey.client(3)
    db.mset(dict.fromkeys(range(30_000), ""))  # large, and this user may not watch it
    db.rpush(KEY, *(pushed := jobs(3))[:1])
    db.zadd(f"{KEY}:delayed", {pushed[1]: 1})
    (reader,) = readers(on_redis(valkey.port, database=3, username="app", password=PASSWORD))
    assert read(reader) == pushed[:2]
    db.rpush("shop-queues:new", pushed[2])
    assert read(reader) == pushed[2:]
    assert reader.count() == 3


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary() | st.recursive(st.none() | st.text(), st.lists).map(json.dumps).map(str.encode))
def test_any_payload_is_recognised_on_its_own_queue_only(data):
    for job in (data, b'{"id":"a","data":%s}' % data):
        seen = Seen(b"q", buckets := Buckets())
        assert not seen.has(job)
        assert seen.keep_new([job, job], in_list=False) == [job]
        assert seen.has(job) and not Seen(b"other", buckets).has(job)


# A queue that moves


class Mover:
    """Does to one queue what producers and workers do, at random."""

    def __init__(self, laravel, seed):
        self.laravel, self.random = laravel, random.Random(seed)
        self.waiting, self.held, self.now = set(), [], 0

    def produce(self):
        (job,) = jobs(1)
        if self.random.random() < 0.5:
            self.laravel["push"]([KEY, f"{KEY}:notify"], [job])
        else:
            self.laravel["later"]([f"{KEY}:delayed"], [self.later(), job])
        self.waiting.update(uuids([job]))

    def later(self):
        return self.now + self.random.choice([0, 0, 1, 5, 1000])

    def move(self, db):
        dice, notify = self.random.random(), f"{KEY}:notify"
        if dice < 0.1:
            self.produce()
        elif dice < 0.15:
            self.now += 1
            for state in ("delayed", "reserved"):
                self.laravel["migrateExpiredJobs"]([f"{KEY}:{state}", KEY, notify], [self.now, -1])
        elif dice < 0.6:
            if job := self.laravel["pop"]([KEY, f"{KEY}:reserved", notify], [self.now + 9])[1]:
                self.held.append((job, self.now + 9))
        elif self.held:
            job, expires = self.held.pop(self.random.randrange(len(self.held)))
            if expires <= self.now:
                return  # its worker died, and it has gone back to the list
            if dice < 0.65:
                self.waiting.difference_update(uuids([job]))
                db.zrem(f"{KEY}:reserved", job)
            else:
                self.laravel["release"]([f"{KEY}:delayed", f"{KEY}:reserved"], [job, self.later()])


@pytest.mark.parametrize("seed", range(3))
def test_no_job_is_missed_or_repeated_when_jobs_move_between_pages(
    db, laravel, reader, monkeypatch, seed
):
    monkeypatch.setattr(paging, "PAGE_JOBS", 40)
    mover, yielded, exchange = Mover(laravel, seed), Counter(), client.Client._exchange
    for _ in range(300):
        mover.produce()

    def move_first(self, commands):
        for _ in range(mover.random.choice([0, 5, 100])):
            mover.move(db)
        return exchange(self, commands)

    monkeypatch.setattr(client.Client, "_exchange", move_first)
    for _ in range(15):
        before = set(mover.waiting)
        yielded.update(uuids(read(reader)))
        assert before & mover.waiting <= set(yielded)
    assert set(yielded.values()) == {1}


@pytest.mark.parametrize("backlog", [200, 16_000])
def test_no_job_is_missed_or_repeated_while_workers_race_the_reader(
    db, laravel, reader, monkeypatch, backlog
):
    monkeypatch.setattr(paging, "PAGE_JOBS", backlog // 8)
    mover, stop, moves = Mover(laravel, 1), threading.Event(), itertools.count()
    pushed = jobs(backlog)
    db.rpush(KEY, *pushed[: backlog // 8])
    db.zadd(f"{KEY}:delayed", {job: n % 200 for n, job in enumerate(pushed[backlog // 8 :])})
    mover.waiting.update(uuids(pushed))

    def work():
        while not stop.is_set():
            mover.move(db)
            next(moves)

    yielded = Counter()
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        try:
            while mover.now < 60 and not working.done():
                before = set(mover.waiting)
                yielded.update(uuids(read(reader)))
                assert before & mover.waiting <= set(yielded)
        finally:
            stop.set()
        working.result()
    yielded.update(uuids(read(reader)))
    assert mover.waiting <= set(yielded)
    assert set(yielded.values()) == {1}
    assert reader.count() == len(mover.waiting)


@pytest.mark.parametrize("taken", [1, 150, 900, 6000])
def test_a_long_list_that_workers_shift_is_read_whole(db, reader, calls, taken):
    db.rpush(KEY, *(pushed := jobs(30_000)))
    found = []
    for page in reader.unread():
        found += page.payloads
        if len(pushed) < 30_010:
            db.ltrim(KEY, taken, -1)
            db.rpush(KEY, *(more := jobs(2)))
            pushed += more
    assert calls["LRANGE"]
    assert len(set(found)) == len(found)
    assert set(db.lrange(KEY, 0, -1)) <= set(found)


def test_a_copy_of_the_last_job_read_hides_nothing_in_a_long_list(db, reader):
    db.rpush(KEY, *jobs(20_000))
    pages = reader.unread()
    first = next(pages).payloads
    db.delete(KEY)
    db.rpush(KEY, *(new := jobs(len(first) - 1)), first[-1], *(rest := jobs(100)))
    assert {*new, *rest} <= {job for page in pages for job in page.payloads}


@pytest.mark.parametrize("flags", ["0", "JSON_UNESCAPED_UNICODE", "JSON_UNESCAPED_SLASHES"])
def test_a_reserved_job_is_recognised_however_php_spelled_it(root, db, laravel, reader, flags):
    texts = ["plain", "a/b", "Zürich/東京 😀", "\u2028é", '\0\x1f\x7f"\\/\\u0041\n\b', "\x7fé"]
    job = json.loads(jobs(1)[0])
    made = [job | {"data": job["data"] | {"command": text}} for text in texts]
    script = (
        f"foreach (json_decode(fgets(STDIN)) as $job) echo json_encode($job, {flags}), PHP_EOL;"
    )
    php = subprocess.check_output([php_shim(root), "-r", script], input=json.dumps(made).encode())
    db.rpush(KEY, *php.split(b"\n")[:-1])
    assert len(read(reader)) == len(texts)

    for _ in texts:
        laravel["pop"]([KEY, f"{KEY}:reserved", f"{KEY}:notify"], [1])
    assert read(reader) == []

    other = json.dumps(made[0] | {"attempts": 1}).replace("plain", "other").encode()
    db.zadd(f"{KEY}:reserved", {other: 1})
    assert read(reader) == [other]


def test_a_deep_delayed_job_that_falls_due_during_the_read_is_found(db, laravel, reader):
    db.zadd(f"{KEY}:delayed", dict.fromkeys(pushed := jobs(cursor.FRONT_PIECES * 3000), 1))
    found = []
    for page in reader.unread():
        found += page.payloads
        if len(found) > len(pushed) / 2:
            laravel["migrateExpiredJobs"]([f"{KEY}:delayed", KEY, f"{KEY}:notify"], [1, -1])
    assert sorted(found) == sorted(pushed)


def test_a_new_deep_job_that_falls_due_between_two_round_trips_is_found(
    db, laravel, reader, monkeypatch
):
    db.zadd(f"{KEY}:delayed", dict.fromkeys(jobs(cursor.FRONT_PIECES * 2000), 1))
    read(reader)
    db.zadd(f"{KEY}:delayed", {(new := jobs(1)[0]): 2})
    exchange = client.Client._exchange

    def then_migrate(self, commands):
        replies = exchange(self, commands)
        laravel["migrateExpiredJobs"]([f"{KEY}:delayed", KEY, f"{KEY}:notify"], [2, -1])
        return replies

    monkeypatch.setattr(client.Client, "_exchange", then_migrate)
    assert read(reader) == [new]


def test_a_job_that_moves_before_every_command_cannot_dodge(db, laravel, reader, monkeypatch):
    reserved, delayed, notify = f"{KEY}:reserved", f"{KEY}:delayed", f"{KEY}:notify"
    exchange = client.Client._exchange

    def going_round():
        while True:
            job = laravel["pop"]([KEY, reserved, notify], [1])[1]
            yield
            yield laravel["release"]([delayed, reserved], [job, 1])
            yield laravel["migrateExpiredJobs"]([delayed, KEY, notify], [1, -1])

    def one_at_a_time(self, commands):
        replies = []
        for command in commands:
            list(itertools.islice(moves, pace))
            replies += exchange(self, [command])
        return replies

    monkeypatch.setattr(client.Client, "_exchange", one_at_a_time)
    for start, pace in itertools.product(range(3), (1, 2)):  # noqa: B007
        db.flushdb()
        db.rpush(KEY, *(pushed := jobs(1)))
        list(itertools.islice(moves := going_round(), start))
        assert uuids(read(reader)) == uuids(pushed)


def test_a_retried_copy_of_the_last_job_read_hides_nothing(db, reader):
    first, last, new = jobs(3)
    db.rpush(KEY, first, last)
    read(reader)
    db.lpop(KEY, 2)
    db.rpush(KEY, new, last)
    assert new in read(reader)


def test_producers_that_outrun_the_reader_end_in_an_error(db, reader, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_JOBS", 2)
    db.rpush(KEY, *jobs(5))
    with pytest.raises(Refused, match="arrive on redis:default faster"):
        for _ in reader.unread():
            db.rpush(KEY, *jobs(3))


@pytest.mark.parametrize("unrelated", [0, 200_000])
def test_a_later_read_takes_two_round_trips_and_only_what_is_new(
    db, valkey, readers, trips, unrelated, monkeypatch
):
    db.eval("for n = 1, tonumber(ARGV[1]) do redis.call('SET', n, n) end", 0, unrelated)
    pending, delayed = jobs(50_000), jobs(50_000)
    db.rpush(KEY, *pending)
    db.zadd(f"{KEY}:delayed", {job: n // 20_000 for n, job in enumerate(delayed)})
    (reader,) = readers(on_redis(valkey.port))
    assert len(read(reader)) == 100_000

    new = jobs(7)
    db.ltrim(KEY, 1000, -1)
    db.rpush(KEY, new[0])
    db.zadd(f"{KEY}:delayed", {new[1]: -1, new[2]: 1, new[3]: 9})
    db.zadd(f"{KEY}:reserved", {new[4]: 1})
    db.rpush("shop-queues:fresh", new[5])
    db.zadd("shop-queues:later:delayed", {new[6]: 1})
    trips.clear()
    db.config_resetstat()
    assert sorted(read(reader)) == sorted(new)
    stats = db.info("stats")
    assert len(trips) <= 2
    assert stats["total_net_input_bytes"] + stats["total_net_output_bytes"] < 200_000  # of 40 MB
    assert "cmdstat_scan" not in db.info("commandstats")

    # While the delayed jobs stay as they are, Redis does not go through them.
    db.rpush(KEY, *(new := jobs(2)))
    db.zadd("shop-queues:fresh:reserved", {jobs(1)[0]: 1})
    trips.clear()
    checked, steps = [], cursor.Cursor.steps
    monkeypatch.setattr(cursor.Cursor, "steps", spy(steps, checked))
    assert len(read(reader)) == 3
    assert len(trips) == 1
    assert checked == []

    # One job takes another's place, and every count stays the same.
    (gone,) = db.zrange(f"{KEY}:delayed", 30_500, 30_500)
    db.zrem(f"{KEY}:delayed", gone)
    db.zadd(f"{KEY}:delayed", {(swapped := gone.replace(b"Stamp", b"Other")): 1})
    db.ltrim(KEY, 30_000, -1)
    assert read(reader) == [swapped]


# Which connections


def test_connections_that_share_a_place_are_read_once(db, valkey, readers):
    db.rpush(KEY, "a")
    db.rpush("shop-queues:slow", "b")
    long = on_redis(valkey.port, "long", "slow", host="localhost")
    (reader,) = readers(on_redis(valkey.port), long, named=["long"])
    assert [page.queue for page in reader.unread()] == ["redis:default", "long:slow"]


def test_a_spare_connection_counts_only_if_it_holds_jobs(valkey, readers, stack):
    valkey.client(1).zadd(f"{KEY}:delayed", {"job": 1})
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    opened = readers(
        QueueConnection(name="sync", driver="sync"),
        QueueConnection(name="sqs", driver="sqs"),
        on_redis(valkey.port, "empty"),
        on_redis(valkey.port, "full", database=1),
        on_redis(valkey.port, "locked", database=2, username="nobody", password=PASSWORD),
        on_redis(stack.enter_context(reserved_port()), "down"),
        on_redis(silent.getsockname()[1], "silent"),
    )
    assert [page.queue for each in opened for page in each.unread()] == ["full:default"]
    assert len(opened) == 1


def test_a_failover_connection_stands_for_its_members(valkey, readers):
    failover = QueueConnection(name="both", driver="failover", members=("redis", "last", "both"))
    last = QueueConnection(name="last", driver="deferred")
    assert len(readers(failover, on_redis(valkey.port), last)) == 1
    opened = readers(failover, on_redis(valkey.port), replace(last, driver="sqs"))
    assert [reader.names for reader in opened] == [["redis"], ["last"]]


def test_a_connection_in_use_that_cannot_be_read_is_refused(valkey, readers):
    seeds = (("127.0.0.1", valkey.port),)
    for connection, why in [
        (QueueConnection(name="it", driver="redis"), "config/database.php lacks"),
        (QueueConnection(name="other", driver="sync"), "does not define it"),
        (on_redis(valkey.port, "it", replicated=True), "Sentinel"),
        (on_redis(valkey.port, "it", cluster=True, seeds=seeds, prefix=""), "not in cluster mode"),
    ]:
        assert why in refusal(readers, on_redis(valkey.port), connection, named=["it"]).cause


# Reaching the server


def test_a_bad_password_or_grant_is_named_and_not_retried(db, valkey, readers):
    assert "password" in refusal(readers, on_redis(valkey.port, password=PASSWORD)).cause
    db.config_set("requirepass", "right")
    db.execute_command(f"ACL SETUSER app on >{PASSWORD} ~* +@read")
    db.config_resetstat()
    error = refusal(readers, on_redis(valkey.port, password=PASSWORD))
    assert "refused the app's password" in error.cause and "REDIS_PASSWORD" in error.fix
    assert db.info("stats")["total_connections_received"] == 1
    assert "wants a password" in refusal(readers, on_redis(valkey.port)).cause
    error = refusal(readers, on_redis(valkey.port, username="app", password=PASSWORD))
    assert "+@scripting" in error.fix


def test_a_server_that_quotes_the_password_back_is_not_quoted(root, readers):
    with Valkey(root, args=["--rename-command", "AUTH", "HIDDEN"]) as valkey:
        assert "password" in refusal(readers, on_redis(valkey.port, password=PASSWORD)).cause


def test_a_server_that_is_down_or_silent_is_refused(valkey, readers, monkeypatch):
    monkeypatch.setattr("deploykit.queues.redis.connection.REPLY_SECONDS", 0.3)
    with Relay(valkey.port) as relay:
        relay.silent = True
        assert "does not answer" in refusal(readers, on_redis(relay.port)).cause
    valkey.kill()
    error = refusal(readers, on_redis(valkey.port))
    assert f"127.0.0.1:{valkey.port}: Connection refused" in error.cause


@pytest.mark.parametrize("unrelated", [1, 30_000])
def test_a_read_carries_on_over_a_restart(root, readers, trips, unrelated):
    with Valkey(root, durable=True, password=PASSWORD) as valkey, ThreadPoolExecutor() as pool:
        valkey.client(2).mset(dict.fromkeys(range(unrelated), ""))
        valkey.client(2).rpush(KEY, *(pushed := jobs(12_000)))
        (reader,) = readers(on_redis(valkey.port, database=2, password=PASSWORD))
        pages = reader.unread()
        found = next(pages).payloads
        valkey.kill()
        trips.clear()
        back = pool.submit(lambda: (wait_for(lambda: len(trips) > 1), valkey.start()))
        assert found + [job for page in pages for job in page.payloads] == pushed
        back.result()
        valkey.client(2).rpush("shop-queues:fresh", "new")
        assert read(reader) == [b"new"]


def test_the_host_does_the_dialling(root, db, valkey, readers, tmp_path, stack):
    db.rpush(KEY, *(pushed := jobs(3)))
    other = stack.enter_context(Valkey(root))
    sshd = stack.enter_context(Sshd(root, tmp_path / "sshd", f"PermitOpen 127.0.0.1:{valkey.port}"))
    host = stack.enter_context(Network(sshd.config())).connect("web")
    (reader,) = readers(on_redis(valkey.port), transport=host)
    assert read(reader) == pushed

    error = refusal(readers, on_redis(other.port), transport=host)  # though we could reach it
    assert "sshd on web forbids TCP forwarding" in error.cause and "PermitOpen" in error.fix
    host.close()
    with pytest.raises(HostLost, match="connection to web was lost"):
        reader.count()


def test_tls_is_verified_as_the_app_verifies_it(root, readers, tmp_path, stack, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=cache"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    port = stack.enter_context(reserved_port())
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    valkey = stack.enter_context(Valkey(root, args=[*tls, "--tls-auth-clients", "no"]))
    valkey.client().rpush(KEY, "job")
    sshd = stack.enter_context(Sshd(root, tmp_path / "sshd"))
    host = stack.enter_context(Network(sshd.config())).connect("web")

    ours = {"tls_ca": certificate.read_text()}
    misnamed = ours | {"tls_name": "other"}
    for trust in (ours, {"tls_verify": False}, misnamed | {"tls_verify_name": False}):
        assert read(readers(on_redis(port, tls=True, **trust), transport=host)[0]) == [b"job"]
    for trust in ({}, misnamed):
        error = refusal(readers, on_redis(port, tls=True, **trust), transport=host)
        assert "certificate verify failed" in error.cause

    # An app that names its authority trusts no other, whatever this machine does.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert read(readers(on_redis(port, tls=True), transport=host)[0]) == [b"job"]
    (tmp_path / "other").mkdir()
    another = Path(certificates(tmp_path / "other")[0]).read_text()
    error = refusal(readers, on_redis(port, tls=True, tls_ca=another), transport=host)
    assert "certificate verify failed" in error.cause

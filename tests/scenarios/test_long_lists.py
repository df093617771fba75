"""Editing a long Redis list through a copy, and reading only what is new in a store."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files

import pytest

from deploykit.app.client import ProbeDied
from deploykit.app.questions import about_jobs, about_release
from deploykit.backlog.copying import COPYING
from deploykit.renames import journal
from deploykit.renames.journal import Entry
from tests.lab import apps
from tests.lab.support import write
from tests.scenarios import test_parked_stores
from tests.scenarios.test_parked_stores import jobs, parked, retry

# After the fourth page of a copy, or the one given as PAGE, PHP runs what MEDDLE holds.
APP_FILES = apps.booting_with(
    r"""app('redis')->enableEvents();
    Event::listen(Illuminate\Redis\Events\CommandExecuted::class, function ($it) {
        static $pages = 0;
        if (strpos(json_encode($it->parameters), 'spoilt') && ++$pages == (getenv('PAGE') ?: 4)) {
            $redis = $it->connection;
            eval(getenv('MEDDLE') ?: '');
        }
    });"""
)
ON_REDIS = pytest.mark.parametrize("booted", ["redis", "cluster"], indirect=True)
ON_ONE_SERVER = pytest.mark.parametrize("booted", ["redis"], indirect=True)


def mixed(store, pairs=1500):
    old, others = jobs(pairs), jobs(pairs, "Stamp")
    store.add(everything := [job for pair in zip(old, others, strict=True) for job in pair])
    return old, others, everything


SOON = COPYING | {"worth_steps": 100}
park = partial(test_parked_stores.park, copying=SOON)


def renamed(job):
    return job.replace("Old", "Newer")


def where(store, path, old=()):
    entries = (Entry("job", job.encode(), renamed(job).encode()) for job in old)
    path.write_text(journal.header([]) + "".join(journal.in_pieces(entries)))
    sieve = {"unless": '"command":', "words": ["Old"]}
    places = {"connections": [store.connection], "batches": False, "caches": [], "none_runs": True}
    return {"journal": str(path), "sieve": sieve, **places}


def follow(probe, asked, copying=SOON):
    while probe.answer(about_jobs.follow_journal(copying, **asked)) != "done":
        pass


def unlisted(probe, asked, walk, since):
    found, ended = set(), False
    while not ended:
        ended, items = probe.answer(about_jobs.unlisted_items(walk=walk, since=since, **asked))
        found.update(it.old.decode() for it in items if it.kind == "job")
    return found


def swaps(store):
    """How often a copy was begun, or put in place."""
    return calls(store, "rename")


def calls(store, command):
    node = getattr(store.redis, "get_node_from_key", None)
    server = node(store.key).redis_connection if node else store.redis
    return server.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def assert_nothing_expires(store):
    assert [key for key in store.redis.scan_iter() if store.redis.ttl(key) != -1] == []


def beside_a_producer(store, *hosts):
    arriving = jobs(100, "Stamp")
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(host) for host in hosts]
        for job in arriving:
            store.add([job])
        for host in running:
            host.result()
    return arriving


@ON_REDIS
def test_two_hosts_park_through_a_copy_beside_a_producer(store):
    old, others, _ = mixed(store)
    store.add(later := jobs(30), due=2_000_000_000)
    second, before = store.boot("second"), swaps(store)
    second.answer(about_release.ready())

    hosts = (lambda: park(store, old + later), lambda: park(store, old + later, second))
    arriving = beside_a_producer(store, *hosts)

    assert swaps(store) > before
    assert (store.pending(), parked(store)) == (others + arriving, {"Old": 1530})
    assert_nothing_expires(store)
    assert retry(store) == 1530
    assert store.pending() == others + arriving + old


@ON_REDIS
def test_a_list_is_rewritten_through_a_copy_beside_a_producer(store, tmp_path):
    old, _, everything = mixed(store)
    asked, before = where(store, tmp_path / "journal", old), swaps(store)

    arriving = beside_a_producer(store, lambda: follow(store.probe, asked))

    assert swaps(store) == before + 2
    assert store.pending() == [*map(renamed, everything), *arriving]
    assert_nothing_expires(store)


@ON_ONE_SERVER
def test_a_list_that_is_parked_whole_is_gone(store):
    store.add(old := jobs(1000))
    before = swaps(store)
    park(store, old)
    assert (store.pending(), parked(store), swaps(store)) == ([], {"Old": 1000}, before + 2)


@ON_ONE_SERVER
@pytest.mark.parametrize(
    ("meddling", "taken"),
    [
        ("$redis->lpop('queues:default'); $redis->lpop('queues:default:notify');", 1),
        ("$redis->del('deploykit:copy:jobs:default');", 0),
        ("$redis->del('deploykit:copy:parked:default');", 0),
        ("$redis->del('deploykit:copy:owner:default');", 0),
    ],
)
def test_a_copy_that_is_no_longer_true_is_dropped(store, meddling, taken):
    old, others, _ = mixed(store)
    before = swaps(store)

    park(store, old, store.boot("meddled", MEDDLE=meddling))

    assert swaps(store) == before + 1
    assert (store.pending(), retry(store)) == (others, len(old) - taken)
    assert store.pending() == others + old[taken:]


@ON_ONE_SERVER
def test_a_job_that_leaves_during_a_copy_is_noticed_even_among_its_twins(store, tmp_path):
    old = jobs(150)
    store.add(tenfold := [job for job in old for _ in range(10)][8:])
    meddling = "$redis->lpop('queues:default'); $redis->rpush('queues:default', 'late');"

    follow(store.boot("twins", MEDDLE=meddling, PAGE=1), where(store, tmp_path / "journal", old))

    assert store.pending() == [*map(renamed, tenfold[1:]), "late"]


@ON_ONE_SERVER
def test_a_list_that_empties_during_a_walk_is_not_walked_to_its_old_length(store):
    old, _, _ = mixed(store)
    before = calls(store, "eval")

    park(store, old, store.boot("emptied", MEDDLE="$redis->del('queues:default');"))

    assert calls(store, "eval") - before < 100


@ON_ONE_SERVER
def test_a_host_that_dies_while_it_copies_leaves_every_job_in_its_place(store):
    old, others, everything = mixed(store)

    with pytest.raises(ProbeDied):
        park(store, old, store.boot("dying", MEDDLE="posix_kill(getmypid(), 9);"))

    left = store.pending()
    assert len(left) > 2900
    assert left[:2900] == everything[:2900]
    assert len(left) + sum(parked(store).values()) == len(everything)
    assert all(store.redis.ttl(key) > 0 for key in store.redis.keys("*deploykit:copy:*"))
    park(store, old)
    assert (store.pending(), retry(store)) == (others, len(old))
    assert store.pending() == others + old


@ON_ONE_SERVER
@pytest.mark.parametrize("lack", ["memory", "rename", "info"])
def test_without_room_or_leave_for_a_copy_the_list_is_edited_in_place(store, lack):
    old, others, _ = mixed(store)
    before, run = swaps(store), store.redis.execute_command
    if lack == "memory":
        run("CONFIG", "SET", "maxmemory", 2 * store.redis.info()["used_memory"])
    else:
        run("ACL", "SETUSER", "default", f"-{lack}")
    try:
        park(store, old)
    finally:
        run("ACL", "SETUSER", "default", "+@all")
        run("CONFIG", "SET", "maxmemory", 0)

    assert (store.pending(), parked(store), swaps(store)) == (others, {"Old": 1500}, before)


@pytest.mark.parametrize(
    ("membership", "top", "limit", "used"),
    [
        ("0:", "", "memory.max", "anon"),
        ("4:memory", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_tightest_cgroup_limit_is_the_room_for_a_copy(
    php, tmp_path, membership, top, limit, used
):
    for folder, most in {"": "max", "system": "900", "system/redis": "5000"}.items():
        write(tmp_path / top / folder / limit, f"{most}\n")
        write(tmp_path / top / folder / "memory.stat", f"file 700\n{used} 200\n")
    source = files("deploykit.app") / "php"
    code = 'require "$argv[1]/support.php"; require "$argv[1]/walks/room.php";'
    code += "echo Deploykit\\Probe\\room_in_cgroups($argv[2], $argv[3]);"

    room = subprocess.check_output(
        [php, "-r", code, source, f"{membership}:/system/redis\n", tmp_path]
    )

    assert room == b"700"


@pytest.mark.parametrize("booted", ["redis", "sqlite"], indirect=True)
def test_a_later_walk_reads_only_what_is_new_and_misses_none_of_it(store, tmp_path):
    old, _, _ = mixed(store)
    walk = partial(unlisted, store.probe, where(store, tmp_path / "journal"))

    assert walk(0, None) == set(old)
    if store.connection == "redis":
        store.redis.lpop(store.key, 700)
    store.add(late := jobs(600))
    assert set(late) <= walk(1, 0) <= {*late, *old[-250:]}
    assert walk(3, 2) >= {*late, *old[350:]}, "walk 2 never reached the journal"

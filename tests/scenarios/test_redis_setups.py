"""Deploys on the Redis set-ups that people have, with the real server and the real client."""

import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis

from tests.lab import apps, extras
from tests.lab.jobs import RESTART_KEY
from tests.lab.processes import Server, reserved_port
from tests.lab.proof import prove
from tests.lab.redis_setups import (
    NAME,
    PREFIX,
    RedisFleet,
    both,
    certificates,
    cluster,
    tls_arguments,
)
from tests.lab.root import in_root
from tests.lab.valkey import Valkey

PASSWORD = "planted p@ss/word"
DOCS = Path(__file__).parents[2] / "docs/redis.md"
IGBINARY, ZSTD, LZ4 = 2, 2, 3  # phpredis's constants
ASKS_IF_PAUSED = apps.booting_with(
    "Artisan::command('lab:paused', fn () => (int) ! Queue::isPaused('redis', 'default'));"
)


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def folder(start):
    """One that the hosts see."""
    path = Path(start(tempfile.TemporaryDirectory(prefix="redis-", dir="/srv")))
    path.chmod(0o755)
    return path


@pytest.fixture
def fleet_on(root, start):
    def make(*where, files=ASKS_IF_PAUSED, **options):
        return start(RedisFleet(root, *where, files=files, **options))

    return make


def assert_promises_kept(fleet):
    # The gate would hide a pause that Laravel cannot decode, so Laravel is asked.
    hooks = {"before_switch": ["php artisan lab:paused"]}
    result = prove(fleet, hooks=hooks, queue={"drain_timeout": 30})
    assert PASSWORD not in repr(result)


def assert_refused_untouched(fleet, **keys):
    workers, live = fleet.worker_pids("host1"), fleet.current("host1")
    result = fleet.deploy(**keys)
    assert result.exit_code == 2, result
    assert (fleet.worker_pids("host1"), fleet.current("host1")) == (workers, live)
    assert PASSWORD not in repr(result)
    return result.json["error"]


def grant_as_documented(admin):
    rules = re.search(r"ACL SETUSER shop on >\S+ ([^`]+)", DOCS.read_text())[1].split()
    admin.execute_command("ACL", "SETUSER", "shop", "reset", "on", f">{PASSWORD}", *rules)


def test_an_acl_user_in_redis_url_needs_only_the_documented_grants(root, start, fleet_on):
    valkey = start(Valkey(extras.ensure_extras(), program="redis-server", password="another"))
    grant_as_documented(admin := valkey.client())
    admin.rpush("another-app-queues:default", "not ours to read")
    url = f"redis://shop:planted%20p%40ss%2Fword@{NAME}:{valkey.port}"
    fleet = fleet_on(admin, env={"REDIS_URL": url, "REDIS_QUEUE_BLOCK_FOR": 2})
    (fleet.shop("host1") / "shared/.env").touch()  # so that other databases are searched too
    assert_promises_kept(fleet)


def test_a_missing_grant_is_named_before_anything_changes(root, start, fleet_on):
    valkey = start(Valkey(root))
    grant_as_documented(admin := valkey.client())
    keys = ["resetkeys", f"~{PREFIX}queues:*", f"~{PREFIX}shop-cache-*"]
    admin.execute_command("ACL", "SETUSER", "shop", "-pexpire", "-time", "-zcount", *keys)
    login = {"REDIS_PORT": valkey.port, "REDIS_USERNAME": "shop", "REDIS_PASSWORD": f"'{PASSWORD}'"}
    fleet = fleet_on(admin, env=login)
    hooks = {"before_pause": [f"touch {apps.STORAGE}/began"]}

    for _ in range(2):  # a key that is denied hides which commands are
        error = assert_refused_untouched(fleet, hooks=hooks)
        assert "does not grant the user 'shop'" in error["cause"]
        assert not (fleet.shop("host1") / "shared/storage/began").exists()
        assert admin.dbsize() == valkey.client(1).dbsize() == 0
        admin.execute_command(*re.search("`(.*)`", error["fix"])[1].split())

    assert fleet.deploy().exit_code == 0


def test_clearing_locks_that_live_with_the_queues_is_refused(fleet_on):
    fleet, clear = fleet_on(workers=0), ["cache:clear", "--locks"]
    fleet.push(3)

    error = assert_refused_untouched(fleet, build=[f"php artisan {' '.join(clear)}"])

    assert "deletes every waiting job" in error["cause"] and fleet.pending() == 3
    fleet.artisan("host1", *clear)
    assert fleet.pending() == 0


def test_tls_with_a_private_authority_and_a_packed_cache(root, start, fleet_on, folder):
    port, files = start(reserved_port()), certificates(folder)
    valkey = start(Valkey(root, password=PASSWORD, args=tls_arguments(port, files)))
    context = {"stream": {"cafile": files[0]}}
    config = both(scheme="tls", host=NAME, port=port, password=PASSWORD, context=context)
    config["cache"]["options"] = {"serializer": IGBINARY, "compression": ZSTD}
    assert_promises_kept(fleet_on(valkey.client(), config))


def test_a_pause_moves_with_the_cache_prefix_over_tls(root, start, fleet_on, folder):
    port, files = start(reserved_port()), certificates(folder)
    valkey = start(Valkey(root, args=tls_arguments(port, files)))
    trust = {"stream": {"cafile": files[0]}}
    fleet = fleet_on(valkey.client(), both(host=NAME, port=port, scheme="tls", context=trust))
    assert fleet.deploy().exit_code == 0
    told = valkey.client(1).get(RESTART_KEY)
    fleet.artisan("host1", "queue:pause", "redis:mail")
    with (fleet.shop("host1") / "shared/.env").open("a") as env:
        env.write("CACHE_PREFIX=moved-\n")

    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert valkey.client(1).exists("shop-database-moved-illuminate:queue:paused:redis:mail")
    assert valkey.client(1).get(RESTART_KEY) != told


def test_predis_with_a_client_certificate(root, start, fleet_on, folder):
    port, files = start(reserved_port()), certificates(folder)
    valkey = start(Valkey(root, args=tls_arguments(port, files, client_certificates=True)))
    ssl = dict(zip(("cafile", "local_cert", "local_pk"), files, strict=True))
    config = both(url=f"rediss://{NAME}:{port}", ssl=ssl) | {"client": "predis"}
    fleet = fleet_on(valkey.client(), config)
    (fleet.shop("host1") / "shared/.env").touch()
    assert_promises_kept(fleet)


def test_a_unix_socket_and_a_compressed_cache(root, start, fleet_on, folder):
    path = str(folder / "redis.sock")
    valkey = start(Valkey(root, args=["--unixsocket", path, "--unixsocketperm", "777"]))
    config = both(host=path, port=0)
    config["cache"]["options"] = {"compression": LZ4}
    assert_promises_kept(fleet_on(valkey.client(), config))


def test_sshd_may_forbid_forwarding(fleet_on):
    env = {"REDIS_HOST": NAME, "REDIS_CLIENT": "predis"}
    assert_promises_kept(fleet_on(forwarding=False, password=PASSWORD, env=env, add=extras.PREDIS))


def on_cluster(nodes, client="phpredis"):
    seeds = [{"host": "127.0.0.1", "port": node.port} for node in nodes]
    login = {"password": PASSWORD}
    options = {"cluster": "redis"} | ({"parameters": login} if client == "predis" else login)
    config = {"client": client, "options": options, "clusters": {"default": seeds, "cache": seeds}}
    return redis.RedisCluster("127.0.0.1", nodes[0].port, password=PASSWORD, protocol=2), config


@pytest.mark.parametrize(("client", "forwarding"), [("phpredis", True), ("predis", False)])
def test_a_cluster(root, start, fleet_on, client, forwarding):
    nodes = start(cluster(root, password=PASSWORD))
    env = {"REDIS_QUEUE_BLOCK_FOR": 5}
    fleet = fleet_on(*on_cluster(nodes, client), forwarding=forwarding, env=env)
    (fleet.shop("host1") / "shared/.env").touch()
    assert_promises_kept(fleet)


def test_pauses_let_finish_and_flushes_on_a_cluster(root, start, fleet_on):
    nodes = start(cluster(root, password=PASSWORD))
    jobs, config = on_cluster(nodes)
    fleet = fleet_on(jobs, config, hosts=2, workers=1, queues=("default", "{exports}"))
    fleet.artisan("host1", "queue:pause", "redis:unserved")
    export = fleet.start_held_job(queue="exports")

    error = assert_refused_untouched(fleet, hooks={"after_switch": ["php artisan cache:clear"]})
    assert "deletes every waiting job" in error["cause"]
    result = fleet.deploy(queue={"let_finish": ["{exports}"], "drain_timeout": 20})

    assert result.exit_code == 0, result
    assert "stay paused, as someone left them: redis:unserved" in result.stderr
    assert jobs.ttl(f"{PREFIX}shop-cache-illuminate:queue:paused:redis:unserved") == -1
    assert fleet.finish(export).release == "1"
    assert fleet.wait_for_jobs(fleet.push())[0].release == "2"


def test_workers_that_a_clustered_endpoint_would_stall_are_foreseen(root, start, fleet_on):
    """Hosted clusters look like one server, which refuses to read two queues' pauses at once."""
    (node,) = start(cluster(root, size=1))
    server = {"host": "127.0.0.1", "port": node.port}
    config = {"client": "predis", "default": server, "cache": server}
    fleet = fleet_on(node.client(), config, workers=1, queues=("{a},{b}",))

    error = assert_refused_untouched(fleet)

    assert "would take no jobs at all" in error["cause"] and "CACHE_PREFIX" in error["fix"]


def test_memcached_is_held_by_the_gate(start, fleet_on, folder):
    port = start(reserved_port())
    argv = in_root(extras.ensure_extras(), "memcached", "-u", "root", "-l", "127.0.0.1", "-p", port)
    server = Server(argv, folder / "memcached.log")
    start(ExitStack()).callback(server.kill)
    server.wait_for_port(port)
    ini = "extension=msgpack.so\nextension=memcached.so\n"
    version = next(extras.ensure_extras().glob("etc/php/*")).name
    fleet = fleet_on(
        add=extras.MEMCACHED,
        host_files={f"etc/php/{version}/cli/conf.d/90-memcached.ini": ini},
        env={"CACHE_STORE": "memcached", "MEMCACHED_PORT": port},
    )
    prove(fleet)
    assert fleet.cache.dbsize() == 0

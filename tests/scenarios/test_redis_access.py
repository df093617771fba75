"""The reader gets to the same Redis as the app does, however the app's config spells the way."""

import os
import shutil
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from redis.crc import key_slot

from deploykit.agent.client import Agent
from deploykit.app.questions import about_queues
from deploykit.errors import Refused
from deploykit.facts import QueueConnection, RedisServer
from deploykit.local import LocalTransport
from deploykit.queues.redis.client import Client
from deploykit.queues.stores import open_readers
from tests.lab import APP, extras, wait_for
from tests.lab.jobs import payload
from tests.lab.processes import reserved_port
from tests.lab.redis_setups import PREFIX, certificates, cluster, database_config, tls_arguments
from tests.lab.support import write
from tests.lab.valkey import Valkey

KEY = f"{PREFIX}queues:default"
PASSWORD = "planted-password"
QUEUES = """<?php return ['connections' => collect(%r)->mapWithKeys(
    fn ($name) => [$name => ['driver' => 'redis', 'connection' => $name, 'queue' => 'default']]
)->all()];"""


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def boot(start, php, tmp_path):
    """An app on this machine, with a queue connection for each Redis connection."""

    def boot(connections, **more):
        app = shutil.copytree(APP, tmp_path / "app")
        files = database_config(connections | more)
        files["config/queue.php"] = QUEUES % list(connections)
        predis = extras.ensure_extras() / extras.PREDIS[0] / "autoload.php"
        files["config/predis.php"] = f"<?php require_once '{predis}'; return [];"
        for name, text in files.items():
            write(app / name, text)
        agent = start(Agent.start(LocalTransport(), host="here", php=str(php), login=False))
        return agent.boot("app", str(app))

    return boot


@pytest.fixture
def reader_of(start):
    def open_one(server, probe=None):
        connection = QueueConnection(name="it", driver="redis", redis=server)
        alone = SimpleNamespace(odd="", default_connection="it", connections={"it": connection})
        (reader,) = open_readers(alone, start(closing(LocalTransport())), (), probe)
        return start(closing(reader))

    return open_one


def read(reader):
    return [job for page in reader.unread() for job in page.payloads]


@pytest.mark.parametrize("client", ["phpredis", "predis"])
def test_every_spelling_of_a_connection_leads_to_its_jobs(
    root, start, boot, reader_of, tmp_path, client
):
    port, files, path = start(reserved_port()), certificates(tmp_path), f"{tmp_path}/redis.sock"
    hashed = subprocess.check_output(["openssl", "x509", "-noout", "-hash", "-in", files[0]])
    shutil.copy(files[0], tmp_path / f"{hashed.decode().strip()}.0")  # as `capath` wants it
    arguments = [*tls_arguments(port, files), "--unixsocket", path]
    valkey = start(Valkey(root, password=PASSWORD, args=arguments))
    valkey.client(3).rpush(KEY, "job")
    valkey.client().execute_command("ACL SETUSER shop on >its-own ~* +@all")
    plain = {"host": "127.0.0.1", "port": valkey.port, "database": 3, "password": PASSWORD}
    ours = {"cafile": files[0]}

    def tls(ssl, **more):
        trust = {"ssl": ssl} if client == "predis" else {"context": {"stream": ssl}}
        return plain | trust | {"port": port} | (more or {"scheme": "tls"})

    forwarded = {
        "url": {"url": f"redis://shop:its-own@127.0.0.1:{valkey.port}/3", "database": 9},
        "url query": plain | {"url": f"tcp://127.0.0.1:{valkey.port}?database=3", "database": 9},
        "scheme": tls(ours),
        "scheme in host": tls(ours, host="tls://127.0.0.1"),
        "rediss": tls(ours, url=f"rediss://127.0.0.1:{port}"),
        "peer name": tls(ours | {"peer_name": "lab-redis"}, scheme="tls", host="localhost"),
        "any name": tls(ours | {"verify_peer_name": False}, scheme="tls", host="localhost"),
        "unverified": tls({"verify_peer": False}),
    }
    probed = {"trusted only there": tls({"capath": str(tmp_path)})}
    options = {}
    if client == "predis":
        probed["socket"] = plain | {"scheme": "unix", "path": path}
        forwarded["defaults"] = {"host": "127.0.0.1", "port": valkey.port}
        options = {"parameters": {"defaults": {"password": PASSWORD, "database": 3}}}
    else:
        probed["socket"] = plain | {"host": path, "port": 0}
        forwarded["context alone"] = tls(ours, host="127.0.0.1")
        forwarded["pair"] = plain | {"password": ["shop", "its-own"]}
    wrong = {
        "certificate verify failed": tls({"verify_peer": True}),
        "did not match": tls(ours | {"peer_name": "another"}),
        "No such file": plain | {"host": f"{path}.gone"},
        "refused the app's password": probed["socket"] | {"password": "wrong"},
        "Sentinel": ["tcp://127.0.0.1:1"],
    }
    probe = boot(forwarded | probed | wrong, client=client, options=options)
    servers = {name: it.redis for name, it in probe.settings.connections.items()}

    for name in forwarded | probed:
        probe.answer(about_queues.reach_queue(connection=name))
        assert read(reader_of(servers[name], probe if name in probed else None)) == [b"job"], name
    for why in wrong:
        with pytest.raises(Refused) as refusal:
            reader_of(servers[why], probe)
        assert why in refusal.value.cause and PASSWORD not in refusal.value.cause


def test_any_bytes_come_through_the_probe_over_a_restart(root, start, boot, reader_of, tmp_path):
    path = f"{tmp_path}/redis.sock"
    valkey = start(Valkey(root, durable=True, password=PASSWORD, args=["--unixsocket", path]))
    valkey.client().mset(dict.fromkeys(range(30_000), ""))
    pushed = [b"", b"-ERR\r\n*3\r\n$9", *(os.urandom(3 << 20) for _ in range(3))]
    valkey.client().rpush(KEY, *pushed)
    probe = boot({"socket": {"host": path, "password": PASSWORD}})
    pages = reader_of(probe.settings.connections["socket"].redis, probe).unread()

    found = next(pages).payloads
    valkey.restart()

    assert found != pushed == found + [job for page in pages for job in page.payloads]


def test_a_server_that_is_not_redis_is_named_on_either_way_to_it(start, boot, reader_of, tmp_path):
    class Web(socketserver.BaseRequestHandler):
        def handle(self):
            while self.request.recv(1 << 16):
                self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n" * 20)

    web = start(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Web))
    on_socket = start(socketserver.ThreadingUnixStreamServer(f"{tmp_path}/web.sock", Web))
    for each in (web, on_socket):
        each.daemon_threads = True
        threading.Thread(target=each.serve_forever, args=[0.01], daemon=True).start()
    probe = boot({"web": {"host": "127.0.0.1", "port": web.server_address[1]}})
    server = probe.settings.connections["web"].redis
    try:
        relayed = replace(server, host=f"{tmp_path}/web.sock")
        for way in (server, relayed):
            with pytest.raises(Refused, match="is not Redis"):
                reader_of(way, probe)
    finally:
        web.shutdown()
        on_socket.shutdown()


def test_a_cluster_needs_one_grant_and_its_faults_are_named(root, start, reader_of, monkeypatch):
    monkeypatch.setattr("deploykit.queues.redis.store.FIRST_CONTACT_SECONDS", 0)
    [node] = start(cluster(root, size=1))
    admin = node.client()
    admin.rpush(f"{PREFIX}queues:{{a}}", "job")
    admin.execute_command(f"ACL SETUSER shop on >{PASSWORD} ~* +@read +@scripting")
    where = {"host": "localhost", "port": node.port, "seeds": (("localhost", node.port),)}
    user = {"username": "shop", "password": PASSWORD}
    server = RedisServer(**where, **user, database=0, prefix=PREFIX, cluster=True)

    def refusal(server):
        with pytest.raises(Refused) as caught:
            reader_of(server)
        return f"{caught.value.cause} {caught.value.fix}"

    assert "+cluster|slots" in refusal(server)
    admin.execute_command("ACL SETUSER shop +cluster|slots")
    assert read(reader_of(server)) == [b"job"]
    wrong = replace(server, password="wrong")
    assert f"localhost:{node.port} refused the app's password" in refusal(wrong)
    admin.execute_command("CLUSTER", "DELSLOTS", 0)
    assert "has slots that no node serves" in refusal(server)
    node.kill()
    assert "Connection refused" in refusal(server)


def test_a_cluster_is_read_whole_while_a_slot_moves(root, start, reader_of, monkeypatch):
    nodes = start(cluster(root))
    clients = [node.client() for node in nodes]
    pushed = []

    def push(queue, suffix=""):
        key = f"{PREFIX}queues:{queue}{suffix}"
        owner = clients[key_slot(key.encode()) * 3 // 16384]
        job = payload("Stamp", len(pushed)).encode()
        owner.zadd(key, {job: 1}) if suffix else owner.rpush(key, job)
        pushed.append(job)
        return key

    for queue in ("{a}", "{b}", "{c}"):
        push(queue), push(queue, ":delayed")
    assert all(client.dbsize() for client in clients)
    push("untagged"), pushed.pop()  # no worker could take it
    seeds = (("127.0.0.1", start(reserved_port())), ("127.0.0.1", nodes[0].port))  # one is down
    server = RedisServer(
        host="127.0.0.1", port=seeds[0][1], database=0, prefix=PREFIX, cluster=True, seeds=seeds
    )
    reader = reader_of(server)
    assert sorted(read(reader)) == sorted(pushed)

    moving, slot = [push("{b}"), push("{b}", ":delayed")], key_slot(b"b")
    source, target = clients[0], clients[2]
    ids = [client.execute_command("CLUSTER", "MYID") for client in (source, target)]
    target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[0])
    source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[1])
    source.migrate("127.0.0.1", nodes[2].port, moving[0], 0, 10_000)
    asked, ask = [], Client.ask
    monkeypatch.setattr(Client, "ask", lambda *call: asked.append(1) or ask(*call))
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read, reader)
        wait_for(lambda: len(asked) > 6 or reading.done(), what="the read to be tried again")
        source.migrate("127.0.0.1", nodes[2].port, moving[1], 0, 10_000)
        for client in (target, source, clients[1]):
            client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[1])
        assert sorted(reading.result()) == sorted(pushed[-2:])
    assert reader.count() == len(pushed)

"""Fleets whose Redis is not the lab's plain one: TLS, a socket, a cluster, Predis."""

import contextlib
import json
import subprocess

from redis import RedisCluster

from tests.lab import extras
from tests.lab.fleet import Fleet
from tests.lab.jobs import Queues
from tests.lab.processes import reserved_port
from tests.lab.support import wait_for
from tests.lab.valkey import Valkey

NAME = "lab-redis"  # resolves on the hosts, and nowhere else
PREFIX = "shop-database-"


class TaggedQueues(Queues):
    def push(self, count=1, ms=0, queue="default", job="Stamp", ids=None):
        return super().push(count, ms, f"{{{queue}}}", job, ids)


class RedisFleet(Fleet):
    """`jobs` is a client for where the queues are, and `redis` the app's `database.redis`."""

    def __init__(self, root, jobs=None, redis=None, *, forwarding=True, add=(), **options):
        self._jobs, self._forwarding, self._add = jobs, forwarding, add
        if redis:
            options["files"] = options.get("files", {}) | database_config(redis)
        if redis and redis.get("client") == "predis":
            self._add = extras.PREDIS
        super().__init__(root, **{"hosts": 1} | options)

    def _start_shared_parts(self):
        super()._start_shared_parts()
        if self._jobs:
            self.queues = (TaggedQueues if isinstance(self._jobs, RedisCluster) else Queues)(
                self._jobs
            )
            self.push, self.producing = self.queues.push, self.queues.producing

    def _lay_out(self, name):
        host = super()._lay_out(name)
        more = {"hosts": f"127.0.0.1 {NAME}\n"}
        if not self._forwarding:
            more["ssh/sshd_config"] = "AllowTcpForwarding no\nAllowStreamLocalForwarding no\n"
        for path, text in more.items():
            with (host.dir / "upper/etc" / path).open("a") as file:
                file.write(text)
        if self._add:
            extras.install(host, self._add)
        return host


def database_config(redis):
    redis = redis | {"options": {"prefix": PREFIX} | redis.get("options", {})}
    text = f"<?php return ['redis' => json_decode(<<<'JSON'\n{json.dumps(redis)}\nJSON, true)];"
    return {"config/database.php": text}


def both(**connection):
    """The queue's and the cache's connection, on one server."""
    return {"default": connection | {"database": 0}, "cache": connection | {"database": 1}}


def certificates(folder):
    """A private authority, and one certificate from it that serves as server's and client's."""
    new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        f"-subj /CN={NAME} -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        f" -addext subjectAltName=DNS:{NAME},IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    (folder / "key.pem").chmod(0o644)
    return [str(folder / name) for name in ("ca.pem", "cert.pem", "key.pem")]


def tls_arguments(port, files, *, client_certificates=False):
    ca, certificate, key = files
    return [
        "--tls-port", port, "--tls-ca-cert-file", ca, "--tls-cert-file", certificate,
        "--tls-key-file", key, "--tls-auth-clients", "yes" if client_certificates else "no",
    ]  # fmt: skip


@contextlib.contextmanager
def cluster(root, size=3, password=None):
    """Primaries that share the slots evenly."""
    with contextlib.ExitStack() as stack:
        buses = [stack.enter_context(reserved_port()) for _ in range(size)]
        mode = ["--cluster-enabled", "yes", "--cluster-port"]
        nodes = [
            stack.enter_context(Valkey(root, password=password, args=[*mode, bus])) for bus in buses
        ]
        clients = [node.client() for node in nodes]
        for n, client in enumerate(clients):
            slots = 16384 * n // size, 16384 * (n + 1) // size - 1
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        for client in clients:
            for node, bus in zip(nodes, buses, strict=True):
                client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)

        def formed(client):
            return b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO")

        wait_for(lambda: all(map(formed, clients)), what="the cluster to form")
        yield nodes

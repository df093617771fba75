"""A server that has hung up on an idle connection, as during a long build, fails nothing."""

import shutil
from contextlib import closing

import pytest

from deploykit.agent.client import Agent
from deploykit.app.questions import about_queues
from deploykit.facts import RedisServer
from deploykit.local import LocalTransport
from deploykit.queues.redis.client import Client
from tests.lab.redis_setups import RedisFleet, both
from tests.lab.support import APP, wait_for, write
from tests.lab.valkey import Valkey


@pytest.mark.parametrize("client", ["predis", "phpredis"])
def test_a_deploy_outlasts_the_timeout_of_redis(root, client):
    with Valkey(root, password="a-password", args=["--timeout", "1"]) as valkey:
        server = {"host": "127.0.0.1", "port": valkey.port, "password": "a-password"}
        config = both(**server, max_retries=0) | {"client": client}
        with RedisFleet(root, valkey.client(), config, workers=1) as fleet:
            result = fleet.deploy(build=["sleep 2.2"])

            assert result.exit_code == 0, result
            assert not valkey.client(1).keys("*paused*")
            fleet.assert_all_on("2")


def test_the_reader_needs_no_patience_for_it(root):
    with Valkey(root, args=["--timeout", "1"]) as valkey, closing(LocalTransport()) as transport:
        server = RedisServer(host="127.0.0.1", port=valkey.port, database=1, prefix="")
        client, admin = Client(server, transport), valkey.client()
        client.ask([("SET", "key", "value")])
        wait_for(lambda: len(admin.client_list()) == 1, what="Redis to hang up")

        assert client.ask([("GET", "key")]) == [b"value"]


def test_a_probe_outlasts_the_timeout_of_a_database(databases, php, tmp_path):
    """Laravel reconnects by itself only if it knows the words in which the server says so."""
    database, app = databases.create("pgsql"), shutil.copytree(APP, tmp_path / "app")
    deaf = """<?php app()->instance(Illuminate\\Contracts\\Database\\LostConnectionDetector::class,
        new class { function causedByLostConnection($error) { return false; } });"""
    write(app / "routes/console.php", deaf)
    env = {name: str(value) for name, value in database.env.items()}
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = ? AND pid <> pg_backend_pid()"
    agent = Agent.start(LocalTransport(), host="here", php=str(php), login=False, lease=180)
    with agent, database.connect() as sql:
        sql("CREATE TABLE jobs (queue text)")
        sql(f"ALTER DATABASE {database.name} SET idle_session_timeout = 1000")
        probe = agent.boot("app", str(app), env)
        assert probe.answer(about_queues.count_rows(connection="database")) == 0
        sql("INSERT INTO jobs VALUES ('default')")
        wait_for(lambda: not sql(others, database.name), what="the database to hang up")

        assert probe.answer(about_queues.count_rows(connection="database")) == 1

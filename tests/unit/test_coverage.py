"""Which queues lose their last worker."""

import pytest

from deploykit.facts import (
    CacheStore,
    HorizonSettings,
    HorizonSupervisor,
    Process,
    QueueConnection,
    RedisServer,
    Settings,
)
from deploykit.workers.coverage import Stores, forwarded_away, popped
from deploykit.workers.horizon import MANAGER
from deploykit.workers.table import Artisan, parse


def app(*, host="redis", cluster=False, default="redis", horizon=None, **redis):
    server = RedisServer(host=host, port=6379, database=0, prefix="", cluster=cluster)
    connections = [
        QueueConnection(name="redis", driver="redis", redis=server, **redis),
        QueueConnection(name="long", driver="redis", redis=server),
        QueueConnection(name="safe", driver="failover", members=("redis", "sync")),
        QueueConnection(name="sync", driver="sync"),
    ]
    return Settings(
        laravel="13",
        base_path="/shop",
        default_connection=default,
        connections={it.name: it for it in connections},
        cache=CacheStore(name="array", driver="array", prefix=""),
        pausable=True,
        restartable=True,
        pcntl=True,
        sqlite_files={},
        horizon=horizon,
    )


def worker(command):
    argv = ("php", "artisan", *command.split())
    process = Process(pid=2, ppid=1, name="php", argv=argv, started=0)
    manager = MANAGER if command.startswith("horizon") else None
    return Artisan(process, *parse(process), release="1", manager=manager)


def served(settings, *commands, stores=None):
    stores = stores or Stores(app(), app())
    return {queue for it in commands for queue in popped(worker(it), settings, stores)}


FORWARD = {"forwards": (("reports", "bulk"),)}
REPORTS = "queue:work redis --queue=reports"


@pytest.mark.parametrize(
    ("before", "after", "commands", "lost"),
    [
        ({}, FORWARD, [REPORTS], {"redis:reports"}),
        (FORWARD, {}, [REPORTS], {"redis:bulk"}),
        (FORWARD, {}, [REPORTS, "queue:work --queue=high,bulk"], set()),
        ({}, FORWARD, [REPORTS, "queue:work long --queue=reports"], set()),
        ({}, FORWARD, ["queue:work safe --queue=reports"], {"redis:reports"}),
        ({}, {"queue": "main"}, ["queue:work"], {"redis:default"}),
        ({}, {"queue": "main"}, ["queue:work", "queue:work --queue=default"], set()),
        ({}, {"default": "sync"}, ["queue:work"], {"redis:default"}),
        ({}, {"default": "long"}, ["queue:work"], set()),
        ({}, {"queue": "{default}"}, ["queue:work"], {"redis:default"}),
        ({"cluster": True}, {"cluster": True, "queue": "{default}"}, ["queue:work"], set()),
    ],
)
def test_a_queue_is_lost_when_no_worker_pops_it(before, after, commands, lost):
    found = served(app(**before), *commands) - served(app(**after), *commands)
    assert set(map(str, found)) == lost


def test_hosts_that_reach_a_server_by_different_names_serve_the_same_queue():
    near = app(host="127.0.0.1")
    stores = Stores(near, app())
    assert served(near, REPORTS, stores=stores) == served(app(), REPORTS)
    assert served(app(host="other"), REPORTS, stores=stores) != served(app(), REPORTS)


def test_horizon_serves_the_first_plan_that_matches_its_environment():
    def plan(queues, processes=1):
        return HorizonSupervisor(connection="redis", queues=queues, processes=processes)

    plans = [("prod*", [plan("a,b"), plan("off", 0)]), ("*", [plan("c")])]
    settings = app(horizon=HorizonSettings(environment="production", plans=plans))

    assert {it.name for it in served(settings, "horizon")} == {"a", "b"}
    assert {it.name for it in served(settings, "horizon --environment staging")} == {"c"}


def test_a_new_forward_cuts_a_queue_off_even_from_workers_out_of_sight():
    def cut_off(before, after):
        return [it.name for it in forwarded_away(app(**before), app(**after), Stores(app(), app()))]

    assert cut_off({}, FORWARD) == ["reports"]
    assert cut_off(FORWARD, FORWARD) == []
    assert cut_off({}, {"forwards": (("reports", "bulk"), ("former", "reports"))}) == ["former"]

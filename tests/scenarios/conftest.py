from contextlib import ExitStack

import pytest

from tests.lab import stores
from tests.lab.database_fleet import DatabaseFleet
from tests.lab.databases import Databases
from tests.lab.site import Site


@pytest.fixture
def site(tmp_path, php, monkeypatch):
    monkeypatch.setenv("APP_KEY", f"base64:{'A' * 43}=")  # so that it builds without a .env
    with Site(tmp_path, php) as site:
        yield site


@pytest.fixture
def fleet(shared_fleet):
    """The module's own `shared_fleet`, at rest and with no job on record."""
    shared_fleet.settle()
    shared_fleet.clear_stamps()
    return shared_fleet


@pytest.fixture(scope="session")
def databases(root):
    with Databases(root) as servers:
        yield servers


@pytest.fixture
def database_fleet(root, databases):
    """Like `make_fleet`, on a new database of the given engine."""
    with ExitStack() as fleets:
        yield lambda engine, **options: fleets.enter_context(
            DatabaseFleet(root, databases.create(engine), **options)
        )


@pytest.fixture(scope="module", params=stores.KINDS)
def booted(request, root, php, databases, tmp_path_factory):
    """The app, with the module's own `APP_FILES`, on each kind of queue store."""
    folder, files = tmp_path_factory.mktemp("store"), request.module.APP_FILES
    with stores.store(request.param, root, php, databases, folder, files) as it:
        yield it


@pytest.fixture
def store(booted):
    """The same, with no job waiting, parked or failed."""
    booted.clear()
    booted.sql("DELETE FROM failed_jobs")
    return booted

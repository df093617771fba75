from contextlib import ExitStack

import pytest

from tests.lab.database_fleet import DatabaseFleet
from tests.lab.databases import Databases
from tests.lab.site import Site


@pytest.fixture
def site(tmp_path, php):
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

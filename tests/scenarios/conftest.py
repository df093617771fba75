import pytest

from tests.lab.databases import Databases
from tests.lab.site import Site


@pytest.fixture
def site(tmp_path, php):
    with Site(tmp_path, php) as site:
        yield site


@pytest.fixture(scope="session")
def databases(root):
    with Databases(root) as servers:
        yield servers

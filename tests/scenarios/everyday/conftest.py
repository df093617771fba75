"""One fleet for all of the everyday commands. host1 caches its config, and host2 does not."""

import pytest

from tests.lab.everyday import FILES, SECRET, Shop
from tests.lab.fleet import Fleet


@pytest.fixture(scope="package")
def everyday_fleet(root):
    env = {"COLOUR": "red", "MAIL_PASSWORD": SECRET}
    with Fleet(root, hosts=2, workers=1, files=FILES, env=env) as fleet:
        fleet.artisan("host1", "config:cache")
        yield fleet


@pytest.fixture
def fleet(everyday_fleet):
    return everyday_fleet


@pytest.fixture
def shop(fleet):
    return Shop(fleet, hosts=["host1", {"host": "host2", "roles": ["worker"]}])

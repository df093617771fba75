import pytest

from tests.lab.valkey import Valkey


@pytest.fixture(scope="module")
def shared_valkey(root):
    with Valkey(root) as server:
        yield server

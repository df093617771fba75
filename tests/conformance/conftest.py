import pytest

from tests.lab.valkey import Valkey


@pytest.fixture(scope="module")
def shared_valkey(root):
    """One server for many cases; each empties it first."""
    with Valkey(root) as server:
        yield server

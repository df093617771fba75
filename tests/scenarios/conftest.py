import pytest

from tests.lab.site import Site


@pytest.fixture
def site(tmp_path, php):
    with Site(tmp_path, php) as site:
        yield site

import contextlib
import os

import pytest

from tests.lab.compiled import with_compiled_framework
from tests.lab.fleet import Fleet
from tests.lab.root import LabUnavailable, ensure_root, php_shim
from tests.lab.valkey import Valkey


def pytest_addoption(parser):
    parser.addoption("--all-faults", action="store_true", help="run every cell of the fault matrix")
    parser.addoption("--fault-seed", type=int, default=1, help="picks cells, hosts and moments")


@pytest.fixture(scope="session")
def root():
    try:
        return with_compiled_framework(ensure_root())
    except LabUnavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def php(root):
    return php_shim(root)


@pytest.fixture
def valkey(root):
    with Valkey(root) as server:
        yield server


@pytest.fixture
def make_fleet(root):
    """Starts a fleet that lasts as long as the test. See `tests.lab.fleet.Options`."""
    with contextlib.ExitStack() as fleets:
        yield lambda **options: fleets.enter_context(Fleet(root, **options))


def _fail_a_skip_under_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped under CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_a_skip_under_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_a_skip_under_ci((yield))


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "needs_copy(variable): runs only if that variable names a copy of some software"
    )
    config.addinivalue_line("markers", "all_faults: runs only with --all-faults")


def pytest_collection_modifyitems(config, items):
    def left_out(item):
        if item.get_closest_marker("all_faults") and not config.getoption("--all-faults"):
            return True
        return any(not os.environ.get(mark.args[0]) for mark in item.iter_markers("needs_copy"))

    config.hook.pytest_deselected(items=[item for item in items if left_out(item)])
    items[:] = [item for item in items if not left_out(item)]

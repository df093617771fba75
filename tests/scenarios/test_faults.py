"""Every step of a deploy against every fault, on three hosts under load.

A seeded sample runs by default. --all-faults runs every cell, and --fault-seed varies them.
"""

import random

import pytest

from tests.lab.faults import CELLS, STEPS, sample
from tests.lab.trial import proving_ground, steps_in


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        option = metafunc.config.getoption
        cells = CELLS if option("all_faults") else sample(random.Random(option("fault_seed")), 2)
        metafunc.parametrize("cell", cells, ids=str)


@pytest.fixture
def ground(root):
    with proving_ground(root) as ground:
        yield ground


def test_the_matrix_has_every_step_that_a_deploy_takes(ground):
    for kind, steps in STEPS.items():
        deploy, folder = ground.start(kind)
        result = deploy.wait()

        assert result.exit_code == (3 if kind == "blocked" else 0), result
        # "wait" only sleeps, and only if a worker has just started.
        assert tuple(step for step in steps_in(folder) if step != "wait") == steps


def test_the_promises_hold(ground, cell, pytestconfig):
    verdict = ground.trial(cell, random.Random(f"{pytestconfig.getoption('fault_seed')} {cell}"))

    assert not verdict.broken, f"{verdict.host}\n{verdict.explain()}"
    assert verdict.jobs > 0

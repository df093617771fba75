"""Every step of a deploy against every fault, on three hosts under load.

A seeded sample runs by default. --all-faults runs every cell, and --fault-seed varies them.
"""

import itertools
import random

import pytest

from tests.lab.faults import CELLS, STEPS, sample
from tests.lab.ground import STORES, proving_ground, steps_in
from tests.lab.trial import trial


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        option = metafunc.config.getoption
        sampled = zip(sample(random.Random(option("fault_seed"))), itertools.cycle(STORES))
        cases = itertools.product(CELLS, STORES) if option("all_faults") else sampled
        metafunc.parametrize(("cell", "queue_store"), list(cases), ids=str)


@pytest.fixture
def ground(root, queue_store):
    with proving_ground(root, queue_store) as ground:
        yield ground


@pytest.mark.parametrize("queue_store", STORES)
def test_the_matrix_has_every_step_that_a_deploy_takes(ground):
    for kind, steps in STEPS.items():
        deploy, folder = ground.start(kind)
        result = deploy.wait()

        assert result.exit_code == (3 if kind == "blocked" else 0), result
        # "wait" only sleeps, and only if a worker has just started.
        assert tuple(step for step in steps_in(folder) if step != "wait") == steps


def test_the_promises_hold(ground, cell, pytestconfig):
    verdict = trial(ground, cell, random.Random(f"{pytestconfig.getoption('fault_seed')} {cell}"))

    assert not verdict.broken, f"{verdict.host}\n{verdict.explain()}"
    assert verdict.jobs > 0

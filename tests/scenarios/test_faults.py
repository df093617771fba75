"""Every step of a deploy against every fault, on three hosts under load.

A seeded sample runs by default. --all-faults runs every cell, and --fault-seed varies them.
The stores take turns.
"""

import itertools
import random

import pytest

from tests.lab.faults import CELLS, STEPS, sample
from tests.lab.ground import STORES, Grounds, steps_in
from tests.lab.trial import trial


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        option = metafunc.config.getoption
        chance = random.Random(option("fault_seed"))
        cells = CELLS if option("all_faults") else sample(chance)
        in_turn = zip(cells, itertools.cycle(chance.sample(STORES, len(STORES))))
        by_store = sorted(in_turn, key=lambda case: STORES.index(case[1]))
        metafunc.parametrize(("cell", "queue_store"), by_store, ids=str)


@pytest.fixture(scope="module")
def grounds(root):
    with Grounds(root) as grounds:
        yield grounds


@pytest.mark.parametrize("queue_store", STORES)
def test_the_matrix_has_every_step_that_a_deploy_takes(grounds, queue_store):
    grounds.close()  # a trial may have left a migration pending
    ground = grounds.on(queue_store)
    for kind, steps in STEPS.items():
        deploy, folder = ground.start(kind)
        result = deploy.wait()

        assert result.exit_code == (3 if kind == "blocked" else 0), result
        # "wait" only sleeps, and only if a worker has just started.
        assert tuple(step for step in steps_in(folder) if step != "wait") == steps


def test_the_promises_hold(grounds, queue_store, cell, pytestconfig):
    chance = random.Random(f"{pytestconfig.getoption('fault_seed')} {cell}")

    verdict = trial(grounds, queue_store, cell, chance)

    assert not verdict.broken, f"{verdict.host}\n{verdict.explain()}"
    assert verdict.jobs > 0

"""Deploys with Laravel's defaults: the queue and the cache in the database."""

from contextlib import ExitStack

import pytest

from tests.lab import apps, proof, wait_for
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, DatabaseFleet
from tests.lab.databases import ENGINES


@pytest.fixture
def on(root, databases):
    with ExitStack() as fleets:

        def start(engine, **options):
            return fleets.enter_context(DatabaseFleet(root, databases.create(engine), **options))

        yield start


@pytest.mark.parametrize("engine", ENGINES)
def test_a_deploy_under_load_harms_no_job_and_a_rename_is_blocked(on, engine):
    fleet = on(engine, files=SQLITE_FOR_SEVERAL_WRITERS if engine == "sqlite" else {}, workers=1)
    proof.prove(fleet)
    assert fleet.records() == []

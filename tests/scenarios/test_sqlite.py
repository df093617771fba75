"""With Laravel's default `transaction_mode`, a write at the wrong moment fails a worker's job."""

import pytest

from deploykit.agent.client import Agent
from deploykit.agent.steps import STORE, ask_store
from deploykit.app.questions import about_pauses
from deploykit.local import LocalTransport
from tests.lab import apps, stores, wait_for
from tests.scenarios.test_parked_stores import jobs, park, parked

# Between reading a job and reserving or deleting it, the worker is at the mercy of any writer.
DAWDLING = """<?php DB::listen(function ($query) {
    str_starts_with($query->sql, 'select * from "jobs"') && DB::transactionLevel() && usleep(3000);
});"""


def files_for(journal):
    config = f"""<?php return ['connections' => ['sqlite' => [
        'driver' => 'sqlite', 'database' => env('DB_DATABASE'),
        'journal_mode' => '{journal}', 'synchronous' => 'off']]];"""
    return {"config/database.php": config, "routes/console.php": DAWDLING}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_no_write_of_ours_fails_the_job_of_a_busy_worker(database_fleet, php, journal):
    fleet = database_fleet("sqlite", hosts=1, workers=1, files=files_for(journal))
    held = fleet.start_held_job()  # or the test's own writes would do the harm
    pushed = fleet.push(5000)
    fleet.finish(held)

    with Agent.start(LocalTransport(), host="here", php=str(php), login=False) as agent:
        env = {"CACHE_STORE": "database", **fleet.app_database.env}
        agent.boot(STORE, str(fleet.dir / "migrator"), env)
        for _ in range(40):
            agent.send(ask_store(about_pauses.interrupt_schedule())).result()
            so_far = len(fleet.runs())
            wait_for(lambda so_far=so_far: len(fleet.runs()) > so_far)
    assert fleet.pending(), "the worker was not busy throughout"
    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert fleet.failed_jobs() == []
    fleet.assert_jobs_unharmed(pushed[: len(fleet.runs())])


def test_a_connection_that_only_reads_the_file_does_not_keep_us_from_writing(
    root, php, databases, tmp_path
):
    files = apps.booting_with(
        "$GLOBALS['reads'] = new PDO('sqlite:file:'.env('DB_DATABASE').'?mode=ro');"
    )
    with stores.store("sqlite", root, php, databases, tmp_path, files) as store:
        store.add(old := jobs(3))
        park(store, old)
        assert parked(store) == {"Old": 3}

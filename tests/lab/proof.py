"""The bar that every set-up has to clear."""

from tests.lab import apps
from tests.lab.support import wait_for


def prove(fleet, *args, **keys):
    """`args` and `keys` are those of `fleet.deploy`. Gives the result of the deploy that worked."""
    result = deploy_under_load(fleet, *args, **keys)
    rename_is_blocked(fleet, *args, **keys)
    return result


def deploy_under_load(fleet, *args, **keys):
    """Every job runs once, none during the migration, and none on old code after the switch."""
    fleet.commit(fleet.migration(900, 300))
    with fleet.producing(every=0.1, ms=30) as ids:
        wait_for(lambda: any(run.id in ids for run in fleet.stamps()), what="the first job")
        result = fleet.deploy(*args, **keys)
        assert result.exit_code == 0, result
        release = result.json["release"]
        wait_for(lambda: any(r.release == release for r in fleet.stamps()), what="a job on it")
    assert [run.id for run in fleet.runs("migrations")].count(900) == 1
    fleet.assert_jobs_unharmed()
    return result


def rename_is_blocked(fleet, *args, **keys):
    """It leaves the rename on main, and its backlog on the queue `later`, which nobody serves."""
    live = [fleet.current(host) for host in fleet.hosts]
    for number in list(fleet.push(3, queue="later")):
        fleet.queues.pushed.remove(number)
    fleet.commit(apps.job("Renamed"), delete=["app/Jobs/Stamp.php"])

    result = fleet.deploy(*args, **keys)

    assert result.exit_code == 3, result
    assert "App\\Jobs\\Stamp" in [finding["class"] for finding in result.json["findings"]]
    assert [fleet.current(host) for host in fleet.hosts] == live

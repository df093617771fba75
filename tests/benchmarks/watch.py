"""What a bad release costs before the watch stops it, and how often it stops a good one."""

import random

from tests.benchmarks.figures import Figure
from tests.lab import apps
from tests.lab.backlog import deploy_onto
from tests.lab.fleet import Fleet

MIXED = {"Mail": 70, "Bill": 20, "Sync": 7, "Export": 2, "Purge": 1}  # shares of the load


def bad_releases(root, runs):
    for workers in (2, 4, 16):
        options = {"hosts": 1, "workers": workers, "rtt_ms": 150, "files": apps.job("Bill")}
        with Fleet(root, **options) as fleet:
            costs = [_cost_of_a_bad_release(fleet, run) for run in range(runs)]
        must = {"must": 20, "relative": False} if workers == 4 else {}
        yield Figure(
            f"Jobs that a bad release fails, {workers} workers", costs, unit="jobs", **must
        )


def good_releases(root, deploys=100):
    """Each throws an exception of its own, so that no earlier failure excuses it."""
    pick = random.Random(1).choices
    stops, ran, failed = 0, 0, 0
    with (
        Fleet(root, hosts=2, workers=2, files=_flaky(0)) as fleet,
        fleet.producing(0.005, job=lambda: pick([*MIXED], [*MIXED.values()])[0], limit=7200),
    ):
        for number in range(1, deploys + 1):
            fleet.commit(_flaky(number))
            result = fleet.deploy()
            assert result.exit_code == 0 or "keeps failing" in result.stderr, result
            stops += result.exit_code != 0
            watched = result.json.get("watched") or {"ran": {}, "failed": {}}
            ran += sum(watched["ran"].values())
            failed += sum(watched["failed"].values())
    name = f"False stops in {deploys} deploys, which watched {ran:,} jobs run and {failed:,} fail"
    yield Figure(name, [stops], unit="stops", must=0, relative=False)


def _cost_of_a_bad_release(fleet, run):
    fleet.commit(apps.job("Bill", f"throw new \\DomainException('{run}');"))
    result, ids = deploy_onto(fleet, 500)
    assert result.exit_code == 4, result
    failed = {job.id for job in fleet.failed_jobs()}
    fleet.wait_for_jobs(set(ids) - failed)
    fleet.forget_failed_jobs()
    fleet.settle()
    return len(failed)


def _flaky(release):
    fault = f"<?php namespace App; class Fault{release} extends \\RuntimeException {{}}"
    now_and_then = f"if (random_int(1, 50) === 1) throw new \\App\\Fault{release};"
    jobs = {path: it for name in MIXED for path, it in apps.job(name, now_and_then).items()}
    return jobs | {f"app/Fault{release}.php": fault}

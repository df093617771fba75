"""Runs the benchmarks, and prints each figure as it comes."""

from functools import partial

from tests.benchmarks import audit, contents, retry, stall, watch, whole, wide
from tests.benchmarks.figures import Figure


def run(root, only, runs, deployer):
    """Gives the figures that miss their must."""
    benchmarks = {
        "stall": lambda: stall.stalls(root, runs),
        "slow-job": lambda: stall.beside_a_slow_job(root, runs),
        "slow-job-table": lambda: stall.beside_a_slow_job_in_a_table(root, runs),
        "rewrite": lambda: stall.beside_a_rewrite(root, runs),
        "trips": lambda: whole.round_trips(root, runs, deployer),
        "deploy": lambda: whole.whole_deploy(root, runs, deployer),
        "build": lambda: whole.whole_deploy(root, runs, deployer, real_build=True),
        "audit": lambda: _audit(runs),
        "retry": lambda: retry.retries(root, runs),
    }
    on_request = {
        "contents": lambda: _contents(runs),
        "retry-database": lambda: retry.retries(root, runs, "database"),
        "wide": lambda: wide.run(root) or (),
        "bad-releases": lambda: watch.bad_releases(root, runs),
        "good-releases": lambda: watch.good_releases(root),
    }
    names, benchmarks = only or [*benchmarks], benchmarks | on_request
    assert benchmarks.keys() >= set(names), f"--only takes one of: {', '.join(benchmarks)}."
    if not deployer:
        print("Without --deployer PATH, nothing is compared with Deployer.\n")
    missed = []
    for name in names:
        for figure in benchmarks[name]():
            print(figure, end="\n\n", flush=True)
            missed += [figure] if figure.misses_must else []
    return missed


def _audit(runs):
    found, name = audit.measure(runs), "allPendingJobs()"
    yield Figure(
        "Audit of 500,000 jobs", found["deploykit"], name, found["laravel"], must=1 / 4, goal=1 / 10
    )
    limits = {"unit": "MB", "must": 200, "relative": False}
    yield Figure("Its memory", found["deploykit MB"], name, found["laravel MB"], **limits)


def _contents(runs):
    for name in contents.CONTENTS:
        found = audit.measure(runs, 100_000, partial(contents.waiting, name))
        name = f"Audit of 100,000 jobs: {name.lower()}"
        yield Figure(name, found["deploykit"], "allPendingJobs()", found["laravel"])

"""Runs the benchmarks, and prints each figure as it comes."""

from tests.benchmarks import audit, retry, stall, watch, whole, wide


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
        "audit-ssh": lambda: audit.over_ssh(root, runs),
        "contents": lambda: audit.by_content(runs),
        "audit": lambda: audit.uniform(runs),
        "retry": lambda: retry.retries(root, runs),
    }
    on_request = {
        "growth": lambda: audit.growth(runs),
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

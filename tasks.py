"""deploykit's commands, and those of this checkout. `invoke --list` shows them."""

import os
import sys
from pathlib import Path

from invoke import Collection, Exit, task

from deploykit.cli import tasks as commands

CHECKS = (
    "ruff check .",
    "ruff format --check .",
    "mypy deploykit",
    "lint-imports",
    "phpcs",
    "shellcheck bin/* .ci/run",
    "pytest -q tests/lint",
)


@task
def check(context):
    """Lint the Python, the PHP and the shell scripts, and check types and imports."""
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with context.cd(Path(__file__).parent):
        ran = [context.run(c, env=env, echo=True, warn=True, in_stream=False) for c in CHECKS]
    if not all(ran):
        raise Exit(code=1)


@task
def demo(context):
    """Start two hosts here, deploy under load, see a rename and a bug stopped, and clean up."""
    from tests.lab.demo import show

    in_the_lab(context, show)


@task(
    help={
        "deploys": "How many. Default: 100.",
        "seed": "Picks the faults. Default: 1.",
        "store": "Of the queue and the cache: redis or database. Default: redis.",
    }
)
def chaos(context, deploys=100, seed=1, store="redis"):
    """Deploy under load again and again, each time with a random fault at a random moment."""
    from tests.lab.chaos import run
    from tests.lab.ground import STORES

    if store not in STORES:
        raise Exit(f"--store is one of: {', '.join(STORES)}.")
    in_the_lab(context, lambda root: run(root, deploys, seed, store))


@task(
    iterable=["only"],
    help={
        "deployer": "The path of Deployer's `dep`, outside /usr, to compare with.",
        "only": "One of stall, slow-job, trips, deploy, build, audit, retry, contents, wide, "
        "retry-database, bad-releases, good-releases. Repeatable.",
        "runs": "Of each method. Default: 5.",
    },
)
def bench(context, only, deployer="", runs=5):
    """Time deploykit beside the usual ways to deploy. Fails if a figure misses its must."""
    from tests.benchmarks.run import run

    def work(root):
        missed = run(root, only, runs, deployer and Path(deployer).absolute())
        assert not missed, f"Too slow: {'; '.join(figure.name for figure in missed)}."

    in_the_lab(context, work)


def in_the_lab(context, work):
    from tests.lab.root import LabUnavailable, ensure_root

    if context.config.run.dry:
        return
    try:
        work(ensure_root())
    except (LabUnavailable, AssertionError) as problem:
        raise Exit(str(problem)) from None


namespace = Collection(*commands.namespace.tasks.values(), bench, chaos, check, demo)

"""What `invoke chaos` runs: many deploys on one fleet, each struck by a random fault."""

import random
import statistics
from collections import Counter

from tests.lab.faults import kill_deployer, pick, silence_every_link
from tests.lab.ground import LEASE, Grounds
from tests.lab.trial import trial

_ALWAYS_SHOWN = (
    "jobs lost", "jobs ran twice", "jobs failed", "left paused", "holds not told", "did not settle",
)  # fmt: skip


def run(root, deploys, seed, store):
    results = []
    with Grounds(root) as grounds:
        for number in range(1, deploys + 1):
            chance = random.Random(f"{seed} {store} {number}")
            cell = pick(chance)
            verdict = trial(grounds, store, cell, chance)
            results.append((cell, verdict))
            print(f"{number:>4} {cell!s:<38} {_line(verdict)}", flush=True)
            if verdict.broken:
                print(verdict.explain(), flush=True)
    print("", *_summary(results, seed), sep="\n")
    failures = sum(bool(verdict.broken) for _, verdict in results)
    assert not failures, f"A promise was broken in {failures} of {deploys} deploys."


def _line(verdict):
    where = "new" if verdict.switched else "old"
    notes = ", held" * verdict.held + ", a worker out of sight" * verdict.out_of_sight
    kept = "BROKEN" if verdict.broken else "ok"
    return f"exit {verdict.exit_code!s:>2}, {where} release, {verdict.jobs:>3} jobs{notes}: {kept}"


def _summary(results, seed):
    verdicts = [verdict for _, verdict in results]
    broken = Counter(dict.fromkeys(_ALWAYS_SHOWN, 0))
    broken.update(what for verdict in verdicts for what, _ in verdict.broken)
    yield f"{len(results)} deploys, seed {seed}; {sum(v.switched for v in verdicts)} switched"
    yield f"faults: {_counts(cell.fault.__name__ for cell, _ in results)}"
    yield f"exit codes: {_counts(str(verdict.exit_code) for verdict in verdicts)}"
    yield f"with a worker out of sight: {sum(verdict.out_of_sight for verdict in verdicts)}"
    yield f"safety holds left: {sum(verdict.held for verdict in verdicts)}"
    yield f"jobs: {sum(verdict.jobs for verdict in verdicts)}"
    yield from (f"{what}: {count}" for what, count in broken.items())
    yield f"jobs interrupted on the struck host or store: {sum(v.in_flight for v in verdicts)}"
    alone = [
        verdict.seconds_to_flow
        for cell, verdict in results
        if cell.fault in (kill_deployer, silence_every_link) and verdict.seconds_to_flow
    ]
    if alone:
        yield (
            f"seconds for the hosts to finish without the deployer (lease {LEASE}): "
            f"median {statistics.median(alone):.1f}, longest {max(alone):.1f}"
        )


def _counts(values):
    return ", ".join(f"{value} x{count}" for value, count in sorted(Counter(values).items()))

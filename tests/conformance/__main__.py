"""Holds recorded verdicts to a real worker, and the audit to those verdicts.

Exits 0 if all agree, 1 if not, and 2 if a case could not be read.
"""

import argparse
import sys
from collections import Counter

from tests.conformance import auditor, worker
from tests.conformance.case import BrokenCase, load_cases
from tests.lab.root import ensure_root, php_shim
from tests.lab.valkey import Valkey


def judge(options, php, valkey):
    """Re-judge cases with a real worker."""
    counts = Counter()
    for case in load_cases(options.names):
        try:
            outcome = worker.judge(case, php, valkey)
        except BrokenCase as error:
            status, detail = "broken", error
        else:
            status = "ok" if outcome.verdict == case.recorded.verdict else "mismatch"
            detail = ": ".join(filter(None, outcome))
        counts[status] += 1
        print(f"{status:8} {case.name} {detail}")
    return _sum_up(counts)


def audit(options, php, valkey):
    """Audit cases, and print where the audit disagrees with the recorded verdict."""
    counts = Counter()
    for case in load_cases(options.names):
        try:
            answer = auditor.audit(case, php, valkey)
        except (BrokenCase, auditor.AuditFailed) as error:
            status, detail = "broken", f"{case.name}: {error}"
        else:
            status = auditor.disagreement(case, case.recorded, answer) or "ok"
            detail = auditor.describe(case, case.recorded, answer)
        counts[status] += 1
        if status != "ok" or options.verbose:
            print(status.upper(), detail)
    return _sum_up(counts)


def _sum_up(counts):
    print(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    return set(counts) == {"ok"}


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(run):
        added = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        return added

    names = {"nargs": "*", "default": ["*"], "help": "case names; wildcards work"}
    command(judge).add_argument("names", **names)
    auditing = command(audit)
    auditing.add_argument("names", **names)
    auditing.add_argument("-v", "--verbose", action="store_true", help="print agreements too")
    return parser


def main():
    options = _parser().parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    root = ensure_root()
    try:
        with Valkey(root) as valkey:
            return 0 if options.run(options, php_shim(root), valkey) else 1
    except (BrokenCase, auditor.AuditFailed) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())

"""Holds recorded verdicts to a real worker, and the audit to those verdicts.

Exits 0 if all agree, 1 if not, and 2 if a case could not be read.
"""

import argparse
import re
import sys
from collections import Counter

from tests.conformance import auditor, crowd, mender, worker
from tests.conformance.case import BrokenCase, format_case, load_cases
from tests.conformance.generator import generate
from tests.lab.root import ensure_root, php_shim
from tests.lab.valkey import Valkey

CROWD = 200  # generated cases in one pair of apps
MENDED = 40  # the same, for `fix`, which compares each lost class with every new one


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


def compare(options, php, valkey):
    """Run generated cases past both a real worker and the audit, and print the counts."""
    counts = Counter()
    for start in range(0, options.count, CROWD):
        numbers = range(start, min(start + CROWD, options.count))
        cases = [generate(options.seed, number) for number in numbers]
        for result in crowd.compare(cases, php, valkey, crowd.CACHE):
            counts[result.status] += 1
            if result.status in ("harmful passed", "fine blocked"):
                print(result.status.upper(), auditor.describe(*result))
    passed, blocked = counts["harmful passed"], counts["fine blocked"]
    harmful, fine = passed + counts["harmful blocked"], blocked + counts["fine passed"]
    print(f"seed {options.seed}: {harmful + fine} judged, {counts['no verdict']} without a verdict")
    print(f"harmful passed: {passed} of {harmful} (none may)")
    print(f"fine blocked:   {blocked} of {fine} (1% may)")
    return not passed and blocked * 100 <= fine


def fix(options, php, valkey):
    """Run `deploykit fix` on harmful cases, and hold each change it offers to a real worker."""
    if options.seed is None:
        cases = [case for case in load_cases(options.names) if case.recorded.harmful]
        results = (mender.mend(case, php, valkey, *options.flags) for case in cases)
    else:
        numbers = range(options.count)
        crowds = (numbers[start : start + MENDED] for start in numbers[::MENDED])
        cases = ([generate(options.seed, number) for number in some] for some in crowds)
        results = (
            it for some in cases for it in mender.mend_crowd(some, php, valkey, *options.flags)
        )
    counts = Counter()
    for result in results:
        counts[result.status] += 1
        print(f"{result.status:12} {result.case.name}: {result.case.title}")
        if options.verbose or result.status == mender.WRONG:
            print(result.detail)
    print(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    return not counts[mender.WRONG]


def show(options, php, valkey):
    """Print one generated case as a case file, then judge and audit it on its own."""
    case = generate(*options.name)
    outcome = worker.judge(case, php, valkey)
    print(format_case(case._replace(recorded=outcome)))
    answer = auditor.audit(case, php, valkey)
    print(auditor.describe(case, outcome, answer), file=sys.stderr)
    return not auditor.disagreement(case, outcome, answer)


def _generated_name(text):
    if not (found := re.fullmatch(r"S(\d+)N(\d+)", text)):
        raise argparse.ArgumentTypeError("a generated case has a name like S1N25")
    return int(found[1]), int(found[2])


def _natural(text):
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number")
    return int(text)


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
    comparing = command(compare)
    comparing.add_argument("--seed", type=_natural, default=1)
    comparing.add_argument("--count", type=_natural, default=1200)
    fixing = command(fix)
    fixing.add_argument("names", **names)
    fixing.add_argument("-v", "--verbose", action="store_true", help="print diffs and reasons")
    fixing.add_argument("--seed", type=_natural, help="generated cases instead")
    fixing.add_argument("--count", type=_natural, default=400)
    renames = {"dest": "flags", "action": "append_const", "const": "--use-renames", "default": []}
    fixing.add_argument("--use-renames", help="prefer [renames] lines to shims", **renames)
    command(show).add_argument("name", type=_generated_name, help="as `compare` prints it")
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

"""Moving every class as well, with [renames], must neither hide a harm nor make one up.

`--all-faults` tries every case.
"""

import os
import re

import pytest

from deploykit.workflows.auditing.local import audit_checkouts
from tests.conformance.apps import queued
from tests.conformance.case import load_cases

SAMPLE = [
    "default-changed",
    "property-renamed-coalesced",
    "added-coalesced",
    "mapped-handler-unmapped",
]
FOUND_BY_FOLDER = {"Console", "Providers"}


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = load_cases(["*"] if metafunc.config.getoption("--all-faults") else SAMPLE)
        decidable = [case for case in cases if case.decidable or case.recorded.harmful]
        metafunc.parametrize("case", decidable, ids=lambda case: case.name)


@pytest.fixture
def blocking(php, shared_valkey, monkeypatch):
    monkeypatch.setenv("PATH", f"{php.parent}{os.pathsep}{os.environ['PATH']}")

    def audit(case, renames):
        with queued(case, php, shared_valkey) as apps:
            report = audit_checkouts(apps.before, apps.after, renames=renames, emit=lambda _: None)
        assert report.jobs
        return [finding for finding in report.findings if finding.blocks()]

    return audit


def moved(case):
    """The case with each of the app's namespaces under App\\Moved, and the lines that say so."""
    folders = {found[1] for path in case.after if (found := re.match(r"app/(\w+)/", path))}
    folders = sorted(folders - FOUND_BY_FOLDER)
    names = re.compile(rf"\b(App(\\+)|app(/))(?=(?:{'|'.join([*folders, '(?!)'])})\b)")

    def move(text):
        return names.sub(lambda it: f"{it[1]}Moved{it[2] or it[3]}", text)

    after = {move(path): move(text) for path, text in case.after.items()}
    return case._replace(after=after), {f"App\\{it}\\": f"App\\Moved\\{it}\\" for it in folders}


def test_a_move_leaves_the_verdict_on_another_change_as_it_was(case, blocking):
    found = blocking(*moved(case))

    assert bool(found) == case.recorded.harmful, [it.problem for it in found]


JOB = """<?php
namespace App\\Jobs;
class %s implements \\Illuminate\\Contracts\\Queue\\ShouldQueue
{
    use \\Illuminate\\Foundation\\Queue\\Queueable;
    %s
    public function handle(): void { emit(show($this->%s)); }
}
"""
BEFORE = {"app/Jobs/A.php": JOB % ("A", "public function __construct(public int $old) {}", "old")}
LINES = {r"App\Jobs\A": r"App\Jobs\B", r"App\Jobs\A::$old": "$new"}


@pytest.mark.parametrize(
    ("members", "reads", "harmful"),
    [
        ("public function __construct(private int $new) {}", "new", False),
        ("public function __construct(public array $new) {}", "new", True),
        ("public function __construct(public int $new, public int $more) {}", "more", True),
        ("public function __construct(public int $other) {}", "other", True),
    ],
)
def test_a_renamed_job_is_judged_as_it_will_be(blocking, members, reads, harmful):
    [case] = load_cases(["class-renamed"])
    after = {"app/Jobs/B.php": JOB % ("B", members, reads)}
    case = case._replace(before=BEFORE, after=after, dispatch="<?php App\\Jobs\\A::dispatch(7);")

    assert bool(blocking(case, LINES)) == harmful


@pytest.mark.parametrize("whose", ["$job", "(new App\\Jobs\\A(8))"])
def test_a_queued_closure_that_reads_a_property_by_its_old_name_blocks(blocking, whose):
    [case] = load_cases(["class-renamed"])
    after = {"app/Jobs/B.php": JOB % ("B", "function __construct(public int $new) {}", "new")}
    dispatch = f"<?php $job = new App\\Jobs\\A(7); dispatch(fn () => emit({whose}->old));"

    [finding] = blocking(case._replace(before=BEFORE, after=after, dispatch=dispatch), LINES)

    assert (finding.rule, finding.property) == ("missing-member", "old")

import pytest

from tests.conformance import auditor, worker
from tests.conformance.case import format_case, load_cases, parse_case

CASES = load_cases()


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@each([case for case in CASES if case.recorded.harmful])
def test_a_harmful_change_is_blocked_and_its_culprit_named(case, php, shared_valkey):
    answer = auditor.audit(case, php, shared_valkey)

    named = any(auditor.names(finding, case.culprit) for finding in answer.blocking)
    assert named, auditor.describe(case, case.recorded, answer)


@each([case for case in CASES if not case.recorded.harmful and case.decidable])
def test_a_harmless_change_passes(case, php, shared_valkey):
    answer = auditor.audit(case, php, shared_valkey)

    assert not answer.blocking, auditor.describe(case, case.recorded, answer)


@each(load_cases(["added-coalesced", "class-trait-deleted", "default-changed", "class-renamed"]))
def test_a_real_worker_confirms_each_kind_of_verdict(case, php, shared_valkey):
    assert worker.judge(case, php, shared_valkey).verdict == case.recorded.verdict


@each(load_cases(["typed-warning*", "tuning-default*"]))
def test_a_change_that_no_job_could_mind_gets_no_warning(case, php, shared_valkey):
    assert auditor.audit(case, php, shared_valkey).findings == []


@each(load_cases(["property-renamed"]))
def test_a_renamed_property_is_explained_as_one(case, php, shared_valkey):
    [finding] = auditor.audit(case, php, shared_valkey).blocking

    assert "renamed" in finding["problem"] and "default" not in finding["problem"]


def test_a_printed_case_reads_back_the_same():
    assert [parse_case(case.name, format_case(case)) for case in CASES] == CASES

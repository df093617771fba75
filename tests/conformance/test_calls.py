"""Jobs that carry a call: their repair, and what is said while none of them waits."""

import pytest

from tests.conformance import auditor, mender
from tests.conformance.case import load_cases


def each(*names):
    return pytest.mark.parametrize("case", load_cases(names), ids=lambda case: case.name)


@each("action-class-renamed", "action-model-renamed", "text-names-pipeline-step")
@pytest.mark.parametrize("flags", [(), ("--use-renames",)], ids=["shim", "renames"])
def test_fix_reaches_a_name_that_a_job_stores(case, flags, php, shared_valkey):
    result = mender.mend(case, php, shared_valkey, *flags)

    assert result.status == mender.REPAIRED, result.detail


@each("action-class-renamed", "action-type-changed", "action-middle-parameter-dropped")
def test_an_action_that_could_be_queued_is_a_warning(case, php, shared_valkey):
    other = {"app/Jobs/Other.php": OTHER}
    dispatch = "<?php App\\Jobs\\Other::dispatch();"
    case = case._replace(before=case.before | other, after=case.after | other, dispatch=dispatch)

    answer = auditor.audit(case, php, shared_valkey)

    assert not answer.blocking
    assert any(it["possible"] and auditor.names(it, case.culprit) for it in answer.findings)


OTHER = """<?php
namespace App\\Jobs;
class Other implements \\Illuminate\\Contracts\\Queue\\ShouldQueue
{
    use \\Illuminate\\Foundation\\Queue\\Queueable;
    public function handle(): void { \\App\\Actions\\Ship::dispatch(7, 'gift', 'post'); }
}
"""

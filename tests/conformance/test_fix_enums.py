"""A backing value that has changed leads to its case again, or gets no offer at all."""

import pytest

from tests.conformance import mender
from tests.conformance.test_fix import case, job, php_file

OLD = "case Open = 'open'; case Paid = 'paid';"
NEW = "case Open = 'open'; case Paid = 'settled';"
NAME = "Status::from($this->status)->name"


def app(cases, says, backing):
    method = f"private function text() {{ return {says}; }}"
    sending = job("Send", f"public {backing} $status", "{$this->text()}", method)
    return sending | php_file("Jobs/Status", f"enum %: {backing}", cases)


def changing(was, now, says, backing="string"):
    dispatch = r"foreach (Jobs\Status::cases() as $it) Jobs\Send::dispatch($it->value);"
    return case(app(was, says, backing), app(now, says, backing), dispatch)


@pytest.mark.parametrize(
    "one",
    [
        changing(OLD, NEW, f"{NAME}.Status::tryFrom($this->status)?->name"),
        changing("case Open = 0; case Paid = 1;", "case Open = 10; case Paid = 20;", NAME, "int"),
    ],
    ids=["text", "numbers"],
)
def test_a_worker_gives_the_old_output(one, php, shared_valkey):
    result = mender.mend(one, php, shared_valkey)

    assert result.status == mender.REPAIRED, result.detail


@pytest.mark.parametrize(
    ("now", "says", "reason"),
    [
        ("case Open = 'new'; case Paid = 'open';", NAME, "Another case has taken the value"),
        ("case Paid = 'settled';", NAME, "Status::Open is gone"),
        (NEW, f"{NAME}.$this->status", "may use $status otherwise"),
        (NEW, "Status::from($this->status)->value", "may read ->value"),
        (NEW, "json_encode(Status::from($this->status))", "hands the case on"),
    ],
)
def test_nothing_is_offered_where_a_job_could_tell(now, says, reason, php, shared_valkey):
    result = mender.mend(changing(OLD, now, says), php, shared_valkey)

    assert result.status == mender.LEFT
    assert reason in result.detail

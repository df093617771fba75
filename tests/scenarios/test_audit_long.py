"""Thousands of jobs that Laravel queued, of which most are never parsed."""

import json
import os

import pytest

from deploykit.audit.matching import sorter
from deploykit.workflows.auditing.local import audit_checkouts
from tests.benchmarks import audit_jobs, contents
from tests.lab.jobs import QUEUE_PREFIX

KEY = QUEUE_PREFIX + "default"


@pytest.fixture(autouse=True)
def php_on_the_path(php, monkeypatch):
    monkeypatch.setenv("PATH", f"{php.parent}{os.pathsep}{os.environ['PATH']}")


def test_one_altered_closure_among_many_is_found(php, valkey):
    db = valkey.client()
    with contents.waiting(["Closures"], php, valkey, 300) as apps:
        db.lset(KEY, 250, db.lindex(KEY, 250).replace(b'\\"0000', b'\\"1000'))

        report = audit_checkouts(apps.before, apps.after, emit=lambda _: None)

    assert [(it.rule, it.count) for it in report.findings] == [("closure-signature", 1)]


def test_a_long_queue_gets_the_report_of_the_full_parse(php, valkey, monkeypatch):
    db = valkey.client()
    monkeypatch.setattr(audit_jobs, "DISPATCHED", 1000)
    with audit_jobs.waiting(php, valkey, 12_000, classes=8) as apps:
        for file in (apps.after / "app").rglob("*.php"):
            text = file.read_text().replace("case Lost;", "")
            file.write_text(text.replace("?string $note", "?int $note"))
        odd = json.loads(db.lindex(KEY, 11_000))
        odd["data"]["command"] = odd["data"]["command"].replace("{s:", "{s:1", 1)
        db.lset(KEY, 11_000, json.dumps(odd))

        fast = audit_checkouts(apps.before, apps.after, emit=lambda _: None)
        monkeypatch.setattr(sorter, "LEARN_AFTER", 10**9)
        assert fast == audit_checkouts(apps.before, apps.after, emit=lambda _: None)

    counts = {finding.rule: finding.count for finding in fast.findings}
    assert fast.jobs == 12_000
    assert counts["malformed-payload"] == 1
    assert counts["changed-type"] > 100 and counts["removed-enum-case"] > 100

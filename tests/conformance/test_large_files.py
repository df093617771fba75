"""An app's files may be far larger than those of the cases."""

from deploykit.audit.analysis import renamed_keys
from deploykit.audit.analysis.origins import CodeSite, Demand, Origin
from deploykit.audit.payloads.problems import Place
from deploykit.php.source import parse_closure
from tests.conformance import auditor
from tests.conformance.case import load_cases


def test_a_long_file_is_not_taken_to_hold_whatever_is_looked_for(php, shared_valkey):
    [case] = load_cases(["unread-by-queue-hook"])
    long = {"app/words.php": f"<?php return '{'under the sun ' * 200_000}';"}
    in_context = "<?php context(['unread' => new App\\Jobs\\SendInvoice(1)]); ?>"
    case = case._replace(
        before=case.before | long, after=case.after | long, dispatch=in_context + case.dispatch
    )

    assert auditor.audit(case, php, shared_valkey).findings == []


def test_code_is_walked_once_for_each_key_and_not_for_each_pair(monkeypatch):
    def reading(prefix):
        keys = [f"{prefix}{n}" for n in range(10)]
        body = "".join(f"{prefix}($this->data['{key}'] ?? 0);" for key in keys)
        site = CodeSite(Place(), parse_closure(f"function () {{ {body} }}".encode()))
        return {Demand(Origin("Job", "data"), "key", (key,), firm=False): site for key in keys}

    walked, new = [], reading("new_")
    monkeypatch.setattr(renamed_keys, "_uses", lambda _, key, __: walked.append(key) or ())
    renames = renamed_keys.RenamedKeys(new, reading("old_"), hidden=set())

    assert not any(map(renames.used_alike, new))
    assert len(walked) == 20

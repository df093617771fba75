"""A renamed key of an array gets a fallback at each read, or no offer at all."""

import pytest

from tests.conformance import mender
from tests.conformance.case import load_cases
from tests.conformance.test_fix import case, job

DISPATCH = r"Jobs\Send::dispatch(['to' => 'ada', 'cc' => null, 'tags' => ['b', 'a']]);"


def sending(lines):
    method = "private function text()\n{\n$data = $this->data;\n" + "\n".join(lines) + "\n}"
    return job("Send", "public array $data", "{$this->text()}", method)


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["$cc = $data['cc'];", "return $data['to'].$data[\"tags\"][0].$cc;"], mender.REPAIRED),
        (["$all = isset($data['tags']);", "return $data['to'].$all;"], mender.LEFT),
        (["$all = Arr::get($data, 'tags.0');", "return $data['tags'][1].$all;"], mender.LEFT),
        (["sort($data['tags']);", "return $data['tags'][0];"], mender.LEFT),
        (["settype($data['to'], 'array');", "return count($data['to']);"], mender.LEFT),
        (["$data['to'] .= '!';", "return $data['to'];"], mender.LEFT),
        (["return \"To {$data['to']}\";"], mender.LEFT),
    ],
    ids=["plain reads", "isset", "path", "reference", "settype", "write", "string"],
)
def test_renamed_keys(lines, status, php, shared_valkey):
    lines = [line.replace("Arr::", "\\Illuminate\\Support\\Arr::") for line in lines]
    renamed = lines
    for old, new in {"'to'": "'email'", "'cc'": "'copy'", "tags": "labels"}.items():
        renamed = [line.replace(old, new) for line in renamed]

    result = mender.mend(case(sending(lines), sending(renamed), DISPATCH), php, shared_valkey)

    assert result.status == status, result.detail


def test_a_key_that_is_put_to_another_use_is_not_taken_for_the_old_one(php, shared_valkey):
    before = sending(["$to = $data['to'];", "return 'Sent';"])
    after = sending(["$limit = $data['limit'];", "return $limit ? 'Some' : 'Sent';"])

    assert mender.mend(case(before, after, DISPATCH), php, shared_valkey).status == mender.LEFT


@pytest.mark.parametrize(
    "name",
    [
        "array-key-renamed-in-view",
        "array-key-renamed-with-variable",
        "closure-named-argument-renamed",
    ],
)
def test_a_worker_gives_the_old_output(name, php, shared_valkey):
    result = mender.mend(load_cases([name])[0], php, shared_valkey)

    assert result.status == mender.REPAIRED, result.detail

"""A renamed key of an array gets a fallback at each read, or no offer at all."""

import json
import shutil

import pytest

from tests.conformance import auditor, mender, worker
from tests.conformance.apps import DATABASE, queued, run_script, write
from tests.conformance.case import load_cases
from tests.conformance.test_fix import case, job, php_file

DISPATCH = r"Jobs\Send::dispatch(['to' => 'ada', 'cc' => null, 'tags' => ['b', 'a']]);"


def sending(lines):
    method = "private function text()\n{\n$data = $this->data;\n" + "\n".join(lines) + "\n}"
    return job("Send", "public array $data", "{$this->text()}", method)


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["$cc = $data['cc'];", "return $data['to'].$data[\"tags\"][0].$cc;"], mender.REPAIRED),
        (["$all = isset($data['tags']);", "return $data['to'].$all;"], mender.LEFT),
        (["$all = Arr::get($data, 'tags.0');", "return $data['tags'][1].$all;"], mender.REPAIRED),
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


def reading(name, code):
    return job(name, "public array $data", "{$this->text()}", f"function text() {{\n{code}\n}}")


def spreading(name, parameters, code):
    call = f"return \\App\\Support\\{name}::send(...$this->data);"
    callee = f"static function send({parameters}) {{ {code} }}"
    return reading(name, call) | php_file(f"Support/{name}", "class %", callee)


def dispatching(arrays):
    return "".join(
        rf"foreach ([{each}] as $it) Jobs\{name}::dispatch($it);" for name, each in arrays.items()
    )


def test_shims_serve_old_jobs_leave_new_ones_alone_and_go_with_the_last_old_key(php, shared_valkey):
    def audit(live, candidate, rule):
        where = ("--live", live, "--candidate", candidate, "--json")
        report = json.loads(apps.run(auditor.DEPLOYKIT, "audit", *where, cwd=apps.folder).stdout)
        return {it["class"] for it in report["findings"] if it["rule"] == rule}

    before = (
        reading("Path", "return data_get($this->data, 'user.name', 'nobody');")
        | reading("Moved", "$to = $this->data['to'] ?? null;\nemit('To '.$to);")
        | spreading("Spread", "$id, $lang = 'en'", "return $id.$lang;")
    )
    after = (
        reading("Path", "return data_get($this->data, 'user.login', 'nobody');")
        | reading("Moved", "$it = $this->data['email'] ?? '';\n$line = \"To $it\";\nemit($line);")
        | spreading("Spread", "$id, $locale = 'en'", "return $id.$locale;")
    )
    old = {
        "Path": "['user' => ['name' => 'ada']], ['user' => ['name' => null]], []",
        "Moved": "['to' => 'ada'], []",
        "Spread": "['lang' => 'fr', 'id' => 1], [2, 'de']",
    }
    new = {
        "Path": "['user' => ['login' => 'bo']], []",
        "Moved": "['email' => null, 'to' => 'ada']",
        "Spread": "['id' => 3, 'locale' => 'it']",
    }
    path, moved, spread = (f"App\\Jobs\\{name}" for name in old)
    with queued(case(before, after, dispatching(old)), php, shared_valkey) as apps:
        bare = shutil.copytree(apps.after, apps.folder / "bare")
        assert mender.run_fix(apps, "--write")["verdict"] == "safe"
        deployed = shutil.copytree(apps.after, apps.folder / "deployed")
        assert audit(deployed, bare, "changed-contents") == {path, moved, spread}
        assert mender.outcome_after_repair(apps).verdict == "fine"

        write(apps.folder / "dispatch.php", f"<?php namespace App; {dispatching(new)}")
        write(apps.after / DATABASE, "")
        run_script(apps, apps.after, "queue.php")
        assert audit(deployed, apps.after, "unneeded-shim") == {path, spread}
        (apps.after / "storage/emitted.log").unlink()
        assert worker.work(apps, apps.after) == (["bo", "nobody", "To ", "", "3it"], None)


def test_nothing_is_offered_where_more_than_a_name_has_changed(php, shared_valkey):
    before = (
        reading("Unit", "emit($this->data['sum'] ?? 0);")
        | reading("Unused", "$to = $this->data['to'];\nreturn 'Sent';")
        | reading("Words", "emit('Dear '.($this->data['name'] ?? ''));")
        | reading("Below", "$it = $this->data['user'];\nreturn $it['id'];")
        | reading("Needed", "emit($this->data['to'] ?? 'nobody');")
        | reading("Path", "emit(data_get($this->data, 'user.name'));")
        | spreading("Other", "$count", "return $count;")
        | spreading("Beside", "$lang, $row", "emit($lang); return $row['id'];")
    )
    after = (
        reading("Unit", "$it = $this->data['cents'] ?? 0;\nemit(intdiv($it, 100));")
        | reading("Unused", "$limit = $this->data['limit'];\nreturn $limit ? 'Some' : 'Sent';")
        | reading("Words", "$it = $this->data['code'] ?? '';\nemit('Code '.$it);")
        | reading("Below", "$it = $this->data['buyer'];\nreturn $it['id'].$it['vat'];")
        | reading("Needed", "emit($this->data['email']);")
        | reading("Path", "emit(data_get($this->data, 'buyer.login'));")
        | spreading("Other", "$limit", "return min($limit, 1);")
        | spreading("Beside", "$locale, $row", "emit($locale); return $row['key'];")
    )
    arrays = {
        "Unit": "['sum' => 5]",
        "Unused": "['to' => 'ada']",
        "Words": "['name' => 'ada']",
        "Below": "['user' => ['id' => 1]]",
        "Needed": "['to' => 'ada'], []",
        "Path": "['user' => ['name' => 'ada']]",
        "Other": "['count' => 2]",
        "Beside": "['lang' => 'fr', 'row' => ['id' => 1]]",
    }
    with queued(case(before, after, dispatching(arrays)), php, shared_valkey) as apps:
        answer = mender.run_fix(apps)

    assert not answer["diff"]
    assert {it["class"] for it in answer["findings"]} == {f"App\\Jobs\\{it}" for it in arrays}

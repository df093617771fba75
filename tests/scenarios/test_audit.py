"""What the audit promises beyond its verdicts, which tests/conformance checks."""

import contextlib
import json
import sqlite3
import zlib
from dataclasses import dataclass, field

import pytest

from deploykit.agent.client import Agent
from deploykit.app.client import App
from deploykit.backlog.audit import Audit
from deploykit.local import LocalTransport
from deploykit.queues.stores import open_readers
from tests.conformance import store
from tests.conformance.apps import DATABASE, queued, read, run_script, write
from tests.conformance.auditor import DEPLOYKIT
from tests.conformance.case import Case

SECRET = "hunter2-planted"
HANDLER = "Illuminate\\Queue\\CallQueuedHandler@call"


def job(name, takes="public $id = 1", does="emit('ran');", more="", also=""):
    return {
        f"app/Jobs/{name}.php": f"""<?php
namespace App\\Jobs;

class {name} implements \\Illuminate\\Contracts\\Queue\\ShouldQueue{also}
{{
    use \\Illuminate\\Foundation\\Queue\\Queueable, \\Illuminate\\Bus\\Batchable;
    public function __construct({takes}) {{}}
    public function handle() {{ {does} }}
    {more}
}}
"""
    }


@pytest.fixture
def checkouts(php, valkey):
    """Two checkouts, once `dispatch` has run in the live one."""
    with contextlib.ExitStack() as stack:

        def make(before, after, dispatch=""):
            case = Case("", "", before, after, f"<?php namespace App\\Jobs; {dispatch}")
            return stack.enter_context(queued(case, php, valkey))

        yield make


def audit(apps, *options):
    folders = ("--live", apps.before, "--candidate", apps.after)
    done = apps.run(DEPLOYKIT, "audit", *folders, *options, cwd=apps.folder)
    assert "Traceback" not in done.stderr
    return done


def report(apps, *options):
    done = audit(apps, "--json", *options)
    return done.returncode, json.loads(done.stdout)


def summary(findings):
    return {(f["rule"], f["severity"], f["class"], f["count"]) for f in findings}


def waiting_list(valkey):
    [key] = valkey.client(0).keys("*queues:default")
    return key


@dataclass
class Opened:
    audit: Audit = None
    questions: list = field(default_factory=list)


@contextlib.contextmanager
def opened(apps):
    """An audit that can be run again, as a deploy holds it."""
    found, transport = Opened(), LocalTransport()

    def counted(probe):
        def send(question, seconds):
            found.questions.append(question.name)
            return probe.send(question, seconds)

        return App(send, probe.boot_twin)

    with Agent.start(transport, host="here", php=str(apps.php), login=False) as agent:
        live, candidate = (agent.boot(path.name, str(path)) for path in (apps.before, apps.after))
        [reader] = open_readers(live.settings, transport, (), live)
        found.audit = Audit(
            live=counted(live), candidate=counted(candidate), readers=[reader], emit=lambda _: None
        )
        with contextlib.closing(reader):
            yield found


def test_alike_jobs_are_one_finding_that_says_where_and_what_to_do(checkouts):
    apps = checkouts(
        job("Send"),
        job("Send", "public $id, public string $locale = 'en'", "emit($this->locale);"),
        "for ($i = 0; $i < 2500; $i++) Send::dispatch($i)->onQueue($i % 2 ? 'a' : 'b');",
    )

    code, found = report(apps)

    assert (code, found["jobs"]) == (3, 2500)
    [finding] = found["findings"]
    assert summary([finding]) == {("unset-property", "breaks", "App\\Jobs\\Send", 2500)}
    assert (finding["property"], finding["queues"]) == ("locale", ["redis:a", "redis:b"])
    assert (finding["file"], finding["line"]) == ("app/Jobs/Send.php", 8)
    assert "default" in finding["fix"]


def test_allow_lets_one_class_through_and_no_other(checkouts):
    apps = checkouts(job("One") | job("Two"), {}, "One::dispatch(); Two::dispatch();")

    code, found = report(apps, "--allow", "App\\Jobs\\One")
    assert code == 3
    assert [f["allowed"] for f in found["findings"]] == [True, False]
    assert audit(apps, "--allow", "App\\Jobs\\One", "--allow", "\\App\\Jobs\\Two").returncode == 0


def test_an_audit_writes_nothing_runs_nothing_and_tells_no_secret(checkouts, valkey):
    spy = """<?php namespace App;
class Spy {
    public function __construct(public $secret = null) { emit('constructed'); }
    public function __wakeup() { emit('woken'); }
    public function __destruct() { emit('destroyed'); }
}"""
    command = """<?php namespace App\\Console\\Commands;
class Remind extends \\Illuminate\\Console\\Command {
    protected $signature = 'remind {who}';
    public function __construct(\\App\\Spy $spy) { parent::__construct(); }
    public function handle() { emit('ran'); }
}"""
    # Each process that boots the app notes every command line on the machine.
    watch = """<?php foreach (glob('/proc/[0-9]*/cmdline') as $file) {
    file_put_contents(storage_path('command-lines'), @file_get_contents($file), FILE_APPEND);
}"""
    both = {"app/Spy.php": spy, "app/Console/Commands/Remind.php": command}
    both |= {"routes/console.php": watch}
    both |= {".env": "APP_KEY=base64:UExBTlRFRFBMQU5URURQTEFOVEVEUExBTlRFRDEyMzQ="}
    sealed = ", \\Illuminate\\Contracts\\Queue\\ShouldBeEncrypted"
    takes = "public $spy = new \\App\\Spy, public %s $text = 0"
    both |= job("Injected", more="public function failed(\\App\\Spy $spy) {}")
    apps = checkouts(
        both | job("Send", takes % "string|int", also=sealed) | job("Gone") | job("Broken"),
        both
        | job("Send", takes % "int", also=sealed)
        | {"app/Jobs/Broken.php": f"<?php throw new Exception('{SECRET}');"},
        f"""$spy = new \\App\\Spy('{SECRET}'); \\Context::add('spy', $spy);
        Send::dispatch($spy, '{SECRET}'); Gone::dispatch('{SECRET}'); Broken::dispatch();
        \\Bus::batch([new Injected($spy)])->then(function () use ($spy) {{}})->dispatch();
        \\Artisan::queue('remind {SECRET}'); \\Artisan::queue('gone', ['who' => '{SECRET}']);""",
    )
    (apps.before / "storage/emitted.log").unlink()
    server = valkey.client(0)
    server.rpush(waiting_list(valkey), SECRET, json.dumps({"job": f"{SECRET} !"}))

    def state():
        files = [(app / DATABASE).read_bytes() for app in (apps.before, apps.after)]
        return sorted(store.snapshot(valkey)), server.info()["rdb_changes_since_last_save"], files

    before = state()
    runs = [audit(apps, "--failed"), audit(apps, "--json")]

    assert state() == before
    assert {"changed-type", "missing-class", "unloadable-class"} < {
        finding["rule"] for finding in json.loads(runs[1].stdout)["findings"]
    }
    seen = "".join(run.stdout + run.stderr for run in runs)
    for app in (apps.before, apps.after):
        assert read(app / "storage/emitted.log") == ""
        assert "deploykit probe" in read(app / "storage/command-lines")
        seen += read(app / "storage/command-lines") + read(app / "storage/logs/laravel.log")
    assert SECRET not in seen
    assert "UExBTlRFRFBMQU5URURQ" not in seen


def test_each_bad_payload_is_a_finding_and_the_rest_are_still_judged(checkouts, valkey):
    fatal = job("Fatal", more="use Gone;")
    apps = checkouts(
        job("Fatal") | job("Fine") | job("Gone"),
        fatal | job("Fine"),
        "Fatal::dispatch(); Fine::dispatch(); Gone::dispatch();",
    )
    key = waiting_list(valkey)
    good = valkey.client(0).lindex(key, 1)

    def carrying(command, name):
        return json.dumps({"job": HANDLER, "data": {"commandName": name, "command": command}})

    deep = 'O:4:"Deep":1:{s:1:"a";' + "a:1:{i:0;" * 5000 + "N;" + "}" * 5001
    not_json = [good[:-9], zlib.compress(good), b"\0\0\0\2\x11\3abc", b"", b'{"job":"\xff"}']
    valkey.client(0).lpush(
        key,
        *not_json,
        json.dumps({"task": "send", "args": []}),
        b'{"job":"A","data":' + b"[" * 100_000,
        carrying('O:3:"Cut":1:{s:9:"id', "Cut"),
        carrying("\0\0\0\2\x17", "Packed"),
        carrying(deep, "Deep"),
    )

    code, found = report(apps)

    assert (code, found["jobs"]) == (3, 13)
    assert summary(found["findings"]) == {
        ("unloadable-class", "breaks", "App\\Jobs\\Fatal", 1),
        ("missing-class", "breaks", "App\\Jobs\\Gone", 1),
        ("oversized-payload", "unknown", "Deep", 1),
        ("malformed-payload", "warning", None, len(not_json)),
        ("malformed-payload", "warning", None, 1),
        ("malformed-payload", "warning", "Cut", 1),
        ("undecryptable-job", "warning", "Packed", 1),
    }


def test_a_job_that_the_live_release_cannot_run_either_is_a_warning(checkouts):
    apps = checkouts(job("Gone") | job("Send"), {}, "Gone::dispatch(); Send::dispatch();")
    (apps.before / "app/Jobs/Gone.php").unlink()
    for path, text in job("Send", "public int $new", "emit($this->new);").items():
        write(apps.before / path, text)
        write(apps.after / path, text)

    code, found = report(apps)

    assert code == 0
    assert summary(found["findings"]) == {
        ("missing-class", "warning", "App\\Jobs\\Gone", 1),
        ("unset-property", "warning", "App\\Jobs\\Send", 1),
    }


def test_a_new_body_that_reads_the_same_properties_gives_no_finding(checkouts):
    more = "private \\Closure $later; private function prepare() { $this->later = fn () => 1; }"
    apps = checkouts(
        job("Send", does="$this->prepare(); emit(($this->later)().$this->id);", more=more),
        job("Send", does="$this->prepare(); if ($this->id) emit(($this->later)());", more=more),
        "Send::dispatch(); Send::dispatch([now(), collect([1])])->chain([fn () => emit('a')]);",
    )

    assert report(apps)[1]["findings"] == []


def test_a_change_that_would_break_jobs_not_yet_queued_is_a_warning(checkouts):
    mail = """<?php namespace App\\Mail;
class Bill extends \\Illuminate\\Mail\\Mailable { public function __construct(public %s $id) {} }"""
    before = job("Gone") | job("Grows") | job("Widens", "public int $id")
    after = job("Grows", "public $id, public int $new = 1", "emit($this->new);")
    after |= job("Widens", "public int|float|null $id") | {"app/Mail/Bill.php": mail % "array"}
    apps = checkouts(before | {"app/Mail/Bill.php": mail % "int"}, after)

    code, found = report(apps)

    assert (code, found["jobs"]) == (0, 0)
    assert summary(found["findings"]) == {
        ("missing-class", "warning", "App\\Jobs\\Gone", 0),
        ("unset-property", "warning", "App\\Jobs\\Grows", 0),
        ("changed-type", "warning", "App\\Mail\\Bill", 0),
    }


def test_failed_jobs_are_sorted_by_whether_a_retry_would_work_and_never_block(checkouts, valkey):
    apps = checkouts(job("Kept") | job("Gone"), job("Kept"), "Kept::dispatch(); Gone::dispatch();")
    kept, gone = valkey.client(0).lpop(waiting_list(valkey), 2)
    rows = [(n, payload.decode()) for n, payload in enumerate([kept] * 1001 + [gone] * 2)]
    with contextlib.closing(sqlite3.connect(apps.before / DATABASE)) as database, database:
        database.executemany(
            "insert into failed_jobs (uuid, payload, connection, queue, exception)"
            " values (?, ?, 'redis', 'mail', '')",
            rows,
        )

    code, found = report(apps, "--failed")

    assert (code, found["failed"]["jobs"], found["failed"]["retryable"]) == (0, 1003, 1001)
    assert summary(found["failed"]["findings"]) == {
        ("missing-class", "breaks", "App\\Jobs\\Gone", 2)
    }


def test_a_later_run_judges_only_what_is_new_and_asks_php_nothing(checkouts, valkey):
    apps = checkouts(job("Kept") | job("Gone"), job("Kept"), "Kept::dispatch(); Kept::dispatch();")

    with opened(apps) as held:
        first = held.audit.run()
        assert (first.jobs, first.blocked, held.audit.may_harm_stragglers) == (2, False, True)

        valkey.client(0).lpop(waiting_list(valkey), 2)  # the list is as long as before
        late = "App\\Jobs\\Gone::dispatch(); App\\Jobs\\Kept::dispatch();"
        write(apps.folder / "late.php", f"<?php require __DIR__.'/boot.php'; {late}")
        run_script(apps, apps.before, "late.php")
        held.questions.clear()
        second = held.audit.run()

    assert (second.jobs, second.blocked, held.questions) == (4, True, [])
    assert [(f.class_name, f.count) for f in second.findings] == [("App\\Jobs\\Gone", 1)]


def test_round_trips_do_not_grow_with_the_number_of_classes(checkouts):
    def questions(count):
        names = [f"Job{number}" for number in range(count)]
        changed = ("public $id, public int $new", "emit($this->new);")
        before = {path: text for name in names for path, text in job(name).items()}
        after = {path: text for name in names for path, text in job(name, *changed).items()}
        with opened(checkouts(before, after, "".join(f"{n}::dispatch();" for n in names))) as held:
            assert len(held.audit.run().findings) == count
        return len(held.questions)

    assert questions(40) == questions(2)


def test_jobs_that_may_run_while_not_reserved_are_named(checkouts):
    careful = job("Careful", does="if ($this->id) { $this->release(); return; } emit('a');")
    careful |= job("Brief", more="public $timeout = 89;")
    rash = job("Early", does="$this->delete(); emit('a');")
    rash |= job(
        "Helped", does="$this->stop(); emit('a');", more="function stop() { $this->fail(); }"
    )
    rash |= job("Sleepy", more="public function failed() { sleep(1); }")
    rash |= job("Slow", more="public $timeout = 90;") | job("Endless", more="public $timeout = 0;")
    attribute = "#[\\Illuminate\\Queue\\Attributes\\Timeout(120)] class"
    rash |= {path: text.replace("class", attribute) for path, text in job("Marked").items()}
    rash["app/Guard.php"] = """<?php namespace App;
class Guard { public function handle($job, $next) { $next($job); emit('after'); } }"""

    def hazards(files, dispatch):
        with opened(checkouts(files, files, dispatch)) as held:
            held.audit.run()
            return {reason.split()[0] for reason in held.audit.signal_hazards(retry_after=90)}

    assert hazards(careful, "Brief::dispatch();") == set()
    assert hazards(careful, "$job = new Brief; $job->timeout = 95; dispatch($job);") == {"a"}
    named = "Early Helped Sleepy::failed() Slow Endless Marked Guard"
    assert hazards(careful | rash, "") == set(named.split())


def test_a_folder_that_is_no_app_or_does_not_boot_is_refused(checkouts):
    apps = checkouts({}, {"bootstrap/app.php": "<?php not php"})
    broken = audit(apps)
    (apps.after / "bootstrap/app.php").unlink()
    empty = audit(apps)

    assert (broken.returncode, empty.returncode) == (2, 2)
    assert "does not boot" in broken.stderr
    assert "is not a Laravel app" in empty.stderr

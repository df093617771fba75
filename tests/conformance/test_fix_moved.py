"""What moves from build() or handle() to a constructor is done again for waiting jobs."""

import json
import shutil

from tests.conformance import auditor, mender, worker
from tests.conformance.apps import DATABASE, queued, run_script, write
from tests.conformance.test_fix import QUEUED, case, php_file

VIEW = {"resources/views/bill.blade.php": '@php(emit("$sum ".($note ?? "")))'}


def mail(name, constructor, build):
    return php_file(
        f"Mail/{name}",
        r"class % extends \Illuminate\Mail\Mailable",
        r"use \Illuminate\Bus\Queueable, \Illuminate\Queue\SerializesModels;",
        f"public function __construct(public int $id) {{ {constructor} }}",
        *[f"public function build() {{ return $this{build}; }}"] * bool(build),
    )


def numbering(name, constructor, handle):
    return php_file(
        f"Jobs/{name}",
        f"class % {QUEUED[0]}",
        QUEUED[1],
        "protected $number;",
        f"public function __construct(public int $id) {{ {constructor} }}",
        f'public function handle() {{ {handle} emit("No. $this->number"); }}',
    )


def test_only_calls_that_moved_as_they_were_are_repeated_until_no_old_job_waits(php, shared_valkey):
    def unneeded():
        where = ("--live", deployed, "--candidate", apps.after, "--json")
        report = json.loads(apps.run(auditor.DEPLOYKIT, "audit", *where, cwd=apps.folder).stdout)
        return {it["class"] for it in report["findings"] if it["rule"] == "unneeded-shim"}

    def sending(*names):
        to = r"\Illuminate\Support\Facades\Mail::to('ada@example.test')"
        return "".join(rf"{to}->queue(new Mail\{name}(7));" for name in names)

    old = "->view('bill')->with('sum', $this->id)->with('note', 'Due')"
    before = VIEW | mail("Data", "", old) | mail("All", "", old) | mail("Changed", "", old)
    after = (
        VIEW
        | mail("Data", "$this->with('sum', $id)->with('note', 'Due');", "->view('bill')")
        | mail("All", f"$this{old};", "")
        | mail("Changed", "$this->with('sum', $id)->with('note', 'Paid');", "->view('bill')")
    )
    for name, now in {"Same": "$id + 1", "Other": "$id + 2"}.items():
        before |= numbering(name, "", "$this->number = $this->id + 1;")
        after |= numbering(name, f"$this->number = {now};", "")
    same, other = r"Jobs\Same::dispatch(1);", r"Jobs\Other::dispatch(1);"
    script = sending("Data", "All") + same + other + sending("Changed")
    with queued(case(before, after, script), php, shared_valkey) as apps:
        assert sorted(mender.run_fix(apps, "--write")["files"]) == [
            "app/Jobs/Same.php",
            "app/Mail/All.php",
            "app/Mail/Data.php",
        ]
        [queue] = shared_valkey.client(0).keys("*queues:default")
        shared_valkey.client(0).rpop(queue, 2)  # Other and Changed
        shared_valkey.client(0).lpop(queue)  # Data
        write(apps.folder / "dispatch.php", f"<?php namespace App; {sending('Data', 'All')}")
        write(apps.after / DATABASE, "")
        run_script(apps, apps.after, "queue.php")
        deployed = shutil.copytree(apps.after, apps.folder / "deployed")

        assert unneeded() == {"App\\Mail\\Data"}
        run = worker.work(apps, apps.after)
        assert run == (["7 Due", "No. 2", "7 Due", "7 Due"], None)
        write(apps.folder / "dispatch.php", f"<?php namespace App; {same}")
        write(apps.after / DATABASE, "")
        run_script(apps, apps.after, "queue.php")
        assert "App\\Jobs\\Same" in unneeded()

"""What moves from a mailable's build() to its constructor is done again for waiting mail."""

import json
import shutil

from tests.conformance import auditor, mender, worker
from tests.conformance.apps import DATABASE, queued, run_script, write
from tests.conformance.test_fix import case, php_file

VIEW = {"resources/views/bill.blade.php": '@php(emit("$sum ".($note ?? "")))'}


def mail(name, constructor, build):
    return php_file(
        f"Mail/{name}",
        r"class % extends \Illuminate\Mail\Mailable",
        r"use \Illuminate\Bus\Queueable, \Illuminate\Queue\SerializesModels;",
        f"public function __construct(public int $id) {{ {constructor} }}",
        *[f"public function build() {{ return $this{build}; }}"] * bool(build),
    )


def test_only_calls_that_moved_as_they_were_are_repeated_until_no_old_mail_waits(
    php, shared_valkey
):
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
    with queued(case(before, after, sending("Data", "All", "Changed")), php, shared_valkey) as apps:
        assert sorted(mender.run_fix(apps, "--write")["files"]) == [
            "app/Mail/All.php",
            "app/Mail/Data.php",
        ]
        [queue] = shared_valkey.client(0).keys("*queues:default")
        shared_valkey.client(0).rpop(queue)  # Changed
        shared_valkey.client(0).lpop(queue)  # Data
        write(apps.folder / "dispatch.php", f"<?php namespace App; {sending('Data', 'All')}")
        write(apps.after / DATABASE, "")
        run_script(apps, apps.after, "queue.php")
        deployed = shutil.copytree(apps.after, apps.folder / "deployed")

        assert unneeded() == {"App\\Mail\\Data"}
        run = worker.work(apps, apps.after)
        assert (run.output.count("7 Due"), run.error) == (3, None), run

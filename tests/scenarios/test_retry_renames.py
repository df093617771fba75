"""`retry` leaves a job, its batch and its lock as a deploy with the same renames would have."""

import pytest

from tests.lab import every_kind
from tests.lab.every_kind import OLD, RENAMES, SAID, commit_renames, said
from tests.lab.support import DEPLOY_PATH
from tests.scenarios.test_blocked import retry
from tests.scenarios.test_in_place import start as start_in_place
from tests.scenarios.test_renames import assert_ok, stored, work_off

FILES = every_kind.files(OLD)
PARKED = ["Bill", "Secret", "Only", "Shown", "Latest", "Thank", "Base", "Status"]


@pytest.mark.parametrize("engine", ["redis", "pgsql"])
def test_every_kind_of_job_is_parked_and_comes_back_renamed(engine, make_fleet, database_fleet):
    options = {"hosts": 1, "workers": 0, "files": FILES}
    fleet = make_fleet(**options) if engine == "redis" else database_fleet(engine, **options)
    fleet.artisan("host1", "lab:everything")
    waiting = len(stored(fleet))
    commit_renames(fleet)
    assert_ok(fleet.deploy(*(it for name in PARKED for it in ("--park", rf"App\Old\{name}"))))

    assert retry(fleet, "--dry-run", renames=RENAMES)["queued"] == waiting
    assert retry(fleet, renames=RENAMES)["queued"] == waiting

    fleet.artisan("host1", "lab:unique")
    assert len(stored(fleet)) == waiting, "a unique job lost its lock"
    work_off(fleet)
    assert said(fleet) == SAID
    fleet.artisan("host1", "lab:unique")
    assert len(stored(fleet)) == 2, "a unique job kept its lock"


def job(name, properties, read):
    source = rf"""<?php namespace App\Jobs;
        class {name} implements \Illuminate\Contracts\Queue\ShouldQueue {{
            use \Illuminate\Foundation\Queue\Queueable;
            {properties}
            function handle() {{ echo $this->{read}; }}
        }}"""
    return {f"app/Jobs/{name}.php": source}


def test_with_no_old_release_to_compare_a_job_that_would_lose_a_value_stays(make_fleet):
    files = job("Bill", "public $amount = 0;", "amount")
    files |= job("Note", "public $text, $unused;", "text")
    files["routes/console.php"] = r"""<?php Artisan::command('lab:fail', function () {
        [$bill, $note] = [new App\Jobs\Bill, new App\Jobs\Note];
        $bill->amount = $note->text = $note->unused = 7;
        foreach ([$bill, $note] as $job) {
            Queue::pushOn('later', $job);
            app('queue.failer')->log('redis', 'later', ($it = Queue::pop('later'))->getRawBody(), new Exception);
            $it->delete();
        }
    });"""  # noqa: E501
    fleet = start_in_place(make_fleet, files, workers=0)
    fleet.run("host1", "php", f"{DEPLOY_PATH}/artisan", "lab:fail")
    fleet.commit(job("Bill", "public $total = 0;", "total") | job("Note", "public $text;", "text"))
    assert_ok(fleet.deploy())

    result = retry(fleet)

    assert [(it["class"], it["rule"]) for it in result["left"]] == [
        (r"App\Jobs\Bill", "lost-value")
    ]
    assert result["queued"] == 1
    assert retry(fleet, renames={r"App\Jobs\Bill::$amount": "$total"})["queued"] == 1

"""A name that [renames] has freed, and that another class then takes."""

from tests.lab.every_kind import said

A, B, C, D = (f"App\\Jobs\\{name}" for name in "ABCD")
_JOB = r"""<?php namespace App\Jobs;
class %s implements \Illuminate\Contracts\Queue\ShouldQueue {
    use \Illuminate\Foundation\Queue\Queueable;
    function __construct(public int $id) {}
    public int $unset;
    function handle() {
        $this->id || print $this->unset; // on a path that no job here takes
        file_exists(storage_path('down')) && throw new \Exception('down');
        file_put_contents(storage_path('said'), "%s $this->id\n", FILE_APPEND);
    }
}"""
COMMAND = {
    "routes/console.php": r"""<?php Artisan::command('lab:one {name} {id}', function ($name, $id) {
        Queue::pushOn('later', new ("App\\Jobs\\$name")($id));
    });"""
}


def job(name, work):
    return {f"app/Jobs/{name}.php": _JOB % (name, work)}


def run(fleet, *words, **keys):
    result = fleet.start(*words, **keys).wait()
    assert result.exit_code == 0, result
    return result.json


def rename(fleet, old, new, work, **keys):
    fleet.commit(job(new[-1], work), delete=[f"app/Jobs/{old[-1]}.php"])
    run(fleet, "deploy", renames={old: new}, **keys)


def work_off(fleet):
    fleet.artisan("host1", "queue:work", "--queue=later", "--stop-when-empty", "--sleep=0")
    return said(fleet)


def fail(fleet, name, number):
    down = fleet.shop("host1") / "shared/storage/down"
    down.touch()
    fleet.artisan("host1", "lab:one", name, number)
    work_off(fleet)
    down.unlink()


def test_jobs_that_the_new_release_queues_under_the_old_name_keep_it(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=COMMAND | job("A", "charge"))
    fleet.artisan("host1", "lab:one", "A", "1")
    fleet.commit(job("B", "charge") | job("A", "refund"))

    refused = fleet.deploy("--dry-run", renames={A: B}, reload=["true"])
    assert (refused.exit_code, "a later one" in refused.json["error"]["fix"]) == (2, True)

    hooks = {"after_resume": ["php artisan lab:one A 2"]}
    run(fleet, "deploy", "--allow", A, renames={A: B}, hooks=hooks)
    fleet.artisan("host1", "lab:one", "A", "3")
    run(fleet, "recover")

    assert work_off(fleet) == ["charge 1", "refund 2", "refund 3"]


def test_a_rollback_passes_a_reused_name_one_release_at_a_time(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=COMMAND | job("A", "charge") | job("C", "refund"))
    fleet.artisan("host1", "lab:one", "A", "1")
    fleet.artisan("host1", "lab:one", "C", "2")
    rename(fleet, A, B, "charge")
    rename(fleet, C, A, "refund")

    assert fleet.start("rollback", "--to", "1").wait().exit_code == 2
    run(fleet, "rollback")
    run(fleet, "rollback")

    assert (fleet.current("host1"), work_off(fleet)) == ("1", ["charge 1", "refund 2"])


def test_retry_goes_by_what_a_name_meant_when_the_job_failed(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=COMMAND | job("A", "charge"))
    fail(fleet, "A", "1")
    rename(fleet, A, B, "charge")
    fleet.commit(job("A", "refund"))
    run(fleet, "deploy", keep=2)  # which prunes the release that queued it

    assert [it["rule"] for it in run(fleet, "retry", "--dry-run")["left"]] == ["reused-name"]

    fail(fleet, "A", "2")
    rename(fleet, A, D, "refund")
    run(fleet, "retry")

    assert work_off(fleet) == ["charge 1", "refund 2"]

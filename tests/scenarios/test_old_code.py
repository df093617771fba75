"""A job that old code queues late must never run without a renamed value."""

from deploykit.audit.classes.former import TRAITS_METHOD, hook
from tests.lab import apps, wait_for
from tests.lab.every_kind import said
from tests.lab.support import DEPLOY_PATH, in_background
from tests.lab.web import RELOAD_FPM
from tests.scenarios.test_web import get

BILL = r"App\Jobs\Bill"
RENAMES = {f"{BILL}::$amount": "$total"}
_BILL = r"""<?php namespace App\Jobs;
class Bill implements \Illuminate\Contracts\Queue\ShouldQueue {
    use \Illuminate\Foundation\Queue\Queueable;
    public %(declared)s;
    function __construct(public string $label, int $it) { $this->%(name)s = $it; }
    function handle() {
        $line = $this->label.' '.($this->%(name)s %(otherwise)s)."\n";
        file_put_contents(storage_path('said'), $line, FILE_APPEND);
    }
}"""
# Each loads the old class, and queues it only when it is let go.
_LATE = r"""function () {
    $job = new App\Jobs\Bill('%(who)s', 8);
    touch(storage_path('began-%(who)s'));
    while (file_exists(storage_path('hold-%(who)s'))) { usleep(10_000); clearstatcache(); }
    dispatch($job);
}"""
LATE_COMMAND = ("php", f"{DEPLOY_PATH}/current/artisan", "lab:late")
PRODUCERS = {
    "routes/web.php": f"<?php Route::get('/', {_LATE % {'who': 'request'}});",
    "routes/console.php": f"<?php Artisan::command('lab:late', {_LATE % {'who': 'command'}});",
}


def bill(name, declared="int $%s = 0", otherwise=""):
    words = {"name": name, "declared": declared % name, "otherwise": otherwise}
    return {"app/Jobs/Bill.php": _BILL % words}


def with_shim(files):
    shim = f"Queueable {{ __unserialize as {TRAITS_METHOD}; }}\n"
    shim += hook({"amount": "total"}, "trait")
    return {path: text.replace("Queueable;", shim) for path, text in files.items()}


def test_a_rename_that_a_straggler_would_survive_wrongly_is_refused_without_reload(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=bill("amount") | PRODUCERS)

    def verdict(files, *flags):
        fleet.commit(files)
        result = fleet.deploy("--dry-run", *flags, renames=RENAMES)
        return result.json["error"]["cause"] if result.exit_code == 2 else result.exit_code

    assert "run without its value of $amount" in verdict(bill("total", "$%s"))
    assert "run without its value of $amount" in verdict(bill("total", "int $%s", "?? 0"))
    assert verdict(bill("total", "int $%s")) == 0  # it fails, and is queued again
    assert verdict(with_shim(bill("total"))) == 0
    assert verdict(bill("total"), "--allow", BILL) == 0

    refused = fleet.deploy(renames=RENAMES)
    assert (refused.exit_code, fleet.current("host1")) == (2, "1")
    assert "`reload`" in refused.json["error"]["fix"]


def test_a_command_that_could_queue_a_harmed_job_stops_the_deploy_before_the_switch(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, files=bill("amount") | PRODUCERS)
    fleet.hold("command")
    command = in_background(fleet.run, "host1", *LATE_COMMAND)
    wait_for((fleet.shop("host1") / "shared/storage/began-command").exists)
    fleet.commit(bill("total", "int $%s"))

    for renames in (None, RENAMES):
        refused = fleet.deploy(renames=renames, queue={"drain_timeout": 1})
        assert (refused.exit_code, fleet.current("host1")) == (2, "1"), refused
        assert "`artisan lab:late`" in refused.json["error"]["cause"]
        assert BILL in refused.json["error"]["fix"]

    allowed = fleet.deploy("--allow", BILL)
    fleet.let_go("command")
    command.join()
    assert allowed.exit_code == 0, allowed


def test_the_workers_stay_held_until_no_old_code_can_queue_a_job(make_fleet):
    files = bill("amount") | PRODUCERS | apps.job("Long")
    fleet = make_fleet(hosts=1, workers=1, web=True, web_user="deploy", files=files)
    fleet.commit(bill("total"))
    fleet.hold("request")
    fleet.hold("command")
    producers = [
        in_background(get, fleet.urls["host1"]),
        in_background(fleet.run, "host1", *LATE_COMMAND),
    ]
    wait_for(lambda: len([*fleet.shop("host1").glob("shared/storage/began-*")]) == 2)
    long = fleet.start_held_job(job="Long")

    queue = {"let_finish": ["default"], "lease": 60}
    deploy = fleet.start(renames=RENAMES, reload=[RELOAD_FPM], queue=queue)
    deploy.wait_for_output("No job is left to finish")
    deploy.wait_for_output("waiting for `artisan lab:late`")
    assert not fleet.paused()
    fleet.let_go("command")
    deploy.wait_for_output("...  drain")
    fleet.finish(long)
    deploy.wait_for_output("waiting for the old code to end")
    assert fleet.paused()
    fleet.let_go("request")
    for producer in producers:
        producer.join()

    assert deploy.wait().exit_code == 0
    wait_for(lambda: len(said(fleet)) == 2)
    assert said(fleet) == ["command 8", "request 8"]

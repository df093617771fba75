"""After exit 0 no scheduler, daemon or web server goes on running the old release."""

import time

from tests.lab.support import DEPLOY_PATH, read, wait_for
from tests.lab.systemd import service
from tests.lab.web import RELOAD_FPM
from tests.scenarios import test_in_place
from tests.scenarios.test_web import get

CURRENT = f"{DEPLOY_PATH}/current"
# The scheduler's own clock stands at second 30, until `tick` turns it to a full minute.
CONSOLE = r"""<?php
if (in_array('schedule:work', $_SERVER['argv'])) {
    Illuminate\Support\Carbon::setTestNow(function () {
        clearstatcache();
        $second = file_exists(storage_path('tick')) ? '00' : '30';
        return new Illuminate\Support\Carbon("2030-01-01 00:00:$second");
    });
}
Artisan::command('task', function () {
    unlink(storage_path('tick'));
    while (file_exists(storage_path('hold-task'))) { usleep(10_000); clearstatcache(); }
    file_put_contents(storage_path('tasks'), "done\n", FILE_APPEND);
});
Illuminate\Support\Facades\Schedule::command('task')->runInBackground = (bool) env('BACKGROUND');
foreach (['feed:listen', 'octane:start'] as $name) {
    Artisan::command($name, function () { while (true) { sleep(1); } });
}
"""


def with_daemons(make_fleet, *commands, **options):
    programs = "".join(
        f"[program:{it.partition(':')[0]}]\ncommand=php {CURRENT}/artisan {it}\n"
        "user=deploy\nautorestart=true\n"
        for it in commands
    )
    fleet = make_fleet(
        hosts=1,
        workers=1,
        files={"routes/console.php": CONSOLE},
        host_files={"etc/supervisor/conf.d/daemons.conf": programs},
        **options,
    )
    wait_for(lambda: all(releases(fleet, it) for it in commands))
    return fleet


def releases(fleet, command):
    return [it.release() for it in fleet.host("host1").processes().values() if command in it.argv]


def start_task(fleet):
    tick = fleet.shop("host1") / "shared/storage/tick"
    fleet.hold("task")
    tick.touch()
    wait_for(lambda: not tick.exists())


def test_daemons_are_restarted_and_a_running_task_ends_first_even_if_the_deployer_dies(make_fleet):
    fleet = with_daemons(make_fleet, "schedule:work", "feed:listen")
    start_task(fleet)
    fleet.commit()

    deploy = fleet.start()
    deploy.wait_until(lambda: releases(fleet, "feed:listen") == ["2"])
    deploy.wait_for_output("waiting for `artisan schedule:work`")
    deploy.kill()
    lock = ("flock", "-n", f"{DEPLOY_PATH}/.deploykit/lock", "true")
    wait_for(lambda: fleet.run("host1", *lock, check=False).returncode == 0, what="the lock")
    assert releases(fleet, "schedule:work") == ["1"]
    fleet.let_go("task")

    wait_for(lambda: releases(fleet, "schedule:work") == ["2"])
    assert read(fleet.shop("host1") / "shared/storage/tasks") == "done\n"


def test_what_only_the_playbook_can_restart_is_refused_and_then_verified(make_fleet):
    web = {"web": True, "web_user": "deploy", "web_realpath": False}
    fleet = with_daemons(make_fleet, "octane:start", supervisorctl=True, **web)
    restart = "supervisorctl restart octane"
    fleet.commit()

    refused = fleet.deploy()
    assert (refused.exit_code, fleet.current("host1")) == (2, "1"), refused
    assert "`artisan octane:start`" in refused.json["error"]["cause"]
    assert "$realpath_root" in refused.json["error"]["fix"]

    in_vain = fleet.deploy(reload=["true"], queue={"lease": 10})
    assert in_vain.exit_code == 6, in_vain
    assert "octane:start" in in_vain.json["error"]["cause"]
    assert "PHP-FPM was not reloaded" in in_vain.json["error"]["cause"]

    recovered = fleet.start("recover", reload=[RELOAD_FPM, restart]).wait()
    assert recovered.exit_code == 0, recovered
    live = fleet.current("host1")
    assert (releases(fleet, "octane:start"), get(fleet.urls["host1"])) == ([live], live)


def test_guard_and_restart_replace_daemons_too(make_fleet):
    fleet = with_daemons(make_fleet, "feed:listen")
    fleet.stage("2")
    switch = f"ln -sfn releases/2 {fleet.shop('host1')}/current"

    guarded = fleet.start("guard", "--run", switch).wait()
    assert (guarded.exit_code, releases(fleet, "feed:listen")) == (0, ["2"]), guarded

    with (fleet.shop("host1") / "shared/.env").open("a") as env:
        env.write("FEED=new\n")
    restarted = fleet.start("restart").wait()
    assert restarted.exit_code == 0, restarted
    assert fleet.supervisor_log("host1").count("spawned: 'feed'") == 3


def test_systemd_is_not_made_to_kill_a_background_task_with_the_scheduler(make_fleet):
    clock = service(
        ExecStart=f"php {CURRENT}/artisan schedule:work", User="deploy", Restart="always"
    )
    files = {"routes/console.php": CONSOLE}
    options = {"units": {"clock.service": clock}, "env": {"BACKGROUND": 1}, "files": files}
    fleet = make_fleet(hosts=1, workers=0, **options)
    start_task(fleet)
    wait_for(lambda: not releases(fleet, "schedule:run"))
    fleet.commit()

    deploy = fleet.start()
    deploy.wait_for_output("waiting for `artisan schedule:work`")
    wait_for(lambda: 3 < time.time() % 60 < 50)  # when only the task is in the way
    fleet.artisan("host1", "list")  # which takes longer than a look at the scheduler
    fleet.artisan("host1", "list")
    fleet.let_go("task")

    assert deploy.wait().exit_code == 0, deploy.output
    assert releases(fleet, "schedule:work") == ["2"]
    assert read(fleet.shop("host1") / "shared/storage/tasks") == "done\n"


def test_in_a_checkout_a_daemon_is_told_by_when_it_started(make_fleet):
    program = (
        f"[program:feed]\ncommand=php {DEPLOY_PATH}/artisan feed:listen\n"
        "user=deploy\nautostart=false\nautorestart=true\n"
    )
    host_files = {"etc/supervisor/conf.d/feed.conf": program}
    fleet = test_in_place.start(make_fleet, {"routes/console.php": CONSOLE}, host_files=host_files)
    fleet.commit(test_in_place.version("v2"))

    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert fleet.supervisor_log("host1").count("spawned: 'feed'") == 2
    assert "Nothing to do" in fleet.start("recover").wait().stderr

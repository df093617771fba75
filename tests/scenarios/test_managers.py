"""Workers under systemd, a shell or the scheduler, and those of other users and other apps."""

import pytest

from tests.lab import apps, versions
from tests.lab.proof import deploy_under_load, prove
from tests.lab.support import DEPLOY_PATH, settings, wait_for
from tests.lab.systemd import service

CURRENT = f"{DEPLOY_PATH}/current"
WORK = "queue:work redis --sleep=0.2"
RELATIVE = {"command": f"php artisan {WORK}", "directory": CURRENT}
# Debian builds pcntl in. So its functions are switched off, and who asks is told it is absent.
_PCNTL = ("alarm", "async_signals", "exec", "fork", "signal", "signal_dispatch")
_ABSENT = (
    "function extension_loaded($name) { return $name !== 'pcntl' && \\extension_loaded($name); }"
)
_ASKING = ("Illuminate\\Queue", "Illuminate\\Console", "Deploykit\\Probe")
NO_PCNTL = {
    "host_files": {
        "etc/php/8.4/cli/conf.d/no-pcntl.ini": "disable_functions="
        + ",".join(f"pcntl_{name}" for name in _PCNTL)
    },
    "files": {
        "bootstrap/framework.php": "<?php "
        + "".join(f"namespace {name} {{ {_ABSENT} }} " for name in _ASKING)
        + "namespace { require_once '/usr/share/php/Illuminate/autoload.php'; }"
    },
}


def under_systemd(make_fleet, **values):
    unit = {"ExecStart": f"php artisan {WORK}", "WorkingDirectory": CURRENT, "Restart": "always"}
    units = {"shop.service": service(User="www-data", **unit | values)}
    options = versions.on_laravel(10)
    fleet = make_fleet(hosts=1, workers=0, worker_user="www-data", units=units, **options)
    wait_for(lambda: fleet.worker_releases("host1"))
    return fleet


def with_programs(make_fleet, *programs, looping=1, host_files=(), **options):
    conf = "".join(
        f"[program:p{n}]\n" + settings({"user": "deploy", "autorestart": "true"} | program)
        for n, program in enumerate(programs)
    )
    files = {"etc/supervisor/conf.d/programs.conf": conf, **dict(host_files)}
    fleet = make_fleet(hosts=1, workers=0, worker_user="www-data", host_files=files, **options)
    wait_for(lambda: len(fleet.worker_releases("host1")) >= looping)
    return fleet


def test_systemd_workers_of_another_user_are_replaced_and_survive_a_bad_release(make_fleet):
    fleet = under_systemd(make_fleet, RestartSec="1")
    fleet.commit(apps.booting_with(f"if ({apps.RUNS_A_WORKER}) throw new Exception('no');"))
    result = fleet.deploy()
    assert result.exit_code == 4, result
    assert fleet.worker_releases("host1") == ["1"]

    fleet.commit(delete=["bootstrap/providers.php"])
    prove(fleet)


def test_a_unit_that_hit_its_start_limit_is_reported_with_the_way_to_revive_it(make_fleet):
    fleet = under_systemd(make_fleet)
    limit = "[Unit]\nStartLimitIntervalSec=600\nStartLimitBurst=2\n"
    change = 'printf "$0" >> /etc/systemd/system/shop.service; systemctl daemon-reload'
    fleet.run("host1", "sh", "-c", change, limit, user="root")
    fleet.commit(apps.booting_with(f"if ({apps.RUNS_A_WORKER}) throw new Exception('no');"))

    result = fleet.deploy(queue={"lease": 8})

    assert result.exit_code == 6, result
    assert "systemctl reset-failed" in result.json["error"]["fix"]


def test_a_unit_that_would_not_restart_its_worker_is_refused(make_fleet):
    fleet = under_systemd(make_fleet, Restart="on-failure")
    workers = fleet.worker_pids("host1")

    result = fleet.deploy()

    assert result.exit_code == 2, result
    assert "Set `Restart=always`" in result.stderr
    assert fleet.worker_pids("host1") == workers


def test_a_loop_that_sits_in_the_old_release_starts_no_job_there(make_fleet):
    loop = f"sh -c 'cd {CURRENT}; while true; do php artisan {WORK} --max-jobs=20; done'"
    fleet = with_programs(make_fleet, {"command": loop})
    with fleet.producing(every=0.1, ms=10):
        result = fleet.deploy(keep=1)
    assert result.exit_code == 0, result
    assert "starts workers from an old release's folder" in result.stderr

    prove(fleet)


def test_short_lived_workers_start_no_job_in_the_window(make_fleet):
    def again_and_again(command):
        return {"command": f"sh -c 'while sleep 0.3; do {command}; done'"}

    work = f"php {CURRENT}/artisan {WORK}"
    fleet = with_programs(
        make_fleet,
        again_and_again(f"{work} --once"),
        again_and_again(f"flock -n /tmp/work {work} --stop-when-empty"),
        looping=0,
    )

    prove(fleet)


def test_a_scheduler_of_the_old_release_starts_its_worker_on_the_new(make_fleet):
    schedule = f"""<?php
use Illuminate\\Support\\Facades\\Schedule;
Schedule::command('{WORK} --max-time=600');
Schedule::call(fn () => App\\Stamps::work(7, 0, 'tasks'));
Schedule::command('{WORK} --max-time=601');
"""
    cron = {"command": f"sh -c 'cd {CURRENT} && php artisan schedule:run; :'", "user": "www-data"}
    fleet = with_programs(make_fleet, cron, files={"routes/console.php": schedule})
    fleet.hold(7)
    with fleet.producing(every=0.1):
        result = fleet.deploy()
        assert result.exit_code == 0, result
        assert "workers that run on a schedule were not waited for" in result.stderr
        fleet.let_go(7)

    fleet.assert_jobs_unharmed()
    assert fleet.worker_releases("host1") == ["2"]


def test_a_worker_that_cron_started_is_drained_and_not_waited_for(make_fleet):
    line = f"@reboot www-data cd {CURRENT} && flock -n /tmp/w php artisan {WORK} --max-time=600\n"
    cron = {"command": "cron -f", "user": "root"}
    crontab = {"etc/cron.d/shop": line}
    fleet = with_programs(make_fleet, cron, host_files=crontab, **versions.on_laravel(10))
    held = fleet.start_held_job()
    deploy = fleet.start()
    deploy.wait_for_output(f"pid {held.pid}")
    finished = fleet.finish(held)

    result = deploy.wait()

    assert result.exit_code == 0, result
    assert "workers that run on a schedule were not waited for" in result.stderr
    assert finished.end < fleet.switches()[0].time


def test_without_pcntl_the_manager_starts_the_new_workers(make_fleet):
    program = {"command": f"php {CURRENT}/artisan {WORK}"}
    fleet = with_programs(make_fleet, program, looping=0, **NO_PCNTL)

    assert prove(fleet).json["hosts"][0]["workers"] == 1
    assert not any(worker.looping for worker in fleet.host("host1").workers().values())


def start_blog(fleet):
    """Another app, whose worker is Supervisor's program p1."""
    own = "sed -i 's/Shop/Blog/; s/STORE=redis/STORE=file/' /opt/blog/.env"
    copy = f"cp -rL {CURRENT}/ /opt/blog; {own}; chmod -R a+rwX /opt"
    before = set(fleet.worker_pids("host1"))
    fleet.run("host1", "sh", "-c", f"{copy}; supervisorctl start p1", user="root")
    [theirs] = set(fleet.worker_pids("host1")) - before
    return theirs


BLOG = RELATIVE | {"directory": "/opt/blog", "autostart": "false"}


def test_supervisors_config_tells_apart_other_users_workers_with_relative_paths(make_fleet):
    fleet = with_programs(make_fleet, RELATIVE | {"user": "www-data"}, BLOG | {"user": "backup"})
    theirs = start_blog(fleet)

    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert result.json["hosts"][0]["workers"] == 1
    assert theirs in fleet.worker_pids("host1")


def test_workers_that_look_the_same_are_refused_unless_sudo_tells_them_apart(make_fleet):
    same = {"user": "www-data"}
    fleet = with_programs(make_fleet, RELATIVE | same, BLOG | same, **versions.on_laravel(10))
    theirs = start_blog(fleet)
    assert "cannot be told whether it is this app's" in fleet.deploy().stderr

    allow = "echo 'deploy ALL=NOPASSWD: /usr/bin/readlink' > /etc/sudoers.d/deploy"
    fleet.run("host1", "sh", "-c", allow, user="root")
    result = fleet.deploy()

    assert result.exit_code == 0, result
    assert result.json["hosts"][0]["workers"] == 1
    assert theirs in fleet.worker_pids("host1")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ({"command": f"php {CURRENT}/artisan queue:listen"}, "Run `queue:work` instead"),
        (RELATIVE | {"directory": f"{DEPLOY_PATH}/releases/1"}, "come back on the old release"),
    ],
    ids=["queue:listen", "pinned directory"],
)
def test_workers_that_cannot_be_replaced_are_refused(make_fleet, program, message):
    fleet = with_programs(make_fleet, program, looping=0)
    wait_for(lambda: fleet.worker_pids("host1"))

    result = fleet.deploy()

    assert result.exit_code == 2, result
    assert message in result.stderr


def script(body):
    return {"opt/work.sh": f"#!/bin/sh\n# for the shop; cd nowhere\n{body}\n"}


@pytest.mark.parametrize(
    ("program", "files"),
    [
        (RELATIVE | {"command": f"nice -n 10 php artisan {WORK}"}, {}),
        (RELATIVE | {"command": "sh /opt/work.sh"}, script(f"php artisan {WORK}")),
        ({"command": "nice sh /opt/work.sh"}, script(f"cd {CURRENT}\nexec php artisan {WORK}")),
        (RELATIVE | {"command": f'sh -c "php artisan {WORK} >> /tmp/log 2>&1"'}, {}),
    ],
    ids=["nice", "script", "script that moves and execs", "redirection"],
)
def test_another_users_wrapped_worker_is_replaced(make_fleet, program, files):
    fleet = with_programs(make_fleet, program | {"user": "www-data"}, host_files=files)

    result = deploy_under_load(fleet)

    assert result.json["hosts"][0]["workers"] == 1
    assert fleet.worker_releases("host1") == ["2"]


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (f'sh -c "php {CURRENT}/artisan {WORK} >> /tmp/log 2>&1"', {}),
        (f"nice php {CURRENT}/artisan {WORK}", {}),
        ("sh /opt/work.sh", script(f"exec php {CURRENT}/artisan {WORK}")),
    ],
    ids=["redirection", "nice", "script"],
)
def test_a_wrapped_worker_that_would_stay_down_is_refused(make_fleet, command, files):
    program = {"command": command, "autorestart": "unexpected"}
    fleet = with_programs(make_fleet, program, host_files=files)
    workers = fleet.worker_pids("host1")

    result = fleet.deploy()

    assert result.exit_code == 2 and "Set `autorestart=true`" in result.stderr, result
    assert fleet.worker_pids("host1") == workers


def test_a_script_that_loops_needs_no_autorestart(make_fleet):
    loop = script(f"while :; do\n  php {CURRENT}/artisan {WORK}\ndone")
    program = {"command": "sh /opt/work.sh", "autorestart": "false"}

    deploy_under_load(with_programs(make_fleet, program, host_files=loop))

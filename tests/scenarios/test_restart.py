"""Success means that the workers were seen on the new release."""

import signal
import subprocess

import pytest

from tests.lab import apps
from tests.lab.fleet import DEPLOY_PATH
from tests.lab.support import wait_for

WORK = "queue:work redis --sleep=0.2"
CRASH_AS_A_WORKER = apps.booting_with(f"if ({apps.RUNS_A_WORKER}) throw new Exception('no');")
CRASH_IN_THE_LOOP = apps.booting_with("Queue::looping(function () { usleep(80000); exit(1); });")


def test_a_slow_hosts_workers_do_not_come_back_on_old_code(make_fleet):
    fleet = make_fleet()
    fleet.link("host2").rtt_ms = 400
    with fleet.producing(backlog=20, ms=20):
        assert fleet.deploy().exit_code == 0
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")


def test_a_worker_that_boots_through_the_restart_signal_is_replaced_too(make_fleet):
    slow = f"while ({apps.RUNS_A_WORKER} && file_exists(storage_path('hold-boot')))"
    slow += "{ touch(storage_path('booting')); usleep(10000); clearstatcache(); }"
    fleet = make_fleet(hosts=1, workers=1, files=apps.booting_with(slow), worker_user="www-data")
    fleet.hold("boot")
    fleet.signal("host1", *fleet.worker_pids("host1"), signal.SIGTERM)
    wait_for((fleet.shop("host1") / "shared/storage/booting").exists)
    deploy = fleet.start(queue={"drain_timeout": 10})
    deploy.wait_for_output("waiting for workers to exit")

    fleet.let_go("boot")

    assert deploy.wait().exit_code == 0
    fleet.assert_all_on("2")


def test_every_worker_is_in_its_loop_when_the_deploy_ends(make_fleet):
    fleet = make_fleet(
        hosts=1, workers=3, files=apps.booting_with(f"{apps.RUNS_A_WORKER} && sleep(2);")
    )

    result = fleet.deploy()

    assert fleet.worker_releases("host1") == ["2", "2", "2"]
    assert result.json["hosts"] == [{"host": "host1", "release": "2", "workers": 3}]


def test_deploys_in_quick_succession_do_not_make_supervisor_give_up(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, program={"startsecs": 5, "startretries": 0})

    assert [fleet.deploy(queue={"lease": 10}).exit_code for _ in range(2)] == [0, 0]

    assert "FATAL" not in fleet.supervisor_log("host1")


def test_new_workers_do_not_sleep_through_the_resume(make_fleet):
    fleet = make_fleet(hosts=1, worker_args="--sleep=600")
    fleet.wait_until_asleep()
    jobs = fleet.push(2)

    result = fleet.deploy(hooks={"before_switch": ["sleep 1"], "after_switch": ["sleep 1"]})

    assert result.exit_code == 0
    assert {run.release for run in fleet.wait_for_jobs(jobs, timeout=20)} == {"2"}


@pytest.mark.parametrize(
    "program",
    [
        {
            "command": f"php -d memory_limit=200M artisan {WORK}",
            "directory": f"{DEPLOY_PATH}/current",
        },
        {"command": f"sh -c 'while true; do php {DEPLOY_PATH}/current/artisan {WORK}; done'"},
    ],
    ids=["relative path", "shell loop"],
)
def test_a_worker_comes_back_with_the_command_line_it_was_given(make_fleet, program):
    fleet = make_fleet(hosts=1, workers=0)
    conf = "".join(f"{key}={value}\n" for key, value in {"user": "deploy", **program}.items())
    start_program(fleet, f"{conf}autorestart=true\n")
    [before] = fleet.host("host1").workers().values()

    assert fleet.deploy().exit_code == 0

    [after] = fleet.host("host1").workers().values()
    assert (after.argv, after.release()) == (before.argv, "2")


def test_another_apps_workers_are_left_alone(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    fleet.run(
        "host1",
        "sh",
        "-c",
        f"cp -rL {DEPLOY_PATH}/current/ ~/blog; sed -i s/Shop/Blog/ ~/blog/.env",
    )
    ours = fleet.worker_pids("host1")
    start_program(fleet, f"command=php /home/deploy/blog/artisan {WORK}\nuser=deploy\n")
    [theirs] = set(fleet.worker_pids("host1")) - set(ours)

    result = fleet.deploy()

    assert result.json["hosts"][0]["workers"] == 1
    assert theirs in fleet.worker_pids("host1")


def test_a_worker_with_no_process_manager_is_refused(make_fleet):
    fleet = make_fleet(hosts=1, workers=0)
    stray = f"php {DEPLOY_PATH}/current/artisan {WORK} >/dev/null 2>&1 &"
    subprocess.run(fleet.command("host1", "sh", "-c", stray), check=True)
    workers = wait_for(lambda: fleet.worker_pids("host1"))

    result = fleet.deploy()

    assert result.exit_code == 2
    assert "has no process manager" in result.stderr
    assert fleet.worker_pids("host1") == workers


def test_a_worker_pinned_to_a_release_is_refused(make_fleet):
    fleet = make_fleet(hosts=1, program={"command": f"php {DEPLOY_PATH}/releases/1/artisan {WORK}"})

    result = fleet.deploy()

    assert result.exit_code == 2
    assert "would come back on the old release" in result.stderr


def test_workers_that_are_not_restarted_are_an_error(make_fleet):
    fleet = make_fleet(hosts=1, program={"autorestart": "unexpected"})
    assert "Set `autorestart=true`" in fleet.deploy().stderr
    fleet.run("host1", "chmod", "600", "/etc/supervisor/conf.d/shop.conf", user="root")

    result = fleet.deploy(queue={"lease": 10})

    assert result.exit_code == 6
    assert "2 workers for default on host1" in result.stderr
    assert "supervisorctl restart" in result.stderr


def test_a_release_that_does_not_boot_is_refused(make_fleet):
    fleet = make_fleet(hosts=1)
    fleet.commit(apps.booting_with("syntax error"))
    workers = fleet.worker_pids("host1")

    result = fleet.deploy()

    assert result.exit_code == 2
    assert "does not boot on host1: ParseError" in result.stderr
    assert "bootstrap/provider.php:4" in result.stderr
    assert fleet.worker_pids("host1") == workers


def test_a_queue_that_stays_down_after_the_commit_is_no_success(make_fleet):
    fleet = make_fleet(hosts=1, env={"CACHE_STORE": "file"})
    fleet.hold("hook")
    deploy = fleet.start(hooks={"after_switch": [apps.waiting_hook("hook")]})
    deploy.wait_for_output("hook is waiting")
    fleet.valkey.kill()
    fleet.let_go("hook")

    assert deploy.wait().exit_code == 6


@pytest.mark.parametrize("files", [CRASH_AS_A_WORKER, CRASH_IN_THE_LOOP], ids=["boot", "loop"])
def test_a_release_whose_workers_cannot_boot_is_rolled_back(make_fleet, files):
    fleet = make_fleet()
    fleet.commit(files)
    with fleet.producing():
        result = fleet.deploy()

    assert result.exit_code == 4, result
    assert "cannot boot on release 2" in result.stderr
    fleet.assert_all_on("1")
    fleet.assert_jobs_unharmed()


def test_workers_that_supervisor_gave_up_on_are_reported_with_the_way_to_revive_them(make_fleet):
    fleet = make_fleet(hosts=1, program={"startretries": 0, "startsecs": 3})
    fleet.commit(CRASH_AS_A_WORKER)

    result = fleet.deploy(queue={"lease": 10})

    assert result.exit_code == 6, result
    assert "sudo supervisorctl restart all" in result.json["error"]["fix"]
    assert fleet.current("host1") == "1"
    fleet.run("host1", "supervisorctl", "restart", "all", user="root")
    fleet.assert_all_on("1")


def start_program(fleet, settings):
    before = len(fleet.worker_releases("host1"))
    write = 'printf "[program:extra]\\n%s" "$0" > /etc/supervisor/conf.d/extra.conf'
    fleet.run("host1", "sh", "-c", f"{write}; supervisorctl update", settings, user="root")
    wait_for(lambda: len(fleet.worker_releases("host1")) > before)

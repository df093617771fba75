"""Horizon is replaced after the drain, with no job signalled and no pause lifted."""

import signal
import time

import pytest

from tests.lab import apps, horizon
from tests.lab.support import DEPLOY_PATH, wait_for
from tests.scenarios.test_in_place import IGNORED, check_out, version

pytestmark = pytest.mark.needs_copy(horizon.VARIABLE)

TWO = {"main": {}, "mail": {"queue": ["mail"], "maxProcesses": 1}}
ANOTHER_USER = {"user": "www-data"}
RELATIVE = {"command": "php artisan horizon", "directory": f"{DEPLOY_PATH}/current"}


@pytest.fixture
def make_horizon(make_fleet):
    def make(supervisors=TWO, program=None, hosts=1, **config):
        user = (program or {}).get("user", "deploy")
        options = horizon.with_horizon(supervisors, program, **config)
        fleet = make_fleet(hosts=hosts, worker_user=user, **options)
        horizon.settle(fleet, len(supervisors))
        return fleet

    return make


@pytest.mark.parametrize(
    "options",
    [
        {"hosts": 2},
        {"program": ANOTHER_USER, "fast_termination": True},
        {"program": ANOTHER_USER | RELATIVE},
    ],
    ids=["two hosts", "another user", "another user, relative path"],
)
def test_a_deploy_and_a_rollback_under_load_harm_no_job(make_horizon, options):
    fleet = make_horizon(**options)
    fleet.commit(fleet.migration(1, 1500))
    with fleet.producing(every=0.5, ms=400):
        deployed = fleet.deploy()
        assert deployed.exit_code == 0, deployed
        assert horizon.releases(fleet) == {"2"}
        assert fleet.start("rollback").wait().exit_code == 0
        assert horizon.releases(fleet) == {"1"}
    fleet.assert_jobs_unharmed()
    assert "Nothing to do" in fleet.start("recover").wait().stderr

    fleet.push(3, queue="later")
    fleet.commit(apps.job("Renamed"), delete=["app/Jobs/Stamp.php"])
    assert fleet.deploy().exit_code == 3


@pytest.mark.parametrize("user", ["deploy", "www-data"])
def test_horizons_own_pauses_outlast_its_restart(make_horizon, user):
    fleet = make_horizon(program={"user": user})

    def artisan(*args):
        fleet.run("host1", "php", f"{DEPLOY_PATH}/current/artisan", *args, user=user)

    artisan("horizon:pause-supervisor", "mail")
    wait_for(lambda: horizon.statuses(fleet, "supervisor")["mail"] == "paused")
    fleet.push(2, queue="mail")
    assert fleet.deploy().exit_code == 0
    assert horizon.statuses(fleet, "supervisor") == {"main": "running", "mail": "paused"}

    artisan("horizon:pause")
    wait_for(lambda: set(horizon.statuses(fleet, "supervisor").values()) == {"paused"})
    fleet.push(2)
    assert fleet.deploy().exit_code == 0
    assert list(horizon.statuses(fleet, "master").values()) == ["paused"]
    assert fleet.runs() == []

    artisan("horizon:continue")
    assert {run.release for run in fleet.wait_for_jobs(fleet.queues.pushed)} == {"3"}


def test_the_backlog_of_a_hold_does_not_make_the_balancer_end_a_long_job(make_horizon):
    auto = {"balance": "auto", "autoScalingStrategy": "size", "balanceCooldown": 1}
    wary = apps.job("Wary", "pcntl_signal(SIGTERM, fn () => throw new \\Exception('signalled'));")
    main = {"queue": ["slow", "default"], "maxProcesses": 4, **auto}
    fleet = make_horizon({"main": main}, changes=wary)
    fleet.wait_for_jobs(fleet.push(ms=100))  # it weighs a backlog only once it has timed a job
    held = [fleet.queues.new_id() for _ in range(3)]
    for number in held:
        fleet.hold(number)
    fleet.push(queue="slow", job="Wary", ids=held)
    fleet.push(2, queue="slow")  # while these wait, the balancer leaves its workers with `slow`
    wait_for(lambda: len(fleet.runs()) == 4)
    deploy = fleet.start()
    deploy.wait_for_output("waiting for 3 x App\\Jobs\\Wary")

    fleet.push(200)
    horizon.wait_for_loops(fleet, 5)
    for number in held:
        fleet.let_go(number)

    assert deploy.wait().exit_code == 0
    fleet.assert_jobs_unharmed()


@pytest.mark.parametrize("program", [{}, ANOTHER_USER], ids=["same user", "another user"])
def test_rollback_now_replaces_horizon_around_a_running_job(make_horizon, program):
    fleet = make_horizon(program=program)
    fleet.commit(
        apps.job("Chatty", "if (sleep(12)) throw new \\Exception; echo str_pad('', 1 << 18);")
    )
    assert fleet.deploy().exit_code == 0
    held = fleet.start_held_job("mail")
    chatty = fleet.push(job="Chatty")
    wait_for(lambda: fleet.reserved() == 1)

    result = fleet.start("rollback", "--now", "--allow", "App\\Jobs\\Chatty").wait()

    assert result.exit_code == 0, result
    assert fleet.wait_for_jobs(fleet.push(queue="mail"))[0].release == "1"
    assert fleet.deploy(queue={"let_finish": ["*"]}).exit_code == 0
    assert (fleet.finish(held).release, fleet.wait_for_jobs(chatty)[0].release) == ("2", "2")
    wait_for(lambda: horizon.releases(fleet) == {"3"})
    assert (len(fleet.runs()), fleet.failed_jobs()) == (3, [])


def test_abandoned_deploys_leave_horizon_working(make_horizon):
    fleet = make_horizon()
    masters = [one.pid for one in horizon.running(fleet, "host1", "horizon")]
    held = fleet.start_held_job("mail")
    for _ in range(2):
        assert fleet.deploy(queue={"drain_timeout": 2}).exit_code == 4
        assert fleet.wait_for_jobs(fleet.push(), timeout=20)[0].release == "1"

    fleet.finish(held)
    fleet.push(queue="mail")
    fleet.assert_jobs_unharmed(timeout=20)
    assert [one.pid for one in horizon.running(fleet, "host1", "horizon")] == masters
    assert not list(fleet.shop("host1").glob("releases/1/vendor/**/.*.original"))


def test_the_hosts_replace_horizon_and_keep_its_pause_when_the_deployer_dies(make_horizon):
    fleet = make_horizon(hosts=2, program=ANOTHER_USER)
    artisan = f"{DEPLOY_PATH}/current/artisan"
    fleet.run("host2", "php", artisan, "horizon:pause-supervisor", "mail", user="www-data")
    fleet.commit(fleet.migration(1))
    fleet.hold(1)
    with fleet.producing(every=0.2, ms=100):
        deploy = fleet.start()
        deploy.wait_until(lambda: fleet.runs("migrations"))
        deploy.signal(signal.SIGKILL)
        fleet.let_go(1)
        wait_for(lambda: {run.host for run in fleet.runs() if run.release == "2"} == {*fleet.hosts})

    fleet.assert_jobs_unharmed()
    assert horizon.releases(fleet) == {"2"}
    paused = [k for k in fleet.redis.keys("*:supervisor:*") if b"paused" in fleet.redis.hvals(k)]
    assert [(b"host2" in key, key[-5:]) for key in paused] == [(True, b":mail")]


def test_an_orphan_is_drained_and_not_expected_back(make_horizon):
    fleet = make_horizon()
    held = fleet.start_held_job("mail")
    [supervisor] = [
        one
        for one in horizon.running(fleet, "host1", "horizon:supervisor")
        if "mail" in one.argv[3]
    ]
    fleet.signal("host1", supervisor.pid, signal.SIGKILL)
    deploy = fleet.start()
    deploy.wait_for_output(f"pid {held.pid}")
    ended = time.time()
    fleet.finish(held)

    assert deploy.wait().exit_code == 0
    assert fleet.switches()[0].time > ended
    assert horizon.releases(fleet) == {"2"}


def test_a_release_whose_workers_cannot_boot_is_rolled_back(make_horizon):
    fleet = make_horizon()
    crash = "if (in_array('horizon:work', $_SERVER['argv'] ?? [])) throw new Exception('no');"
    fleet.commit(apps.booting_with(crash) | horizon.providers("LabProvider"))

    result = fleet.deploy()

    assert result.exit_code == 4, result
    assert horizon.releases(fleet) == {"1"}
    assert fleet.wait_for_jobs(fleet.push())[0].release == "1"


def test_a_release_without_horizon_is_refused(make_horizon):
    fleet = make_horizon()
    fleet.commit(delete=["bootstrap/providers.php"])

    result = fleet.deploy()

    assert result.exit_code == 2
    assert "the new release does not have it" in result.stderr


def test_horizon_on_a_site_that_is_one_checkout_is_replaced_too(make_fleet):
    program = {"command": f"php {DEPLOY_PATH}/artisan horizon", "autostart": "false"}
    options = horizon.with_horizon(TWO, program)
    options["files"] |= IGNORED | stamping("v1")
    fleet = make_fleet(hosts=1, empty=True, **options)
    check_out(fleet)
    fleet.run("host1", "supervisorctl", "start", "horizon", user="root")
    horizon.settle(fleet, 2)
    [old] = horizon.running(fleet, "host1", "horizon")
    fleet.commit(stamping("v2") | fleet.migration(1, 300))

    with fleet.producing(every=0.5, ms=200):
        result = fleet.deploy()

    assert result.exit_code == 0, result
    assert old.pid not in fleet.host("host1").processes()
    fleet.push()
    fleet.assert_jobs_unharmed()
    [migration] = fleet.runs("migrations")
    assert {run.release for run in fleet.runs() if run.start > migration.start} == {"v2"}


def stamping(name):
    return {"app/Stamps.php": version(name)["app/Stamps.php"]}


def test_a_queue_is_renamed_only_once_its_jobs_keep_a_worker(make_horizon):
    fleet = make_horizon()
    held = fleet.start_held_job("mail")
    fleet.commit(horizon.config({"main": {}, "mail": {"queue": ["emails"]}}))

    refused = fleet.deploy()
    assert refused.exit_code == 2 and "redis:mail" in refused.stderr, refused

    fleet.commit(horizon.config({"main": {"queue": ["default", "mail"]}}))
    assert fleet.deploy("--dry-run").exit_code == 0

    fleet.finish(held)
    wait_for(lambda: not fleet.reserved())
    fleet.commit(horizon.config({"main": {}, "mail": {"queue": ["emails"]}}))
    assert fleet.deploy().exit_code == 0
    fleet.wait_for_jobs(fleet.push(queue="emails"))


AUTO = {"main": {"queue": ["default", "mail"], "balance": "auto"}}
UNKNOWN = "is not a version that deploykit knows"


def other_balance():
    call = "$supervisor->balance($options);"
    return horizon.changed("SupervisorCommands/Balance.php", call, f"{call} report('balanced');")


def test_an_unknown_balance_command_stays_in_place_where_no_worker_moves(make_horizon):
    fleet = make_horizon(changes=(changes := other_balance()))
    [(file, source)] = changes.items()
    fleet.commit(fleet.migration(1))

    with fleet.producing(every=0.5, ms=200):
        deploy = fleet.start_held_migration()
        assert (fleet.shop("host1") / "releases/1" / file).read_text() == source
        fleet.let_go(1)
        result = deploy.wait()

    assert result.exit_code == 0 and UNKNOWN in result.stderr, result
    assert horizon.releases(fleet) == {"2"}
    fleet.assert_jobs_unharmed()


def test_an_unknown_horizon_that_moves_workers_is_refused_before_any_change(make_horizon):
    fleet = make_horizon(AUTO, changes=other_balance())
    horizon.settle(fleet, 2)
    masters = [one.pid for one in horizon.running(fleet, "host1", "horizon")]

    result = fleet.deploy()

    assert result.exit_code == 2 and f"live release on host1 {UNKNOWN}" in result.stderr, result
    assert [one.pid for one in horizon.running(fleet, "host1", "horizon")] == masters
    assert (fleet.current("host1"), fleet.paused()) == ("1", False)


def test_a_release_whose_horizon_could_not_be_rolled_back_or_started_is_refused(make_horizon):
    fleet = make_horizon(AUTO)

    def refusal(files):
        before = {name: (fleet.repo / name).read_text() for name in files}
        fleet.commit(files)
        result = fleet.deploy()
        fleet.commit(before)
        assert result.exit_code == 2, result
        return result.stderr

    def with_option(environment, php):
        [(file, config)] = horizon.config(AUTO).items()
        change = f"$it['environments']['{environment}']['main'] = {php} + $main;"
        main = "$main = $it['environments']['production']['main'];"
        return {file: f"{config.replace('return', '$it =')} {main} {change} return $it;"}

    assert f"new release on host1 {UNKNOWN}" in refusal(other_balance())
    inbox = horizon.changed("RedisHorizonCommandQueue.php", "'commands:'", "'inbox:'")
    assert "RedisHorizonCommandQueue differs" in refusal(inbox)
    odd = "['queue' => fn () => 'a']"
    assert "environments.production.main.queue is a" in refusal(with_option("production", odd))
    nested = with_option("local", "['queue' => [['a']]]")  # a master reads every environment
    assert "horizon.environments.local.main.queue is not" in refusal(nested)

    fleet.push(queue="mail")
    fleet.commit(with_option("local", odd))
    assert fleet.deploy().exit_code == 0
    fleet.assert_jobs_unharmed()


def test_rollback_now_waits_for_a_job_that_an_unknown_horizon_cannot_let_go_of(make_horizon):
    hidden = horizon.changed("ProcessPool.php", "public $processes", "protected $processes")
    fleet = make_horizon(changes=hidden)
    assert fleet.deploy().exit_code == 0
    held = fleet.start_held_job("mail")

    rollback = fleet.start("rollback", "--now")
    rollback.wait_for_output("waiting for App\\Jobs\\Stamp")
    fleet.finish(held)

    assert rollback.wait().exit_code == 0
    assert "ProcessPool differs" in rollback.wait().stderr
    assert horizon.releases(fleet) == {"1"}
    fleet.assert_jobs_unharmed()


def test_its_workers_go_on_with_their_other_queue_beside_a_long_job(make_horizon):
    fleet = make_horizon(
        {"main": {"queue": ["slow", "default"], "balance": False, "minProcesses": 2}}
    )
    horizon.settle(fleet, 2)
    export = fleet.start_held_job("slow")
    deploy = fleet.start()
    deploy.wait_for_output("only redis:slow held")
    fleet.wait_for_jobs(fleet.push())
    [waiting] = fleet.push(queue="slow")

    assert {run.release for run in fleet.wait_for_jobs(fleet.push(5))} == {"1"}
    assert fleet.pending("slow") == 1
    fleet.finish(export)

    assert (result := deploy.wait()).exit_code == 0, result
    assert fleet.wait_for_jobs([waiting])[0].release == "2"
    fleet.assert_jobs_unharmed()

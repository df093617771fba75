"""The agent, the gate and the probe on the oldest PHP that hosts may have."""

import shutil
from functools import partial

import pytest

from tests.lab import apps, other_suites, proof, versions, wait_for
from tests.lab.root import ensure_root
from tests.lab.support import DEPLOY_PATH

pytestmark = pytest.mark.all_faults

IN_A_TABLE = "'database' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default']"
PROMOTED = "public function __construct(public int $id, public int $ms = 0) {}"
SPELLED_OUT = """public int $id;
    public int $ms;

    public function __construct(int $id, int $ms = 0) { [$this->id, $this->ms] = [$id, $ms]; }"""


def job(name, first=""):
    return {path: it.replace(PROMOTED, SPELLED_OUT) for path, it in apps.job(name, first).items()}


@pytest.fixture(scope="module")
def old_app(root):
    """Debian 12's Laravel 8, with the libraries that Composer would pick for PHP 7.4."""
    older = other_suites.ensure_php_74() / "usr/share/php"
    with versions.shared_with_hosts(ensure_root("bookworm") / "usr/share/php") as folder:
        shutil.rmtree(f"{folder}/Ramsey")
        for library in ("Ramsey", "Symfony/Polyfill"):
            shutil.copytree(older / library, f"{folder}/{library}")
        versions.relocate(folder)
        [(file, loader)] = versions.framework_in(folder).items()
        polyfill = f"require_once '{folder}/Symfony/Polyfill/Php80/autoload.php';"
        framework = {file: loader.replace("<?php", f"<?php {polyfill}")}
        yield versions.classic_app() | framework | job("Stamp") | job("Old")


@pytest.fixture
def make_old(make_fleet, database_fleet, old_app):
    def make(store="redis", **options):
        start = make_fleet if store == "redis" else partial(database_fleet, store)
        config = old_app["config/queue.php"].replace("'sync' =>", f"{IN_A_TABLE}, 'sync' =>")
        files = old_app | {"config/queue.php": config}
        fleet = start(suite=other_suites.PHP_74, files=files, **options)
        assert fleet.run("host1", "php", "-v").stdout.startswith("PHP 7.4.")
        assert "Framework 8." in fleet.artisan("host1", "--version").stdout
        return fleet

    return make


def succeeds(fleet, *command, **keys):
    result = fleet.start(*command, **keys).wait()
    assert result.exit_code == 0, result
    return result


def assert_jobs_run_on(fleet, release):
    """PHP 7.4 closes its script, so a worker's open files do not tell its release."""
    fleet.settle()
    assert {run.release for run in fleet.wait_for_jobs(fleet.push(8, ms=300))} == {release}


def test_a_deploy_and_a_rollback_harm_no_job(make_old):
    fleet = make_old()

    proof.deploy_under_load(fleet)

    with fleet.producing():
        result = fleet.start("rollback").wait()
    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert_jobs_run_on(fleet, "1")


@pytest.mark.parametrize("store", ["redis", "sqlite"])
def test_jobs_block_a_deploy_are_parked_and_come_back_renamed(make_old, store):
    fleet = make_old(store, hosts=1, workers=1)
    ids = fleet.push(3, queue="later", job="Old")
    fleet.commit(job("Fresh") | fleet.migration(1), delete=["app/Jobs/Old.php"])

    assert fleet.deploy().exit_code == 3
    succeeds(fleet, "deploy", "--park", "App\\Jobs\\Old")
    assert fleet.pending("later") == 0
    succeeds(fleet, "retry", renames={"App\\Jobs\\Old": "App\\Jobs\\Fresh"})

    fleet.commit(job("Last"), delete=["app/Jobs/Fresh.php"])
    succeeds(fleet, "deploy", renames={"App\\Jobs\\Fresh": "App\\Jobs\\Last"})
    fleet.artisan("host1", "queue:work", "--queue=later", "--stop-when-empty", "--sleep=0")
    fleet.assert_jobs_unharmed(ids)


def test_the_hosts_finish_alone(make_old):
    fleet = make_old(workers=1)
    fleet.commit(fleet.migration(1))

    with fleet.producing(every=0.1):
        fleet.start_held_migration(queue={"lease": 9}).kill()
        fleet.let_go(1)
        wait_for(lambda: {fleet.current(host) for host in fleet.hosts} == {"2"})

    fleet.assert_jobs_unharmed()
    assert_jobs_run_on(fleet, "2")


def test_a_release_whose_jobs_fail_is_rolled_back(make_old):
    fleet = make_old(hosts=1)
    fleet.commit(job("Stamp", "throw new \\DomainException('no');"))

    with fleet.producing(every=0.05):
        result = fleet.deploy()

    assert result.exit_code == 4 and "keeps failing with DomainException" in result.stderr, result
    assert_jobs_run_on(fleet, "1")


def test_the_other_commands_work(make_old):
    fleet = make_old(hosts=1, workers=1)
    fleet.push(2, queue="later")

    queues = succeeds(fleet, "status").json["queues"]
    assert {it["queue"]: it["pending"] for it in queues} == {"redis:default": 0, "redis:later": 2}
    assert succeeds(fleet, "audit").json["jobs"] == 2
    assert "could not" not in fleet.start("doctor").wait().stdout
    for command in (["restart"], ["guard", "--run", "true"], ["recover"], ["history"], ["env"]):
        succeeds(fleet, *command)
    fleet.assert_jobs_unharmed(fleet.push())


def test_a_running_command_keeps_its_release_from_being_pruned(make_old):
    fleet = make_old(hosts=1, workers=1)
    wait = r"<?php use Illuminate\Support\Facades\Artisan;"
    wait += r" Artisan::command('wait', fn () => App\Stamps::work(1));"
    fleet.commit({"routes/console.php": wait})
    succeeds(fleet, "deploy")
    fleet.hold(1)
    command = fleet.launch(*fleet.command("host1", "php", f"{DEPLOY_PATH}/current/artisan", "wait"))
    command.wait_until(fleet.runs)

    succeeds(fleet, "deploy", keep=1)

    assert "2" in fleet.releases("host1")

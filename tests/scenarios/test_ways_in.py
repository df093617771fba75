"""Hosts that are reached by `via`, have an unusual login shell, or are containers."""

import signal

import pytest

from tests.lab import apps
from tests.lab.deployer import DEPLOYKIT, Running, toml
from tests.lab.everyday import Shop
from tests.lab.projects import Terminal
from tests.lab.proof import prove
from tests.lab.support import wait_for
from tests.lab.unusual import Container, WithShells


def by_ssh(fleet):
    return [{"host": it, "via": ["ssh", "-F", fleet.ssh_config, it]} for it in fleet.hosts]


def test_a_deploy_through_the_systems_ssh_harms_no_job_and_reads_redis(make_fleet):
    fleet = make_fleet(hosts=2, workers=2)

    prove(fleet, hosts=by_ssh(fleet))

    shop, words = Shop(fleet, hosts=by_ssh(fleet)), ["a b", "$x", "#", "'\"", "\n"]
    echo = ["sh", "-c", 'printf "%s|" "$@"; cat; exit 7', "sh"]
    ran = shop.pipe(b"\0\xff", "run", "--", *echo, *words)
    assert (ran.returncode, ran.stdout) == (7, "|".join(words).encode() + b"|\0\xff")


def test_hosts_behind_via_finish_alone(make_fleet):
    fleet = make_fleet(hosts=2, workers=1)
    entered = {"host": "host2", "via": fleet.command("host2")}
    fleet.commit(fleet.migration(1))
    with fleet.producing(every=0.1):
        deploy = fleet.start_held_migration(hosts=[by_ssh(fleet)[0], entered], queue={"lease": 5})
        deploy.kill()
        fleet.let_go(1)
        fleet.wait_until_left_alone()

    fleet.assert_all_on("2")
    fleet.assert_jobs_unharmed()


@pytest.mark.parametrize(
    ("via", "cause"),
    [
        (["no-such-tool", "exec"], "Cannot run no-such-tool"),
        (["sh", "-c", "echo No such container >&2"], "No such container"),
        (["sh", "-c", "exec sh < /dev/null"], "need -i"),
        ([], "`hosts[0].via` is empty"),
        ("ssh web", '["ssh", "web1"]'),
    ],
)
def test_a_way_in_that_leads_nowhere_is_explained(tmp_path, via, cause):
    playbook = tmp_path / "p.toml"
    keys = {"repository": "/shop.git", "path": "/shop", "hosts": [{"host": "web", "via": via}]}
    playbook.write_text(toml(keys))

    result = Running([DEPLOYKIT, "deploy", "--playbook", playbook], tmp_path).wait()

    assert result.exit_code == 2 and cause in " ".join(result.stderr.split()), result


def test_any_login_shell_will_do_and_gives_its_path(root):
    path = "/opt/tools:/usr/bin"
    profiles = [
        ("/usr/bin/tcsh", ".login", f"setenv PATH {path}"),
        ("/usr/bin/fish", ".config/fish/config.fish", f"status is-login; and set -x PATH {path}"),
        ("/bin/bash", ".bash_profile", f"PATH={path}; sleep 600 & exec fish"),
    ]
    install = """sed -i "/^deploy:/s,[^:]*\\$,$0," /etc/passwd
        cd ~deploy; mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; chown -R deploy ."""
    with WithShells(root, hosts=1, workers=1) as fleet:
        for profile in profiles:
            fleet.run("host1", "sh", "-ec", install, *profile, user="root")

            result = fleet.deploy(build=["case $PATH in /opt/tools:*) ;; *) exit 1 ;; esac"])
            ran = Shop(fleet)("run", "--", "printf", "%s|", "a!b", "\\'", "c\nd")

            assert result.exit_code == 0, (profile, result)
            assert ran.stdout == "a!b|\\'|c\nd|", (profile, ran)


@pytest.fixture
def engine(root):
    """A host with no worker of its own."""
    with WithShells(root, hosts=1, workers=0, files=apps.job("Old")) as fleet:
        yield fleet


def artifact_of(fleet):
    fleet.git("archive", "-o", archive := fleet.dir / "app.tar", "main")
    return archive


def test_the_recipe_for_containers_harms_no_job(engine):
    fleet, old = engine, Container(engine)

    def run(container, *words):
        result = fleet.start(*words, **container.keys).wait()
        assert result.exit_code == 0, result
        return result.json

    fleet.commit(fleet.migration(1, ms=200))
    with fleet.producing(every=0.1, ms=30):
        assert [it["workers"] for it in run(old, "status")["queues"]] == [1]
        run(old, "audit", "--artifact", artifact_of(fleet))
        held = fleet.start_held_job()
        pausing = fleet.start("pause", "--wait", **old.keys)
        pausing.wait_for_output("1 reserved job")
        fleet.finish(held)
        assert pausing.wait().json["drained"] and old.running.running
        run(old, "audit", "--artifact", fleet.dir / "app.tar")

        old.stop()
        new = Container(fleet)
        migrate = ["--", "php", "artisan", "migrate", "--force"]
        assert Shop(fleet, **new.keys)("run", *migrate).exit_code == 0
        run(new, "resume")

    fleet.assert_jobs_unharmed()
    assert len(fleet.runs("migrations")) == 1
    examined = fleet.start("doctor", **new.keys).wait().json
    assert {"unsupervised-worker", "old-code", "unworked-queue"} < set(examined["passed"])


def test_a_container_blocks_a_rename_retries_and_refuses_to_switch(engine):
    fleet = engine
    fleet.commit(apps.job("Flaky", "if (! is_file(storage_path('mended'))) throw new Exception;"))
    keys = Container(fleet).keys
    ids = fleet.push(2, job="Flaky")
    wait_for(lambda: len(fleet.failed_jobs()) == 2)
    (fleet.shop("host1") / "shared/storage/mended").touch()

    retried = fleet.start("retry", **keys).wait()
    assert retried.exit_code == 0 and retried.json["queued"] == 2, retried
    fleet.wait_for_jobs(ids)

    fleet.push(3, job="Old", queue="later")
    fleet.commit(delete=["app/Jobs/Old.php"])
    audited = fleet.start("audit", "--artifact", artifact_of(fleet), **keys).wait()
    assert audited.exit_code == 3, audited
    assert "App\\Jobs\\Old" in [it["class"] for it in audited.json["findings"]]

    for command in (["deploy"], ["deploy", "--dry-run"], ["restart"], ["rollback"]):
        refused = fleet.start(*command, **keys).wait()
        assert refused.exit_code == 2 and "holds the app itself" in refused.stderr, refused


def test_a_terminal_and_ctrl_c_reach_a_command_through_via(engine):
    fleet = engine
    shop = Shop(fleet, hosts=[{"host": "host1", "via": fleet.command("host1")}])

    asking = shop.argv("run", "--", "sh", "-c", "echo Well; read -r it < /dev/tty; exit $it")
    with Terminal(fleet.dir, *asking) as person:
        person.type("9\n", after="Well")
        assert person.wait() == 9, person.shown

    waiting = "trap 'touch /tmp/stopped' TERM; echo Waiting; sleep 987 & wait"
    running = shop.start("run", "--raw", "--", "sh", "-c", waiting)
    running.wait_for_output("Waiting")
    running.signal(signal.SIGINT)
    assert running.wait().exit_code == 4
    wait_for((fleet.host("host1").dir / "upper/tmp/stopped").exists)

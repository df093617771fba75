"""Hosts that differ, many hosts, and no SSH at all."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import deploykit
from tests.lab.host import hand_over
from tests.lab.proof import rename_is_blocked
from tests.lab.support import DEPLOY_PATH, read, write


def test_each_host_uses_its_own_path_and_php(make_fleet):
    fleet = make_fleet(workers=(1, 0))
    path = fleet.dir / "elsewhere"
    write(path / "shared/.env", read(fleet.shop("host2") / "shared/.env"))
    write(path / "own-php", '#!/bin/sh\nOWN_PHP=yes exec /usr/bin/php "$@"\n')
    (path / "own-php").chmod(0o755)
    hand_over(path)
    hosts = [
        {"host": "host2", "roles": ["web"], "path": path, "php": path / "own-php"},
        {"host": "host1", "roles": ["worker"]},
    ]
    fleet.commit(fleet.migration(1, 100))

    with fleet.producing(every=0.05, ms=10):
        result = fleet.deploy(
            hosts=hosts,
            build=["php -r 'echo getenv(\"OWN_PHP\");' > php"],
            reload=[{"run": "touch reloaded", "roles": ["web"]}],
        )

    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert [(it["host"], it["workers"]) for it in result.json["hosts"]] == [
        ("host1", 1),
        ("host2", 0),
    ]
    web, worker = path / "current", fleet.shop("host1") / "current"
    assert (web.resolve().name, worker.resolve().name) == ("2", "2")
    assert (read(web / "php"), read(worker / "php")) == ("yes", "")
    assert ((web / "reloaded").exists(), (worker / "reloaded").exists()) == (True, False)
    rename_is_blocked(fleet, hosts=hosts)


def test_twenty_hosts_are_deployed_through_one_bastion(make_fleet):
    fleet = make_fleet(hosts=21, workers=(0, 1, 1, *[0] * 18))
    bastion, *hosts = fleet.hosts
    with fleet.ssh_config.open("a") as config:
        config.write(f"Host {' '.join(hosts)}\n  ProxyJump {bastion}\n")

    with fleet.producing(every=0.1, ms=10):
        result = fleet.deploy(hosts=hosts, queue={"lease": 120})

    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert [fleet.current(host) for host in fleet.hosts] == ["1", *["2"] * 20]
    assert fleet.worker_releases("host2") == fleet.worker_releases("host3") == ["2"]
    assert read(fleet.dir / f"{bastion}.log").count("Accepted publickey") == 1
    rename_is_blocked(fleet, hosts=hosts, queue={"lease": 120})


def lend_python(fleet, host):
    """Lets a lab host run this Python and this deploykit. Returns the command that does."""
    folders = [sys.base_prefix, sysconfig.get_path("purelib"), Path(deploykit.__file__).parent]
    home, packages, source = "/mnt/python", "/mnt/packages", "/mnt/source/deploykit"
    enter = fleet.command(host)[:3]  # its mounts, but still this machine's files
    for folder, target in zip(folders, (home, packages, source), strict=True):
        view = f"{fleet.host(host).dir}/view{target}"
        subprocess.run([*enter, "mkdir", "-p", view], check=True)
        subprocess.run([*enter, "mount", "-n", "-r", "--bind", folder, view], check=True)
    python = Path(home, os.path.relpath(Path(sys.executable).resolve(), sys.base_prefix))
    paths = [f"PYTHONHOME={home}", f"PYTHONPATH=/mnt/source:{packages}"]
    return ["env", *paths, f"LD_LIBRARY_PATH={home}/lib", python, "-m", "deploykit"]


def test_a_server_deploys_itself_with_no_ssh(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    playbook = fleet.playbook(hosts=["local"], ssh_config=None)
    command = [*lend_python(fleet, "host1"), "deploy", "--playbook", playbook]
    fleet.commit(fleet.migration(1, 100))

    with fleet.producing(every=0.05, ms=10):
        ran = fleet.run("host1", "env", "-C", DEPLOY_PATH, *command, check=False)

    assert ran.returncode == 0, ran.stderr
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")
    assert "Accepted" not in read(fleet.dir / "host1.log")

    fleet.push(3, queue="unserved")
    fleet.commit(delete=["app/Jobs/Stamp.php"])
    assert fleet.run("host1", *command, check=False).returncode == 3

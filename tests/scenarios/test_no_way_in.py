"""A deploy that cannot reach a host or the queues says why, exits 2 and disturbs nothing."""

from tests.lab import wait_for
from tests.lab.sshd import keygen


def refused_deploy(fleet):
    workers = {host: fleet.worker_pids(host) for host in fleet.hosts}
    result = fleet.deploy()
    assert result.exit_code == 2, result
    assert "Traceback" not in result.stderr
    error = result.json["error"]
    assert all(error[part] and error[part] in result.stderr for part in ("cause", "state", "fix"))
    assert not fleet.paused()
    for host in fleet.hosts:
        assert fleet.current(host) == "1"
        assert fleet.worker_pids(host) == workers[host]
    # A host removes an abandoned build by itself, once the deployer has left.
    wait_for(lambda: all(fleet.releases(host) == ["1"] for host in fleet.hosts), 10)
    return result


def test_an_unreachable_host_stops_the_deploy_on_every_host(make_fleet):
    fleet = make_fleet(workers=1)
    fleet.link("host2").cut()

    error = refused_deploy(fleet).json["error"]

    assert "Cannot reach host2" in error["cause"] and "Connection refused" in error["cause"]
    assert f"ssh -F {fleet.ssh_config} host2" in error["fix"]


def test_a_changed_host_key_stops_the_deploy(make_fleet, tmp_path):
    fleet = make_fleet(hosts=1, workers=1)
    known = f"[127.0.0.1]:{fleet.ssh_ports['host1']} {keygen(tmp_path / 'old')}\n"
    fleet.known_hosts.write_text(known)

    error = refused_deploy(fleet).json["error"]

    assert "The host key of host1 has changed" in error["cause"]
    assert "ssh-keygen -R" in error["fix"]
    assert fleet.known_hosts.read_text() == known


def test_a_wrong_redis_password_stops_the_deploy_and_is_not_shown(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, password="right-password")
    dotenv = fleet.shop("host1") / "shared/.env"
    dotenv.write_text(dotenv.read_text().replace("right-password", "wrong-password"))

    result = refused_deploy(fleet)

    error = result.json["error"]
    assert f"Redis at 127.0.0.1:{fleet.redis_port}" in error["cause"]
    assert "WRONGPASS" in error["cause"]
    assert "password" in error["fix"] and "shared/.env" in error["fix"]
    assert "wrong-password" not in repr(result)

import json
import random
import signal
import subprocess

from deploykit import api
from tests.lab.everyday import AWKWARD, SECRET, Shop
from tests.lab.projects import Terminal
from tests.lab.support import DEPLOY_PATH, wait_for, write

ECHO = ["php", "-r", "echo json_encode([getcwd(), ...array_slice($argv, 1)]); exit(42);", "--"]


def sleepers(fleet):
    running = fleet.host("host1").processes().values()
    return [it for it in running if list(it.argv[1:2]) == ["987"]]


def test_arguments_arrive_as_given_and_the_status_comes_back(shop, fleet):
    words = [*AWKWARD, "", "--help", "--json", "--version", "--", "deploy"]
    fleet.run("host1", "sh", "-c", "echo 'echo Welcome' >> ~deploy/.profile")

    for result in (shop("run", "--", *ECHO, *words), shop.invoke("run", "--", *ECHO, *words)):
        assert result.exit_code == 42, result
        assert json.loads(result.stdout) == [f"{DEPLOY_PATH}/releases/1", *words]
    assert fleet.run("host1", "sh", "-lc", ":").stdout == "Welcome\n"


def test_piped_bytes_go_both_ways_and_only_secrets_are_masked(shop):
    data = random.Random(1).randbytes(300_000)
    both = ["--", "sh", "-c", "cat; grep MAIL_PASSWORD .env >&2"]

    masked = shop.pipe(data + SECRET.encode(), "run", *both)
    raw = shop.pipe(data + SECRET.encode(), "run", "--raw", *both)

    assert (masked.returncode, masked.stdout) == (0, data + b"***")
    assert masked.stderr.startswith(b"MAIL_PASSWORD=***\n") and b"--raw" in masked.stderr
    assert raw.stdout == data + SECRET.encode()
    assert raw.stderr == f"MAIL_PASSWORD={SECRET}\n".encode()


def test_several_hosts_are_labelled_and_each_has_its_own_php(shop, fleet):
    fleet.run("host2", "sh", "-c", "ln -s $(command -v php) /tmp/php9")
    own = Shop(fleet, hosts=["host1", {"host": "host2", "php": "/tmp/php9", "roles": ["worker"]}])
    script = r"cat; printf '\033]0;x\a'; ! readlink $(command -v php) | grep -q php9"

    result = own.pipe(b"in\n", "run", "--all", "--", "sh", "-c", script)

    assert result.returncode == 1
    assert sorted(result.stdout.decode().splitlines()) == [
        "Failed: exit status 1 on host2.",
        *(f"host{n} | {line}" for n in (1, 2) for line in (r"\x1b]0;x\x07", "in")),
    ]
    ran = api.run(
        shop.playbook, command=["sh", "-c", "cat; kill -9 $$"], roles=["worker"], stdin=b"a"
    )
    assert [(it.host, it.stdout, it.exit_status) for it in ran.hosts] == [("host2", "a", 137)]


def test_it_runs_nowhere_unless_it_can_start_everywhere(fleet):
    half = Shop(fleet, hosts=["host1", {"host": "host2", "path": "/var/www/none"}])

    result = half("run", "--all", "--json", "--", "touch", "storage/ran")

    assert result.exit_code == 2 and "No release is live" in result.json["error"]["output"], result
    fleet.wait_until_left_alone()
    assert not (fleet.shop("host1") / "shared/storage/ran").exists()


def test_a_terminal_is_handed_over_and_given_back(shop, fleet):
    with Terminal(
        fleet.dir, *shop.argv("run", "--", "env", "PS1=in> ", "bash", "--norc")
    ) as person:
        person.type("echo $((6 * 7)) $TERM; sleep 987\n", after="in> ")
        wait_for(lambda: sleepers(fleet))
        assert not person.echoes
        person.type("\x03", after="42 xterm")
        wait_for(lambda: not sleepers(fleet))
        person.resize(31, 101)
        person.type("until stty size | grep '31 1[0]1'; do :; done; exit 7\n")

        assert person.wait() == 7, person.shown
        assert person.echoes and b"deploykit" not in person.shown


def test_ctrl_c_and_a_closed_pipe_stop_the_command_on_the_host(shop, fleet):
    running = shop.start("run", "--", "sleep", "987")
    running.wait_until(lambda: sleepers(fleet))
    running.signal(signal.SIGINT)

    assert running.wait().exit_code == 4 and "SIGTERM on host1" in running.output
    wait_for(lambda: not sleepers(fleet))

    argv = shop.argv("run", "--raw", "--", "yes", "987")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as endless:
        assert endless.stdout.readline() == b"987\n"
        endless.stdout.close()
        assert endless.wait(60) == 141
    wait_for(lambda: not sleepers(fleet))


def test_a_lost_link_is_not_taken_for_the_commands_status(shop, fleet):
    running = shop.start(
        "run", "--raw", "--", "sh", "-c", "echo begun; while echo; do sleep 1; done"
    )
    running.wait_for_output("begun")
    fleet.link("host1").cut()
    result = running.wait()
    fleet.link("host1").restore()

    assert result.exit_code == 6 and "still run" in result.stderr, result


def test_the_host_local_has_a_terminal_and_pipes_too(fleet, tmp_path):
    write(tmp_path / "a b/current/here", "found\n")
    here = Shop(fleet, hosts=["local"], path=tmp_path / "a b")

    assert here.pipe(b"in\n", "run", "--raw", "--", "cat", "here", "-").stdout == b"found\nin\n"
    asking = here.argv("run", "--", "sh", "-c", "echo Well; read -r it < /dev/tty; exit $it")
    with Terminal(fleet.dir, *asking) as person:
        person.type("9\n", after="Well")
        assert person.wait() == 9, person.shown

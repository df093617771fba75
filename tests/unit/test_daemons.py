"""Which of the app's other processes never end, and what can restart them."""

import pytest

from deploykit.facts import Process
from deploykit.releases.paths import SitePaths
from deploykit.workers import table
from deploykit.workers.daemons import Way, bystanders, daemons, out_of_sight, unreplaceable
from deploykit.workers.managers import parse_managers

ROOT = "/srv/shop"
ARTISAN = f"php {ROOT}/current/artisan"


def process(line, parent=None, pid=9, **more):
    argv = ("sh", "-c", line[6:]) if line.startswith("sh -c ") else tuple(line.split())
    usual = {"name": argv[0], "started": 0, "ppid": parent.pid if parent else 0}
    return Process(pid=pid, argv=argv, parent=parent, **usual | more)


SUPERVISORD = process("python3 /usr/bin/supervisord -n", pid=2)
SYSTEMD = process("systemd", pid=1)
LOGIN = process("bash", process("sshd", SYSTEMD, pid=3), pid=4)
UNIT = {"parent": SYSTEMD, "cgroup": "0::/system.slice/a.service"}


def shell(text, parent=SUPERVISORD):
    return process(f"sh -c {text}", parent, pid=5)


def unit(restart, delay="100ms"):
    return f"[unit]\nId=a.service\nLoadState=loaded\nRestart={restart}\nRestartUSec={delay}\n"


def program(command, restart="true"):
    return f"[program:a]\ncommand={ARTISAN} {command}\nautorestart={restart}\n"


def found(command, conf="", packages=(), artisan=ARTISAN, **facts):
    ours = {"parent": SUPERVISORD, "files": (f"{ROOT}/releases/7/artisan",)}
    row = process(f"{artisan} {command}", folder=f"{ROOT}/releases/7", **ours | facts)
    running = table.artisans([row], ROOT, parse_managers(conf))
    assert running
    return next(iter(daemons(bystanders(running, []), packages)), None)


@pytest.mark.parametrize(
    ("daemon", "way"),
    [
        (found("schedule:work"), Way.SIGNAL),
        (found("schedule:work", packages=["schedule:interrupt"]), Way.SIGNAL),
        (found("feed:listen", program("feed:listen")), Way.SIGNAL),
        (found("feed:listen", program("feed:listen"), parent=None, ppid=2), Way.SIGNAL),  # hidepid
        (found("feed:listen", unit("always"), **UNIT), Way.SIGNAL),
        (found("feed:listen", parent=shell("cd /srv && php artisan feed:listen")), Way.SIGNAL),
        (found("reverb:start", packages=["reverb:restart"], files=None), Way.PACKAGE),
        (found("octane:start", packages=["octane:reload"]), Way.PLAYBOOK),
        (found("feed:poll", parent=shell("while :; do php artisan feed:poll; done")), Way.ITSELF),
        (found("feed:poll", unit("always", "5min"), **UNIT), Way.ITSELF),
    ],
)
def test_each_daemon_has_a_way_to_the_new_release(daemon, way):
    assert daemon.way is way


@pytest.mark.parametrize(
    "daemon",
    [
        found("import", parent=LOGIN),
        found("import", parent=SYSTEMD),  # nohup
        found("import", parent=shell("php artisan import", process("cron", SYSTEMD, pid=3))),
        found("import", program("import", "false")),
        found("import", unit("no"), **UNIT),
        found("schedule:run", parent=shell("while :; do php artisan schedule:run; done")),
        found("pulse:check --once"),
        found("jobs:consume", caught=table.SIGCONT_BIT),  # a worker inside another command
    ],
)
def test_what_ends_by_itself_is_never_signalled(daemon):
    assert daemon is None


@pytest.mark.parametrize(
    ("daemon", "cause"),
    [
        (found("schedule:work", files=None), "another user"),
        (found("schedule:work", parent=LOGIN), "no process manager"),
        (found("schedule:work", parent=SYSTEMD), "no process manager"),
        (found("schedule:work", program("schedule:work", "unexpected")), "would stay down"),
        (found("feed:listen", unit("on-failure"), **UNIT), "would stay down"),
        (found("schedule:work", unit("always", "1min"), **UNIT), "miss a minute"),
        (found("octane:start"), "octane:reload"),
    ],
)
def test_what_we_cannot_restart_is_left_to_a_reload_that_could(daemon, cause):
    def fault(*commands):
        return unreplaceable(daemon, SitePaths(ROOT), commands)

    assert cause in fault().cause
    assert fault("sudo service php8.4-fpm reload && php artisan octane:reload") == fault()
    assert fault("sudo service php8.4-fpm reload; sudo supervisorctl restart it") is None


def test_no_reload_helps_a_daemon_that_is_started_from_a_release():
    daemon = found("schedule:work", artisan=f"php {ROOT}/releases/7/artisan")
    assert "come back on the old" in unreplaceable(daemon, SitePaths(ROOT), ["./restart"]).cause


def test_the_scheduler_is_stopped_only_when_the_next_will_be_up_for_the_full_minute():
    stop = found("schedule:work", unit("always", "20s"), **UNIT).stop()
    assert (stop["idle"], stop["cgroup"], stop["seconds"]) == (True, UNIT["cgroup"], (2, 32))


def test_a_daemon_that_hidepid_hides_is_known_by_its_program():
    launches = parse_managers(program("schedule:work") + program("queue:work"))
    assert out_of_sight(launches, [], ROOT) == launches[:1]
    assert out_of_sight(launches, [], "/srv/sho") == []
    seen = found("schedule:work", program("schedule:work")).artisan
    assert out_of_sight(launches, [seen], ROOT) == []

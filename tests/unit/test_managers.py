"""Reading process managers' configuration, and placing other users' processes by it."""

import shlex
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.app.questions.about_horizon import HorizonRecord
from deploykit.facts import Process
from deploykit.workers.horizon import folder_of as by_horizon
from deploykit.workers.horizon import owed
from deploykit.workers.managers import launches_of, parse_managers
from deploykit.workers.placing import ELSEWHERE, Evidence
from deploykit.workers.table import artisans

LIVE = "/srv/shop/releases/3"
WORK = ("php", "artisan", "queue:work")
quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def process(*argv, parent=None, **more):
    usual = {"pid": 9, "name": argv[0], "started": 100, "age": 60, "user": ("33", "www-data")}
    return Process(argv=argv, parent=parent, ppid=parent.pid if parent else 0, **usual | more)


SUPERVISORD = process("python3", "/usr/bin/supervisord", "-n", pid=2)


def program(folder, command="php artisan queue:work", more=""):
    return f"[program:a]\ncommand={command}\ndirectory={folder}\nreal={folder}\n{more}\n"


def folder_of(one, conf="", horizon=(), has_horizon=True):
    facts = {"installed": has_horizon, "live": LIVE, "configured_at": 50}
    by_pool = partial(by_horizon, records=horizon, **facts)
    return Evidence(live=LIVE, launches=parse_managers(conf), by_pool=by_pool).folder_of(one)


@quick
@given(st.lists(st.sampled_from(["[program:a]", "[unit]", "command=", "\n", "'", "%(", "x"])))
def test_any_text_is_read_without_an_error(pieces):
    launches = parse_managers("".join(pieces))

    assert launches_of(process(*WORK, parent=SUPERVISORD), launches) == []


@quick
@given(st.lists(st.text("ab-=,.*[ '\"\\", min_size=1), min_size=1))
def test_a_program_is_matched_by_its_exact_arguments(words):
    launches = parse_managers(program(LIVE, shlex.join(words)))

    assert launches_of(process(*words, parent=SUPERVISORD), launches) == launches
    assert launches_of(process(*words, "more", parent=SUPERVISORD), launches) == []


@pytest.mark.parametrize(
    ("more", "remedy"),
    [
        ("autorestart=true", None),
        ("", "autorestart=true"),
        ("autorestart=false", "autorestart=true"),
        ("autorestart=unexpected\nexitcodes=2", None),
    ],
)
def test_supervisor_restarts_after_a_clean_exit_only_if_told_to(more, remedy):
    assert parse_managers(program(LIVE, more=more))[0].remedy == remedy


def test_a_units_delay_and_timer_are_read():
    unit = "[unit]\nId=a.service\nLoadState=loaded\nRestart=no\n"
    [launch] = parse_managers(f"{unit}RestartUSec=1min 500ms\nTriggeredBy=a.timer\n")

    assert (launch.delay, launch.timed) == (60.5, True)
    assert parse_managers("[unit]\nLoadState=not-found\nRestart=no\n") == []


@pytest.mark.parametrize(
    ("conf", "folder"),
    [
        (program(LIVE), LIVE),
        (program(LIVE, "php artisan %(ENV_WHAT)s"), LIVE),
        (program("/blog") + program("/wiki"), ELSEWHERE),
        (program("/blog") + program(LIVE), None),
        (program("/blog", more="user=blog") + program(LIVE), LIVE),
        (program("/blog") + program("/", "bash -c 'cd $APP; exec php artisan queue:work'"), None),
        (program("/blog") + "[unreadable]\n", None),
    ],
)
def test_the_config_places_a_worker_only_when_it_leaves_no_doubt(conf, folder):
    assert folder_of(process(*WORK, parent=SUPERVISORD), conf) == folder


def test_horizons_records_place_its_master_and_through_it_the_rest():
    master = process("php", "artisan", "horizon", pid=5)
    child = process("php", "artisan", "horizon:work", "--supervisor=w-abcd:main", parent=master)
    ours = [HorizonRecord("w-abcd", 5, paused=False, role="")]

    assert folder_of(child, horizon=ours) == LIVE
    assert folder_of(child) == folder_of(child, has_horizon=False) == ELSEWHERE
    assert folder_of(process("php", "artisan", "horizon", started=10)) is None


def test_a_worker_that_cron_started_is_not_expected_back():
    shell = process("sh", "-c", "flock ...", parent=process("cron", pid=2), pid=3)
    [by_cron] = artisans([process(*WORK, parent=shell, folder=LIVE)], "/srv/shop")
    [kept] = artisans([process(*WORK, parent=SUPERVISORD, folder=LIVE)], "/srv/shop")

    assert (by_cron.short_lived, kept.short_lived) == (True, False)


def test_each_planned_supervisor_that_is_not_paused_owes_a_worker():
    master = HorizonRecord("w-abcd", 5, paused=False, role="", plan=("main", "mail"))
    mail = HorizonRecord("w-abcd:mail", 6, paused=True, role="mail")

    assert owed([master, mail], masters=1) == {("horizon", "main"): 1}
    assert owed([], masters=1)

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.facts import Process
from deploykit.workers import table
from deploykit.workers.comeback import Comeback, census
from deploykit.workers.fitness import is_orphan

ROOT = "/srv/shop"
QUICK = settings(derandomize=True, max_examples=200, deadline=None, database=None)
COMMANDS = table.command_pattern(["queue:work", "rabbit:consume"])


def process(line="php /srv/shop/current/artisan queue:work", pid=10, release="7", **facts):
    files = (f"{ROOT}/releases/{release}/artisan",)
    defaults = {"ppid": 2, "name": "php", "started": 0, "files": files, "caught": table.SIGCONT_BIT}
    return Process(pid=pid, argv=tuple(line.split(" ")), **defaults | facts)


def workers(*rows):
    return table.workers(table.artisans(rows, ROOT), COMMANDS)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("php artisan queue:work", (None, None)),
        ("php8.3 -d memory_limit=1G artisan queue:work redis --queue=a,b", ("redis", "a,b")),
        ("php artisan --env production queue:work --queue a --tries 3 sqs", ("sqs", "a")),
        ("/usr/bin/php artisan q:w --force redis", ("redis", None)),
        ("php artisan rabbit:consume --queue=", (None, None)),
    ],
)
def test_a_worker_is_recognised_however_its_command_is_spelt(line, kind):
    assert [worker.kind for worker in workers(process(line))] == [kind]
    assert re.search(table.worker_pattern(COMMANDS), line.replace(" ", "\0") + "\0")


@pytest.mark.parametrize(
    "row",
    [
        process("php artisan queue:restart"),
        process("php artisan help queue:work"),
        process(files=("/srv/shop/blog/releases/7/artisan",), folder=f"{ROOT}/releases/7"),
        process(files=None, folder="/srv/shop2/releases/7"),
        process(namespaces=2),
    ],
)
def test_other_commands_and_other_apps_are_not_workers(row):
    assert workers(row) == []


def test_the_loaded_release_counts_and_not_where_the_link_leads_now():
    replaced = process(files=(f"{ROOT}/releases/7/artisan (deleted)",), folder=f"{ROOT}/releases/8")
    hidden = process(files=None, folder=f"{ROOT}/releases/8")
    assert [worker.release for worker in workers(replaced, hidden)] == ["7", None]


@QUICK
@given(st.lists(st.sampled_from(["artisan", "--queue", "--", "-", "=", "q:w"]) | st.text()))
def test_any_command_line_is_read_without_an_error(words):
    parsed = table.parse(Process(pid=1, ppid=0, name="php", started=0, argv=("php", *words)))
    assert parsed is None or parsed[0] in words


@pytest.mark.parametrize(
    ("parent", "cgroup", "orphan"),
    [
        (process("/sbin/init", pid=1, name="systemd"), "0::/system.slice/shop.service\n", False),
        (process("/sbin/init", pid=1, name="systemd"), "0::/user.slice/session-4.scope\n", True),
        (process("python3 /usr/bin/supervisord", pid=1), "", False),
        (process("bash", pid=1), "", True),
        (process("bash", pid=40), "", False),
    ],
)
def test_a_worker_that_init_has_adopted_has_no_manager(parent, cgroup, orphan):
    [worker] = workers(process(parent=parent, ppid=parent.pid, cgroup=cgroup))
    assert is_orphan(worker) is orphan


def test_forks_and_workers_that_are_meant_to_end_are_not_expected_back():
    rows = process(), process(pid=11, ppid=10), process("php artisan queue:work --once", pid=12)
    assert census(workers(*rows)).total() == 1


def comeback():
    return Comeback("7", Counter({(None, None): 2}), old=(), pcntl=True)


def test_workers_are_back_once_they_have_stayed_in_their_loop():
    back, both = comeback(), workers(process(), process(pid=11))
    back.look(both, ended=(), now=0)
    assert back.missing.total() == 2
    back.look(both, ended=(), now=1)
    assert not back.missing


def test_only_an_ended_process_is_a_crash():
    back = comeback()
    back.look(workers(process(caught=0), process(pid=11, caught=0)), ended=(), now=0)
    back.look([], ended=(), now=1)
    assert not back.crashing
    back.look([], ended=(10, 11), now=2)
    assert back.crashing

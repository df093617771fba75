"""Where hooks run, what they are told, and what their failure means."""

import pytest

from tests.lab import apps
from tests.lab.support import read

POINTS = ["before_pause", "before_migrate", "before_switch"]
POINTS += ["after_switch", "after_resume", "on_success"]
TELL = "$DEPLOYKIT_RELEASE $DEPLOYKIT_COMMIT $DEPLOYKIT_OUTCOME"


def logging(text):
    return f'echo "{text}" >> {apps.STORAGE}/hooks'


def logged(fleet, host):
    return read(fleet.shop(host) / "shared/storage/hooks").splitlines()


def test_hooks_run_in_order_where_they_are_meant_to(make_fleet):
    fleet = make_fleet(workers=1)
    commit = fleet.commit(fleet.migration(1))
    hooks = {point: [logging(f"{point} $(basename $(readlink ../../current))")] for point in POINTS}
    hooks["on_success"] += [
        {"run": logging("once"), "once": True},
        {"run": logging(f"$(basename $PWD) {TELL}"), "roles": ["web"]},
        {"run": f'echo "{TELL}" > local-hook', "local": True},
    ]
    hooks["on_failure"] = [logging("on_failure")]

    result = fleet.deploy(hooks=hooks, hosts=["host1", {"host": "host2", "roles": ["web"]}])

    assert result.exit_code == 0, result
    everywhere = [f"{point} {live}" for point, live in zip(POINTS, "111222", strict=True)]
    assert logged(fleet, "host1") == [*everywhere, "once"]
    assert logged(fleet, "host2") == [*everywhere, f"2 2 {commit} success"]
    assert (fleet.dir / "local-hook").read_text() == f"2 {commit} success\n"


@pytest.mark.parametrize(
    ("point", "exit_code", "live"),
    [("before_pause", 4, "1"), ("before_switch", 4, "1"), ("after_switch", 6, "2")],
)
def test_a_failed_hook_leaves_the_queues_flowing_on_one_release(make_fleet, point, exit_code, live):
    fleet = make_fleet(workers=1)
    fail = '[ "$DEPLOYKIT_HOST" = host1 ] || { echo "bad token $TOKEN"; false; }'
    hooks = {point: [fail], "on_failure": [logging("$DEPLOYKIT_OUTCOME")]}

    result = fleet.deploy(hooks=hooks, env={"TOKEN": "hunter2-secret"})

    assert result.exit_code == exit_code
    assert "failed on host2" in result.json["error"]["cause"]
    assert result.json["error"]["output"] == "bad token ***"
    assert "hunter2" not in result.stdout + result.stderr
    assert logged(fleet, "host1") == ["failure"]
    assert fleet.wait_for_jobs(fleet.push())[0].release == live
    fleet.assert_all_on(live)


def test_a_hook_cannot_hold_the_queues_for_ever_by_accident(make_fleet):
    fleet = make_fleet(hosts=1)
    daemon = {"run": "(while [ ! -e done ] && [ -e repo ]; do sleep 0.1; done) &", "local": True}

    result = fleet.deploy(hooks={"before_switch": [daemon, "php artisan queue:work --once"]})
    (fleet.dir / "done").touch()

    assert result.exit_code == 4
    assert "No worker may run while the queues are held" in result.stderr


def test_a_host_that_could_not_switch_stops_the_deploy_before_the_commit(make_fleet):
    fleet = make_fleet(workers=1)
    spoil = '[ "$DEPLOYKIT_HOST" = host1 ] || chmod a-w /var/www/shop'

    result = fleet.deploy(hooks={"before_switch": [spoil]})

    assert result.exit_code == 4
    fleet.assert_all_on("1")

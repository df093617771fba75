"""The everyday commands on a host that is empty, and then has one git checkout."""

import pytest

from deploykit import api
from tests.lab.everyday import FILES, Shop
from tests.lab.support import DEPLOY_PATH, read, write
from tests.scenarios.test_in_place import IGNORED, check_out, git


def test_from_an_empty_host_to_a_rollback_during_a_freeze(make_fleet):
    program = {"command": f"php {DEPLOY_PATH}/artisan queue:work --sleep=0.2"}
    fleet = make_fleet(hosts=1, workers=1, empty=True, files=IGNORED | FILES, program=program)
    folder, playbook = fleet.shop("host1"), Shop(fleet).playbook
    first = folder / "shared/.env"
    values = dict(line.split("=", 1) for line in read(first).splitlines()) | {"COLOUR": "red"}
    first.unlink()

    assert api.change_env(playbook, values=values).restart is None
    assert first.stat().st_mode & 0o777 == 0o600

    (folder / ".deploykit").rename(fleet.dir / "state")
    check_out(fleet)
    fleet.run("host1", "php", f"{DEPLOY_PATH}/artisan", "config:cache")
    fleet.start_workers()
    earlier = git(folder, "rev-parse", "HEAD")
    write(folder / "storage/logs/laravel.log", "logged\n")
    fleet.commit({"new": ""})
    fleet.run("host1", "git", "-C", DEPLOY_PATH, "pull", "-q")

    api.lock(playbook, reason="an incident")
    assert api.run(playbook, command=["pwd"]).hosts[0].stdout == f"{DEPLOY_PATH}\n"
    assert api.logs(playbook).hosts[0].lines == ("logged",)
    assert git(folder, "status", "--porcelain") == ""
    api.change_env(playbook, values={"COLOUR": "sky#blue"})
    assert fleet.wait_for_jobs(fleet.push())[0].release == "sky#blue"
    assert git(folder, "status", "--porcelain") == ""

    with pytest.raises(api.Locked):
        api.deploy(playbook)
    assert api.rollback(playbook, to=earlier).commit == earlier
    assert fleet.start("recover").wait().exit_code == 0

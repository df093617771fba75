"""Hosts that finish without the deployer check the site, run the hooks and record the result."""

import pytest

from tests.lab import apps
from tests.lab.support import read

SICK = {"public/index.php": "<?php http_response_code(500);"}
FAILS = "throw new Exception('no luck');"


@pytest.mark.parametrize(
    ("files", "then", "live", "result"),
    [({}, "", "2", "success"), (SICK, "", "2", "failure"), ({}, FAILS, "1", "failure")],
    ids=["healthy", "sick", "abandoned"],
)
def test_a_killed_deploy_still_ends_with_its_result(make_fleet, files, then, live, result):
    fleet = make_fleet(hosts=1, workers=1, web=True)
    fleet.commit(files | fleet.migration(1, then=then))
    hooks = {f"on_{it}": [f"echo {it} >> {apps.STORAGE}/told"] for it in ("success", "failure")}
    keys = {"health_url": fleet.urls["host1"], "hooks": hooks}
    deploy = fleet.start_held_migration(**keys)

    deploy.kill()
    fleet.let_go(1)
    fleet.wait_until_left_alone()

    assert fleet.current("host1") == live
    assert read(fleet.shop("host1") / "shared/storage/told") == f"{result}\n"
    [last] = fleet.start("status", **keys).wait().json["deploys"]
    assert (last["outcome"], last["result"]) == ("unattended", result)
    findings = fleet.start("doctor", **keys).wait().json["findings"]
    assert ("broken-release" in [it["rule"] for it in findings]) == (files is SICK)
    assert fleet.start("recover", **keys).wait().exit_code == (6 if files is SICK else 0)

import pytest

from deploykit import api
from tests.lab.support import write


def test_a_freeze_stops_deploys_until_it_is_lifted(shop, fleet):
    reason = 'Black Friday: "no" $deploys #1'
    locked = shop("lock", "--reason", reason, "--json", env={"GITHUB_ACTOR": "lead"})
    since = locked.json["freeze"]["since"].replace("T", " ").removesuffix("Z")

    refused = shop("deploy", "--skip-host", "host1")

    assert refused.exit_code == 5, refused
    assert all(it in refused.stderr for it in ("by lead@", since, reason, "deploykit unlock"))
    assert fleet.releases("host2") == ["1"]
    assert shop("guard", "--run", "true").exit_code == 5
    assert "Frozen   by lead@" in shop("status").stdout
    assert [it for it in api.doctor(shop.playbook).findings if reason in it.problem]

    assert api.unlock(shop.playbook, skip_hosts=["host2"]).lifted.reason == reason
    with pytest.raises(api.Locked):
        api.deploy(shop.playbook)
    assert reason in shop.invoke("unlock").stdout
    assert api.unlock(shop.playbook).lifted is None


def test_a_freeze_that_cannot_be_read_or_written_everywhere_is_not_passed_over(shop, fleet):
    file = fleet.shop("host2") / ".deploykit/freeze/deploys.json"
    api.lock(shop.playbook, reason="first")
    write(file, "{")
    file.parent.chmod(0o555)

    with pytest.raises(api.NeedsAPerson, match="host2 could not be unfrozen") as partly:
        api.unlock(shop.playbook)
    with pytest.raises(api.Locked, match="cannot be read"):
        api.deploy(shop.playbook)

    assert "Now unfrozen: host1" in partly.value.state
    file.parent.chmod(0o775)
    api.unlock(shop.playbook)

"""Older Laravel has no global pause, so the gate alone holds its workers."""

import os

import pytest

from tests.lab import versions
from tests.lab.proof import prove
from tests.lab.root import ensure_root
from tests.lab.support import APP


@pytest.mark.parametrize("version", [8, 10])
def test_older_laravel_keeps_every_promise(make_fleet, version):
    fleet = make_fleet(**versions.on_laravel(version))
    assert f"Framework {version}." in fleet.artisan("host1", "--version").stdout

    prove(fleet)

    with fleet.producing():
        assert fleet.start("rollback").wait().exit_code == 0
    fleet.assert_jobs_unharmed()
    assert fleet.start("audit").wait().exit_code == 3


@pytest.mark.parametrize(
    "variable",
    [pytest.param(it, marks=pytest.mark.needs_copy(it)) for it in versions.VARIABLES],
)
def test_a_laravel_that_debian_lacks_keeps_every_promise(make_fleet, variable):
    with versions.shared_with_hosts(os.environ[variable]) as folder:
        fleet = make_fleet(
            files=versions.framework_in(folder), env={"REDIS_PREFIX": "shop-database-"}
        )
        assert f"Framework {variable[-2:]}." in fleet.artisan("host1", "--version").stdout

        prove(fleet)


def test_an_upgrade_across_versions_is_an_ordinary_deploy_and_so_is_the_way_back(make_fleet):
    classic = versions.classic_app()
    with versions.shared_with_hosts(ensure_root("trixie") / "usr/share/php") as folder:
        versions.relocate(folder)
        old = classic | versions.framework_in(folder)
        fleet = make_fleet(hosts=1, files=old)
        assert "Framework 10." in fleet.artisan("host1", "--version").stdout
        fleet.artisan("host1", "lab:push", "3", "--queue=later")
        kept = {name: (APP / name).read_text() for name in old if (APP / name).exists()}
        fleet.commit(kept | fleet.migration(1, 300), delete=old.keys() - kept.keys())

        with fleet.producing(ms=20):
            result = fleet.deploy()
            assert (result.exit_code, result.json["findings"]) == (0, []), result
            assert "Framework 13." in fleet.artisan("host1", "--version").stdout
            fleet.artisan("host1", "queue:work", "--queue=later", "--stop-when-empty", "--sleep=0")
            assert fleet.start("rollback").wait().exit_code == 0

        fleet.assert_jobs_unharmed([1, 2, 3, *fleet.queues.pushed])
        fleet.assert_all_on("1")

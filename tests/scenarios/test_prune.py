"""Pruning, among real processes."""

import contextlib
import os
import subprocess

import pytest

from deploykit.errors import Refused
from deploykit.releases import scripts
from tests.lab.site import names_in
from tests.lab.support import DEPLOY_PATH, wait_for, write


@contextlib.contextmanager
def running(*argv, **options):
    """The command must print a line once it is ready, and end when its input does."""
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as process:
        assert process.stdout.readline()
        yield


def test_a_release_stays_for_as_long_as_a_process_uses_it(site):
    first, second, third, _, _ = (site.folder(site.deploy()) for _ in range(5))
    wait = "echo ready; read line"
    with (
        running("sh", "-c", wait, cwd=first / "app"),
        running("sh", "-c", f'exec 3< "$FILE"; {wait}', env={"FILE": second / "artisan"}),
        running("sh", "-c", wait, third / "artisan"),
    ):
        site.prune(keep=2)
        assert site.releases() == ["1", "2", "3", "4", "5"]
        assert "may still use release 1, 2, 3" in site.notices

    assert site.prune(keep=2) == 3
    assert site.releases() == ["4", "5"]


def test_leftovers_go_but_shared_data_and_a_running_scratch_build_stay(site):
    oldest = site.folder(site.deploy())
    write(oldest / "vendor/read-only/file", "")
    (oldest / "vendor/read-only").chmod(0o500)
    write(site.shared / "storage/app/report.csv", "report")
    write(site.path / "releases/backup/dump.sql", "")
    site.deploy()
    with pytest.raises(Refused):
        site.build(build=("false",))
    site.deploy()
    stale, fresh = (site.folder(site.build(scratch=True)) for _ in range(2))
    os.utime(stale, (0, 0))

    assert site.prune(keep=2) == 2

    assert site.releases() == ["2", "4", "backup"]
    assert (stale.exists(), fresh.exists()) == (False, True)
    wait_for(lambda: not names_in(site.path / ".deploykit/trash"), what="the files to go")
    assert (site.shared / "storage/app/report.csv").read_text() == "report"


def test_the_current_release_is_never_removed_and_a_name_is_never_reused(site):
    first = site.deploy()
    second = site.deploy()
    site.switch(first)
    site.switch(first)

    for release in (first, second):
        site.run(scripts.discard(site.host.paths, release))

    assert site.releases() == ["1"]
    assert site.deploy().name == "3"


def test_another_users_command_keeps_its_release_until_it_ends(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, worker_user="www-data")
    wait = "<?php Artisan::command('wait', function () { echo \"ready\\n\"; fgets(STDIN); });"
    fleet.commit({"routes/console.php": wait})
    assert fleet.deploy().exit_code == 0

    artisan = f"{DEPLOY_PATH}/current/artisan"
    with running(*fleet.command("host1", "php", artisan, "wait", user="www-data")):
        for _ in range(2):
            result = fleet.deploy(keep=1)
            assert result.exit_code == 0, result
        assert "2" in fleet.releases("host1")

    assert fleet.deploy(keep=1).exit_code == 0
    assert not {"1", "2"} & set(fleet.releases("host1"))
    fleet.assert_all_on("5")

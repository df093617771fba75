"""A host whose tools are BusyBox's, as on Alpine."""

import subprocess

from deploykit.releases.replies import script
from tests.lab.everyday import Shop
from tests.lab.proof import deploy_under_load
from tests.lab.support import DEPLOY_PATH
from tests.lab.unusual import OnBusyBox


def test_every_command_works_and_inherited_links_are_kept(root):
    links = f"""cd {DEPLOY_PATH}; mkdir shared/media; cd current; mkdir -p public
        ln -s ../../shared/media media; ln -s ../storage/app/public public/storage
        ln -s /mnt/not/mounted later"""
    with OnBusyBox(root, hosts=1, workers=1, web=True, worker_user="www-data") as fleet:
        fleet.run("host1", "sh", "-ec", links)
        fleet.commit({"storage/app/terms.txt": "Terms"})

        deploy_under_load(fleet, keep=2)

        found = fleet.run(
            "host1", "sh", "-ec", f"cd {DEPLOY_PATH}/current; readlink media; readlink later"
        )
        assert found.stdout.split() == [f"{DEPLOY_PATH}/shared/media", "/mnt/not/mounted"]
        assert (fleet.shop("host1") / "releases/2/public/storage").is_symlink()
        shop = Shop(fleet, keep=1)
        fleet.git("archive", "-o", archive := fleet.dir / "app.tar", "main")
        init = ["init", "--host", "host1", "--ssh-config", fleet.ssh_config]
        for result in (
            shop("env", "--set", "TOKEN", env={"TOKEN": "a b#c"}),
            shop("deploy", "--artifact", archive),
            *map(shop, ["status", "history", "audit"]),
            shop("rollback", "--now"),
            fleet.deploykit(*init, "--repository", fleet.repo),
        ):
            assert result.exit_code == 0, result
        assert "examine" in shop("doctor").stderr
        assert fleet.misused() == ""

        fleet.run("host1", "sh", "-c", "readlink -m . 2> /dev/null || :")
        assert "readlink -m" in fleet.misused()


def test_one_checkout_is_updated(root):
    checkout = f"""cd {DEPLOY_PATH}; rm -r current releases; git init -q; git fetch -q "$0" main
        git checkout -q FETCH_HEAD; rm -rf storage; ln -s shared/storage shared/.env ."""
    with OnBusyBox(root, hosts=1, workers=0) as fleet:
        fleet.run("host1", "sh", "-ec", checkout, fleet.repo)
        fleet.commit({"notes.txt": "new"})

        result = fleet.deploy(build=["echo built > 'made here.txt'"])

        assert result.exit_code == 0, result
        files = ("notes.txt", "made here.txt")
        assert [(fleet.shop("host1") / it).read_text() for it in files] == ["new", "built\n"]
        assert fleet.misused() == ""


def test_paths_are_resolved_as_by_gnus_readlink(tmp_path):
    (tmp_path / "real").mkdir()
    for link, target in {"a": "real", "b": "a/no/such", "c": "/no/such", "d": "b"}.items():
        (tmp_path / link).symlink_to(target)
    paths = ["/", ".", "a", "a/", "b", "c", "d/x y", "a/-x/y", f"{tmp_path}/none"]
    each = script('for path; do resolved "$path"; done').text

    ours = subprocess.check_output(["sh", "-ec", each, "sh", *paths], cwd=tmp_path)

    assert ours == subprocess.check_output(["readlink", "-m", *paths], cwd=tmp_path)

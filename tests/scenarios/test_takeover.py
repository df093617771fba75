"""Servers that Deployer, Forge or Envoyer laid out."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.lab import apps
from tests.lab.dep import dep
from tests.lab.host import hand_over
from tests.lab.proof import deploy_under_load, prove, rename_is_blocked
from tests.lab.support import DEPLOY_PATH, read, wait_for, write

RECIPE = """<?php
namespace Deployer;
require 'recipe/laravel.php';
set('repository', '%s');
set('user', 'a-colleague');
add('shared_dirs', ['public/uploads']);
set('writable_mode', 'chmod');
host('host1')->set('deploy_path', '%s')->set('config_file', '%s')->set('ssh_multiplexing', false);
"""


def as_deployer_left_it(fleet):
    shop = fleet.shop("host1")
    entry = {"created_at": "2026-01-02T03:04:05+0000", "release_name": "1", "user": "a-colleague"}
    write(shop / ".dep/latest_release", "2\n")
    write(shop / ".dep/releases_log", json.dumps(entry, separators=(",", ":")) + "\n")
    write(shop / "shared/public/uploads/logo.png", "logo")
    (shop / "releases/1/public/uploads").symlink_to("../../../shared/public/uploads")
    fleet.stage("2")  # a deploy that failed
    (shop / "release").symlink_to("releases/2")
    hand_over(shop)
    return shop


def test_a_deployer_site_keeps_its_links_and_its_books(make_fleet):
    fleet = make_fleet(hosts=1, workers=1)
    shop = as_deployer_left_it(fleet)
    write(shop / ".dep/deploy.lock", "a-colleague\n")

    locked = fleet.deploy()
    assert locked.exit_code == 5, locked
    assert "a-colleague" in locked.json["error"]["cause"]
    assert read(shop / ".dep/deploy.lock") == "a-colleague\n"
    assert fleet.releases("host1") == ["1", "2"]

    (shop / ".dep/deploy.lock").unlink()
    deploy_under_load(fleet)
    assert fleet.run("host1", "cat", f"{DEPLOY_PATH}/current/public/uploads/logo.png").stdout
    assert read(shop / ".dep/latest_release") == "3\n"
    assert not (shop / ".dep/deploy.lock").exists()

    back = fleet.start("rollback").wait()
    assert (back.exit_code, back.json["release"]) == (0, "1"), back
    log = [json.loads(line) for line in read(shop / ".dep/releases_log").splitlines()]
    assert [entry["release_name"] for entry in log] == ["1", "3"]
    assert list(log[1]) == ["created_at", "release_name", "user", "target"]
    rename_is_blocked(fleet)


def test_deployers_lock_is_held_and_outlives_neither_deployer_nor_agent(make_fleet):
    fleet = make_fleet(hosts=1, workers=0)
    lock = as_deployer_left_it(fleet) / ".dep/deploy.lock"
    write(lock, "someone with deploykit (lock format 1) before a power cut\n")
    fleet.hold("build")

    def kill_agent(_):
        processes = fleet.host("host1").processes()
        [agent] = [pid for pid, it in processes.items() if "deploykit agent" in it.argv[-1]]
        fleet.signal("host1", agent, signal.SIGKILL)

    for kill in (lambda running: running.kill(), kill_agent):
        running = fleet.start(build=[apps.waiting_hook("build")])
        running.wait_for_output("build is waiting")
        assert "deploykit" in read(lock) and "power cut" not in read(lock)
        kill(running)
        wait_for(lambda: not lock.exists(), what="the lock to go")


def test_a_forge_or_envoyer_site_is_deployed_with_nothing_moved(site):
    live = site.path / "releases/20260102030405"
    site.repository.export("main", live)
    (live / "REVISION").unlink()
    for name in (".env", "storage/app/public/a.txt", "media/deep/down/b.txt"):
        write(site.path / name, name)
    (live / "public/a/b/c").mkdir(parents=True)
    (live / "public/a/b/c/media").symlink_to(site.path / "media")
    (live / "public/storage").symlink_to(live / "storage/app/public")
    for name in (".env", "storage"):
        (live / name).symlink_to(site.path / name)
    site.current.symlink_to(live)

    scratch = site.folder(site.build(scratch=True))
    assert read(scratch / ".env") == ".env"
    assert not (scratch / "public/a/b/c/media").is_symlink()
    site.deploy()
    assert site.deploy().name == "20260102030407"
    site.prune(keep=1)

    assert not site.shared.exists()
    for name in (".env", "storage"):
        assert (site.current / name).resolve() == site.path / name
    assert read(site.current / "public/a/b/c/media/deep/down/b.txt") == "media/deep/down/b.txt"
    assert read(site.current / "public/storage/a.txt") == "storage/app/public/a.txt"


def test_a_forge_site_with_releases_is_deployed_under_load(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, empty=True)
    shop = fleet.shop("host1")
    fleet.stage("58213340")
    (shop / "shared/.env").rename(shop / ".env")
    (shop / "storage/framework/views").mkdir(parents=True)
    (shop / "shared/storage").symlink_to("../storage")  # where the lab reads the stamps
    (shop / "current").symlink_to(f"{DEPLOY_PATH}/releases/58213340")
    for name in (".env", "storage"):
        (shop / "releases/58213340" / name).unlink()
        (shop / "releases/58213340" / name).symlink_to(f"{DEPLOY_PATH}/{name}")
    hand_over(shop)
    fleet.artisan("host1", "migrate", "--force")
    fleet.start_workers()

    assert prove(fleet).json["release"] == "58213341"
    assert str((shop / "releases/58213341/.env").readlink()) == f"{DEPLOY_PATH}/.env"


@pytest.mark.needs_copy("DEPLOYKIT_LAB_DEPLOYER")
def test_deployer_itself_takes_the_server_back(make_fleet):
    """The variable names a copy of Deployer, outside /usr, with its vendor folder.

    It needs PHP's curl extension, which PHP_INI_SCAN_DIR can add to the lab's PHP.
    """
    fleet = make_fleet(hosts=1, workers=1, empty=True)
    fleet.commit({f"storage/{part}/.gitignore": "" for part in ("framework/views", "app/public")})
    shop, recipe = fleet.shop("host1"), fleet.dir / "deploy.php"
    write(recipe, RECIPE % (fleet.repo, DEPLOY_PATH, fleet.ssh_config))
    program = Path(os.environ["DEPLOYKIT_LAB_DEPLOYER"], "bin/dep")

    assert (first := dep(fleet, program, recipe, "deploy")).exit_code == 0, first
    write(shop / "shared/public/uploads/logo.png", "logo")
    fleet.start_workers()

    fleet.hold("hook")
    with fleet.producing(every=0.05, ms=10):
        running = fleet.start(build=None, hooks={"before_pause": [apps.waiting_hook("hook")]})
        running.wait_for_output("hook is waiting")
        refused = dep(fleet, program, recipe, "deploy")
        fleet.let_go("hook")
        assert (ours := running.wait()).exit_code == 0, ours
    assert refused.exit_code != 0 and "deploykit" in refused.stdout + refused.stderr, refused
    fleet.assert_jobs_unharmed()
    fleet.assert_all_on("2")
    assert fleet.run("host1", "cat", f"{DEPLOY_PATH}/current/public/uploads/logo.png").stdout

    for task, live in (("deploy", "3"), ("rollback", "2"), ("releases", "2"), ("rollback", "1")):
        assert (ran := dep(task)).exit_code == 0, ran
        assert fleet.current("host1") == live

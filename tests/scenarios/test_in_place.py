"""A site that is one git checkout, as on a standard Forge server."""

import shutil
import subprocess

import pytest

from deploykit.errors import Refused
from deploykit.layouts.kinds import layout_of
from deploykit.releases import in_place
from tests.lab import APP, apps
from tests.lab.database_fleet import SQLITE_FOR_SEVERAL_WRITERS, TABLES
from tests.lab.host import hand_over
from tests.lab.support import DEPLOY_PATH, read, wait_for, write

IGNORED = {
    ".gitignore": ".env\n/storage\n/shared\n/bootstrap/cache/*.php\n/public/storage\n*.log\n"
}


def version(name):
    """Jobs write this down in place of the release's name."""
    stamps = (APP / "app/Stamps.php").read_text().replace("basename(base_path())", f"'{name}'")
    return {"app/Stamps.php": stamps, "artisan": f"{(APP / 'artisan').read_text()}// {name}\n"}


def git(folder, *args):
    identity = [
        "-c",
        "safe.directory=*",
        "-c",
        "user.name=Lab",
        "-c",
        "user.email=l@example.invalid",
    ]
    return subprocess.check_output(["git", "-C", folder, *identity, *args], text=True).rstrip()


def clone(repository, folder):
    subprocess.run(["git", "clone", "-q", "--no-hardlinks", repository, folder], check=True)


def start(make_fleet, files=(), **options):
    command = f"php {DEPLOY_PATH}/artisan queue:work --sleep=0.2"
    fleet = make_fleet(
        hosts=1,
        empty=True,
        files=IGNORED | version("v1") | dict(files),
        program={"command": command},
        **options,
    )
    check_out(fleet)
    fleet.start_workers()
    return fleet


def check_out(fleet):
    shop = fleet.shop("host1")
    clone(fleet.repo, fleet.dir / "clone")
    shutil.copytree(fleet.dir / "clone", shop, dirs_exist_ok=True)
    (shop / "shared/.env").rename(shop / ".env")
    for folder in ("app/public", "logs", "framework/views"):
        (shop / "storage" / folder).mkdir(parents=True)
    (shop / "shared/storage").symlink_to("../storage")  # where the lab reads the stamps
    hand_over(shop)
    fleet.run("host1", "php", f"{DEPLOY_PATH}/artisan", "migrate", "--force")


@pytest.fixture
def fleet(make_fleet):
    return start(make_fleet)


def version_of_next_job(fleet):
    return fleet.wait_for_jobs(fleet.push())[0].release


def test_a_checkout_is_deployed_in_place_under_load_and_rolled_back(fleet):
    fleet.run("host1", "php", f"{DEPLOY_PATH}/artisan", "config:cache")  # so the build keeps one
    shop, held = fleet.shop("host1"), fleet.start_held_job()
    routes = {"routes/web.php": "<?php Route::get('/', function () { return __DIR__; });"}
    commit = fleet.commit(version("v2") | fleet.migration(1, 200) | routes)
    hooks = {"after_switch": [f"pwd > {DEPLOY_PATH}/hook.log"]}

    with fleet.producing(every=0.03, ms=20):
        running = fleet.start(build=None, hooks=hooks, queue={"let_finish": ["default"]})
        running.wait_until(fleet.paused, "the pause", 120)
        assert "v1" in read(shop / "app/Stamps.php")
        fleet.finish(held)
        result = running.wait()

    assert result.exit_code == 0, result
    assert result.json["hosts"][0]["workers"] == 2
    fleet.assert_jobs_unharmed()
    [migration] = fleet.runs("migrations")
    changed = max((shop / name).stat().st_mtime for name in ("app/Stamps.php", "vendor"))
    for run in fleet.runs():
        assert run.end < migration.start if run.release == "v1" else run.start > changed
    assert version_of_next_job(fleet) == "v2"
    assert git(shop, "rev-parse", "main") == commit
    assert git(shop, "status", "--porcelain", "--", ":!vendor", ":!composer.lock") == ""
    assert read(shop / "hook.log") == f"{DEPLOY_PATH}\n"
    caches = {file.name: read(file) for file in shop.glob("bootstrap/cache/*.php")}
    assert DEPLOY_PATH in caches["config.php"] and DEPLOY_PATH in caches["routes-v7.php"]
    assert not any(".deploykit" in text for text in caches.values())
    assert str((shop / "public/storage").readlink()) == f"{DEPLOY_PATH}/storage/app/public"
    assert not (shop / "releases").exists()

    assert (back := fleet.start("rollback").wait()).exit_code == 0, back
    assert version_of_next_job(fleet) == "v1"

    fleet.push(3, queue="unserved")
    fleet.commit(delete=["app/Jobs/Stamp.php"])
    assert (blocked := fleet.deploy()).exit_code == 3, blocked
    assert (shop / "app/Jobs/Stamp.php").exists()


def test_the_host_finishes_alone_and_recover_finishes_for_a_host_that_did_not(fleet):
    shop, old = fleet.shop("host1"), git(fleet.repo, "rev-parse", "HEAD")
    commit = fleet.commit(version("v2") | fleet.migration(1))
    fleet.hold(1)
    running = fleet.start()
    running.wait_until(lambda: fleet.runs("migrations"), "the migration", 120)
    running.kill()
    fleet.let_go(1)

    assert version_of_next_job(fleet) == "v2"
    wait_for(lambda: not list(shop.glob(".deploykit/scratch/*")), what="the agent to end")
    assert (git(shop, "rev-parse", "HEAD"), git(shop, "status", "--porcelain")) == (commit, "")

    # As a power cut leaves it: some files are new, and git has not heard of it.
    moved = (shop / ".git/logs/HEAD").stat().st_mtime
    fleet.run(
        "host1", "sh", "-ec",
        f"cd {DEPLOY_PATH}; git reset -q {old}; git checkout artisan; "
        f"touch -d @{moved} .git/logs/HEAD .git/HEAD; echo 1 {commit} > .deploykit/updating",
    )  # fmt: skip
    assert (recovered := fleet.start("recover").wait()).exit_code == 0, recovered
    assert (git(shop, "rev-parse", "HEAD"), git(shop, "status", "--porcelain")) == (commit, "")


def test_a_commit_whose_workers_cannot_boot_is_taken_back(fleet):
    fleet.commit(version("v2") | apps.booting_with(f"if ({apps.RUNS_A_WORKER}) exit(1);"))

    result = fleet.deploy()

    assert result.exit_code == 4, result
    assert version_of_next_job(fleet) == "v1"
    assert git(fleet.shop("host1"), "status", "--porcelain") == ""


def test_laravels_default_database_stays_in_the_checkout_with_its_backlog(make_fleet):
    env = {"QUEUE_CONNECTION": "database", "CACHE_STORE": "database"}
    files = TABLES | SQLITE_FOR_SEVERAL_WRITERS | {"database/.gitignore": "*.sqlite*"}
    fleet = start(make_fleet, files, env=env | {"DB_DATABASE": f"{DEPLOY_PATH}/database/a.sqlite"})
    artisan = ["php", f"{DEPLOY_PATH}/artisan"]
    fleet.run("host1", *artisan, "lab:push", "3", "--queue=later")
    fleet.commit(version("v2") | fleet.migration(1))

    result = fleet.deploy()

    assert (result.exit_code, result.json["jobs"]) == (0, 3), result
    fleet.run("host1", *artisan, "queue:work", "--queue=later", "--stop-when-empty", "--sleep=0")
    assert [run.release for run in fleet.stamps()] == ["v2"] * 3
    assert "Pending" not in fleet.run("host1", *artisan, "migrate:status").stdout


@pytest.fixture
def checkout(site):
    site.commit(IGNORED | dict.fromkeys(("edited", "gone/a", "turns/folder", "other"), "old"))
    clone(site.repository.dir, site.path)
    write(site.path / ".env", "SECRET=1")
    write(site.path / "storage/app/report.csv", "report")
    site.host.look()
    return site


def apply(site, release, action="deploy"):
    return site.host.run(
        in_place.update(site.host.paths, release, site.host.spec.php, action=action, run_id="r")
    )


def test_local_changes_and_untracked_files_are_built_with_and_kept(checkout):
    root = checkout.path
    local = {
        "edited": "mine",
        "config/local.php": "x",
        "public/up/a.png": "png",
        "gone/a.log": "log",
    }
    for name, text in local.items():
        write(root / name, text)
    write(root / "database/database.sqlite", "")
    checkout.commit({"turns": "file", "other": "new", "a b/[c]": "new"}, ["gone/a", "turns/folder"])
    before = git(root, "status", "--porcelain")

    scratch = checkout.build(scratch=True)
    release = checkout.build(build=("mkdir public/build; echo built > public/build/app.js",))
    for folder in map(checkout.folder, (scratch, release)):
        assert (read(folder / "edited"), read(folder / "config/local.php")) == ("mine", "x")
        assert (folder / "database/database.sqlite").samefile(root / "database/database.sqlite")
    assert git(root, "status", "--porcelain") == before
    write(root / "other", "edited during the deploy")
    assert (ran := apply(checkout, release)).status == 0, ran.output

    kept = {".env": "SECRET=1", "storage/app/report.csv": "report", **local}
    made = {"turns": "file", "other": "new", "a b/[c]": "new", "public/build/app.js": "built\n"}
    assert {name: read(root / name) for name in kept | made} == kept | made
    assert not (root / "gone/a").exists()
    assert read(root / ".deploykit/kept/r/other") == "edited during the deploy"
    assert git(root, "status", "--porcelain", "-uno") == " M edited"


@pytest.mark.parametrize(
    ("local", "committed", "deleted"),
    [
        ("edited", {"edited": "new"}, []),
        ("edited", {}, ["edited"]),
        (".env", {".env": "new"}, []),
        ("turns/x.log", {"turns": "file"}, ["turns/folder"]),
        ("x.log", {"x.log/a": "new"}, []),
    ],
)
def test_a_commit_that_would_overwrite_local_work_is_refused(checkout, local, committed, deleted):
    write(checkout.path / local, "mine")
    checkout.commit(committed, deleted)
    with pytest.raises(Refused, match=f"would overwrite.*: {local}"):
        checkout.build()
    assert read(checkout.path / local) == "mine"


def test_a_site_that_cannot_be_updated_in_place_gets_no_releases_folder(checkout):
    with pytest.raises(Refused, match="artifact cannot"):
        checkout.build(artifact=checkout.repository.dir)
    git(checkout.path, "commit", "--allow-empty", "-m", "A fix made on the server")
    with pytest.raises(Refused, match="does not have"):
        checkout.build()
    shutil.rmtree(checkout.path / ".git")
    checkout.host.look()
    with pytest.raises(Refused, match="not a git checkout"):
        layout_of(checkout.fleet()).require_switchable()
    assert not (checkout.path / "releases").exists()


def test_an_update_that_fails_puts_the_files_back(checkout):
    checkout.commit({"edited": "new", "added": "new", "vendor/new": "", "z/last": ""}, ["gone/a"])
    release = checkout.build()
    write(checkout.path / "z", "in the way")

    assert "put back" in apply(checkout, release).output
    assert git(checkout.path, "status", "--porcelain") == "?? z"


def test_each_rollback_goes_one_commit_further_back(checkout):
    def previous():
        return in_place.previous_commit(checkout.run(in_place.read_history(checkout.host.paths)))

    commits = [git(checkout.path, "rev-parse", "HEAD")]
    for text in ("2", "3"):
        commits.append(checkout.commit({"other": text}))
        apply(checkout, checkout.build())
    for commit in commits[1::-1]:
        assert previous() == commit
        apply(checkout, checkout.build(commit), "rollback")
    assert previous() is None

"""Data outlives releases, and a scratch build leaves it alone."""

import sqlite3

import pytest

from deploykit.errors import Refused
from deploykit.releases import scripts
from tests.lab.site import names_in
from tests.lab.support import write


def contents(folder):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_an_empty_host_whose_key_is_a_variable_gets_storage_and_a_private_env(site):
    site.deploy()

    for part in ("app/public", "framework/cache/data", "framework/sessions", "logs"):
        assert (site.current / "storage" / part).samefile(site.shared / "storage" / part)
    assert (site.current / ".env").read_text() == ""
    assert (site.shared / ".env").stat().st_mode & 0o077 == 0
    assert "shared/.env is new" in site.notices


def test_shared_paths_start_from_the_repository_and_then_keep_their_own_data(site):
    shared = ("public/my uploads/", "config/it's.json", "notes.txt", "data", "storage/app")
    site.commit({"public/my uploads/logo.png": "logo", "config/it's.json": "first"})
    site.deploy(shared=shared)
    write(site.current / "public/my uploads/photo.png", "photo")
    write(site.current / "storage/app/report.csv", "report")
    site.commit({"config/it's.json": "second"})

    site.deploy(shared=shared)
    site.prune(keep=1)

    assert names_in(site.current / "public/my uploads") == ["logo.png", "photo.png"]
    assert (site.current / "config/it's.json").read_text() == "first"
    assert (site.current / "storage/app/report.csv").read_text() == "report"
    assert (site.shared / "notes.txt").is_file()
    assert (site.shared / "data").is_dir()


def test_what_the_live_release_holds_at_a_newly_shared_path_is_carried_over(site):
    site.deploy()
    write(site.current / "public/uploads/before.png", "before")
    write(site.current / "counter.txt", "1")

    release = site.build(shared=("public/uploads", "counter.txt"))
    write(site.current / "public/uploads/during.png", "during")
    write(site.current / "counter.txt", "2")
    site.switch(release)
    site.prune(keep=1)

    assert names_in(site.current / "public/uploads") == ["before.png", "during.png"]
    assert (site.current / "counter.txt").read_text() == "2"
    assert "public/uploads was moved" in site.notices


def test_two_copies_of_a_shared_path_are_refused_only_if_data_would_be_lost(site):
    site.commit({"public/uploads/logo.png": "logo"})
    site.deploy()
    write(site.shared / "public/uploads/copied.png", "copied")
    write(site.current / "public/uploads/copied.png", "copied")
    site.build(shared=("public/uploads",))

    write(site.current / "public/uploads/late.png", "late")
    with pytest.raises(Refused, match=r"lacks this: .*late\.png"):
        site.build(shared=("public/uploads",))


def test_a_database_in_use_is_not_moved(site):
    site.deploy()
    database = sqlite3.connect(site.current / "database/app.sqlite")
    database.execute("create table orders (id)")
    database.close()

    with pytest.raises(Refused, match=r"SQLite database database/app\.sqlite"):
        site.build(shared=("database/app.sqlite",))
    assert not (site.current / "database/app.sqlite").is_symlink()


def test_a_link_in_the_repository_cannot_lead_the_build_into_shared_data(site):
    write(site.shared / "storage/app/public/avatars/me.png", "me")
    (site.repository.dir / "public/storage").symlink_to(site.shared / "storage/app/public")
    site.commit()

    with pytest.raises(Refused, match="inside public/storage, a link"):
        site.build(shared=("public/storage/avatars",))
    assert (site.shared / "storage/app/public/avatars/me.png").exists()


def test_a_path_that_is_no_longer_shared_is_pointed_out(site):
    site.deploy(shared=("public/uploads",))
    site.deploy(shared=("public/uploads",))
    assert "leads into shared" not in site.notices
    site.build()
    assert "public/uploads leads into shared/ in the live release, but not" in site.notices


def test_a_current_that_is_a_real_directory_is_refused(site):
    write(site.current / "artisan", "")
    with pytest.raises(Refused, match="is a real directory"):
        site.host.look()


def test_auth_json_reaches_composer(site):
    write(site.shared / "auth.json", '{"bearer": {"packages.test": "token"}}')
    check = 'test "$(composer config -n bearer.packages.test 2> /dev/null)" = token'
    site.build(build=(check,))
    site.build(build=(check,), scratch=True)


def test_a_scratch_build_changes_nothing_that_is_live(site):
    site.configure()
    site.commit({"resources/views/page.blade.php": "page"})
    site.deploy(shared=("public/uploads",))
    write(site.shared / "storage/oauth-public.key", "key")
    write(site.shared / "storage/framework/views/live.php", "compiled")
    write(site.current / "newly/shared.txt", "data")
    before = contents(site.shared), contents(site.path / "releases")

    writes = "for f in .env storage/logs/a public/uploads/a storage/*.key; do echo >> $f; done"
    release = site.build(
        scratch=True, shared=("public/uploads", "newly"), build=("php artisan optimize", writes)
    )

    assert (contents(site.shared), contents(site.path / "releases")) == before
    assert (site.folder(release) / "storage/oauth-public.key").read_text() == "key\n"
    assert site.folder(release).stat().st_mode & 0o077 == 0
    site.run(scripts.discard(site.host.paths, release))
    assert not site.folder(release).exists()


def test_a_scratch_build_on_an_empty_host_makes_nothing_shared(site):
    site.build(scratch=True)
    assert names_in(site.path) == [".deploykit"]


def test_a_rollback_caches_todays_settings_as_privately_as_before(site):
    site.configure()
    (site.shared / ".env").chmod(0o600)
    release = site.deploy(build=("php artisan config:cache",))
    cache = site.current / "bootstrap/cache/config.php"
    refresh = scripts.refresh_caches(site.host.paths, release, "php")

    write(site.shared / ".env", "APP_NAME=Renamed\n")
    site.run(refresh)
    assert "'Renamed'" in cache.read_text()
    assert "/bootstrap/cache/views'" in cache.read_text()
    assert cache.stat().st_mode & 0o077 == 0

    write(site.shared / ".env", "APP_NAME=not valid\n")
    assert site.host.run(refresh).status != 0
    assert "'Renamed'" in cache.read_text()


def test_committed_files_join_a_shared_folder_and_overwrite_nothing(site):
    site.deploy(shared=["public/uploads"])
    write(site.shared / "storage/app/terms.txt", "edited on the host")
    write(site.shared / "storage/app/same.txt", "same")
    added = ["storage/templates/a b/bill.txt", "storage/exports/.gitignore", "public/uploads/x.png"]
    left = ["storage/framework/down", "storage/logs/laravel.log", "storage/app/db.sqlite-wal"]
    files = dict.fromkeys([*added, *left, "storage/app/terms.txt"], "committed")
    site.commit(files | {"storage/app/same.txt": "same"})
    site.git("add", "--force", ".")
    site.git("commit", "--allow-empty", "-qm", "Ignored files too")
    site.build(scratch=True, shared=["public/uploads"])
    assert not any((site.shared / it).exists() for it in added)

    site.deploy(shared=["public/uploads"])

    assert [(site.shared / it).read_text() for it in added] == ["committed"] * 3
    assert not any((site.shared / it).exists() for it in left)
    assert (site.current / "storage/app/terms.txt").read_text() == "edited on the host"
    assert "storage/app/terms.txt" in site.notices and "same.txt" not in site.notices


def test_what_an_artifact_has_git_ignore_stays_out_of_shared_folders(site, tmp_path):
    site.deploy(shared=["public/uploads"])
    site.repository.export("main", build := tmp_path / "build")
    write(build / ".gitignore", "\r\n/storage/*.key\r\n/public/uploads\r\n*.bak")
    write(build / "storage/app/.gitignore", "*\n!public/\n!terms.txt\n!.gitignore\n")
    write(build / "storage/app/public/.gitignore", "*\n!.gitignore\n")
    added = ["storage/templates/bill.txt", "storage/app/terms.txt"]
    left = ["storage/oauth-private.key", "storage/app/public/me.png", "storage/app/dump.sql"]
    left += ["public/uploads/a/test.png", "storage/templates/bill.bak"]
    for path in added + left:
        write(build / path, "from a laptop")

    site.deploy(artifact=build, shared=["public/uploads"])

    assert [it for it in added + left if (site.shared / it).exists()] == added

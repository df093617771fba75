"""Code from git, with the real git."""

import base64
import fcntl
import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from deploykit.errors import Refused
from deploykit.fleet.hosts import in_parallel
from deploykit.layouts.build import build
from deploykit.transport import in_thread
from tests.lab.repository import Repository
from tests.lab.support import wait_for, write


def test_each_kind_of_ref_gives_its_commit(site):
    first = site.commit({"version": "1"})
    site.git("tag", "light")
    site.git("tag", "-a", "v1.0", "-m", "Version one")
    site.git("branch", "fix/it's-$(old)")
    site.git("update-ref", "refs/pull/7/head", first)
    second = site.commit({"version": "2"})

    older = ["light", "v1.0", "refs/tags/v1.0", "fix/it's-$(old)", "refs/pull/7/head"]
    expected = dict.fromkeys([*older, first, first[:7], first[:9].upper()], first)
    expected |= dict.fromkeys(["HEAD", "main"], second)
    assert {ref: site.resolve(ref).commit for ref in expected} == expected

    folder = site.folder(site.build("v1.0"))
    assert (folder / "REVISION").read_text() == f"{first}\n"
    assert (folder / "version").read_text() == "1"


def test_the_mirror_follows_a_rewritten_or_deleted_branch_and_a_moved_tag(site):
    base = site.commit()
    site.commit({"version": "1"})
    site.git("branch", "topic")
    site.git("tag", "latest")
    site.resolve("topic")

    site.git("branch", "-f", "topic", base)
    site.git("tag", "-f", "latest", base)
    assert site.resolve("topic").commit == site.resolve("latest").commit == base

    site.git("branch", "-m", "topic", "topic/a")
    with pytest.raises(Refused, match="no branch, tag or commit 'topic'") as refusal:
        site.resolve("topic")
    assert "'topic/a'" in refusal.value.fix


def test_a_push_after_resolving_does_not_change_what_is_built(site):
    site.commit({"version": "1"})
    release = site.resolve("main")
    site.commit({"version": "2"})
    site.resolve("main")
    build(site.fleet(), release)
    assert (site.folder(release) / "version").read_text() == "1"


def test_a_changed_url_gets_nothing_from_the_old_repository(site, tmp_path):
    old = site.commit({"version": "old"})
    site.resolve("main")
    other = Repository(tmp_path / "other", {"version": "new"})

    release = site.build(repository=str(other.dir))

    assert (site.folder(release) / "version").read_text() == "new"
    with pytest.raises(Refused, match="no branch, tag or commit"):
        site.resolve(old, repository=str(other.dir))


def test_an_ambiguous_ref_is_refused_until_it_is_spelled_out(site):
    tagged = site.commit()
    site.git("tag", "main")
    site.commit()
    site.git("branch", tagged[:8], "refs/heads/main")

    with pytest.raises(Refused, match=r"ambiguous.*refs/heads/main and refs/tags/main"):
        site.resolve("main")
    with pytest.raises(Refused, match=f"ambiguous.*commit {tagged}"):
        site.resolve(tagged[:8])
    assert site.resolve("refs/tags/main").commit == tagged


def test_what_a_killed_git_left_behind_does_not_stop_the_next_fetch(site):
    site.resolve("main")
    (mirror,) = site.path.glob(".deploykit/git/*/")
    for name in ("refs/heads/main.lock", "packed-refs.lock", "config.lock", "HEAD.lock"):
        write(mirror / name, "")
    commit = site.commit()
    assert site.resolve("main").commit == commit


def test_a_damaged_mirror_is_fetched_afresh(site):
    site.resolve("HEAD")
    for file in site.path.glob(".deploykit/git/*/objects/*/*"):
        file.write_bytes(b"")
    site.build("HEAD")
    commit = site.commit()
    assert site.build("HEAD").commit == commit


def test_a_fetch_waits_for_one_that_is_running_and_leaves_its_locks_alone(site):
    site.resolve("main")
    (mirror,) = site.path.glob(".deploykit/git/*/")
    lock = mirror.with_suffix(".lock")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        write(mirror / "packed-refs.lock", "")
        waiting = in_thread(site.resolve, "main")
        blocked = f":{lock.stat().st_ino} "
        wait_for(lambda: Path("/proc/locks").read_text().count(blocked) > 1)
        assert (mirror / "packed-refs.lock").exists()
    assert waiting.result(60).commit


def test_scratch_builds_can_run_beside_a_first_deploy(site):
    releases = in_parallel(lambda scratch: site.build(scratch=scratch), [True, False, True])
    assert len({release.name for release in releases}) == 3
    assert site.releases() == ["1"]


def test_submodules_are_checked_out_without_their_git_folders(site, tmp_path):
    def add(parent, url, path):
        parent.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", url, path)
        parent.commit()

    Repository(tmp_path / "inner", {"name": "inner"})
    add(Repository(tmp_path / "outer", {"name": "outer"}), "../inner", "deep")
    add(site.repository, "../outer", "packages/my lib")

    folder = site.folder(site.build())

    assert (folder / "packages/my lib/name").read_text() == "outer"
    assert (folder / "packages/my lib/deep/name").read_text() == "inner"
    assert not list(folder.rglob(".git"))


def test_lfs_pointers_are_refused_without_git_lfs(site):
    site.commit({"public/.gitattributes": "*.mp4 filter=lfs -text\n"})
    site.build()  # a pattern that matches no file is harmless

    site.commit({"public/intro.mp4": "a pointer"})
    with pytest.raises(Refused, match=r"public/intro.mp4 is kept in Git LFS"):
        site.build()


def test_a_repository_that_is_no_laravel_app_is_refused(site):
    site.commit(delete=["artisan"])
    with pytest.raises(Refused, match="no `artisan`"):
        site.build(env={"MASKED": "deploy"})


@pytest.fixture
def private_server(site):
    """Serves the repository to one password. Yields its address, and the command lines of the
    machine's processes at each request."""
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            for file in Path("/proc").glob("[0-9]*/cmdline"):
                try:
                    seen.append(file.read_bytes())
                except OSError:
                    continue
            login = base64.b64encode(b"ci:s3cret/'$pass").decode()
            if self.headers["Authorization"] == f"Basic {login}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    site.git("gc", "-q")
    site.git("update-server-info")
    handler = functools.partial(Handler, directory=site.repository.dir)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}/.git", seen
        server.shutdown()


def test_a_password_in_the_url_reaches_only_the_server(site, private_server, tmp_path):
    address, command_lines = private_server
    write(tmp_path / "home/.gitconfig", "[credential]\nhelper = store\n")
    env = {"HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}

    site.build(repository=f"http://ci:s3cret%2F'$pass@{address}", env=env)
    for login in ("ci:s3cret-wrong@", ""):
        with pytest.raises(Refused, match="refused access") as refusal:
            site.resolve("main", repository=f"http://{login}{address}", env=env)
        assert "s3cret" not in str(vars(refusal.value))

    assert any(b"git" in line and address.encode() in line for line in command_lines)
    assert not any(b"s3cret" in line and address.encode() in line for line in command_lines)
    assert "s3cret" not in str(site.events)
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"s3cret" in f.read_bytes()]

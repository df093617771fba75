"""Checking and packing what CI built."""

import io
import shutil
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.artifact.entries import MOST_BYTES, Entry, Unfit, checked
from deploykit.artifact.packing import Artifact
from deploykit.errors import Refused
from tests.lab.support import write


def entry(path, kind="file", target="", size=0):
    return Entry(path, kind, size, False, target, io.BytesIO)


@pytest.fixture
def app(tmp_path):
    for name in ("artisan", "app/Ünï.php", ".env", ".git/HEAD", "storage/logs/ci.log", "app/._a"):
        write(tmp_path / "shop" / name, name * 200)
    write(tmp_path / "shop/REVISION", "\ufeffabc1234\r\n")
    (tmp_path / "shop/artisan").chmod(0o4777)
    return tmp_path / "shop"


@pytest.mark.parametrize("form", ["folder", "zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_every_form_gives_the_app_without_the_builders_own_files(app, form, wrapped):
    root, base = (app.parent, "shop") if wrapped else (app, ".")
    source = app if form == "folder" else shutil.make_archive(app.parent / "out", form, root, base)

    artifact = Artifact(app.parent / source)

    with tarfile.open(fileobj=io.BytesIO(artifact.read(0, artifact.size))) as tar:
        files = {it.name: it.mode for it in tar if it.isfile()}
        assert tar.extractfile("app/Ünï.php").read().decode() == "app/Ünï.php" * 200
    assert files == {"artisan": 0o755, "REVISION": 0o644, "app/Ünï.php": 0o644}
    assert artifact.commit == "abc1234"


def test_the_digest_follows_the_contents_and_not_the_times(app):
    first = Artifact(app).digest
    (app / "artisan").touch()
    assert Artifact(app).digest == first
    write(app / "artisan", "changed")
    assert Artifact(app).digest != first


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_that_is_cut_short_is_refused(app, form):
    archive = app.parent / shutil.make_archive(app.parent / "out", form, app)
    whole = archive.read_bytes().rstrip(b"\0")
    for size in range(0, len(whole), 512 if form == "tar" else 61):
        archive.write_bytes(whole[:size])
        with pytest.raises(Refused, match="not a whole"):
            Artifact(archive)


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ([entry("../a")], "lead out"),
        ([entry("/a")], "lead out"),
        ([entry("a", "link", "/srv")], "lead out"),
        ([entry("a/b", "link", "../..")], "lead out"),
        ([entry("a", "link", "."), entry("b", "link", "a/..")], "lead out"),
        ([entry("a/b"), entry("a", "link", "app")], "beneath a link"),
        ([entry("a", "hard link", "../b")], "lead out"),
        ([entry("a", "device")], "device"),
        ([entry("./artisan")], "twice"),
        ([entry("a", size=MOST_BYTES + 1)], "too large"),
    ],
)
def test_an_unfit_entry_is_refused(entries, problem):
    with pytest.raises(Unfit, match=problem):
        checked([entry("artisan"), *entries])


PATHS = st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.dictionaries(PATHS, PATHS, max_size=3))
def test_no_accepted_link_leads_out(tmp_path_factory, links):
    try:
        _, *accepted = checked([entry("artisan"), *(entry(a, "link", b) for a, b in links.items())])
    except Unfit:
        return
    root = tmp_path_factory.mktemp("release")
    for link in accepted:
        (root / link.path).parent.mkdir(parents=True, exist_ok=True)
        (root / link.path).symlink_to(link.target)
    existing = [root / link.path for link in accepted if (root / link.path).exists()]
    assert all(path.resolve().is_relative_to(root) for path in existing)

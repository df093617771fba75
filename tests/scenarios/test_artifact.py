"""Deploying a directory or an archive that CI built."""

import os
import shutil

import pytest

from deploykit.artifact.packing import Artifact
from deploykit.errors import Refused
from tests.lab.support import read, write


def test_an_archive_is_audited_deployed_and_asked_for_by_recover(make_fleet):
    fleet = make_fleet(workers=(1, 0))
    built = shutil.copytree(fleet.repo, fleet.dir / "built")
    write(built / ".env", "APP_NAME=from-ci\n")
    write(built / "package.json", '{"scripts": {"build": "false"}}')
    (built / "blob").write_bytes(blob := os.urandom(3 << 20))
    archive = shutil.make_archive(fleet.dir / "shop", "gztar", built)
    keys = {"repository": None, "ref": None, "artifact": archive}

    (built / "app/Jobs/Stamp.php").unlink()
    fleet.push(3, queue="unserved")
    blocked = fleet.start("audit", "--artifact", built, **keys).wait()
    assert blocked.exit_code == 3, blocked
    assert fleet.deploy("--dry-run", **keys).exit_code == 0
    assert fleet.releases("host1") == ["1"]

    with fleet.producing(every=0.05, ms=10) as ids:
        result = fleet.deploy("--skip-host", "host2", build=None, **keys)
    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed(ids)
    release = fleet.shop("host1") / "releases/2"
    assert (release / "blob").read_bytes() == blob
    assert "from-ci" not in read(release / "bootstrap/cache/config.php")
    assert not (release / "vendor/composer").exists()

    for other in ((), ("--artifact", built)):  # git, and another build
        refused = fleet.start("recover", *other).wait()
        assert refused.exit_code == 2, refused
        assert "recover --artifact" in refused.json["error"]["fix"]
    assert (recovered := fleet.start("recover", **keys).wait()).exit_code == 0, recovered
    fleet.assert_all_on("2")
    assert not list(fleet.shop("host2").glob(".deploykit/uploads/*"))


def test_an_upload_that_arrives_damaged_is_not_unpacked(site, monkeypatch):
    intact = Artifact.read
    monkeypatch.setattr(Artifact, "read", lambda *args: intact(*args)[:-500])
    with pytest.raises(Refused, match="checksum differs"):
        site.build(artifact=site.repository.dir)
    assert not (site.path / "releases/1/artisan").exists()

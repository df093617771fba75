from pathlib import Path
from tempfile import SpooledTemporaryFile
from types import SimpleNamespace

import pytest

from deploykit.errors import Refused
from deploykit.facts import Page
from deploykit.workflows.fixing.bench import Replay


def reader(*pages):
    once = iter(pages)
    return SimpleNamespace(names=["redis"], unread=lambda: once)


def test_every_audit_of_a_fix_gets_the_same_jobs_from_each_store():
    stores = [
        [Page("a:x", "pending", [b"\xff" * 90, b""], sound=1), Page("a:x", "delayed", [b"2"])],
        [Page("b:y", "reserved", [b"3" * 90])],
    ]
    with SpooledTemporaryFile(150) as spool:
        replays = [Replay(reader(*pages), spool) for pages in stores]

        assert [list(it.unread()) for it in replays * 2] == stores * 2


def test_a_full_disk_is_named_as_the_cause():
    with pytest.raises(Refused, match="No space left"), Path("/dev/full").open("r+b") as spool:
        Replay(reader(Page("a:x", "pending", [b"1"])), spool)

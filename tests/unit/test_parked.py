import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.audit.parking_policy import identify
from deploykit.backlog.parked import edit_between, renewed
from deploykit.backlog.rewrite_spool import RewriteSpool
from deploykit.spelling import span


def after(afresh=True, **fields):
    return json.loads(renewed(json.dumps(fields).encode(), afresh=afresh, at=2000, now=9000))


def test_attempts_start_over_only_where_asked():
    assert (after(attempts=3), after(False, attempts=3)) == ({"attempts": 0}, {"attempts": 3})


@pytest.mark.parametrize(
    ("fields", "until"),
    [
        ({"createdAt": 1000, "retryUntil": 1600}, 9600),
        ({"pushedAt": "1000.25", "retryUntil": 1600}, 9600),
        ({"retryUntil": 2300}, 9300),
        ({"retryUntil": 1600}, None),
        ({"createdAt": 1000, "retryUntil": None}, None),
    ],
)
def test_a_job_gets_as_long_to_retry_as_it_had_at_first(fields, until):
    assert after(**fields) == fields | {"retryUntil": until}


def test_every_other_value_keeps_its_bytes():
    job = rb'{"a":1.10,"data":{"b":"\/\u00e9","c":{},"d":123456789012345678901234},"attempts":%d}'
    assert renewed(job % 3, afresh=True, at=1, now=2) == job % 0


_VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
_KEYS = st.sampled_from(["uuid", "id", "data", "attempts", "retryUntil", "createdAt", "pushedAt"])


@settings(derandomize=True, deadline=None)
@given(st.binary() | st.dictionaries(_KEYS, _VALUES).map(lambda it: json.dumps(it).encode()))
def test_any_payload_can_be_marked_and_renewed(payload):
    assert len(identify(payload)[0]) == 24
    assert bool(renewed(payload, afresh=True, at=1, now=2)) == bool(payload)


def test_a_span_is_written_as_the_flags_take_it():
    assert list(map(span, (0, 59.2, 3725, 432_010))) == ["0s", "1m", "1h2m", "5d"]


def test_rewritten_jobs_are_found_again_after_they_have_left_memory():
    pairs = {b"old %d" % n * (n + 1): b"new %d" % n for n in range(200)}
    kept = RewriteSpool(in_memory=100)
    for old, new in pairs.items():
        kept.add({old: new})
        assert kept.get(b"old 0") == b"new 0"

    assert (len(kept), dict(kept.pairs())) == (200, pairs)
    assert ({old: kept.get(old) for old in pairs}, kept.get(b"other")) == (pairs, None)
    kept.clear()
    assert (len(kept), list(kept.pairs()), kept.get(b"old 0")) == (0, [], None)


def test_a_full_disk_is_reported_once_and_in_words():
    script = """if True:
        import resource
        from deploykit.backlog.rewrite_spool import Refused, RewriteSpool
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        kept = RewriteSpool(in_memory=100)
        try:
            for number in range(1000):
                kept.add({b"old %d" % number: b"new"})
        except Refused as error:
            print(error.fix)"""
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)

    assert ("TMPDIR" in done.stdout, done.stderr) == (True, "")


@given(st.lists(st.text("a\0", max_size=4).map(str.encode), min_size=4, max_size=4))
def test_an_edit_makes_the_new_payload_and_carries_no_more_than_has_changed(parts):
    head, before, after, tail = parts
    old, new = head + before + tail, head + after + tail

    at, length, text = edit_between(old, new)

    assert old[:at] + text + old[at + length :] == new
    assert length >= 0 and len(text) <= len(after)

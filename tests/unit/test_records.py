from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.fleet.records import parse_records

# As version 1 writes it. Every later version must read this.
FORMAT_1 = """\
{"format":1,"id":"20270104T020000-0a1b2c3d","action":"deploy","who":"ci@runner",\
"since":"2027-01-04T02:00:00Z","ref":"main","release":"8","commit":"c0ffee","previous":"7",\
"skipped":[],"at":100.0}
{"state":"held","connection":"redis","at":101.0}
{"finishing":[41],"at":101.5}
{"verdict":"commit","workers":[["redis","default",2]],"at":102.0}
{"state":"resumed","at":102.1}
{"outcome":"success","held":1.1,"allowed":[],"at":103.0}
"""
QUICK = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def test_a_record_of_format_1_is_read():
    [record] = parse_records(FORMAT_1)
    assert (record.release, record.commit, record.verdict) == ("8", "c0ffee", "commit")
    assert (record.began, record.at, record.connection) == (100, 103, "redis")
    assert (record.workers, record.finishing) == ([("redis", "default", 2)], [41])


@QUICK
@given(st.integers(0, len(FORMAT_1)), st.text())
def test_a_record_that_was_cut_short_spoils_no_other(length, rubbish):
    newer = FORMAT_1.replace('"at":1', '"at":2').replace('"8"', '"9"')
    found = parse_records(f"{FORMAT_1[:length]}{rubbish}\n==> newer <==\n{newer}")
    assert found[0].release == "9"
    assert len(found) == 2 or length <= FORMAT_1.index("\n")

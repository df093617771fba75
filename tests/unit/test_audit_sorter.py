"""Jobs that the sorter takes for alike must be alike to the full parse."""

import json
import re

import pytest

from deploykit.audit.matching import sorter
from deploykit.audit.payloads.envelopes import OBJECT_HANDLER
from tests.unit.made_up_jobs import Makers, assert_as_in_full, in_full, pairs, sort, string


def check(seeds, monkeypatch):
    monkeypatch.setattr(sorter, "WORTH_DECRYPTING", 20)
    spared = 0
    for seed in seeds:
        jobs = list(Makers(seed).jobs(300))
        said, parsed = sort(jobs[at : at + 60] for at in range(0, 300, 60))
        assert_as_in_full(jobs, said)
        spared += len(jobs) - parsed
    return spared / (300 * len(seeds))


def test_every_job_gets_what_the_full_parse_would_give_it(monkeypatch):
    assert check(range(50), monkeypatch) > 0.05


def ordinary(number, note=None, ids=None):
    note = note or string("word " * (number % 9))
    ids = ids or "a:" + pairs([(n, f"i:{number};") for n in range(number % 5)])
    command = 'O:7:"App\\Job":' + pairs([("id", f"i:{number};"), ("note", note), ("ids", ids)])
    data = {"commandName": "App\\Job", "command": command}
    return json.dumps({"job": OBJECT_HANDLER, "data": data}).encode()


def test_only_the_odd_among_many_are_parsed():
    odd = [
        ordinary(1, note="i:5;"),
        ordinary(1, note=string("App\\Gone")),
        ordinary(1, note='s:4:"word ";'),
        ordinary(1, note='s:6:"word ";'),
        ordinary(1, ids="a:2:{i:0;i:1;}"),
        ordinary(1, ids='a:1:{i:0;O:1:"Z":0:{}}'),
        ordinary(1)[:-1],
        ordinary(1).replace(b"word", b"w\xffrd"),
        ordinary(1).replace(b"word", b"\\ud800"),
        ordinary(1).replace(b"word", b"w\xc3rd"),
        ordinary(1).replace(b"word", b"w\x80rd"),
        ordinary(1).replace(b"word", b"w\xed\xa0\x80"),
        ordinary(1).replace(b"word", b"wo\\udc00"),
        ordinary(1).replace(b"word", b"wo\nd"),
        ordinary(1, note=string("App\\Gone")).replace(b"App\\\\G", b"\\u0041pp\\\\G"),
        ordinary(1).replace(b'"job"', b'"task"'),
        ordinary(1).replace(b"@call", b"@fire"),
        ordinary(1).replace(b"}}", b"},}"),
        ordinary(1, ids="a:1:{i:0;" * 5000 + "N;" + "}" * 5000),
        re.sub(rb'"O:.*}"', b"null", ordinary(1)),
        re.sub(rb'"O:.*}"', b'["O:"]', ordinary(1)),
    ]
    usual = list(map(ordinary, range(100)))
    said, parsed = sort([usual[:50], usual, usual + odd])
    assert said[-len(odd) :] == [in_full(job).problems for job in odd]
    assert parsed <= len(odd) + 2


def test_a_job_that_repeats_a_key_speaks_for_no_other():
    def holding(first, second):
        items = [(first, 'O:1:"A":0:{}'), (second, 'O:1:"B":0:{}')]
        return ordinary(1, ids="a:" + pairs(items))

    jobs = [holding(0, 0), *[holding(0, 1)] * 30, holding(0, 0)]

    assert sort([jobs])[0] == [in_full(job).problems for job in jobs]


if __name__ == "__main__":
    with pytest.MonkeyPatch.context() as patch:
        print(f"{check(range(50, 400), patch):.0%} of the jobs were spared the full parse")

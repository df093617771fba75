"""Jobs that the sorter takes for alike must be alike to the full parse."""

import json
import re

import pytest

from deploykit.audit.matching import kinds, sorter
from deploykit.audit.matching.sorter import Sorter
from deploykit.audit.payloads.envelopes import OBJECT_HANDLER
from deploykit.backlog.sorting import WORTH_A_PROCESS, Sorting
from deploykit.facts import Page
from tests.unit.made_up_jobs import Makers, in_full, pairs, sort, string


def check(seeds, monkeypatch):
    monkeypatch.setattr(sorter, "UNROLL_AFTER", 60)
    monkeypatch.setattr(kinds, "WORTH_DECRYPTING", 20)
    spared = 0
    for seed in seeds:
        jobs = list(Makers(seed).jobs(300))
        said, parsed = sort(jobs[at : at + 60] for at in range(0, 300, 60))
        for job, problems in zip(jobs, said, strict=True):
            assert problems == in_full(job).problems, (seed, job)
        spared += len(jobs) - parsed
    return spared / (300 * len(seeds))


def test_every_job_gets_what_the_full_parse_would_give_it(monkeypatch):
    assert check(range(50), monkeypatch) > 0.05


@pytest.mark.parametrize("killed", [False, True])
def test_a_second_process_changes_no_verdict_even_if_it_dies(killed, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    sorting = Sorting()
    sorting.notice(Page("redis:default", "pending", [], behind=WORTH_A_PROCESS))
    process, pages = sorting._process, [list(Makers(seed).jobs(80)) for seed in range(8)]
    pages += [list(map(ordinary, range(500)))]
    sorted_here = []
    monkeypatch.setattr(Sorter, "sort", spy(Sorter.sort, sorted_here))
    if killed:
        process.kill()

    said, _ = sort(pages, sorting)

    assert said == [in_full(job).problems for page in pages for job in page]
    assert bool(sorted_here) == killed
    assert process.returncode is not None


def spy(sort, sizes):
    return lambda self, jobs, groups: sizes.append(jobs) or sort(self, jobs, groups)


def ordinary(number, note=None, ids=None):
    note = note or string("word " * (number % 9))
    ids = ids or "a:" + pairs([(n, f"i:{number};") for n in range(number % 5)])
    command = 'O:7:"App\\Job":' + pairs([("id", f"i:{number};"), ("note", note), ("ids", ids)])
    data = {"commandName": "App\\Job", "command": command}
    return json.dumps({"job": OBJECT_HANDLER, "data": data}).encode()


@pytest.mark.parametrize("before", [100, 3000])
def test_only_the_odd_among_many_are_parsed(before):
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
        re.sub(rb'"O:.*}"', b"null", ordinary(1)),
        re.sub(rb'"O:.*}"', b'["O:"]', ordinary(1)),
    ]
    usual = list(map(ordinary, range(before)))
    said, parsed = sort([usual[:50], usual, usual + odd])
    assert said[-len(odd) :] == [in_full(job).problems for job in odd]
    assert parsed <= len(odd) + 2


if __name__ == "__main__":
    with pytest.MonkeyPatch.context() as patch:
        print(f"{check(range(50, 400), patch):.0%} of the jobs were spared the full parse")

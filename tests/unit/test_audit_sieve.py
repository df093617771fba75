"""A host's PHP keeps back just the jobs that the full parse would find sound."""

import json
import random
import subprocess

import pytest

from deploykit.app.client import App
from deploykit.app.question import Question
from deploykit.app.sieve import Sieve
from deploykit.audit.matching import sorter
from deploykit.audit.payloads.shapes import Case, Sealed, Unreadable
from deploykit.php_program import php_sources
from deploykit.queues.seen import numbers_of
from tests.unit.made_up_jobs import Makers, in_full, repeats_a_key, sort, string
from tests.unit.test_audit_irregular import IRREGULAR, holding, odd_values

# The app's two uses of its key, as `made_up_jobs` has them.
APP = r"""
namespace Laravel\SerializableClosure\Serializers {
    class Signed {
        public static $signer;
        public $secret = 'right';
        function sign($it) { return ['hash' => base64_encode(hash_hmac('sha256', $it, 'right', true))]; }
        function decryptString($it) { return strpos($it, 'sealed') === 0 ? substr($it, 6) : ''; }
    }
    Signed::$signer = new Signed;
}
namespace {
    function app() { return new Laravel\SerializableClosure\Serializers\Signed; }
    [$sources, $trials] = json_decode(fgets(STDIN), true);
    foreach ($sources as $source) eval(substr($source, 5));
    $sift = fn ($it) => (object) Deploykit\Probe\Sieve::told($it[0])->numbers($it[1]);
    echo json_encode(array_map($sift, $trials));
}"""  # noqa: E501


def judge(raw):
    """A release that lacks one enum case."""
    full = in_full(raw)
    harmed = [
        it
        for it in full.problems[0]
        if isinstance(it, Unreadable)
        or (isinstance(it, Sealed) and it.kind == "signed")
        or it == Case("App\\E", "B")
        or "Gone" in repr(it)
    ]
    return full._replace(problems=harmed)


def news_after(jobs, *, unless="", has_key=True):
    sent = []
    app = App(lambda question, _: sent.append(question.arguments["sieve"]))
    sieve = Sieve(app if has_key else App(None), unless)
    sort([jobs], sieve.learn, judge)
    sieve.sifter(app).send(Question("", {}, int), 1)
    return sent[0]


def kept_back(trials, *flags):
    """For each pair of news and jobs: the numbers of those kept back, by their places."""
    sources = php_sources("deploykit.app")[:-1]
    given = [sources, [(news, [job.decode() for job in jobs]) for news, jobs in trials]]
    said = subprocess.check_output(["php", *flags, "-r", APP], input=json.dumps(given).encode())
    return [{int(at): number for at, number in it.items()} for it in json.loads(said)]


def with_uuid(job):
    return b'{"uuid":"%d",%s' % (random.getrandbits(64), job[1:])


@pytest.mark.parametrize("jit", [1, 0])
def test_only_sound_jobs_are_kept_back_under_the_numbers_that_python_gives(jit, monkeypatch):
    monkeypatch.setattr(sorter, "WORTH_DECRYPTING", 20)
    lots = [list(Makers(seed).jobs(200)) for seed in range(30)]
    lots += [[with_uuid(holding(it)) for it in odd_values(m, 2, 400)] for m in IRREGULAR.values()]
    deep = with_uuid(holding("a:1:{i:0;" * 4100 + "N;" + "}" * 4100))
    trials = [(news_after(jobs[: len(jobs) // 2]), [*jobs, deep]) for jobs in lots]

    found = kept_back(trials, f"-dpcre.jit={jit}")

    for (_, jobs), numbers in zip(trials, found, strict=True):
        kept = [jobs[at] for at in numbers]
        assert [it for it in kept if judge(it).problems and not repeats_a_key(it)] == []
        assert numbers_of(kept) == list(numbers.values())
    assert sum(map(len, found[:30])) > 500
    assert min(map(len, found[30:])) > 20


def test_a_job_that_was_tried_or_may_be_renamed_is_shown():
    usual = [with_uuid(holding(string("a"))) for _ in range(20)]
    jobs = [usual[0], b'{"attempts":1,' + usual[1][1:], with_uuid(holding(string("Old")))]

    [found] = kept_back([(news_after(usual, unless="Old"), jobs)])

    assert list(found) == [0]


def test_a_probe_of_another_release_shows_the_jobs_that_need_the_key():
    chance = random.Random(1)
    closures = [IRREGULAR["closure"](chance, lambda: string("a")) for _ in range(40)]
    jobs = [with_uuid(holding(it)) for it in [*closures, *["i:1;"] * 20]]

    found = kept_back([(news_after(jobs, has_key=it), jobs) for it in (True, False)])

    assert list(map(len, found)) == [60, 20]

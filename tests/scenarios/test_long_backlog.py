"""Most jobs of a long backlog stay on the host, and the odd one among them is still found."""

import re

import pytest

from deploykit.backlog.audit import Audit
from tests.benchmarks import contents
from tests.lab import apps
from tests.lab.jobs import QUEUE_PREFIX, payload
from tests.scenarios.test_audit import opened, summary

KEY = f"{QUEUE_PREFIX}default"
JOBS = 45_000  # enough for probes of their own


@pytest.fixture
def shown(monkeypatch):
    """Every job whose bytes have reached the audit."""
    found, judge = [], Audit._judge_pages

    def spy(self, pages):
        return judge(self, (found.extend(page.payloads) or page for page in pages))

    monkeypatch.setattr(Audit, "_judge_pages", spy)
    return found


@pytest.mark.parametrize("where", ["list", "uneven list", "delayed"])
def test_one_odd_job_of_each_kind_is_found_among_many_that_are_kept_back(
    php, valkey, shown, where, monkeypatch
):
    monkeypatch.setattr(contents, "DISPATCHED", 2000)
    db = valkey.client()
    with contents.waiting(contents.CONTENTS, php, valkey, JOBS) as checkouts:
        jobs = db.lrange(KEY, 0, -1)

        def changed(old, new):
            at = next(at for at in range(JOBS - 9000, JOBS) if re.search(old, jobs[at]))
            jobs[at] = re.sub(old, new, jobs[at], count=1)

        changed(rb"Currency:GBP", rb"Currency:CHF")
        changed(rb'(s:37:\\"O:13:\\"App\\\\Jobs\\\\Job)\d', rb"\g<1>9")
        changed(rb'(s:44:\\")\w{4}', rb"\1AAAA")
        changed(rb'(\\"meta\\";)b:1;', rb'\1O:4:\\"Gone\\":0:{}')
        changed(rb'(\\"email\\";s:)11:', rb"\g<1>12:")
        if where == "uneven list":
            jobs[20_000:20_020] = [it + b" " * (1 << 20) for it in jobs[20_000:20_020]]
        db.delete(KEY)
        if where == "delayed":
            db.zadd(f"{KEY}:delayed", {job: at for at, job in enumerate(jobs)})
        else:
            db.rpush(KEY, *jobs)

        with opened(checkouts) as it:
            report, kept_back = it.audit.run(), JOBS - len(shown)
            if where != "delayed":  # jobs that the host kept back are known when they move
                db.zadd(f"{KEY}:delayed", dict.fromkeys(db.lpop(KEY, 15_000), 1))
            again = it.audit.run()

    assert (report.jobs, again.jobs) == (JOBS, JOBS)
    assert {(it.rule, it.class_name, it.count) for it in report.findings} >= {
        ("removed-enum-case", "App\\Currency", 1),
        ("missing-class", "App\\Jobs\\Job9", 1),
        ("missing-class", "Gone", 1),
        ("closure-signature", "Illuminate\\Queue\\CallQueuedClosure", 1),
    }
    assert [it.count for it in report.findings] == [1] * 5  # and the damaged one
    assert kept_back > 0.75 * JOBS


def test_a_deploy_reads_the_backlog_while_it_builds_and_judges_what_waits_afterwards(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=apps.job("Old"))
    key, jobs = f"{QUEUE_PREFIX}idle", [payload("Stamp", n) for n in range(20_000)]
    fleet.redis.rpush(key, *jobs)
    fleet.commit(delete=["app/Jobs/Old.php"])

    def sent():
        return fleet.redis.info("stats")["total_net_output_bytes"]

    def deploy(meanwhile):
        """Also gives how much of the backlog Redis sent once the build had ended."""
        start, size = sent(), sum(map(len, jobs))
        fleet.hold("build")
        running = fleet.start("deploy", "--dry-run", build=[apps.waiting_hook("build")])
        running.wait_until(lambda: sent() > start + size)
        meanwhile()
        start = sent()
        fleet.let_go("build")
        return running.wait(), (sent() - start) / size

    sound, share = deploy(lambda: fleet.redis.rpush(key, payload("Stamp", -1)))
    assert (sound.exit_code, sound.json["jobs"]) == (0, 20_001), sound
    assert share < 0.1

    late, _ = deploy(lambda: fleet.redis.rpush(key, payload("Old", -2)))
    assert summary(late.json["findings"]) == {("missing-class", "breaks", "App\\Jobs\\Old", 1)}

    gone, _ = deploy(lambda: fleet.redis.rpop(key) and fleet.redis.lpop(key))
    assert (gone.exit_code, gone.json["jobs"]) == (0, 20_000), gone

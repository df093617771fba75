"""Which commits count as rolled back, which class is suggested, and a question left unanswered."""

import json
import os
import pty
from pathlib import Path

import pytest

from deploykit.audit.prospects import Prospects
from deploykit.cli import questions
from deploykit.fleet.records import RunRecord, parse_records
from deploykit.releases.survey import Survey, SurveyedRelease
from deploykit.rollout.rolled_back import rolled_back
from deploykit.spelling import nearest_class

NO_RELEASES = Survey("/srv/shop", None, ())


def history(*runs):
    """Each run is "action previous release commit", oldest first. A ! marks one that gave up."""
    records = []
    for at, run in enumerate(runs):
        action, previous, release, commit = run.rstrip("!").split()
        verdict = "abandon" if run.endswith("!") else "commit"
        facts = {"who": "ci@runner", "previous": previous, "verdict": verdict}
        records.append(
            RunRecord(str(at), action, at, at + 0.5, release=release, commit=commit, **facts)
        )
    return records[::-1]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (["deploy 1 2 bad", "rollback 2 1 old"], True),
        (["deploy 1 2 bad", "rollback 2 1 old", "deploy 1 3 other", "deploy 3 4 bad!"], True),
        (["deploy in-place in-place bad", "rollback in-place in-place old"], True),
        (["deploy 1 2 bad", "rollback 2 1 old!"], False),
        (["deploy 1 2 bad", "rollback 2 1 bad"], False),
        (["deploy 1 2 bad", "deploy 2 3 other", "rollback 3 1 old"], False),
        (["deploy 1 2 bad", "rollback 2 1 old", "deploy 1 3 bad", "deploy 3 4 other"], False),
        (["deploy 2 3 new", "rollback 3 2 bad", "rollback 2 3 new"], False),
    ],
)
def test_a_commit_counts_as_rolled_back_until_it_is_live_again(runs, expected):
    assert (rolled_back("bad", history(*runs), NO_RELEASES) is not None) == expected


def test_a_release_that_is_marked_counts_without_a_record():
    releases = (SurveyedRelease("1", "old", True, False), SurveyedRelease("2", "bad", True, True))
    assert rolled_back("bad", [], Survey("/srv/shop", "1", releases)) == ""
    assert rolled_back("old", [], Survey("/srv/shop", "2", releases)) is None


def test_the_records_of_0_3_0_tell_a_rollback():
    """That version wrote the same lines for a rollback as for the deploy that it left here."""
    saved = json.loads((Path(__file__).parents[1] / "scenarios/upgrade/redis.json").read_text())
    files = next(it for it in saved.values() if isinstance(it, dict) and "current" in it)
    deploy, last = (it["text"] for name, it in files.items() if "/records/" in name)
    undone = last.replace('"action":"deploy"', '"action":"rollback"')
    undone = undone.replace('"release":"3"', '"release":"1"')
    records = parse_records(f"{deploy}\n==> undone <==\n{undone}")
    assert rolled_back("<commit 2>", records, NO_RELEASES).startswith(" by deploy@lab on ")

    ended_later = json.dumps({"outcome": "abandoned", "at": records[0].at + 1})
    records = parse_records(f"{deploy}{ended_later}\n==> undone <==\n{undone}")
    assert "automatically" in rolled_back("<commit 2>", records, NO_RELEASES)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("SendBill", "App\\Jobs\\SendBill"),
        ("AppJobsSendBill", "App\\Jobs\\SendBill"),
        ("app/Jobs/SendBill.php", "App\\Jobs\\SendBill"),
        ("App\\Job\\sendbil", "App\\Jobs\\SendBill"),
        ("missing_class", "missing-class"),
        ("App\\Jobs\\Ship", None),
    ],
)
def test_the_class_that_was_meant(given, meant):
    assert nearest_class(given, ["App\\Jobs\\SendBill", "App\\Jobs\\Tax", "missing-class"]) == meant


def test_jobs_that_were_not_judged_are_not_said_to_run():
    mixed = Prospects(class_name="Bill", queue="redis:a", jobs=9, runnable=2, stuck=3, reason="No.")
    assert mixed.problem.endswith(
        "2 can run now. 4 could not be checked just now. 3 cannot run yet: No."
    )


def test_a_question_that_nobody_answers_counts_as_no(monkeypatch):
    keys, terminal = pty.openpty()
    with (
        os.fdopen(terminal) as stdin,
        os.fdopen(os.dup(terminal), "w") as stderr,
        monkeypatch.context() as it,
    ):
        it.setattr("sys.stdin", stdin)
        it.setattr("sys.stderr", stderr)
        it.setattr(questions, "PATIENCE_SECONDS", 0.05)
        it.setenv("CI", "")
        it.setenv("TERM", "xterm")
        confirm = questions.confirmer(lambda pause: pause.clear.set())
        assert not confirm("Again?")
        os.write(keys, b"yes\n")
        it.setattr(questions, "PATIENCE_SECONDS", 60)
        assert questions.confirmer(lambda pause: pause.clear.set())("Again?")
    os.close(keys)

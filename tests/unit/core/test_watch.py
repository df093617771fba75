"""Which failures count against a release, when the watch has seen enough, and what follows."""

import re

import pytest

from deploykit.app.questions.about_watch import PastFailure
from deploykit.errors import NeedsAPerson
from deploykit.rollout.sequence import go_live
from deploykit.rollout.watching import rules, wording
from deploykit.rollout.watching.rules import Counts, Sighting
from deploykit.rollout.watching.watch import JobsFail
from tests.unit.core.stand_ins import World

BILL, DOWN = "App\\Jobs\\Bill", "App\\PartnerDown"
TOO_OFTEN = "Illuminate\\Queue\\MaxAttemptsExceededException"
HOUR = 3600


@pytest.mark.parametrize(
    ("before", "failure", "excused"),
    [
        ({}, f"failed {BILL} {DOWN}", False),
        ({}, f"failed {BILL} {TOO_OFTEN}", True),
        ({"exempt": ["\\" + BILL.lower()]}, f"failed {BILL} TypeError", True),
        ({"exempt": [BILL]}, f"failed {BILL}ing TypeError", False),
        ({"failures": [(BILL, DOWN, 60)]}, f"retried {BILL} {DOWN}", True),
        ({"failures": [(BILL, DOWN, 60)]}, f"failed {BILL} TypeError", False),
        ({"failures": [(BILL, DOWN, HOUR)] * 4}, f"failed {BILL} {DOWN}", False),
        ({"failures": [(BILL, DOWN, HOUR)] * 5}, f"failed {BILL} {DOWN}", True),
        ({"failures": [(BILL, TOO_OFTEN, 60)]}, f"retried {BILL} timeout", True),
        ({"failures": [("Old", DOWN, 1)], "renamed": {"Old": BILL}}, f"failed {BILL} {DOWN}", True),
        ({"retried": {BILL: 3}}, f"retried {BILL} {DOWN}", True),
        ({"retried": {BILL: 3}}, f"retried {BILL} TypeError", False),
        ({"retried": {BILL: 3}}, f"failed {BILL} {DOWN}", False),
        ({"retried": {BILL: 2}}, f"retried {BILL} {DOWN}", False),
    ],
)
def test_what_was_failing_before_is_excused(before, failure, excused):
    failures = [PastFailure(*it) for it in before.get("failures", ())]
    told = rules.for_hosts(**{"exempt": (), "retried": {}} | before | {"failures": failures})

    assert bool(re.match(told["excused"], failure, re.IGNORECASE)) is excused


@pytest.mark.parametrize(
    ("classes", "waiting", "idle", "enough"),
    [
        ({}, [], 0, True),
        ({}, [BILL], 0, False),
        ({}, [BILL], 1, True),
        ({BILL: Counts()}, [], 0, False),
        ({BILL: Counts(ran=1)}, [BILL], 0, True),
        ({BILL: Counts(ran=1)}, None, 0, False),
        ({BILL: Counts(ran=3, failed=1)}, [BILL], 0, False),
        ({BILL: Counts(ran=4, failed=1)}, [BILL], 0, True),
    ],
)
def test_it_ends_when_each_class_is_seen_to_work_or_nothing_runs(classes, waiting, idle, enough):
    assert rules.has_seen_enough(Sighting(classes, workers=1, idle=idle), waiting) is enough


def test_the_summary_adds_up_the_hosts():
    one = Sighting({BILL: Counts(ran=200), "Mail": Counts(ran=2)}, workers=2)
    other = Sighting({BILL: Counts(ran=10)}, workers=1)

    watched = rules.summary(rules.together([one, other]), [BILL, "App\\ExportLedger"])

    text = "212 jobs of 2 classes ran, none failed; ExportLedger not seen yet"
    assert wording.describe(watched) == text


def failing_world():
    world = World(["default"], ["default"])
    first = {"exception": "TypeError", "place": "app/Bill.php:7"}
    classes = {BILL: {"failed": 5, "first": first}}
    world.hosts[0].jobs = {"classes": classes, "verdicts": {BILL: "stopped"}}
    return world


def test_a_stop_without_a_migration_asks_for_a_rollback():
    world = failing_world()

    with pytest.raises(JobsFail, match=r"Bill keeps failing with TypeError at app/Bill\.php:7"):
        go_live(world.rollout(action="deploy"))
    assert not world.happened(f"park {BILL}")


def test_after_a_migration_every_host_parks_the_class():
    world = failing_world()

    error = world.deploy(action="deploy", migrations=["add_total"])

    assert type(error) is NeedsAPerson
    assert "5 failed, 0 ran" in error.cause
    assert sorted(world.happened(f"park {BILL}")) == [f"host{n} park {BILL}" for n in (1, 2)]

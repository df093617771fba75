"""The exact plan that a host is given, for each layout and pool.

After a change that is meant, run with DEPLOYKIT_UPDATE_PLANS=1 and read the difference in `plans/`.
"""

import os
from pathlib import Path

import pytest

from deploykit.playbook import Hook, Hooks
from tests.unit.core.stand_ins import ROOT, World

POINTS = ("before_switch", "after_switch", "after_resume", "on_success", "on_failure")
EVERYTHING = {
    "hooks": Hooks(**{it: (Hook(run=it),) for it in POINTS}),
    "reload": (Hook(run="fpm"),),
}
CASES = {
    "folders": (1, {}, {}),
    "folders-horizon": (1, {"horizon": True}, {}),
    "folders-migrating-parking": (2, EVERYTHING, {"migrations": ["add_total"], "harmed": True}),
    "checkout": (1, {"in_place": True}, {}),
    "checkout-horizon": (1, {"in_place": True, "horizon": True}, {}),
}
NAMING = ("name", "probe", "question", "path", "folder", "seconds")


def outline(step, depth=0):
    """A line for each step, with those inside it indented. Scripts have tests of their own."""
    words = [step["do"], *(str(step[key]) for key in NAMING if key in step)]
    if step["do"] == "append":
        words += step["entry"]
    yield "  " * depth + " ".join(words)
    for key, value in {**step, **step.get("cases", {})}.items():
        inner = [
            it for it in (value if isinstance(value, list | tuple) else [value]) if is_step(it)
        ]
        if inner and key not in ("step", "steps", "now"):
            yield "  " * depth + f" {key}:"
        for it in inner:
            yield from outline(it, depth + 1)


def is_step(value):
    return isinstance(value, dict) and "do" in value


@pytest.mark.parametrize("case", CASES)
def test_the_plan_is_as_it_was(case):
    hosts, keys, how = CASES[case]
    rollout = World(*[["default"]] * hosts, **keys).rollout(**how)
    plan = next(iter(rollout.open_window().plans.values()))
    parts = {"hold": plan.hold(), "switch": plan.switch_over(resume=True), "undo": plan.undo()}

    lines = (f"{name:6} {it}\n" for name in parts for step in parts[name] for it in outline(step))
    text = "".join(lines).replace(rollout.actor.id, "ID").replace(f"{ROOT}/", "")
    text = text.replace(rollout.backlog.parking.marks._run, "RUN")

    file = Path(__file__).with_name("plans") / f"{case}.txt"
    if os.environ.get("DEPLOYKIT_UPDATE_PLANS"):
        file.write_text(text)
    assert text == file.read_text()

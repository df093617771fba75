import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.cli import layout
from deploykit.cli.ending import Ending
from deploykit.cli.progress import LogView
from deploykit.cli.screen import Screen
from deploykit.errors import Blocked
from deploykit.events import HostOutcome, Notice, Outcome, Output, Progress, StepEnded, StepStarted
from deploykit.findings import Finding, Report, Severity

pytestmark = pytest.mark.usefixtures("project")


def logged(*timeline):
    """The log of (second, event) pairs. An event of None is time passing."""
    log = io.StringIO()
    view = LogView(Screen(log))
    for now, event in timeline:
        if event:
            view.handle(event, now)
        view.tick(now)
    return log.getvalue()


def test_a_log_has_each_step_with_its_time_and_each_hosts_output():
    assert logged(
        (0, StepStarted("build")),
        (1, Output("web1", "\x1b[32m 10%\r100%\tdone\x1b[0m\r")),
        (2, StepEnded("build", "release 8", 75.2, True)),
        (2, StepEnded("drain", "", 0.031, False)),
    ).splitlines() == [
        "...  build",
        "     web1 | 100%    done",
        "ok   build       1m15s  release 8",
        "FAIL drain       0.03s",
    ]


def test_a_log_throttles_counting_but_says_what_a_drain_waits_for():
    counting = [(n / 100, Progress("reading", n, 1500)) for n in range(1500)]
    assert logged((0, StepStarted("audit")), *counting).splitlines()[1:] == [
        "     audit: reading (0/1,500)",
        "     audit: reading (1,000/1,500)",
    ]
    drain = logged(
        (0, StepStarted("drain")),
        (0, Progress("waiting for 4 workers")),
        (0.1, Progress("waiting for ExportLedger on web1")),
        (1.2, None),
        (60, None),
    )
    assert drain.count("ExportLedger on web1") == 1


def test_a_step_that_fails_says_where_it_stopped():
    events = (
        StepStarted("drain"),
        Progress("waiting for Export"),
        StepEnded("drain", "", 2, False),
    )
    assert logged(*((0, event) for event in events)).endswith("2.0s  waiting for Export\n")


def test_a_dry_run_names_its_commit_and_its_plan():
    outcome = Outcome(action="deploy", dry_run=True, commit="a" * 40, plan=("pause", "switch"))
    assert closing(Ending(outcome=outcome))[1:] == [
        "Dry run: nothing live was changed. The target is commit aaaaaaaaaa.",
        "A real deploy would go on to:",
        "  1. pause",
        "  2. switch",
    ]


def finding(**parts):
    return Finding(
        **{"rule": "r", "severity": Severity.BREAKS, "problem": "P.", "fix": "F."} | parts
    )


def closing(ending, width=80):
    return [line.plain for line in layout.closing(ending, width)]


def test_findings_come_worst_first_with_all_that_is_known():
    warning = finding(class_name="App\\Old", severity=Severity.WARNING)
    breaks = finding(
        class_name="App\\Bill",
        property="total",
        count=1200,
        queues=("redis:a", "redis:b"),
        file="app/Bill.php",
        line=12,
    )
    assert closing(Ending(report=Report(jobs=1200, findings=(warning, breaks))))[1:8] == [
        "breaks   App\\Bill, property total",
        "  jobs     1,200 jobs on redis:a, redis:b",
        "  at       app/Bill.php:12",
        "  problem  P.",
        "  fix      F.",
        "",
        "warning  App\\Old",
    ]


@pytest.mark.parametrize("length", [30, 68, 120])
def test_prose_wraps_at_80_columns_but_a_class_name_never_does(length):
    name = "App\\Jobs\\".ljust(length, "x")
    report = Report(findings=(finding(class_name=name, problem=f"The class {name} is gone. " * 3),))
    lines = closing(Ending(report=report))
    assert sum(line.count(name) for line in lines) == 4
    assert all(len(line) <= 80 or line.endswith(name) for line in lines)


NASTY = [
    "\x1b[2J",
    "\x1b]0;x\x07",
    "\x9b",
    "\r",
    "\n",
    "\0",
    "\u202e",
    "\udcff",
    "::error::",
    "##[error]",
    "#",
    " ",
    "x",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.sampled_from(NASTY), max_size=5).map("".join), st.sampled_from([None, 40]))
def test_no_text_can_command_a_terminal_or_a_ci_runner(text, width):
    found = finding(
        class_name=text, property=text, queues=(text,), problem=text, fix=text, file=text
    )
    hosts = (HostOutcome(host=text, release=text, workers=1),)
    events = [
        StepStarted(text),
        Progress(text),
        Output(text, text),
        Notice(text),
        StepEnded(text, text, 1, True),
    ]
    lines = logged(*((0, event) for event in events)).split("\n")
    for ending in (
        Ending(
            report=Report(findings=(found,)), error=Blocked(text, state=text, fix=text, output=text)
        ),
        Ending(outcome=Outcome(action="deploy", release=text, commit=text, hosts=hosts)),
        Ending(outcome=Outcome(action="deploy", dry_run=True, plan=(text,))),
    ):
        lines += closing(ending, width)
    for line in lines:
        assert line.isprintable()
        assert not line.lstrip().startswith("::")
        assert "##[" not in line


def test_markup_and_emoji_codes_stay_text():
    text = "[bold]x[/red] :smile: \\[y]"
    assert logged((0, Notice(text))) == f"note {text}\n"

"""Findings as a CI service gets them."""

import json
import re
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from deploykit import errors
from deploykit.cli import ci_formats
from deploykit.cli.ending import Ending
from deploykit.cli.layout import inert
from deploykit.events import Audited
from deploykit.findings import Finding, Report, Severity

PIECES = ["\n", "\r", "\0", "\udcff", "\ufffe", "\u2028", "%0A", "%", "::", "::error::", ",line=9"]
PIECES += [
    "##[error]",
    "```",
    "~~~",
    "`",
    "<b>",
    "]]>",
    "&amp;",
    '"',
    "\\",
    "|",
    "[a](b)",
    "é",
    "x",
]
names = st.lists(st.sampled_from(PIECES) | st.characters(), min_size=1, max_size=5).map(
    lambda pieces: f"A{''.join(pieces)}Z"
)
quick = settings(derandomize=True, deadline=None, database=None, max_examples=80)


def finding(**fields):
    usual = {"rule": "missing-class", "severity": Severity.BREAKS, "class_name": "App\\Jobs\\Bill"}
    usual |= {"count": 2, "problem": "It is gone.", "fix": "Keep it."}
    return Finding(**usual | fields)


def ending(name, queue):
    found = finding(class_name=name, queues=(queue,), problem=name, file=name, line=7)
    return Ending(report=Report(findings=(found,)), error=errors.Refused(name, fix=queue))


def commands(text):
    """Each workflow command as the runner splits it: level, properties and message."""
    found = [re.fullmatch("::(\\w+) (.*?)::(.*)", line) for line in text.splitlines()]
    return [
        (
            it[1],
            {k: unquote(v) for k, v in (p.split("=", 1) for p in it[2].split(","))},
            unquote(it[3]),
        )
        for it in found
        if it
    ]


@quick
@given(names, names)
def test_names_stay_text_in_an_annotation(name, queue):
    text = "\n".join(ci_formats.annotations("audit", ending(name, queue)))
    (level, properties, message), _error = commands(text)
    assert len(text.splitlines()) == 2
    assert "##[" not in text
    assert level == "error"
    assert properties == {"title": f"breaks: {inert(name)}", "file": inert(name), "line": "7"}
    assert inert(queue) in message


@quick
@given(names, names)
def test_names_stay_text_in_the_summary(name, queue):
    text = ci_formats.summary("audit", ending(name, queue)).encode().decode()
    _, heading, _, *blocks = MarkdownIt().parse(text)
    assert heading.content == "deploykit audit: Refused"
    assert [block.type for block in blocks] == ["fence", "fence"]
    unwrapped = "".join(blocks[1].content.split())
    assert all("".join(inert(it).split()) in unwrapped for it in (name, queue))


@quick
@given(names, names)
def test_names_stay_text_in_junit(name, queue):
    [suite] = ElementTree.fromstring(ci_formats.junit("audit", ending(name, queue)).encode())
    whole, case = suite
    assert [it.tag for it in (*whole, *case)] == ["error", "failure"]
    assert case.get("classname") == inert(name)
    assert case.get("name") == f"missing-class {inert(queue)}"


def test_a_blocked_job_on_github_gets_all_three_and_one_json_document(cli, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("summary.md").write_text("An earlier command's.")
    warning = finding(severity=Severity.WARNING)

    def blocked(emit):
        emit(Audited(Report(findings=(warning, finding(file="app/Jobs/Bill.php", line=12)))))
        raise errors.Blocked("2 jobs would fail.", fix="See above.")

    result = cli("deploykit", "deploy", "--json", "--junit", "out/a.xml", workflow=blocked)

    assert (result.code, json.loads(result.out)["verdict"]) == (3, "blocked")
    assert [(level, it.get("file"), it.get("line")) for level, it, _ in commands(result.err)] == [
        ("error", "app/Jobs/Bill.php", "12"),
        ("warning", None, None),
    ]
    assert (
        Path("summary.md").read_text().startswith("An earlier command's.\n## deploykit deploy: B")
    )
    counts = ElementTree.parse("out/a.xml").getroot().attrib
    assert (counts["tests"], counts["failures"], counts["errors"]) == ("3", "1", "0")


def test_an_annotation_names_the_file_as_the_repository_does(cli, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    Path("new/.git").mkdir(parents=True)
    report = Report(findings=(finding(file="app/Bill.php"),))
    flags = ("--live", "old", "--candidate", "new/apps/shop")
    result = cli("deploykit", "audit", *flags, workflow=lambda emit: report)
    assert commands(result.err)[0][1]["file"] == "apps/shop/app/Bill.php"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--junit playbooks", "write playbooks"),
        ("--summary out/", "write out/"),
        ("--junit out --summary ./out", "name one file"),
    ],
)
def test_a_report_that_cannot_be_written_stops_the_deploy_before_it_starts(cli, flags, cause):
    result = cli("deploykit", "deploy", *flags.split())
    assert (result.code, result.calls, result.err.count(cause)) == (1, [], 1)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "words",
    [
        "deploy --junit a.xml --reff v2",
        "deploy --ref --junit=a.xml",
        "deplyo --junit a.xml",
        "--junit a.xml deploy",
        "deploy --junit a.xml --wait-for-clear 5",
    ],
)
def test_a_usage_error_replaces_the_last_report(cli, words):
    Path("a.xml").write_text("An earlier run's.")
    result = cli("deploykit", *words.split())
    assert (result.code, result.calls) == (1, [])
    assert ElementTree.parse("a.xml").find(".//error").get("message") in result.err


def test_a_tilde_in_a_reports_path_is_the_home_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert cli("deploykit", "deploy", "--junit=~/a.xml").code == 0
    assert "<testsuites" in (tmp_path / "home/a.xml").read_text()


def test_a_summary_stays_below_githubs_limit():
    many = tuple(finding(class_name=f"Job{n}", problem="𝒳 " * 200) for n in range(1000))  # noqa: RUF001
    text = ci_formats.summary("audit", Ending(report=Report(findings=many)))
    assert len(text.encode()) < 1 << 20
    assert f"The log has {1000 - text.count('breaks')} more." in text

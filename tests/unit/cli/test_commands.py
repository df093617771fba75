import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from msgspec.structs import replace

from deploykit import errors
from deploykit.cli.ending import Ending, ExitCode
from deploykit.cli.program import COMMANDS
from deploykit.events import Audited, HostOutcome, Notice, Outcome
from deploykit.findings import Finding, Report, Severity

MANUAL = (Path(__file__).parents[3] / "docs/commands.md").read_text()
RENAMED = Finding(
    rule="missing-class",
    severity=Severity.BREAKS,
    class_name="App\\Jobs\\SendBill",
    count=200,
    queues=("redis:default",),
    problem="It is gone.",
    fix="Keep it.",
)
both_programs = pytest.mark.parametrize("program", ["deploykit", "invoke"])


def raising(error, *events):
    def workflow(emit):
        for event in events:
            emit(event)
        raise error

    return workflow


@both_programs
@pytest.mark.parametrize(
    ("line", "function", "options"),
    [
        ("deploy", "deploy", {"ref": None, "dry_run": False, "allow": [], "skip_hosts": []}),
        (
            "deploy --playbook p --ref audit --allow A --allow=B --skip-host a --skip-host b",
            "deploy",
            {"ref": "audit", "dry_run": False, "allow": ["A", "B"], "skip_hosts": ["a", "b"]},
        ),
        (
            "rollback --to 7 --dry-run",
            "rollback",
            {"to": "7", "dry_run": True, "allow": [], "skip_hosts": []},
        ),
        ("recover --skip-host a", "recover", {"dry_run": False, "allow": [], "skip_hosts": ["a"]}),
        ("audit --ref=a=b --failed", "audit_ref", {"ref": "a=b", "allow": [], "failed": True}),
        (
            "audit --live a --candidate b --allow A",
            "audit_checkouts",
            {"allow": ["A"], "failed": False},
        ),
    ],
)
def test_flags_reach_the_workflow(cli, program, line, function, options):
    result = cli(program, *line.split())
    [(called, given)] = result.calls
    assert (result.code, called) == (0, function)
    assert given == {name: value for name, value in given.items() if not value} | options


@both_programs
@pytest.mark.parametrize("name", ["pause", "resume", "init"])
def test_a_command_without_a_dry_run_refuses_invokes_dry(cli, program, name):
    assert "has no dry run" in cli(program, name, "--dry").err


@both_programs
@pytest.mark.parametrize(
    "line",
    [
        "deploy --dry",
        "--dry deploy",
        "deploy --allow A -R --ref x",
        "rollback --dry",
        "recover --dry",
    ],
)
def test_invokes_dry_is_a_dry_run(cli, program, line):
    [(_, options)] = cli(program, *line.split()).calls
    assert options["dry_run"] is True


@both_programs
@pytest.mark.parametrize(
    "line",
    [
        "deploy --dryrun",
        "deploy --dry-run=false",
        "deploy --dry-run false",
        "deploy --dry=false",
        "deploy --no-dry-run",
        "deploy \u2014dry-run",
        "deploy -d",
        "deploy -r v2",
        "deploy -- --dry-run",
        "deploy --ref",
        "deploy --ref ''",
        "deploy --ref=",
        "deploy --ref --dry",
        "deploy --ref --dry-run",
        "deploy --ref a --ref b",
        "deploy --playbook ''",
        "deploy --skip-host",
        "deploy --skip-host a --skip-host",
        "deploy --skip-host a b",
        "deploy --allow --dry",
        "deploy staging",
        "deploy rollback",
        "deploy --dry-run deploy",
        "rollback --ref v1",
        "audit --live a",
        "audit --live a --candidate b --ref c",
        "deplyo",
    ],
)
def test_a_doubtful_command_line_starts_nothing(cli, program, line):
    result = cli(program, *shlex.split(line))
    assert (result.code, result.calls, result.out) == (1, [], "")
    assert result.err


@both_programs
@pytest.mark.parametrize(
    "line", ["deploy --help", "deploy -h", "-h deploy", "deploy --ref --help", "deploy --version"]
)
def test_asking_for_help_or_the_version_starts_nothing(cli, program, line):
    assert cli(program, *line.split()).calls == []


def test_a_mistyped_flag_or_command_suggests_the_nearest(cli):
    assert "Did you mean --dry-run?" in cli("deploykit", "deploy", "--dry_run").err
    assert "Did you mean rollback?" in cli("deploykit", "rolback").err
    assert "--playbook production" in cli("deploykit", "deploy", "production").err


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_json_and_help_that_fits_80_columns_with_sound_examples(cli, name):
    text = cli("deploykit", name, "--help").out
    assert max(map(len, (text + cli("deploykit").out).splitlines())) <= 80
    examples = text.split("Example:\n")[1].replace("\\\n", "")
    calls = re.findall(rf"deploykit {name}\b((?:'[^']*'|\"[^\"\n]*\"|[^|&;#)\n])*)", examples)
    assert calls
    for flags in calls:
        COMMANDS[name].check(shlex.split(flags))
    assert "--json" in text
    assert json.loads(cli("deploykit", name, "--json", "--no-such-flag").out)["exit_code"] == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_waits_for_an_answer_without_a_terminal(cli, name, monkeypatch):
    Path("playbooks/p.toml").unlink()
    reader, writer = os.pipe()
    with open(reader) as stdin:  # noqa: PTH123
        os.write(writer, b"unread\n")
        os.close(writer)
        monkeypatch.setattr(sys, "stdin", stdin)
        result = cli("deploykit", name, "--json")
        assert json.loads(result.out)["exit_code"] == result.code
        assert "A bug" not in result.err
        assert stdin.read() == "unread\n"


def test_help_loads_neither_redis_nor_fabric():
    run = [sys.executable, "-X", "importtime", "-m", "deploykit", "deploy", "--help"]
    imported = subprocess.run(run, capture_output=True, text=True, check=True).stderr.split()
    assert {"invoke", "redis", "fabric", "paramiko"} & set(imported) == {"invoke"}


def test_status_and_doctor_do_not_load_redis():
    program = (
        "import sys, deploykit.workflows.diagnosing.doctor, deploykit.workflows.operating.status; "
        "print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert {b"redis", b"deploykit.ssh"} & set(run.stdout.split()) == {b"deploykit.ssh"}


def test_version(cli):
    assert cli("deploykit", "--version").out == f"deploykit {version('deploykit')}\n"


def test_a_projects_own_tasks_can_come_first_or_call_deploy(cli):
    assert cli("invoke", "staging", "deploy").out.startswith("own task\n")
    shipped = cli("invoke", "ship")
    assert shipped.calls[0][1]["ref"] == "v9"
    assert shipped.out.endswith("went on\n")
    failed = cli("invoke", "ship", workflow=raising(errors.Locked("Held.", fix="Wait.")))
    assert (failed.code, failed.out) == (5, "")


def test_a_projects_own_deploy_task_keeps_its_own_flags(cli):
    Path("tasks.py").write_text(
        "import invoke\nfrom deploykit.cli import tasks\n"
        "@invoke.task\ndef deploy(c, tag=''):\n    tasks.deploy(c, ref=tag)"
    )
    assert cli("invoke", "deploy", "--tag", "v2").calls[0][1]["ref"] == "v2"
    assert cli("invoke", "deploy").calls == []


def test_the_namespace_serves_as_a_whole_tasks_file(cli):
    Path("tasks.py").write_text("from deploykit.cli.tasks import namespace")
    assert cli("invoke", "recover").calls[0][0] == "recover"


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (errors.UsageError, 1),
        (errors.Refused, 2),
        (errors.HostLost, 2),
        (errors.Blocked, 3),
        (errors.Abandoned, 4),
        (errors.Locked, 5),
        (errors.NeedsAPerson, 6),
    ],
)
def test_an_error_gives_its_exit_code_and_one_json_document(cli, kind, code):
    parts = {
        "cause": "The cause.",
        "state": "The state.",
        "fix": "The fix.",
        "output": "Last words.",
    }
    result = cli("deploykit", "deploy", "--json", workflow=raising(kind(**parts), Notice("Hm.")))
    document = json.loads(result.out)
    assert result.code == document["exit_code"] == code
    assert document["error"] == parts
    assert document["verdict"] == ("blocked" if code == 3 else None)
    assert all(text in result.err for text in (*parts.values(), "Hm."))


@pytest.mark.parametrize(
    ("line", "code"), [("deploy --oops", 1), ("x", 1), ("audit --playbook x", 2)]
)
def test_json_covers_failures_before_the_workflow(cli, line, code):
    document = json.loads(cli("deploykit", *line.split(), "--json").out)
    assert (document["exit_code"], document["verdict"], document["findings"]) == (code, None, [])


def test_a_blocked_deploy_names_the_class_the_queue_and_the_count(cli):
    audited = Audited(Report(jobs=204, findings=(RENAMED,)))
    workflow = raising(errors.Blocked("Jobs would fail.", fix="See above."), audited)
    result = cli("deploykit", "deploy", "--json", workflow=workflow)
    document = json.loads(result.out)
    assert (document["schema"], document["jobs"]) == (1, 204)
    assert document["findings"][0]["class"] == "App\\Jobs\\SendBill"
    assert "App\\Jobs\\SendBill" in result.err
    assert "200 jobs on redis:default" in result.err


@pytest.mark.parametrize(
    ("findings", "code", "last_line"),
    [
        ((), 0, "Safe: 204 waiting jobs read."),
        ((RENAMED,), 3, "Blocked: 204 waiting jobs read, 1 blocking finding."),
        (
            (replace(RENAMED, severity=Severity.WARNING, count=0, queues=(), possible=True),),
            0,
            "Not blocked: 204 waiting jobs read, "
            "1 change that would harm a job queued from now on.",
        ),
        (
            (replace(RENAMED, allowed=True),),
            0,
            "Not blocked: 204 waiting jobs read, 1 finding allowed.",
        ),
    ],
)
def test_an_audits_verdict_is_its_exit_code(cli, findings, code, last_line):
    result = cli("deploykit", "audit", workflow=lambda emit: Report(jobs=204, findings=findings))
    assert (result.code, result.out.splitlines()[-1]) == (code, last_line)


def test_a_deploy_ends_with_how_long_the_queues_were_held(cli):
    def workflow(emit):
        emit(Audited(Report(jobs=3)))
        hosts = (HostOutcome(host="web1", release="8", workers=2),)
        return Outcome(action="deploy", release="8", hosts=hosts, held=0.42)

    assert cli("deploykit", "deploy", workflow=workflow).out.endswith(
        "  web1  2 workers on release 8\nThe queues were held for 0.42s.\n"
    )
    document = json.loads(cli("deploykit", "deploy", "--json", workflow=workflow).out)
    assert (document["verdict"], document["jobs"], document["held"]) == ("safe", 3, 0.42)
    assert "error" not in document


def test_a_bug_is_short_and_quotes_nothing_unless_debugging(cli, monkeypatch):
    workflow = raising(KeyError("hunter2"))
    result = cli("deploykit", "deploy", "--json", workflow=workflow)
    assert result.code == 1
    assert "A bug in deploykit: KeyError at test_commands.py:" in result.err
    assert not re.search("Traceback|hunter2", result.out + result.err)
    monkeypatch.setenv("DEPLOYKIT_DEBUG", "1")
    assert "Traceback" in cli("deploykit", "deploy", workflow=workflow).err


@pytest.mark.parametrize(
    ("name", "code"), [("deploy", 6), ("rollback", 6), ("recover", 6), ("audit", 4)]
)
def test_an_interruption_that_escapes_says_what_is_left(cli, name, code):
    result = cli("deploykit", name, workflow=raising(errors.Interrupted("SIGTERM")))
    assert result.code == code
    assert "Interrupted by SIGTERM" in result.err
    assert ("on their own" in result.err) == (code == 6)


def test_the_manual_has_every_flag_exit_code_and_json_field():
    flags = re.findall(r"^\| `(--.*?)` \| (.*?) \|", MANUAL, re.MULTILINE)
    assert {(flag, name) for flag, names in flags for name in names.split(", ")} == {
        (flag.usage, name) for name, command in COMMANDS.items() for flag in command.flags
    }
    assert [int(code) for code in re.findall(r"^\| (\d) \|", MANUAL, re.MULTILINE)] == [*ExitCode]
    ending = Ending(outcome=Outcome(action="deploy"), error=errors.Refused("", fix=""))
    documented = re.findall(r"^\| `(\w+)` \|", MANUAL.split("## JSON")[1], re.MULTILINE)
    assert set(documented) == set(ending.document())


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("init deploy@web1", "mean --host deploy@web1?"),
        ("completion bash", "mean --shell bash?"),
        ("pause emails", "mean --queue emails or --playbook emails?"),
        ("rollback 3", "mean --to 3 or --playbook 3?"),
        ("guard 'dep deploy'", "mean --run 'dep deploy' or"),
        ("status staging", "mean --playbook staging?"),
        ("--playbook p status", "Start with `deploykit status`."),
    ],
)
def test_a_word_out_of_place_gets_a_hint_that_fits_the_command(cli, line, hint):
    assert hint in cli("deploykit", *shlex.split(line)).err


def test_a_newcomer_is_led_to_init(cli):
    Path("playbooks/p.toml").unlink()
    assert "`deploykit init`" in cli("deploykit", "deploy").err
    assert "[FLAGS]\n\n  init " in cli("deploykit").out


@both_programs
def test_a_value_that_is_not_utf8_is_a_usage_error(cli, program):
    result = cli(program, "deploy", "--ref", os.fsdecode(b"caf\xe9"))
    assert (result.code, result.calls) == (1, [])
    assert "not UTF-8" in result.err

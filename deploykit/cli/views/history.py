"""The list of runs, and one run's output, worded for people."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli import layout
from deploykit.cli.layout import Width, hanging, inert, label
from deploykit.errors import DeploykitError, ExitCode
from deploykit.events import Output, StepEnded

if TYPE_CHECKING:
    from deploykit.fleet.history import Deploy
    from deploykit.fleet.transcript import Line, Transcript
    from deploykit.workflows.observers import Holder
    from deploykit.workflows.operating.history import History

_LINKS = {"rollback": "to", "deploy": "of", "recover": "to"}


def history(found: "History", width: Width) -> Iterator[Text]:
    for run in found.deploys:
        yield from _run(run, found.lock, width, whole=found.transcript is not None)
        yield Text()
    if found.transcript is not None:
        yield from _transcript(found.transcript, width)
    elif found.deploys:
        yield Text("`deploykit history ID` shows all that a run printed.", "dim")
    else:
        yield Text("No run is on record.")


def when(run: "Deploy") -> str:
    return run.at[:16].replace("T", " ")


def what(run: "Deploy") -> str:
    action = f"automatic {run.action}" if run.undoes else run.action
    commit = f" ({run.commit[:7]})" if run.commit else ""
    return (
        f"{action} {_LINKS.get(run.action, 'on')} {run.release}{commit}" if run.release else action
    )


def how(run: "Deploy", lock: "Holder | None") -> str:
    if lock and lock.id and lock.id in (run.id, run.undoes) and not run.outcome:
        return "running"
    if run.outcome not in (None, "unattended"):
        return str(run.outcome)
    live = "went live" if run.went_live else "did not go live"
    if run.went_live and run.result == "failure":
        live += ", but failed its checks"
    ending = run.outcome or "cut off"
    return ending if run.action == "guard" else f"{ending}, {live}"


def _run(run: "Deploy", lock: "Holder | None", width: Width, *, whole: bool) -> Iterator[Text]:
    head = Text.assemble((inert(run.id.rpartition("-")[2]), "bold"), f"  {when(run)} UTC  ")
    style = "" if run.outcome == "success" else "yellow"
    yield from hanging(head, f"{what(run)}: {how(run, lock)}", width, style=style, lines=False)
    cause = "" if whole else (run.cause or "").partition("\n")[0]
    rows = {"commit": run.subject, "by": run.who, "migrated": ", ".join(run.applied)}
    rows["tried"] = ", ".join(name for name in run.migrations if name not in run.applied)
    for name, text in (rows | {"cause": cause, "CI": run.ci or ""}).items():
        if text:
            yield from hanging(label(f"  {name}".ljust(11)), text, width, lines=False)


def _transcript(kept: "Transcript", width: Width) -> Iterator[Text]:
    yield from _lines(kept.lines, width)
    yield from layout.findings(kept.findings, width)
    if kept.lines:
        yield Text()
    if it := kept.error:
        error = DeploykitError(it.cause, state=it.state, fix=it.fix, output=it.output)
        yield from layout.failure(error, ExitCode(it.exit_code).headline, width)
    elif kept.outcome:
        yield from layout.summary(kept.outcome, sum(it.seconds for it in kept.lines), width)
    elif not kept.lines:
        yield Text("Its output is not kept: it is too old, or an earlier version ran it.")


def _lines(lines: Sequence["Line"], width: Width) -> Iterator[Text]:
    for line, then in zip_longest(lines, lines[1:]):
        if line.kind == "step":
            step = StepEnded(line.name, line.text, line.seconds, line.ok)
            yield from layout.step_ended(step, width)
        elif line.kind == "output":
            yield Text(f"     {layout.output(Output(line.name, line.text))}".rstrip())
        elif line.kind == "note":
            yield from layout.notice(line.text, width)
        elif not (then and then.kind == "step"):
            yield Text(f"...  {inert(line.name)}")

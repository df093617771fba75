"""Events, findings and errors as lines of text. All text from elsewhere passes through `inert`."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from shlex import quote

from rich.text import Text

from deploykit.cli.ending import Ending
from deploykit.doctor.findings import Diagnosis
from deploykit.errors import DeploykitError
from deploykit.events import Outcome, Output, Progress, StepEnded
from deploykit.findings import Comparison, FailedJobs, Finding, Report, Severity
from deploykit.rollout.watching.wording import describe as describe_watched
from deploykit.spelling import count, workers_in_sight

Width = int | None  # None: do not wrap

COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
CI_COMMAND = re.compile(r"##(?=(vso)?\[)")  # a CI runner obeys these anywhere in a line
SEVERITY_STYLES = {
    Severity.BREAKS: "bold red",
    Severity.CHANGES: "bold red",
    Severity.UNKNOWN: "bold magenta",
    Severity.WARNING: "bold yellow",
}
KINDS = {  # of finding, as the last line counts them
    "blocking": ("blocking finding", ""),
    "allowed": ("finding", " allowed"),
    "parked": ("finding", " parked"),
    "possible": ("change", " that would harm a job queued from now on"),
    "warning": ("warning", ""),
}
STEP_NAME_WIDTH = 10
INDENT = " " * 9


def inert(text: str) -> str:
    """Spells out whatever a terminal or a CI runner would obey instead of showing."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return CI_COMMAND.sub(r"#\\x23", text)


def printed(line: str) -> str:
    """A command's line as its last redraw left it, without colours."""
    return inert(COLOUR_CODE.sub("", line).rstrip().rpartition("\r")[2].expandtabs())


def verbatim(text: str, margin: str = "") -> Iterator[Text]:
    for line in text.rstrip().split("\n"):
        yield Text.assemble((margin, "dim"), printed(line))


def hanging(
    head: Text, body: str, width: Width, *, style: str = "", lines: bool = True
) -> Iterator[Text]:
    """`body` wrapped beside `head`. A word is never broken, so neither is a class name or path."""
    indent = Text(" " * head.cell_len)
    for paragraph in body.split("\n") if lines else [body]:
        text = inert(paragraph)
        if width:
            room = max(width - head.cell_len, 20)
            pieces = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
        else:
            pieces = [text]
        for piece in pieces or [""]:
            # At the start of a line, even an indented one, :: is a command to GitHub Actions.
            line = Text.assemble(head, (re.sub(r"^(\s*):(?=:)", r"\1\\x3a", piece), style))
            line.rstrip()
            yield line
            head = indent


def label(word: str, style: str = "dim") -> Text:
    return Text.assemble((word.ljust(len(INDENT) - 1), style), " ")


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.2f}s" if seconds < 0.995 else f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s"


def step_head(mark: Text, name: str, seconds: float) -> Text:
    name = inert(name).ljust(STEP_NAME_WIDTH)
    return Text.assemble(mark, " ", (name, "bold"), (f" {duration(seconds):>6}  ", "dim"))


def step_ended(step: StepEnded, width: Width) -> Iterator[Text]:
    mark = Text.assemble(("ok  ", "green") if step.ok else ("FAIL", "bold red"))
    return hanging(step_head(mark, step.name, step.seconds), step.detail, width, lines=False)


def progress(event: Progress) -> str:
    if event.done is None:
        return inert(event.text)
    total = "" if event.total is None else f"/{event.total:,}"
    return f"{inert(event.text)} ({event.done:,}{total})"


def output(event: Output) -> str:
    return f"{inert(event.host)} | {printed(event.line)}"


def notice(text: str, width: Width) -> Iterator[Text]:
    return hanging(Text.assemble(("note", "yellow"), " "), text, width)


def closing(ending: Ending, width: Width) -> Iterator[Text]:
    report = ending.report or Report()
    if ending.report:
        yield from findings(report.findings, width)
        if report.failed:
            yield from failed_jobs(report.failed, width)
    if ending.report or isinstance(ending.outcome, Outcome):
        yield Text()
    yield from last_word(ending, width)


def last_word(ending: Ending, width: Width) -> Iterable[Text]:
    if ending.error:
        return failure(ending.error, ending.exit_code.headline, width)
    if isinstance(ending.outcome, Outcome):
        return summary(ending.outcome, ending.seconds, width)
    if ending.manner.view:
        return ending.manner.view(ending.outcome or ending.report, width)
    return verdict(ending.report or Report(), width)


def gravest_first(found: Iterable[Finding]) -> list[Finding]:
    order = list(Severity)
    return sorted(found, key=lambda it: (not it.blocks(), order.index(it.severity)))


def findings(found: Iterable[Finding], width: Width) -> Iterator[Text]:
    for each in gravest_first(found):
        yield Text()
        yield from finding(each, width)


def severity(found: Finding) -> str:
    return "fault" if isinstance(found, Diagnosis) and found.blocks() else found.severity.value


def subject(found: Finding) -> str:
    if isinstance(found, Diagnosis):
        return found.rule + (f" on {', '.join(found.hosts)}" if found.hosts else "")
    text = found.class_name or found.rule
    if found.property:
        text += f", property {found.property}"
    return text + " (allowed)" * found.allowed + " (parked)" * found.parked


def finding(found: Finding, width: Width) -> Iterator[Text]:
    head = label(severity(found), SEVERITY_STYLES[found.severity])
    yield from hanging(head, subject(found), width, style="bold", lines=False)
    yield from finding_rows(found, width)


def finding_rows(found: Finding, width: Width) -> Iterator[Text]:
    jobs = count(found.count, "job") if found.count else "no job waiting"
    if found.queues:
        jobs = jobs if found.count else "not read"
        jobs += f" on {', '.join(found.queues)}"
    if isinstance(found, Diagnosis) or (found.possible and not found.queues):
        jobs = ""  # its problem says so, if it is about jobs
    place = found.file and found.file + (f":{found.line}" if found.line else "")
    rows = (("jobs", jobs), ("at", place), ("problem", found.problem), ("fix", found.fix))
    for name, text in rows:
        if text:
            steps = name == "fix" and isinstance(found, Diagnosis)  # a command has its own line
            yield from hanging(label(f"  {name}".ljust(10)), text, width, lines=steps)


def failed_jobs(failed: FailedJobs, width: Width) -> Iterator[Text]:
    yield Text()
    text = f"{failed.retryable:,} of {failed.jobs:,} could be retried on the candidate."
    yield from hanging(Text.assemble(("Failed jobs:", "bold"), " "), text, width)
    yield from findings(failed.findings, width)


def verdict(report: Report, width: Width) -> Iterator[Text]:
    """Says what was checked. "Safe" is kept for a report with nothing that would harm a job."""
    gaps = report.not_checked if isinstance(report, Comparison) else ()
    for gap in gaps:
        yield from hanging(Text.assemble(("not checked", "bold magenta"), " "), gap, width)
        yield Text()
    kinds = Counter(map(_kind, report.findings))
    parts = [_checked(report)]
    parts += [count(kinds[it], noun) + rest for it, (noun, rest) in KINDS.items() if kinds[it]]
    if report.blocked:
        head = ("Blocked:", "bold red")
    elif gaps or kinds.keys() - {"warning"}:
        head = ("Not blocked:", "bold yellow")
    else:
        head = ("Safe:", "bold green")
    yield from hanging(Text.assemble(head, " "), ", ".join(parts) + ".", width)
    if report.blocked and isinstance(report, Comparison):
        yield from hanging(label("  fix"), _ways_past(report), width)


def _kind(found: Finding) -> str:
    if found.blocks():
        return "blocking"
    if found.allowed or found.parked:
        return "allowed" if found.allowed else "parked"
    return "possible" if found.possible else "warning"


def _checked(report: Report) -> str:
    if isinstance(report, Comparison):
        return f"compared {count(report.classes, 'kind')} of job that {report.since} can queue"
    return f"{count(report.jobs, 'waiting job')} read"


def _ways_past(report: Comparison) -> str:
    names = dict.fromkeys(it.class_name or it.rule for it in report.findings if it.blocks())
    flags = " ".join(f"--allow {quote(name)}" for name in names)
    return f"Apply each finding's fix. If no such job will be waiting at the deploy, add:\n{flags}"


def failure(error: DeploykitError, headline: str, width: Width) -> Iterator[Text]:
    yield from hanging(Text.assemble((f"{headline}:", "bold red"), " "), error.cause, width)
    if error.output.strip():
        yield from verbatim(error.output, "  | ")
    yield from hanging(label("  state"), error.state, width)
    yield from hanging(label("  fix"), error.fix, width)


def release_name(name: str | None, commit: str | None = None) -> str:
    if not commit:
        return f"release {name}" if name else "no release"
    return f"release {name} ({commit[:10]})" if name else f"commit {commit[:10]}"


def summary(outcome: Outcome, seconds: float, width: Width) -> Iterator[Text]:
    release = release_name(outcome.release, outcome.commit)
    if outcome.dry_run:
        text = f"nothing live was changed. The target is {release}."
        yield from hanging(Text.assemble(("Dry run:", "bold green"), " "), text, width)
        if outcome.plan:
            yield Text(f"A real {outcome.action} would go on to:")
        for number, line in enumerate(outcome.plan, 1):
            yield from hanging(Text(f"{number:>3}. "), line, width)
        return

    done = {"deploy": "Deployed", "rollback": "Rolled back to", "recover": "Recovered on"}
    done |= {"restart": "Restarted on"}
    head = Text.assemble((done.get(outcome.action, "Done:"), "bold green"), " ")
    held = "were not held" if outcome.held is None else f"were held for {duration(outcome.held)}"
    yield from hanging(head, f"{release} in {duration(seconds)}.", width)
    names = [inert(host.host) for host in outcome.hosts]
    for name, host in zip(names, outcome.hosts, strict=True):
        text = f"{workers_in_sight(host.workers)} on {release_name(host.release)}"
        yield from hanging(Text(f"  {name.ljust(max(map(len, names)))}  "), text, width)
    for where in outcome.unseen:
        yield from hanging(
            Text("  not verified  ", "yellow"), f"workers out of sight: {where}", width
        )
    if outcome.watched:
        yield from hanging(Text("  jobs  "), inert(describe_watched(outcome.watched)), width)
    yield Text(f"The queues {held}.")

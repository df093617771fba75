"""What follows the doctor's findings: what it could not check, and its verdict."""

from collections.abc import Iterator

from rich.text import Text

from deploykit.cli.layout import Width, hanging, label
from deploykit.doctor.findings import Checkup, NotChecked
from deploykit.spelling import count

_NAMED_AT_MOST = 5


def checkup(result: Checkup, width: Width) -> Iterator[Text]:
    for skipped in result.not_checked:
        yield from _not_checked(skipped, width)
        yield Text()
    yield from _verdict(result, width)


def _not_checked(skipped: NotChecked, width: Width) -> Iterator[Text]:
    rules = skipped.rules
    title = ", ".join(rules) if len(rules) <= _NAMED_AT_MOST else count(len(rules), "check")
    head = Text.assemble(("not checked", "bold magenta"), " ")
    yield from hanging(head, title, width, style="bold", lines=False)
    yield from hanging(label("  why".ljust(10)), skipped.reason, width, lines=False)


def _verdict(result: Checkup, width: Width) -> Iterator[Text]:
    faults = sum(found.blocks() for found in result.findings)
    parts = [count(faults, "fault") if faults else "no fault"]
    if warnings := len(result.findings) - faults:
        parts.append(count(warnings, "warning"))
    parts.append(f"{count(len(result.passed), 'check')} passed")
    if skipped := {rule for it in result.not_checked for rule in it.rules}:
        parts.append(f"{len(skipped)} not checked in full")
    head = ("Unhealthy:", "bold red") if faults else ("Healthy:", "bold green")
    return hanging(Text.assemble(head, " "), ", ".join(parts) + ".", width)

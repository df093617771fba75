"""What `fix` found, for people."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli.layout import Width, hanging, label, printed
from deploykit.spelling import count

if TYPE_CHECKING:
    from deploykit.workflows.fixing.fix import Fix

_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}


def change(found: "Fix", width: Width) -> Iterator[Text]:
    for sentence in found.repairs:
        yield from hanging(label("repair", "bold green"), sentence, width, lines=False)
    yield Text()
    for line in found.diff.removesuffix("\n").split("\n"):
        style = next((it for start, it in _STYLES.items() if line.startswith(start)), "")
        yield Text(printed(line), style)
    yield Text()


def fixed(found: "Fix", width: Width) -> Iterator[Text]:
    if found.files and not found.seen:
        yield from change(found, width)
    jobs, files = count(found.repaired, "blocked job"), count(len(found.files), "file")
    jobs = jobs if found.repaired else "the jobs that could be queued"
    if found.written:
        text = f"{files}. The audit now passes {jobs}. Commit the change, then deploy."
        yield from _sentence("Written:", "bold green", text, width)
    elif found.files:
        text = f"With this change the audit passes {jobs}. To write it, add --write."
        yield from _sentence("Not written:", "bold yellow", text, width)
    elif not found.still_blocked:
        yield from _sentence("No repair:", "bold green", "No waiting job needs a change.", width)
    if found.still_blocked:
        text = f"No repair for {count(found.still_blocked, 'finding')}. See above for ways forward."
        yield from _sentence("Blocked:", "bold red", text, width)


def _sentence(head: str, style: str, text: str, width: Width) -> Iterator[Text]:
    return hanging(Text.assemble((head, style), " "), text, width)

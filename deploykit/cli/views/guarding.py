"""How `guard` ended."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli.layout import Width, duration, hanging, release_name
from deploykit.events import Outcome
from deploykit.spelling import count

if TYPE_CHECKING:
    from deploykit.workflows.guard_lease import Held


def guarded(result: "Outcome | Held", width: Width) -> Iterator[Text]:
    if isinstance(result, Outcome):
        seen = (
            f"{it.host}: {count(it.workers, 'worker')} on {release_name(it.release)}"
            for it in result.hosts
        )
        head, lines = "Guarded:", [f"the queues were held for {duration(result.held or 0)}.", *seen]
    else:
        name = f" --name {shlex.quote(result.name)}" if result.name else ""
        lapse = f"or until the hold lapses in {duration(result.lapses_in)}"
        head, lines = "Held:", [f"no job runs until `deploykit guard --end{name}`, {lapse}."]
    yield from hanging(Text.assemble((head, "bold green"), " "), "\n".join(lines), width)

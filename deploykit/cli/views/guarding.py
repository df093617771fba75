"""What `guard --begin` leaves behind."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli.layout import Width, duration, hanging

if TYPE_CHECKING:
    from deploykit.workflows.guarding.begin_end import Held


def held(result: "Held", width: Width) -> Iterator[Text]:
    name = f" --name {shlex.quote(result.name)}" if result.name else ""
    text = f"no job runs until `deploykit guard --end{name}`, or for {duration(result.lapses_in)}."
    yield from hanging(Text.assemble(("Held:", "bold green"), " "), text, width)

"""Repairing what blocks a deploy."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from deploykit.cli.command import Flag, command
from deploykit.cli.flags import ALLOW, PLAYBOOK
from deploykit.cli.questions import asker
from deploykit.cli.screen import Screen
from deploykit.cli.views import fixing as views
from deploykit.errors import UsageError
from deploykit.events import Emit
from deploykit.loader import load_playbook

if TYPE_CHECKING:
    from deploykit.workflows.fixing.fix import Fix

__all__ = ["fix"]

_NAME = r"[^\W\d]\w*"
_CLASS = rf"\\?{_NAME}(?:\\{_NAME})*"
_MEMBER = rf"(?:\${_NAME}|{_NAME}(?:\(\))?)"


@command(
    PLAYBOOK,
    Flag("live", "DIR", "A checkout here, whose queues are read instead of the hosts'."),
    Flag("candidate", "DIR", "The checkout to change. Default: the working directory."),
    Flag("rename", "OLD=NEW", "A new name, where fix cannot tell it. Repeatable.", repeats=True),
    Flag("use-renames", None, "Prefer [renames] lines in the playbook to shims in the code."),
    Flag("possible", None, "Also repair jobs that could be queued, though none waits now."),
    Flag("write", None, "Write the change. Without it, fix asks, or only shows it."),
    ALLOW,
    switches=False,
    view=views.fixed,
)
def fix(
    emit: Emit,
    playbook: str | None,
    live: str | None,
    candidate: str | None,
    rename: list[str],
    use_renames: bool,
    possible: bool,
    write: bool,
    allow: list[str],
) -> Struct:
    r"""Change the checkout so that the waiting jobs will run on it.

    Example:
      deploykit fix --playbook production
      deploykit fix --live ../shop-main --candidate . --write
      deploykit fix --rename 'App\Jobs\SendBill=App\Jobs\SendInvoice'
    """
    given = dict(map(_read_rename, rename))
    loaded = load_playbook(playbook) if playbook or use_renames or live is None else None
    from deploykit.workflows.fixing.fix import fix

    ask = asker()
    return fix(
        Path(candidate or "."),
        live=Path(live) if live else None,
        playbook=loaded,
        given=given,
        prefer_renames=use_renames,
        possible=possible,
        allow=allow,
        write=write,
        agree=partial(_agrees, ask) if ask and sys.stdout.isatty() else None,
        emit=emit,
    )


def _read_rename(text: str) -> tuple[str, str]:
    found = re.fullmatch(rf"({_CLASS})\s*=\s*({_CLASS})", text.strip())
    found = found or re.fullmatch(rf"({_CLASS}::{_MEMBER})\s*=\s*({_MEMBER})", text.strip())
    if found is None:
        raise UsageError(
            f"--rename takes an old name and a new one, and `{text}` is not that.",
            fix=r"In single quotes, write 'App\Jobs\A=App\Jobs\B', 'App\Jobs\A::$old=$new', "
            r"'App\Jobs\A::old()=new()' or 'App\Status::Old=New'.",
        )
    return found[1].lstrip("\\"), found[2].lstrip("\\")


def _agrees(ask: Callable[[str, str], str], found: "Fix") -> bool:
    screen = Screen(sys.stderr)
    screen.show(views.change(found, screen.width))
    return ask("Write this change? (y/n)", "n").lower() in ("y", "yes")

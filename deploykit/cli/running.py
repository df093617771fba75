"""Runs one workflow from start to exit code: signals, progress, and the last word."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from deploykit.cli import layout
from deploykit.cli.ending import Ending, Result, View, explain
from deploykit.cli.progress import Display
from deploykit.cli.screen import Screen
from deploykit.cli.signals import Interruptions
from deploykit.cli.streams import Stream
from deploykit.errors import DeploykitError, Interrupted
from deploykit.events import Emit
from deploykit.findings import Report


def run(
    work: Callable[[Emit], Result], *, as_json: bool, switches: bool, view: View | None
) -> None:
    """Returns if all went well, so that a project's own task can go on. Otherwise exits."""
    started = time.monotonic()
    result: Result | None = None
    escaped: BaseException | None = None
    with Interruptions() as interruptions:
        with Display(Screen(sys.stderr)) as display:
            try:
                try:
                    interruptions.armed = True
                    result = work(display.emit)
                finally:
                    interruptions.armed = False
            except (Exception, Interrupted) as error:
                escaped = None if result else error
        ending = Ending(
            seconds=time.monotonic() - started,
            report=result if isinstance(result, Report) else display.report,
            outcome=None if isinstance(result, Report) else result,
            view=view,
            error=explain(escaped, switches=switches) if escaped else None,
        )
        if escaped and os.environ.get("DEPLOYKIT_DEBUG"):
            Screen(sys.stderr).show(layout.verbatim("".join(traceback.format_exception(escaped))))
        announce(ending, as_json=as_json)
    cut_short = escaped is not None and not isinstance(escaped, DeploykitError)
    if cut_short and any(not thread.daemon for thread in other_threads()):
        # Python would wait for them, and they could keep the hosts waiting for us.
        os._exit(ending.exit_code)
    if ending.exit_code:
        sys.exit(int(ending.exit_code))


def fail(error: DeploykitError, *, as_json: bool) -> NoReturn:
    ending = Ending(error=error)
    announce(ending, as_json=as_json)
    sys.exit(int(ending.exit_code))


def announce(ending: Ending, *, as_json: bool) -> None:
    if as_json:
        Stream(sys.stdout).write(json.dumps(ending.document()) + "\n")
    screen = Screen(sys.stderr if as_json or ending.error else sys.stdout)
    screen.show(layout.closing(ending, screen.width))


def other_threads() -> set[threading.Thread]:
    return set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}

"""Runs one workflow from start to exit code: signals, progress, and the last word."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator
from typing import NoReturn

from deploykit.cli import layout
from deploykit.cli.ci import Reports
from deploykit.cli.ending import Ending, Manner, Result, explain
from deploykit.cli.progress import Display
from deploykit.cli.screen import Screen
from deploykit.cli.signals import Interruptions
from deploykit.cli.watching import follow
from deploykit.errors import DeploykitError, Interrupted
from deploykit.events import Emit
from deploykit.findings import Report
from deploykit.masking import Mask
from deploykit.ssh import secrets

Results = Result | Generator[Result, None, None]  # the latter for as long as someone watches


def run(
    work: Callable[[Emit], Results], manner: Manner, *, as_json: bool, reports: Reports | None
) -> None:
    """Returns if all went well, so that a project's own task can go on. Otherwise exits."""
    started = time.monotonic()
    secrets.take_from_environment()
    result: Result | None = None
    escaped: BaseException | None = None
    with Interruptions() as interruptions:
        with Display(Screen(sys.stderr)) as display:
            try:
                try:
                    interruptions.armed = True
                    given = work(display.emit)
                    if isinstance(given, Generator):
                        follow(given, manner, as_json=as_json)
                        return
                    result = given
                finally:
                    interruptions.armed = False
            except (Exception, Interrupted) as error:
                escaped = None if result else Mask().error(error)  # a URL may hold a token
        ending = Ending(
            seconds=time.monotonic() - started,
            report=result if isinstance(result, Report) else display.report,
            outcome=None if isinstance(result, Report) else result,
            manner=manner,
            error=explain(escaped, switches=manner.switches) if escaped else None,
        )
        if escaped and os.environ.get("DEPLOYKIT_DEBUG"):
            Screen(sys.stderr).show(layout.verbatim("".join(traceback.format_exception(escaped))))
        exit_code = announce(ending, as_json=as_json, reports=reports)
    cut_short = escaped is not None and not isinstance(escaped, DeploykitError)
    if cut_short and any(not thread.daemon for thread in other_threads()):
        # Python would wait for them, and they could keep the hosts waiting for us.
        os._exit(exit_code)
    if exit_code:
        sys.exit(exit_code)


def fail(error: DeploykitError, *, as_json: bool, reports: Reports | None = None) -> NoReturn:
    sys.exit(announce(Ending(error=Mask().error(error)), as_json=as_json, reports=reports))


def announce(ending: Ending, *, as_json: bool, reports: Reports | None) -> int:
    """Gives the exit code. That of a failure says more than the loss of its output does."""
    output, errors = Screen(sys.stdout), Screen(sys.stderr)
    if as_json:
        output.stream.write(json.dumps(ending.document()) + "\n")
    screen = errors if as_json or ending.error else output
    screen.show(layout.closing(ending, screen.width))
    if reports:
        reports.publish(ending)
    try:
        output.stream.require_written()
    except DeploykitError as error:
        lost = Ending(error=error)
        if screen is output:
            errors.show(layout.closing(ending, errors.width))
        errors.show(layout.last_word(lost, errors.width))
        return int(ending.exit_code or lost.exit_code)
    return ending.status


def other_threads() -> set[threading.Thread]:
    return set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}

"""How a command ended: its exit code and its JSON document."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins
from rich.text import Text

from deploykit import errors
from deploykit.errors import DeploykitError, ExitCode
from deploykit.events import Outcome
from deploykit.findings import Report
from deploykit.memory import is_shortage, out_of_memory

Result = Struct
# Words a result for people, at a width (None: do not wrap).
View = Callable[[Any, int | None], Iterable[Text]]

SCHEMA = 1
LEFT_ALONE = (
    "If the queues were held, the hosts finish or undo the switch on their own, "
    "and release the queues and the lock, by default within 30 s."
)
ONLY_READ = "Nothing that is live was changed."


@dataclass(frozen=True)
class Manner:
    """How one command's endings differ from another's."""

    switches: bool = True  # whether it can change what is live
    view: View | None = None  # of its result; by default that of a deploy or an audit
    blocked: ExitCode = ExitCode.BLOCKED  # when its result says that it is `blocked`
    only_reads: bool = False  # so that it may ignore Invoke's --dry
    takes_command: bool = False  # its body gets the words after `--` as `command`, and `as_json`
    stray: str | None = None  # the fix for a word out of place, which is then not repeated
    scrolls: bool = False  # each of its results adds to the last, and does not replace it


@dataclass(frozen=True)
class Ending:
    seconds: float = 0
    report: Report | None = None  # of the last audit that finished
    outcome: Result | None = None
    error: DeploykitError | None = None
    manner: Manner = Manner()

    @property
    def exit_code(self) -> ExitCode:
        if self.error is not None:
            return self.error.exit_code
        if getattr(self.outcome or self.report, "blocked", False):
            return self.manner.blocked
        return ExitCode.DONE

    @property
    def status(self) -> int:
        """Of this process. `run` passes on that of its command."""
        return int(self.exit_code) or int(getattr(self.outcome, "exit_status", 0))

    @property
    def verdict(self) -> str | None:
        if isinstance(self.error, errors.Blocked):
            return "blocked"
        if self.report is None:
            return None
        return "blocked" if self.report.blocked else "safe"

    def document(self) -> dict[str, object]:
        error = self.error and {
            part: getattr(self.error, part) for part in ("cause", "state", "fix", "output")
        }
        audit = {"verdict": self.verdict, **to_builtins(self.report or Report())}
        has_no_audit = not (self.report or isinstance(self.outcome, Outcome | None))
        return {
            "schema": SCHEMA,
            **({} if has_no_audit else audit),
            **(to_builtins(self.outcome) or {}),
            **({"error": error} if error else {}),
            "seconds": round(self.seconds, 3),
            "exit_code": self.status,
        }


def explain(error: BaseException, *, switches: bool) -> DeploykitError:
    """Words whatever escaped a workflow as a cause, a state and a fix."""
    if isinstance(error, DeploykitError):
        return error
    if isinstance(error, errors.Interrupted):
        cause = f"Interrupted by {error}."
        if not switches:
            return errors.Abandoned(cause, state=ONLY_READ, fix="Run the command again.")
        return errors.NeedsAPerson(
            cause,
            state=LEFT_ALONE,
            fix="Once `deploykit status` shows the lock as free, run `deploykit recover`.",
        )
    if is_shortage(error):
        short = out_of_memory()
        if not switches:
            return errors.Refused(short.cause, state=ONLY_READ, fix=short.fix)
        fix = f"{short.fix} Then run `deploykit recover` to check every host."
        return errors.NeedsAPerson(short.cause, state=LEFT_ALONE, fix=fix)
    # The exception's own text could quote a payload or a secret, so it is left to the traceback.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return DeploykitError(
        f"A bug in deploykit: {type(error).__name__} at {place}.",
        state=LEFT_ALONE if switches else ONLY_READ,
        fix=("Run `deploykit recover` to check every host. " if switches else "")
        + "Please report this; DEPLOYKIT_DEBUG=1 prints the traceback.",
    )

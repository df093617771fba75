"""What can go wrong, worded for the person who has to act on it."""

from enum import IntEnum

UNCHANGED = "Nothing was changed."


class ExitCode(IntEnum):
    DONE = 0
    USAGE_OR_BUG = 1
    REFUSED = 2
    BLOCKED = 3
    ABANDONED = 4
    LOCKED = 5
    NEEDS_A_PERSON = 6

    @property
    def headline(self) -> str:
        return "Error" if self is self.USAGE_OR_BUG else self.name.replace("_", " ").capitalize()


class DeploykitError(Exception):
    """A cause, the state left behind and the fix. The class picks the exit code."""

    exit_code = ExitCode.USAGE_OR_BUG

    def __init__(self, cause: str, *, fix: str, state: str = UNCHANGED, output: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.state = state
        self.fix = fix
        self.output = output  # the last lines of a failed command


class UsageError(DeploykitError):
    """The command line makes no sense."""


class Refused(DeploykitError):
    """Stopped before anything live was disturbed."""

    exit_code = ExitCode.REFUSED


class HostLost(Refused):
    """A host could not be reached, or stopped answering."""


class Blocked(DeploykitError):
    """The audit found waiting jobs that the candidate would harm."""

    exit_code = ExitCode.BLOCKED


class Abandoned(DeploykitError):
    """Given up: the old release is serving and the queues are as they were."""

    exit_code = ExitCode.ABANDONED


class Locked(DeploykitError):
    """Another deploy holds the lock."""

    exit_code = ExitCode.LOCKED


class NeedsAPerson(DeploykitError):
    """The fleet is in a state that deploykit could not put right."""

    exit_code = ExitCode.NEEDS_A_PERSON


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or SIGHUP, raised in the main thread. Its text is the signal's name."""

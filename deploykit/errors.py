"""What can go wrong, worded for the person who has to act on it."""

UNCHANGED = "Nothing was changed."


class DeploykitError(Exception):
    """A cause, the state left behind and the fix. The class picks the exit code."""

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


class HostLost(Refused):
    """A host could not be reached, or stopped answering."""


class Blocked(DeploykitError):
    """The audit found waiting jobs that the candidate would harm."""


class Abandoned(DeploykitError):
    """Given up: the old release is serving and the queues are as they were."""


class Locked(DeploykitError):
    """Another deploy holds the lock."""


class NeedsAPerson(DeploykitError):
    """The fleet is in a state that deploykit could not put right."""


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or SIGHUP, raised in the main thread. Its text is the signal's name."""

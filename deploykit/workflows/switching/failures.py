"""Giving a failure its exit code and its state, which depend on how far the deploy had come."""

from deploykit.errors import (
    Abandoned,
    DeploykitError,
    HostLost,
    Interrupted,
    NeedsAPerson,
    Refused,
)
from deploykit.workflows.hosts.fleet import Fleet
from deploykit.workflows.switching.rollout import Rollout
from deploykit.workflows.switching.window import Window, undecided


class RolledBack(DeploykitError):
    """Carries the account of a deploy and the rollback that followed, which is final as it is."""

    def __init__(self, error: DeploykitError) -> None:
        super().__init__(error.cause, fix=error.fix)
        self.error = error


def explain(
    cause: BaseException, fleet: Fleet, rollout: Rollout | None, *, dry_run: bool
) -> DeploykitError:
    error, window = as_error(cause), rollout.window if rollout else None
    if isinstance(error, RolledBack):
        return error.error
    if rollout and window and window.committed:
        return _after_commit(error, rollout, window)
    if window and not window.abandoned:
        return undecided(error.cause)

    disturbed = bool(window or (rollout and rollout.migrations.started))
    kind = type(error)
    if not dry_run and (kind is HostLost or (kind is Refused and disturbed)):
        kind = Abandoned
    live = " and ".join(sorted({host.survey.current or "" for host in fleet.hosts} - {""}))
    state = (
        f"Nothing was switched: release {live} is still live" if live else "Nothing was switched"
    )
    state += ", and the queues are as they were." if window else "; the queues were never paused."
    state += rollout.migrations.aftermath() if rollout else ""
    return kind(error.cause, fix=error.fix, state=state, output=error.output)


def as_error(cause: BaseException) -> DeploykitError:
    if isinstance(cause, DeploykitError):
        return cause
    if isinstance(cause, Interrupted):
        return Abandoned(f"Stopped by {cause}.", fix="Run it again when you are ready.")
    return Refused(f"A step failed on a host: {cause}", fix="Correct that, then try again.")


def _after_commit(error: DeploykitError, rollout: Rollout, window: Window) -> NeedsAPerson:
    new, fix = rollout.release.name, error.fix
    states = [
        f"{site.name} is out of reach and may still run old code"
        if site.host.agent.lost
        else f"{site.name} is on release {site.live if site in window.failures else new}"
        for site in rollout.sites
    ]
    if isinstance(error, HostLost):
        fix = "When it is back, run `deploykit recover`."
    elif isinstance(error, Abandoned):
        fix = "It was too late to stop. Run `deploykit recover` to see that the workers are back."
    state = f"{'; '.join(states)}. The queues are resumed."
    return NeedsAPerson(error.cause, fix=fix, state=state, output=error.output)

"""Giving a failure its exit code and its state, which depend on how far the deploy had come."""

from collections.abc import Sequence

from deploykit.errors import (
    Abandoned,
    DeploykitError,
    HostLost,
    Interrupted,
    NeedsAPerson,
    Refused,
)
from deploykit.fleet.holds import SafetyHold, describe_holds
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.memory import out_of_memory
from deploykit.rollout.rollout import Rollout
from deploykit.rollout.safety import RECOVER
from deploykit.rollout.window import Window

_AS_THEY_WERE = ", and the queues are as they were."
_WHEN_BACK = "When it is back, run `deploykit recover`."


class RolledBack(DeploykitError):
    """Carries the account of a deploy and the rollback that followed, which is final as it is."""

    def __init__(self, error: DeploykitError) -> None:
        super().__init__(error.cause, fix=error.fix)
        self.error = error


def explain(
    cause: BaseException,
    fleet: Fleet,
    rollout: Rollout | None,
    holds: Sequence[SafetyHold],
    *,
    dry_run: bool,
    recovering: bool = False,
) -> DeploykitError:
    """`holds` are those that the hosts had at the start."""
    error, window = as_error(cause), rollout.window if rollout else None
    if isinstance(error, RolledBack):
        return error.error
    if rollout and window and window.committed:
        return _after_commit(error, rollout, window)
    if rollout and is_undecided(rollout):
        return _undecided(error, rollout)

    disturbed = bool(window or (rollout and rollout.migrations.started))
    kind = type(error)
    if not dry_run and (kind is HostLost or (kind is Refused and disturbed)):
        kind = Abandoned
    live = " and ".join(sorted({host.survey.current or "" for host in fleet.hosts} - {""}))
    state = (
        f"Nothing was switched: release {live} is still live" if live else "Nothing was switched"
    )
    holds, lost = (window.holds_left, window.may_be_held) if window else (holds, [])
    if holds or lost:
        state += ". " + " ".join(filter(None, [describe_holds(holds), *map(_may_be_held, lost)]))
        kind = NeedsAPerson if kind is Abandoned or window else kind
    else:
        state += _AS_THEY_WERE if window else "; the queues were never paused."
    state += rollout.migrations.aftermath() if rollout else ""
    own = [hold for hold in holds if rollout and hold.id == rollout.actor.id]
    causes = [error.cause, *(hold.cause for hold in own)]
    undo = rollout.migrations.how_to_undo() if rollout and not own else ""
    ways_out = [hold.fix for hold in holds if not (recovering and hold.fix == RECOVER)]
    fixes = [error.fix, undo, *ways_out, *[_WHEN_BACK] * bool(lost)]
    if window and (loss := window.drainer.unseen.loss):
        kind, causes, fixes = NeedsAPerson, [*causes, loss.cause], [*fixes, loss.fix]
        state = state.replace(_AS_THEY_WERE, ".")
    return kind(_each_once(causes), fix=_each_once(fixes), state=state, output=error.output)


def is_undecided(rollout: Rollout) -> bool:
    """Whether we are leaving while the hosts have yet to settle how the run ends."""
    window = rollout.window
    return rollout.migrations.running or bool(window and window.state in ("held", "undecided"))


def _undecided(error: DeploykitError, rollout: Rollout) -> NeedsAPerson:
    migrations = rollout.migrations
    if migrations.started and not migrations.in_window and not rollout.window:
        state = "Nothing was switched. The migrations go on, and the old release stays."
    elif migrations.started:
        state = (
            "The hosts finish alone. If the migrations succeed, every host switches. If not, the "
            "old release stays, under a safety hold unless they only added things."
        )
    else:
        state = (
            "Whether the deploy was committed could not be read from here. Each host holds its "
            "workers until it can read the verdict, and then follows it."
        )
    fix = "When the store and the hosts answer, and the lock is free, run `deploykit recover`."
    return NeedsAPerson(error.cause, state=state, fix=fix)


def as_error(cause: BaseException) -> DeploykitError:
    if isinstance(cause, DeploykitError):
        return cause
    if isinstance(cause, MemoryError):
        return out_of_memory()
    if isinstance(cause, Interrupted):
        return Abandoned(f"Stopped by {cause}.", fix="Run it again when you are ready.")
    return Refused(f"A step failed on a host: {cause}", fix="Correct that, then try again.")


def _after_commit(error: DeploykitError, rollout: Rollout, window: Window) -> NeedsAPerson:
    new, holds = rollout.release.name, window.holds_left
    states = [
        f"{site.name} is out of reach and may still run old code"
        if site.host.agent.lost
        else f"{site.name} is on release {site.live if site in window.unswitched else new}"
        for site in rollout.sites
    ]
    queues = describe_holds(holds) or "The queues are resumed."
    lost = [site.host.agent.lost for site in rollout.sites if site.host.agent.lost]
    errors = [*window.failures, error, *lost]
    for it in errors:
        if isinstance(it, HostLost):
            it.fix = _WHEN_BACK
        elif isinstance(it, Abandoned) and it not in window.failures:
            it.fix = "It was too late to stop. Run `deploykit recover` to see the workers back."
    fixes = [*(it.fix for it in errors), *(it.fix for it in holds if it.fix != RECOVER)]
    return NeedsAPerson(
        _each_once([it.cause for it in errors]),
        state=f"{'; '.join(states)}. {queues}",
        fix=_each_once(fixes),
        output=_each_once([it.output for it in errors]),
    )


def _may_be_held(site: Site) -> str:
    return f"{site.name} is out of reach, and may keep its workers under a safety hold."


def _each_once(texts: Sequence[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))

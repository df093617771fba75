"""How a host that is left alone ends a run: as we would have, but without a rollback."""

from copy import copy

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.errors import Abandoned, DeploykitError, NeedsAPerson
from deploykit.fleet.holds import read_holds
from deploykit.fleet.hosts import Host
from deploykit.fleet.notifying import Notifier
from deploykit.fleet.records import Actor, note
from deploykit.rollout.health import health_steps
from deploykit.rollout.hooks import HookRunner

_LOST = "The deploying machine was lost"
_LOOK = "Run `deploykit status`, and then `deploykit recover`."
_GIVEN_UP = Abandoned(
    f"{_LOST}, and nothing was switched.", state="The old release is live.", fix="Run it again."
)
_HELD = NeedsAPerson(
    f"{_LOST}, and nothing was switched.",
    state="The old release is live, and a safety hold keeps its workers from their jobs.",
    fix=_LOOK,
)
_UNWELL = NeedsAPerson(
    f"{_LOST}, and then the switch, the health check or the first jobs failed.",
    state="Nothing was rolled back.",
    fix="Run `deploykit status`. To go back, run `deploykit rollback --now`.",
)
_TAKING_BACK = NeedsAPerson(
    f"{_LOST} while it rolled back a release that did not work.",
    state="The rollback may not have been finished.",
    fix=_LOOK,
)


def conclude_alone(hooks: HookRunner, host: Host, switched: Step | None) -> Step:
    """Records the result and tells of it. With no `switched`, the old release has stayed."""
    fleet, no_hold = hooks.fleet, steps.expect(read_holds(host.paths), like=r"\[\]")

    def ending(error: DeploykitError | None) -> Step:
        result, told = "failure" if error else "success", copy(hooks)
        told.error = error
        run = steps.within(fleet.playbook.queue.lease / 2, *told.steps_for(host, f"on_{result}"))
        noted = note(host.paths, hooks.actor, result=result)
        return steps.attempt(noted, *_notify(hooks, host, error), run)

    if hooks.after_failure:
        end = ending(_TAKING_BACK)
    elif switched is None:
        end = steps.rescue(no_hold, ending(_GIVEN_UP), otherwise=[ending(_HELD)])
    else:
        well = [switched, no_hold, *health_steps(fleet, host)]
        end = steps.rescue(*well, ending(None), otherwise=[ending(_UNWELL)])
    return _once(hooks.actor, end)


def give_up_alone(hooks: HookRunner, host: Host) -> list[Step]:
    """Before any queue was held."""
    error = _TAKING_BACK if hooks.after_failure else _GIVEN_UP
    return [_once(hooks.actor, step) for step in _notify(hooks, host, error)]


def concluded(actor: Actor) -> Step:
    """Tells a host that we are here to do it."""
    return _once(actor, steps.attempt())


def _notify(hooks: HookRunner, host: Host, error: DeploykitError | None) -> list[Step]:
    """The first host speaks for all, except of a fault that may be another's own."""
    fleet = hooks.fleet
    if host is not fleet.hosts[0] and error is not _UNWELL:
        return []
    notifier = Notifier(fleet.playbook, hooks.actor, fleet.mask, hooks.release)
    return notifier.from_a_host(host.name, error)


def _once(actor: Actor, step: Step) -> Step:
    return steps.once(f"{actor.id} conclusion", step)

"""How a host that is left alone ends a run: as we would have, but without a rollback."""

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.fleet.holds import read_holds
from deploykit.fleet.records import Actor, note
from deploykit.fleet.site import Site
from deploykit.rollout.health import health_steps
from deploykit.rollout.hooks import HookRunner


def conclude_alone(hooks: HookRunner, site: Site, switched: Step | None) -> Step:
    """Records the result, and runs its hooks. With no `switched`, the old release has stayed."""
    host, actor, fleet = site.host, hooks.actor, hooks.fleet

    def ending(result: str) -> list[Step]:
        told = steps.within(fleet.playbook.queue.lease / 2, *hooks.steps_for(host, f"on_{result}"))
        return [note(host.paths, actor, result=result), told]

    if switched is None or hooks.after_failure:
        return _once(actor, steps.attempt(*ending("failure")))
    well = [
        switched,
        steps.expect(read_holds(host.paths), like=r"\[\]"),
        *health_steps(fleet, host),
    ]
    return _once(actor, steps.rescue(*well, *ending("success"), otherwise=ending("failure")))


def concluded(actor: Actor) -> Step:
    """Tells a host that we are here to do it."""
    return _once(actor, steps.attempt())


def _once(actor: Actor, step: Step) -> Step:
    return steps.once(f"{actor.id} conclusion", step)

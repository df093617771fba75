"""Pauses that people have set. A deploy keeps them, even when the cache is flushed or moves."""

from contextlib import suppress

from deploykit.agent import steps
from deploykit.agent.client import Agent
from deploykit.agent.steps import Step
from deploykit.errors import HostLost
from deploykit.probe.client import ProbeError
from deploykit.workflows.former_cache import Pauses
from deploykit.workflows.site import Site

_KEEPER = "keeper"
_ALL = "illuminate:queues:paused"
_ONE = "illuminate:queue:paused:"


class OperatorPauses:
    """Watches them from one host for as long as its agent lives."""

    def __init__(self, site: Site | None, token: str) -> None:
        self._watch: tuple[Agent, Step] | None = None
        if site is None or site.live is None or not site.works:
            return
        settings, agent = site.settings, site.host.agent
        agent.probe(_KEEPER, site.host.layout.release(site.live))
        site.saw(agent.send(site.look()).result()[0])
        queues = {f"{name}:{it.queue}" for name, it in settings.connections.items()} | {
            f"{worker.connection(settings)}:{queue}"
            for worker in site.workers
            for queue in worker.queues(settings)
        }
        check = steps.ask(_KEEPER, "keep_pauses", 60, token=token, queues=sorted(queues))
        interval = 0.02 if settings.cache.redis else 0.5
        agent.send(steps.attempt(check), steps.every(_KEEPER, interval, check)).result()
        self._watch = agent, check

    def last_look(self, agent: Agent) -> list[Step]:
        """For an agent that is about to end, since a hook may have flushed them just now."""
        return [self._watch[1]] if self._watch and self._watch[0] is agent else []

    def now(self) -> Pauses:
        """Puts back any that a flush has just removed."""
        if self._watch:
            agent, check = self._watch
            with suppress(ProbeError, HostLost):
                return dict(agent.send(check).result()[0])
        return {}


def describe(pauses: Pauses) -> str | None:
    if _ALL in pauses:
        return "All queues stay paused, as someone left them. `queue:resume --all` resumes them."
    names = ", ".join(sorted(key.removeprefix(_ONE) for key in pauses))
    return f"These queues stay paused, as someone left them: {names}." if names else None

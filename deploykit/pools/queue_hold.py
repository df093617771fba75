"""Holding some queues, while the workers go on with the others.

The gate does it in each worker that starts meanwhile. Laravel's pause, where there is one, also
reaches those that are running, and those that are out of sight.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from deploykit.agent import steps
from deploykit.agent.client import Reply
from deploykit.agent.plans import QUEUE_PAUSES, Plan
from deploykit.agent.steps import ask_store
from deploykit.app.questions import about_pauses
from deploykit.facts import Settings, untagged
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.site import Site

PAUSE_SECONDS = 3  # only we lift it, so it must soon lapse if we die

Queue = tuple[str, str]  # a connection, and the queue's name in its store


@dataclass
class QueueHold:
    facts: FleetFacts
    plans: Mapping[Site, Plan]
    _paused: list[Queue] = field(default_factory=list)

    def cover(self, queues: Collection[Queue]) -> list[Reply]:
        """From now on these are held, and no others. A host that fails at it stays as it was."""
        names, leader = {untagged(name) for _, name in queues}, self.facts.leader
        spelled = {site: self._spellings(site, names) for site in self.plans}
        if can_pause(self.facts):
            served = {
                (worker.connection(site.settings), name)
                for site in self.plans
                for worker in site.workers
                for name in worker.queues(site.settings)
                if name in spelled[site]
            }
            self._paused = sorted({*self._paused, *served, *queues})
        pause = ask_store(about_pauses.pause_queues(self._paused, self._token, PAUSE_SECONDS))
        renew = steps.every(QUEUE_PAUSES, PAUSE_SECONDS / 6, pause)
        return [
            site.host.agent.send(
                *([pause, *[renew] * (site is leader)] if self._paused else []),
                *plan.hold_only(spelled[site]),
                ordered=True,
            )
            for site, plan in self.plans.items()
        ]

    def lift_pauses(self) -> None:
        """The gate's part ends when it is closed for all queues, or opened."""
        if paused := self._paused:
            lift = ask_store(about_pauses.resume_queues(paused, self._token))
            self.facts.leader.host.agent.send(
                steps.attempt(steps.stop(QUEUE_PAUSES), lift), ordered=True
            )
            self._paused = []

    @property
    def _token(self) -> str:
        return self.plans[self.facts.leader].token

    def _spellings(self, site: Site, names: set[str]) -> list[str]:
        """Whatever a worker of either release may call them, on any connection."""
        found = set(names)
        for settings in (site.settings, self.facts.new_settings[site]):
            for it in settings.connections.values():
                found |= {source for source, target in it.forwards if untagged(target) in names}
        return sorted({*found, *(f"{{{name}}}" for name in found)})


def served_queues(facts: FleetFacts) -> set[Queue]:
    """By the workers in sight."""
    connections = [reader.names[0] for reader in facts.readers]
    return {
        (connection, untagged(queue))
        for site in facts.sites
        for connection in connections
        for queue in site.queues_served_in(connection)
    }


def can_hold_some(facts: FleetFacts) -> bool:
    """Not where the app chooses its jobs itself, nor where the backlog of a held queue would make
    a worker manager end the job of another."""
    settings = (*(site.settings for site in facts.sites), *facts.new_settings.values())
    balanced = any(pool.moves_workers() for site in facts.sites for pool in site.pools)
    return not (balanced or any(it.pops_itself for it in settings))


def can_pause(facts: FleetFacts) -> bool:
    return all(takes_pause(site.settings) for site in facts.sites)


def takes_pause(settings: Settings) -> bool:
    """Never in SQLite, which a migration locks whole."""
    table = settings.cache.table
    on_a_server = table and table.database not in ("memory", *settings.sqlite_files.values())
    return settings.takes_our_pause or bool(settings.pausable and on_a_server)

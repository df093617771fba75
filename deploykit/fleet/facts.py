"""What preflight has found out about a fleet, which the rest of a run goes by."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from deploykit.app.client import App, ProbeError
from deploykit.app.questions.about_pauses import Pauses
from deploykit.errors import Refused
from deploykit.facts import QueueConnection, Settings
from deploykit.fleet.service import Service, View
from deploykit.fleet.site import Site
from deploykit.queues.store import QueueReader
from deploykit.queues.stores import is_movable
from deploykit.workers import drift
from deploykit.workers.coverage import Queue


@dataclass
class FleetFacts:
    """A fleet on which the candidate boots. The first site leads."""

    sites: list[Site]
    candidate: App  # on the leader
    connections: list[str]  # the queue connections in use
    moves: list[drift.Move]  # ways in which the candidate looks for jobs elsewhere
    readers: list[QueueReader]
    new_settings: dict[Site, Settings]
    former_pauses: Pauses  # those that the workers obey under a prefix that the app has left
    arrivals: list[QueueReader] = field(default_factory=list)  # of where it looks instead
    service: Service = field(default_factory=Service)
    lost: dict[Queue, View] = field(default_factory=dict)  # the queues that lose their last worker

    @property
    def leader(self) -> Site:
        return self.sites[0]

    @property
    def in_use(self) -> list[QueueConnection]:
        known = self.leader.settings.connections
        return [known[name] for name in self.connections if name in known]

    @property
    def redis_connection(self) -> str | None:
        return next((connection.name for connection in self.in_use if connection.redis), None)

    @property
    def retry_after(self) -> float | None:
        """The shortest, among the queues that can be read."""
        waits = (it.retry_after or 0 for it in self.in_use if is_movable(it))
        return min(waits, default=None)

    def split_label(self, label: str) -> tuple[str, str]:
        """A queue's connection and name, either of which may have a colon."""
        names = [name for reader in (*self.readers, *self.arrivals) for name in reader.names]
        name = max((it for it in names if label.startswith(f"{it}:")), key=len)
        return name, label.removeprefix(f"{name}:")

    def close(self) -> None:
        for reader in (*self.readers, *self.arrivals):
            reader.close()


@contextmanager
def reaching(site: Site, what: str) -> Iterator[None]:
    try:
        yield
    except ProbeError as error:
        env_file = f"{site.host.paths.shared}/.env"
        raise Refused(
            f"The app on {site.name} cannot reach {what}: {error}",
            fix=f"Check that server, and its address and password in {env_file}.",
        ) from error

"""What deploykit needs to know of one kind of place where queues keep their jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from deploykit.app.client import App
from deploykit.app.question import Question
from deploykit.app.questions.about_queues import QueueCounts
from deploykit.app.sieve import Sieve
from deploykit.facts import Page, QueueConnection, Settings
from deploykit.transport import Transport


class QueueReader(Protocol):
    """Every queue of one store, read-only. Each call raises Refused if the store cannot be read."""

    names: list[str]  # of the connections that keep their jobs there

    def unread(self, sieve: Sieve | None = None) -> Iterator[Page]:
        """Every waiting job the first time; later, only those that have arrived since.

        With a sieve, it may only count the sound ones.
        """

    def count(self) -> int:
        """Pending, delayed and reserved jobs together."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Opening:
    """What readers are opened with."""

    settings: Settings
    in_use: Mapping[str, QueueConnection]
    transport: Transport  # to a host that reaches the stores
    app: App  # the release whose settings these are
    relay: App  # passes bytes to a server that the transport cannot reach

    @property
    def connections(self) -> list[QueueConnection]:
        """Those in use first."""
        return list({**self.in_use, **self.settings.connections}.values())


@dataclass(frozen=True)
class QueueStore:
    """The store of one queue connection. A kind of store overrides what it can do, and is listed
    in `stores.KINDS`. These defaults are for one that can do nothing."""

    connection: QueueConnection

    # Whether the app's PHP can also count its jobs, see reservations, and park and rewrite them.
    movable: ClassVar[bool] = False
    address_parts: ClassVar[str] = "address"  # what hosts that share it must agree on

    @staticmethod
    def keeps(connection: QueueConnection) -> bool:
        """Whether this is the connection's kind of store."""
        return True

    @classmethod
    def open(cls, connections: Sequence[QueueConnection], opening: Opening) -> list[QueueReader]:
        """A reader for each place that is in use, or is found holding jobs."""
        return []

    def reach(self) -> Question[None] | None:
        """Fails unless the store answers."""
        return None

    def reserved_on(self, queues: Sequence[str]) -> Question[Any] | None:
        """Its answer is empty only if no job of these queues is reserved."""
        return None

    def reserved_anywhere(self) -> Question[Any] | None:
        """The same, under whatever settings a worker was started with."""
        return None

    def find_queues(self) -> Question[list[QueueCounts]] | None:
        """Needed where a look at reservations has to name the queues."""
        return None

    def wake(self, queue: str, workers: int) -> Question[None] | None:
        """For workers that wait inside the store, and look at no signal meanwhile."""
        return None

    def stored_name(self, queue: str) -> str:
        """The same for all spellings of one queue."""
        return queue

"""What the audit and the drain need from a queue's store."""

from collections.abc import Iterator
from typing import Protocol

from deploykit.facts import Page


class QueueReader(Protocol):
    """Every queue of one store, read-only. Each call raises Refused if the store cannot be read."""

    def unread(self) -> Iterator[Page]:
        """Every waiting job the first time; later, only those that have arrived since."""

    def reserved(self) -> list[Page]:
        """The jobs that workers hold now."""

    def count(self) -> int:
        """Pending, delayed and reserved jobs together."""

    def close(self) -> None: ...

"""Questions for the watch over a release's first jobs. A queue is its connection and its name."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from deploykit.app.question import question


class PastFailure(NamedTuple):
    class_name: str
    cause: str  # the class of the exception that came first
    ago: int  # seconds


@question
def recent_failures(seconds: int, limit: int) -> list[PastFailure] | None:
    """None if the app keeps no failed job."""


@question
def retried_classes(queues: Sequence[tuple[str, str]], limit: int) -> dict[str, int]:
    """How many jobs of each were found waiting for another try."""


@question
def waiting_classes(queues: Sequence[tuple[str, str]], limit: int) -> list[str]:
    """Among the next `limit` jobs of each queue."""


@question
def park_classes(stamp: int, copying: Mapping[str, float]) -> bool:
    """The agent adds which. It parks for a moment, and says whether all is done."""

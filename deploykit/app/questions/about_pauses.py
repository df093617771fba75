"""Questions that set or read what workers obey: pauses and the restart signal."""

from collections.abc import Sequence

from deploykit.app.question import question

Pauses = dict[str, int | None]  # by cache key, the time at which each ends
PauseRow = tuple[str, str, int | None]  # a key, its value, and the seconds left


@question
def pause(token: str, seconds: float) -> None:
    """Pauses all queues, unless anyone has."""


@question
def renew_pause(token: str, seconds: float) -> None: ...


@question
def resume(token: str) -> None:
    """Lifts the pause only if it has that token."""


@question
def pause_queues(queues: Sequence[tuple[str, str]], token: str, seconds: float) -> None: ...


@question
def resume_queues(queues: Sequence[tuple[str, str]], token: str) -> None: ...


@question
def announce() -> None:
    """Fires the app's events for the pauses that were set or lifted."""


@question
def set_pause(key: str, queue: Sequence[str] | None, value: str, seconds: float | None) -> None:
    """A person's pause. `queue` is its connection and its name."""


@question
def lift_pause(key: str, queue: Sequence[str] | None, unless: str) -> None:
    """One whose value starts with `unless` stays."""


@question
def list_pauses(queues: Sequence[str]) -> list[PauseRow]: ...


@question
def keep_pauses(token: str, queues: Sequence[str]) -> Pauses:
    """Gives people's pauses, after putting back any that a flush has removed."""


@question
def add_pauses(token: str, pauses: Pauses | None = None) -> None: ...


@question
def pause_support() -> dict[str, bool]: ...


@question
def try_pause_poll(workers: Sequence[tuple[str, Sequence[str]]]) -> str | None:
    """Does what a worker does before each job. Gives the error, if any."""


@question
def restart() -> None:
    """Sends the restart signal."""


@question
def keep_restart() -> None:
    """Puts the last signal back, if a flush has removed it."""


@question
def interrupt_schedule() -> None: ...


@question
def use_former_cache(prefix: str, database: int, redis_prefix: str) -> Pauses:
    """Gives the pauses there. From now on the restart signal is written there too."""

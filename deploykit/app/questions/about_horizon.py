"""Questions about Horizon's records and commands."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from deploykit.app.question import question


class HorizonRecord(Struct, frozen=True):
    name: str
    pid: int
    paused: bool
    role: str  # the supervisor's name in the config; empty for a master
    plan: tuple[str, ...] = ()  # the roles that a master is to fill
    detached: tuple[int, ...] = ()  # the workers that a supervisor has let go of


@question
def horizon_balance_file() -> str | None:
    """The file of its Balance command, within the release. None if the app has no Horizon."""


@question
def horizon_lacks(marks: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of these classes and patterns, those that its code does not match."""


@question
def horizon_records() -> list[HorizonRecord]:
    """Of this host's master and supervisors."""


@question
def horizon_tell(inbox: str, command: str) -> None:
    """The agent asks this itself, of the processes that it finds."""


@question
def horizon_tell_supervisors(command: str, options: Mapping[str, object]) -> None: ...


@question
def horizon_unread() -> int:
    """How many commands its supervisors have yet to read."""

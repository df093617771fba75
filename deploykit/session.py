"""A person's own command on a machine: its three streams and its exit status, byte for byte."""

from typing import NamedTuple, Protocol


class Terminal(NamedTuple):
    kind: str  # as in TERM
    columns: int
    rows: int


class Session(Protocol):
    """Unlike a `Pipe` it keeps nothing, so a slow reader slows the command down."""

    def read(self) -> bytes:
        """Blocks for the next bytes of its output. Empty at the end."""

    def read_errors(self) -> bytes:
        """The same for standard error, which at a terminal is a part of the output."""

    def write(self, data: bytes) -> None:
        """Raises OSError once the command or the link is gone."""

    def end_input(self) -> None: ...

    def resize(self, terminal: Terminal) -> None: ...

    def status(self) -> int | None:
        """Waits for it. None if the command was lost from sight."""

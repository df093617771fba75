"""The commit record: the one record, in the queue's store, that says whether a switch happens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from deploykit.agent import steps
from deploykit.agent.steps import Step, ask_store
from deploykit.app.questions import about_queues

OPEN, UNKNOWN = "open", "missing"
MIGRATING, LAPSED = "migrating", "lapsed"  # the second once its host has stopped saying so
COMMIT, ABANDON, HOLD = "commit", "abandon", "hold"  # the verdicts
SILENT = "silent"  # the store does not answer
_VERDICTS = (COMMIT, ABANDON, HOLD)
_UNDECIDED = (OPEN, MIGRATING, LAPSED, UNKNOWN)


@dataclass(frozen=True)
class CommitRecord:
    id: str
    connection: str
    host: str  # who is asking
    fleet: Sequence[str] = ()  # all who will

    def create(self) -> Step:
        return self._advance([UNKNOWN], OPEN)

    def leave(self, *, for_all: bool = False) -> Step:
        """Says that this host needs it no more. The last one removes it from a table."""
        return ask_store(
            about_queues.leave_record(**self._names, hosts=self.fleet if for_all else ())
        )

    def read(self) -> Step:
        return self._advance([], OPEN)

    def decide(self, wish: str, patience: float, *, outwait_locks: bool = False) -> Step:
        """Gives the verdict of whoever came first."""
        ask = self._advance([OPEN, MIGRATING, LAPSED], wish, outwait_locks=outwait_locks)
        return steps.until(ask, *_VERDICTS, UNKNOWN, failing_for=patience, otherwise=SILENT)

    def claim(self, seconds: float, *, again: bool = False) -> Step:
        """From here only this host decides. Said `again`, it restores a record that was lost."""
        return self._advance(_UNDECIDED if again else [OPEN], MIGRATING, claim=seconds)

    def declare(self, verdict: str, patience: float) -> Step:
        """For the host that migrates, which knows the verdict whatever the store has kept."""
        ask = self._advance(_UNDECIDED, verdict, outwait_locks=True)
        return steps.until(ask, *_VERDICTS, failing_for=patience, otherwise=SILENT)

    def follow(self, lease: float, patience: float) -> Step:
        """For the others. It abandons a migration that has not begun, and else waits for the
        verdict. Gives LAPSED if for a lease nothing shows that the migration goes on."""
        asks = (
            self._advance([OPEN], ABANDON, outwait_locks=True),
            self._advance([MIGRATING], LAPSED, outwait_locks=True),
        )
        states = (*_VERDICTS, *_UNDECIDED, "locked")
        state = steps.until(steps.expect(*asks), *states, failing_for=patience, otherwise=SILENT)
        alive = steps.expect(state, unlike=f"{LAPSED}|{UNKNOWN}")
        return steps.until(alive, *_VERDICTS, SILENT, failing_for=lease, otherwise=LAPSED)

    @property
    def _names(self) -> dict[str, str]:
        return {"id": self.id, "connection": self.connection, "host": self.host}

    def _advance(self, sources: Sequence[str], to: str, **more: Any) -> Step:
        arguments = {"from": sources, "to": to, "hosts": self.fleet, **self._names, **more}
        return ask_store(about_queues.commit_record(**arguments))

"""Horizon's part in a host's plan."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import PurePosixPath

from deploykit.agent import steps
from deploykit.agent.steps import STORE, Step, ask_store

SECONDS_TO_END = 10


@dataclass(frozen=True)
class HorizonPlan:
    id: str
    balance_files: tuple[str, ...]  # in each release that a supervisor may run from
    longest_job: float

    def hold(self) -> list[Step]:
        """Suspends `balance=auto` for as long as the old workers last."""
        if not self.balance_files:
            return []
        stand_in = files(__package__).joinpath("horizon_balance.php").read_text(encoding="utf-8")
        wraps = [
            steps.wrap(file, backup=backup, wrapper=stand_in, placeholder="@ORIGINAL@")
            for file, backup in self._files()
        ]
        options = {"deploykit": self.longest_job}
        tell = ask_store("horizon_tell_supervisors", command="Balance", options=options)
        return [steps.once(f"{self.id} balance", steps.branch("now", now=[*wraps, tell]))]

    def let_go(self) -> list[Step]:
        """A supervisor loads the stand-in when it reads the command, within a second."""
        if not self.balance_files:
            return []
        read = steps.until(ask_store("horizon_unread"), 0, failing_for=0.1)
        unwraps = [steps.unwrap(file, backup=backup) for file, backup in self._files()]
        return [steps.within(2, read), *unwraps]

    def replace(self, *, pattern: str, pids: list[int], releases: str, candidate: str) -> Step:
        """For just after the switch. Sent again, it only gives its result again."""
        step = {
            "do": "replace_horizon",
            "pattern": pattern,
            "pids": pids,
            "releases": releases,
            "old": STORE,
            "new": candidate,
            "seconds": SECONDS_TO_END,
        }
        return steps.once(f"{self.id} horizon", step)

    def _files(self) -> Iterator[tuple[str, str]]:
        for file in map(PurePosixPath, self.balance_files):
            yield str(file), str(file.with_name(f".{file.name}.original"))

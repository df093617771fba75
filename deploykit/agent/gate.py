"""The gate: a wrapper around `artisan` in which workers wait out a lease or a safety hold."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import msgspec

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.releases.paths import SitePaths

GATED = "deploykit-gate"  # the process name of a worker that waits in it
BACKUP = ".artisan.ungated"
ORIGINAL = "@ORIGINAL@"  # where the wrapper takes the code of artisan, in base64
_FILTER = "queue_filter.php"
# The command lines that may go on with some of their queues. One that ends when it finds no job
# would leave those of the others behind.
_FILTERED = r"^(?!.*--(?:once|stop-when-empty))(?:.* )?(?:queue|horizon):work(?: |$)"


@dataclass(frozen=True)
class Gate:
    paths: SitePaths
    releases: tuple[str, ...]  # each one that a worker could start from
    commands: str  # a pattern for the artisan commands that wait
    lease: float
    id: str  # of the deploy, whose own hooks would wait here for ever
    launchers: str  # a pattern for the processes that may start a worker from their own release
    lingers: bool  # whether one is known to, even if it is not running just now
    holds_tasks: bool = False  # whether `schedule:run` waits too

    def close(self) -> list[Step]:
        return [steps.remove(only_file(self.paths.state)), *self._lease_and_wrap()]

    def close_only(self, queues: Sequence[str]) -> list[Step]:
        """Takes their names as workers spell them."""
        only = {"format": 1, "queues": queues, "workers": _FILTERED, "filter": _read(_FILTER)}
        return [*self._lease_and_wrap(), steps.put(only_file(self.paths.state), only)]

    def _lease_and_wrap(self) -> list[Step]:
        # The lease is kept in whole seconds, rounded up, and must not outlast `lease`.
        extend = steps.extend(self._lease_file, max(self.lease - 1, self.lease / 2))
        text = wrapper(
            self.paths.state, self.paths.current, self.commands, self.id, tasks=self.holds_tasks
        )
        return [
            extend,
            steps.every("gate", self.lease / 8, extend),
            *(
                steps.wrap(artisan, backup=backup, wrapper=text, placeholder=ORIGINAL)
                for artisan, backup in self._scripts()
            ),
        ]

    def open(self) -> list[Step]:
        scripts = (self.unwrap(artisan, backup) for artisan, backup in self._scripts())
        leases = map(steps.remove, (self._lease_file, only_file(self.paths.state)))
        return [steps.stop("gate"), *scripts, *leases]

    def unwrap(self, artisan: str, backup: str) -> Step:
        """An old release keeps the wrapper if a loop or a scheduler may start a worker there."""
        spare = {
            "holds": holds_folder(self.paths.state),
            "current": self.paths.current,
            "watch": WatchFiles(self.paths.state).lease,
            "always": self.lingers,
            "while": self.launchers,
            "unless": GATED,
        }
        return steps.unwrap(artisan, backup=backup, spare=spare)

    @property
    def _lease_file(self) -> str:
        return lease_file(self.paths.state)

    def _scripts(self) -> list[tuple[str, str]]:
        folders = map(self.paths.release, self.releases)
        return [(f"{folder}/artisan", f"{folder}/{BACKUP}") for folder in folders]


class WatchFiles:
    def __init__(self, state: str) -> None:
        self.lease = f"{state}/watch"
        self.program = f"{state}/watch.php"  # for the gate to load into each worker
        self.log = f"{state}/watch.log"


def lease_file(state: str) -> str:
    return f"{state}/gate"


def only_file(state: str) -> str:
    """While it is there, the lease is for the queues that it names."""
    return f"{state}/gate.only"


def holds_folder(state: str) -> str:
    return f"{state}/holds"


def wrapper(state: str, current: str, commands: str, run_id: str, *, tasks: bool = False) -> str:
    settings = {
        "lease": lease_file(state),
        "only": only_file(state),
        "holds": holds_folder(state),
        "watch": vars(WatchFiles(state)),
        "current": current,
        "commands": commands,
        "tasks": tasks,
        "name": GATED,
        "id": run_id,
    }
    encoded = base64.b64encode(msgspec.json.encode(settings)).decode()
    return _read("gate.php").replace("@SETTINGS@", encoded)


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")

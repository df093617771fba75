"""What a run needs of one kind of worker on one host."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from deploykit.agent.plans import Phase
from deploykit.agent.steps import Steps
from deploykit.app.client import App
from deploykit.app.question import Answer
from deploykit.app.questions.about_queues import Look, Reservation
from deploykit.facts import Process, Settings
from deploykit.playbook import Queue
from deploykit.workers.fitness import Fault
from deploykit.workers.manager import WorkerManager
from deploykit.workers.table import Artisan, Kind

if TYPE_CHECKING:
    from deploykit.fleet.site import Site

Busy = tuple["Site", Artisan]


@dataclass(frozen=True, kw_only=True)
class Stakes:
    """What is about to happen in the window, which decides who is waited for."""

    migration: bool = False  # or another tool's deploy, which may have one
    rewrites: int | None = None  # how many jobs; None without renames
    let_finish: Sequence[str] = ()
    dead: Collection[str] = ()  # the jobs that a person has declared so
    hazards: Sequence[str] = ()  # reasons why a running job may be missing from `reserved`

    @property
    def all_must_end(self) -> bool:
        return self.migration or self.rewrites is not None


class WorkerPool:
    """A kind overrides what applies to it, and is listed in `pools/inspecting.py`. Every site has
    one of each kind. The methods are in the order in which a run calls them."""

    manager: ClassVar[WorkerManager | None] = None  # if its workers have one

    def __init__(self, site: "Site") -> None:
        self.site = site

    # Looking

    def meet_app(self) -> Sequence[Answer[Any]]:
        """Asks the live release what it needs to know. The caller waits for the answers."""
        return ()

    def ask_about_processes(self, app: App) -> None:
        """Called beside a look at the process table, if that may not tell enough."""

    def folder_of(self, process: Process) -> str | None:
        """Where the artisan is of a process of its manager, when nothing else tells."""
        return None

    def paused(self) -> Sequence[str]:
        """The names of its parts that a person has paused, other than through Laravel."""
        return ()

    # Before any change

    def odd_setting(self, candidate: Settings) -> str:
        """What is wrong with a setting that its manager would need, as in `queues/odd.py`."""
        return ""

    def remarks(self) -> Sequence[str]:
        """What will not go as usual."""
        return ()

    def faults(self, candidate: App, hazards: Sequence[str]) -> Iterator[Fault]:
        """Why its workers could not be replaced."""
        return iter(())

    # In the window

    def moves_workers(self) -> bool:
        """Whether its manager answers a backlog by ending the workers of another queue."""
        return False

    def steps(self, phase: Phase, run_id: str, queue: Queue) -> Steps:
        """Its part in the host's plan. Those of RESUME also run when a deploy is abandoned, and
        each of REPLACE is a `steps.once`."""
        return ()

    def ask_to_exit(self, stakes: Stakes) -> Steps:
        """Sent in each round of the drain, once new workers are held."""
        return ()

    def has_asked(self) -> None:
        """The process table now shows what those steps met."""

    def busy(self, stakes: Stakes, queues: Look | None) -> list[Artisan]:
        """The processes that the drain still has to wait for, at the end of a round."""
        return []

    @staticmethod
    def describe(busy: Sequence[Busy], reserved: Sequence[Reservation]) -> str:
        """Those of every host, as what the drain is waiting for."""
        return ", ".join(f"{site.name} pid {it.pid}" for site, it in busy[:4])

    @staticmethod
    def advice(busy: Sequence[Busy], stakes: Stakes, let_finish: Sequence[str]) -> str:
        """What else to try, once they have outlasted `drain_timeout`."""
        return ""

    # After the switch

    def require_replaced(self, results: Sequence[object] | None = None) -> None:
        """Judges what the REPLACE steps gave. With no `results`, it asks the host for them."""

    def owed(self) -> Counter[Kind]:
        """The workers that must come up, besides one like each that a process manager ran."""
        return Counter()

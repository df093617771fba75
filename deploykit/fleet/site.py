"""What runs on one host: its live release, that release's settings, and its workers."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.agent.steps import STORE, STORE_SECONDS
from deploykit.app.client import App, ProbeError
from deploykit.app.question import Answer, Question
from deploykit.app.questions import about_release
from deploykit.errors import HostLost
from deploykit.facts import Process, Settings
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import Host
from deploykit.fleet.pool import WorkerPool
from deploykit.fleet.processes import ProcessTable, Roster
from deploykit.fleet.records import RunRecord
from deploykit.queues.odd import odd_setting
from deploykit.workers import table
from deploykit.workers.fitness import is_stale
from deploykit.workers.table import Artisan, Kind
from deploykit.workers.wrappers import ancestors

T = TypeVar("T")

LIVE = "live"  # the probe that an audit compares the candidate with


@dataclass(frozen=True)
class Candidate:
    """Where the release that is to go live differs from a built one, as for a restart."""

    folder: str | None = None  # where to boot it,
    env: dict[str, str] = field(default_factory=dict)  # with which variables,
    at_switch: steps.Steps = ()  # and what makes it live


@dataclass(eq=False)
class Site:
    """`pools/inspecting.py` makes one."""

    host: Host
    live: str | None  # the release that `current` led to at the start
    broken: str | None = None  # why the live release does not work
    configured_at: float = 0
    records: list[RunRecord] = field(default_factory=list)  # newest first
    holds: list[SafetyHold] = field(default_factory=list)  # that earlier runs have left
    pools: list[WorkerPool] = field(default_factory=list)
    roster: Roster = field(default_factory=Roster)
    candidate: Candidate = Candidate()
    settings: Settings = field(init=False)  # the live release's; if there is none, the candidate's
    store: App = field(init=False)  # the release whose settings those are

    def __post_init__(self) -> None:
        self.processes = ProcessTable(self.host, self.live, self.pools)

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def works(self) -> bool:
        return self.live is not None and self.broken is None

    @property
    def has_settings(self) -> bool:
        """A release that boots has them, even if its cache is down."""
        return hasattr(self, "settings")

    @property
    def workers(self) -> list[Artisan]:
        return self.processes.workers

    @property
    def duties(self) -> dict[Kind, list[str]]:
        """The queues of each kind of worker that runs here, or is about to come back."""
        kinds = {*self.roster.kinds, *(it.kind for it in self.workers), *self.roster.expected}
        masters = self.processes.managers
        return {it: _queues_of(it, self.settings) for it in kinds if it[0] not in masters}

    @property
    def slowness(self) -> float:
        """For how many seconds its process managers may keep a worker from starting."""
        managers = self.processes.managers.items()
        starts = (it.start_seconds for name, it in managers if self.roster.expected[name, None])
        return self.roster.restart_delay + max(starts, default=0)

    def queues_served_in(self, connection: str) -> set[str]:
        """Connections that share a store share its queues."""
        settings = self.settings
        place = (known := settings.connections.get(connection)) and known.place
        return {
            queue
            for (named, _), queues in self.duties.items()
            if (own := settings.worked(named or settings.default_connection)) and own.place == place
            for queue in queues
        }

    @property
    def written_by(self) -> str | None:
        """The release that queued the waiting jobs. Under a safety hold it is an earlier one."""
        kept = {release.name for release in self.host.survey.releases}
        return next((hold.previous for hold in self.holds if hold.previous in kept), self.live)

    @property
    def releases_in_use(self) -> list[str]:
        """Those that a worker may start from. A relative path may lead into any."""
        if self.processes.relative:
            return [release.name for release in self.host.survey.releases if release.ever_live]
        return [self.live] if self.live else []

    @property
    def workers_on_record(self) -> Counter[Kind]:
        workers = next((it.workers for it in self.records if it.verdict == "commit"), [])
        return Counter({(connection, queues): count for connection, queues, count in workers})

    def was_left_to_finish(self, process: Process) -> bool:
        """Whether an earlier run has told it to exit after its job."""
        return any(process.pid in it.finishing and process.started < it.at for it in self.records)

    def is_stale(self, worker: Artisan) -> bool:
        """Whether the worker may be using settings that we cannot see, and so not hear us."""
        if worker.gated:
            return False  # it has yet to load any
        if self.was_left_to_finish(worker.process):
            return False
        # With no config cache, it inherits the variables that its master has read from .env.
        above = {it.pid for it in ancestors(worker.process)}
        master = next((it for it in self.processes.masters if it.pid in above), worker)
        return (
            not self.works
            or worker.release not in (None, self.live)
            or is_stale(
                worker if self.settings.config_cached else master, self.settings, self.configured_at
            )
        )

    def ask(self, question: Question[T], seconds: float = STORE_SECONDS) -> Answer[T]:
        """Asks `store`, and gives up soon."""
        return self.host.agent.app(STORE).ask(question, seconds)

    def boot_live(self) -> App | None:
        """For an audit. It is apart from `store`, since loading a class can end PHP."""
        if not (self.works and self.written_by):
            return None
        return self.host.agent.boot(LIVE, self.host.paths.release(self.written_by))

    def use_store_of(self, folder: str, *checks: Question[Any]) -> None:
        """Boots the release through which the pause, the restart and the commit are written."""
        self.store = self.host.agent.boot(STORE, folder, self.candidate.env)
        checked = list(map(self.ask, checks))
        settings = self.ask(about_release.settings())
        commands = self.ask(about_release.worker_commands(), 60)
        met = [answer for pool in self.pools for answer in pool.meet_app()]
        self.settings, names = settings.result(), commands.result()
        self.processes.commands = table.command_pattern(names)
        if odd := odd_setting(self.settings, (), of_place=True):
            raise ProbeError(f"the setting {odd}")
        for answer in (*met, *checked):
            answer.result()


def _queues_of(kind: Kind, settings: Settings) -> list[str]:
    """As they are stored, which Queue::forward() may change."""
    connection = settings.worked(kind[0] or settings.default_connection)
    forwards = dict(connection.forwards if connection else ())
    named = (kind[1] or (connection.queue if connection else "default")).split(",")
    return [forwards.get(queue, queue) for queue in named]


def look_at_all(sites: Sequence[Site]) -> None:
    """Brings the process tables up to date, on the hosts that still answer."""
    for site, rows in [(site, site.processes.look()) for site in sites]:
        with suppress(HostLost):
            site.processes.saw(rows.result())


def on_any_host(sites: Sequence[Site], work: Callable[[Site], steps.Steps]) -> Exception | None:
    """For work on the shared stores: the first host does it, or else the others. Gives the
    first error if none could."""
    errors: list[Exception] = []
    for group in (sites[:1], sites[1:]):
        for reply in [site.host.agent.send(*work(site), ordered=True) for site in group]:
            try:
                reply.result()
            except (HostLost, ProbeError, StepFailed) as error:
                errors.append(error)
            else:
                return None
    return errors[0]

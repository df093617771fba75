"""What runs on one host: its live release, that release's settings, and its workers."""

import posixpath
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.agent.steps import STORE, ask_store
from deploykit.app.client import Probe, ProbeError
from deploykit.errors import HostLost
from deploykit.facts import Process, Settings
from deploykit.fleet.holds import SafetyHold, parse_holds, read_holds
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.records import RunRecord, parse_records, read_recent
from deploykit.shell import Script
from deploykit.workers import horizon, table
from deploykit.workers.checkout import as_release
from deploykit.workers.comeback import census
from deploykit.workers.fitness import Fault, is_stale
from deploykit.workers.managers import (
    READ_MANAGERS,
    Launch,
    longest_startsecs,
    parse_managers,
)
from deploykit.workers.placing import Evidence
from deploykit.workers.table import HORIZON, Artisan, Kind


@dataclass(eq=False)
class Site:
    host: Host
    live: str | None  # the release that `current` led to at the start
    broken: str | None = None  # why the live release does not work
    commands: str = table.command_pattern(())
    configured_at: float = 0
    records: list[RunRecord] = field(default_factory=list)  # newest first
    holds: list[SafetyHold] = field(default_factory=list)  # that earlier runs have left
    processes: list[Process] = field(default_factory=list)
    running: list[Artisan] = field(default_factory=list)
    expected: Counter[Kind] = field(default_factory=Counter)
    kinds_seen: set[Kind] = field(default_factory=set)  # of all its workers, Horizon's too
    launchers: set[int] = field(default_factory=set)  # the pids of the workers' parents
    launches: list[Launch] = field(default_factory=list)
    ever_gated: set[int] = field(default_factory=set)  # pids, which go on in the new release
    our_launches: set[Launch] = field(default_factory=set)
    had_scheduled_workers: bool = False
    startsecs: float = 1  # the longest in Supervisor's files
    looked_at: float = 0  # by our monotonic clock
    sudo: bool = False  # whether to ask it about processes that nothing else can place
    balance_file: str | None = None  # None if the app has no Horizon
    horizon_records: list[horizon.HorizonRecord] | None = None
    horizon_replacement: steps.Step | None = None
    # For a run that builds no release:
    candidate_folder: str | None = None  # where to boot the candidate,
    candidate_env: dict[str, str] = field(default_factory=dict)  # with which variables,
    at_switch: steps.Steps = ()  # and what makes it live
    settings: Settings = field(init=False)  # the live release's; if there is none, the candidate's
    store: Probe = field(init=False)  # the release whose settings those are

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
    def restart_delay(self) -> float:
        return max((launch.delay for launch in self.our_launches), default=0)

    @property
    def workers(self) -> list[Artisan]:
        return table.workers(self.running, self.commands)

    @property
    def masters(self) -> list[Artisan]:
        found = table.workers(self.running, HORIZON)
        pids = {master.pid for master in found}
        return [master for master in found if master.process.ppid not in pids]

    @property
    def workers_in_commands(self) -> list[Artisan]:
        """Other commands that have started a worker's loop, as by `Artisan::call('queue:work')`."""
        workers = {worker.pid for worker in self.workers}
        return [
            it for it in self.running if it.in_loop and not (it.of_horizon or it.pid in workers)
        ]

    @property
    def duties(self) -> dict[Kind, list[str]]:
        """The queues of each kind of worker that runs here, or is about to come back."""
        kinds = {*self.kinds_seen, *(it.kind for it in self.workers), *self.expected}
        return {it: _queues_of(it, self.settings) for it in kinds if it[0] != HORIZON}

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
    def managed(self) -> list[Artisan]:
        """What a process manager has started, as opposed to Horizon."""
        return [*self.masters, *(worker for worker in self.workers if not worker.of_horizon)]

    @property
    def kept(self) -> Counter[Kind]:
        return census(self.managed)

    @property
    def relative(self) -> bool:
        """Whether anything is started by a relative path to artisan."""
        return any(not process.script.startswith("/") for process in self.running)

    @property
    def releases_in_use(self) -> list[str]:
        """Those that a worker may start from. A relative path may lead into any."""
        if self.relative:
            return [release.name for release in self.host.survey.releases if release.ever_live]
        return [self.live] if self.live else []

    @property
    def workers_on_record(self) -> Counter[Kind]:
        workers = next((it.workers for it in self.records if it.verdict == "commit"), [])
        return Counter({(connection, queues): count for connection, queues, count in workers})

    def is_stale(self, worker: Artisan) -> bool:
        """Whether the worker may be using settings that we cannot see, and so not hear us."""
        if worker.gated:
            return False  # it has yet to load any
        if any(
            worker.pid in it.finishing and worker.process.started < it.at for it in self.records
        ):
            return False  # an earlier deploy has told it to exit after this job
        return (
            not self.works
            or worker.release not in (None, self.live)
            or is_stale(worker, self.settings, self.configured_at)
        )

    def look(self) -> steps.Step:
        return steps.processes(table.ARTISAN, sudo=self.sudo)

    def saw(self, rows: Any) -> None:
        """Takes in the result of `look()`."""
        root, self.looked_at = self.host.survey.root, time.monotonic()
        evidence = Evidence(
            live=f"{root}/releases/{self.live}",
            launches=self.launches,
            horizon=self.horizon_records,
            has_horizon=self.balance_file is not None,
            configured_at=self.configured_at,
        )
        self.processes = [
            msgspec.structs.replace(process, folder=evidence.folder_of(process))
            for process in msgspec.convert(rows, list[Process])
        ]
        if self.host.paths.in_place:
            self.processes = [as_release(it, root) for it in self.processes]
        self.running = table.artisans(self.processes, root, self.launches)
        self.ever_gated |= {it.pid for it in self.running if it.gated}

    def look_again(self) -> None:
        self.saw(self.host.agent.send(self.look()).result()[0])

    def boot_live(self) -> Probe | None:
        """For an audit. It is apart from `store`, since loading a class can end PHP."""
        if not (self.works and self.written_by):
            return None
        return self.host.agent.probe("live", self.host.paths.release(self.written_by))

    def read_horizon(self) -> list[horizon.HorizonRecord]:
        [records] = self.host.agent.send(ask_store("horizon_records")).result()
        self.horizon_records = msgspec.convert(records, list[horizon.HorizonRecord])
        return self.horizon_records

    def place_strangers(self) -> None:
        """Gathers more evidence while there are processes that could be any app's."""
        if self.strangers():
            with suppress(ProbeError):
                self.read_horizon()
            self.look_again()
        if self.strangers():
            self.sudo = True
            self.look_again()

    def strangers(self) -> list[Fault]:
        return [
            Fault(
                f"Process {process.pid} on {self.name} belongs to another user and was "
                "started by a relative path, so it cannot be told whether it is this app's.",
                "Have its process manager give the full path to artisan.",
            )
            for process in table.unplaceable(self.processes, self.commands)
        ]

    def remember_who_runs(self) -> None:
        self.launchers = {worker.process.ppid for worker in self.managed}

    def expect_those_seen(self) -> None:
        self.expected |= self.kept
        self.kinds_seen.update(worker.kind for worker in self.workers)
        self.our_launches.update(launch for it in self.managed for launch in it.launches)
        self.had_scheduled_workers |= any(worker.scheduled for worker in self.workers)

    def use_store_of(self, folder: str, *checks: steps.Step) -> None:
        """Boots the release through which the pause, the restart and the commit are written."""
        self.store = self.host.agent.probe(STORE, folder, self.candidate_env)
        checked = self.host.agent.send(*checks)
        settings, commands, self.balance_file = self.host.agent.send(
            ask_store("settings"),
            steps.ask(STORE, "worker_commands", 60),
            ask_store("horizon_balance_file"),
        ).result()
        self.settings = msgspec.convert(settings, Settings)
        self.commands = table.command_pattern(commands)
        checked.result()


def _queues_of(kind: Kind, settings: Settings) -> list[str]:
    """As they are stored, which Queue::forward() may change."""
    connection = settings.worked(kind[0] or settings.default_connection)
    forwards = dict(connection.forwards if connection else ())
    named = (kind[1] or (connection.queue if connection else "default")).split(",")
    return [forwards.get(queue, queue) for queue in named]


def inspect(fleet: Fleet) -> list[Site]:
    """Looks at every host. The leader, which reads the queues and migrates, comes first."""
    return sorted(fleet.each(_inspect), key=lambda site: not site.works)


def _inspect(host: Host) -> Site:
    site = Site(host, host.survey.current)
    reads = (read_recent(host.paths), READ_MANAGERS)
    files = host.agent.send(*map(steps.run, reads), site.look(), read_holds(host.paths))
    if site.live is not None:
        try:
            _inspect_live(site, host.paths.release(site.live))
        except ProbeError as error:
            site.broken = str(error)
    records, managers, rows, holds = files.result()
    site.holds = parse_holds(host.name, holds)
    site.records = parse_records(records["output"])
    site.launches = parse_managers(managers["output"])
    site.startsecs = longest_startsecs(managers["output"])
    site.saw(rows)
    if site.broken:
        site.expected = site.workers_on_record  # they may have died with the release
    return site


def _inspect_live(site: Site, folder: str) -> None:
    def stat(file: str) -> Reply:
        path = shlex.quote(posixpath.join(folder, file))
        return site.host.agent.send(steps.run(Script(f"stat -L -c %.3Y {path}")))

    usual = {file: stat(file) for file in (".env", "bootstrap/cache/config.php")}
    site.use_store_of(folder, ask_store("has_cache"))
    file = site.settings.config_file.removeprefix(f"{site.settings.base_path}/")
    [ran] = (usual.get(file) or stat(file)).result()
    site.configured_at = 0 if ran["status"] else float(ran["output"].replace(",", "."))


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

"""The app's processes on one host: those that run now, and those that must be back after a run."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from deploykit.agent import steps
from deploykit.app.question import Answer
from deploykit.facts import Process
from deploykit.fleet.hosts import Host
from deploykit.fleet.pool import WorkerPool
from deploykit.workers import table
from deploykit.workers.checkout import as_release
from deploykit.workers.comeback import census
from deploykit.workers.fitness import Fault
from deploykit.workers.manager import WorkerManager
from deploykit.workers.managers import Launch
from deploykit.workers.placing import Evidence
from deploykit.workers.table import Artisan, Kind


@dataclass(eq=False)
class ProcessTable:
    """As of the last look."""

    host: Host
    live: str | None
    pools: Sequence[WorkerPool]
    commands: str = table.command_pattern(())  # of the app's workers
    launches: list[Launch] = field(default_factory=list)
    startsecs: float = 1  # the longest in Supervisor's files
    rows: list[Process] = field(default_factory=list)  # every artisan process, of any app
    running: list[Artisan] = field(default_factory=list)
    ever_gated: set[int] = field(default_factory=set)  # pids, which go on in the new release
    looked_at: float = 0  # by our monotonic clock
    sudo: bool = False  # whether to ask it about processes that nothing else can place

    @property
    def managers(self) -> dict[str, WorkerManager]:
        """By their masters' commands."""
        return {pool.manager.command: pool.manager for pool in self.pools if pool.manager}

    @property
    def workers(self) -> list[Artisan]:
        return table.workers(self.running, self.commands)

    @property
    def masters(self) -> list[Artisan]:
        found = [it for it in self.running if it.is_master]
        pids = {master.pid for master in found}
        return [master for master in found if master.process.ppid not in pids]

    @property
    def launched(self) -> list[Artisan]:
        """What a process manager has started, as opposed to a master."""
        return [*self.masters, *(worker for worker in self.workers if not worker.manager)]

    @property
    def kept(self) -> Counter[Kind]:
        return census(self.launched)

    @property
    def workers_in_commands(self) -> list[Artisan]:
        """Other commands that have started a worker's loop, as by `Artisan::call('queue:work')`."""
        workers = {worker.pid for worker in self.workers}
        return [it for it in self.running if it.in_loop and not (it.manager or it.pid in workers)]

    @property
    def relative(self) -> bool:
        """Whether anything is started by a relative path to artisan."""
        return any(not process.script.startswith("/") for process in self.running)

    @property
    def commands_and_masters(self) -> str:
        return "|".join([self.commands, *self.managers])

    @property
    def unplaced(self) -> list[Process]:
        """Other users' processes that could be any app's."""
        return table.unplaceable(self.rows, self.commands_and_masters)

    def strangers(self) -> list[Fault]:
        return [
            Fault(
                f"Process {process.pid} on {self.host.name} belongs to another user and was "
                "started by a relative path, so it cannot be told whether it is this app's.",
                "Have its process manager give the full path to artisan.",
            )
            for process in self.unplaced
        ]

    def look(self, *first: steps.Step) -> Answer[list[Process]]:
        """After the given steps. The answer is for `saw`."""
        return self.host.agent.request(*first, self.step(), answer=list[Process])

    def step(self) -> steps.Step:
        """The same, for a request of several steps."""
        return steps.processes(table.ARTISAN, sudo=self.sudo)

    def saw(self, rows: object) -> None:
        root, self.looked_at = self.host.survey.root, time.monotonic()
        evidence = Evidence(
            live=f"{root}/releases/{self.live}", launches=self.launches, by_pool=self._by_pool
        )
        self.rows = [
            msgspec.structs.replace(process, folder=evidence.folder_of(process))
            for process in msgspec.convert(rows, list[Process])
        ]
        if self.host.paths.in_place:
            self.rows = [as_release(it, root) for it in self.rows]
        self.running = table.artisans(self.rows, root, self.launches, self.managers)
        self.ever_gated |= {it.pid for it in self.running if it.gated}

    def look_again(self, *first: steps.Step) -> None:
        self.saw(self.look(*first).result())

    def place_strangers(self) -> None:
        """Gathers more evidence while there are processes that could be any app's."""
        if self.unplaced:
            for pool in self.pools:
                pool.ask_about_processes(self.host.agent.app(steps.STORE))
            self.look_again()
        if self.unplaced:
            self.sudo = True
            self.look_again()

    def _by_pool(self, process: Process) -> str | None:
        return next(filter(None, (pool.folder_of(process) for pool in self.pools)), None)


@dataclass
class Roster:
    """Who has been seen at work during a run, and so must be back at its end."""

    expected: Counter[Kind] = field(default_factory=Counter)  # of what process managers start
    kinds: set[Kind] = field(default_factory=set)  # of all workers, a master's too
    launches: set[Launch] = field(default_factory=set)
    launchers: set[int] = field(default_factory=set)  # the pids of their parents before the window
    has_scheduled_workers: bool = False
    finishing: list[Artisan] = field(default_factory=list)  # left to end a job on the old release
    detached: set[int] = field(default_factory=set)  # workers that their manager has let go of

    @property
    def restart_delay(self) -> float:
        return max((launch.delay for launch in self.launches), default=0)

    def note_launchers(self, processes: ProcessTable) -> None:
        self.launchers = {worker.process.ppid for worker in processes.launched}

    def expect(self, processes: ProcessTable) -> None:
        self.expected |= processes.kept
        self.kinds.update(worker.kind for worker in processes.workers)
        self.launches.update(launch for it in processes.launched for launch in it.launches)
        self.has_scheduled_workers |= any(worker.scheduled for worker in processes.workers)

"""What runs on one host: its live release, that release's settings, and its workers."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from deploykit.agent import steps
from deploykit.agent.plans import STORE, ask_store
from deploykit.facts import Process, Settings
from deploykit.probe.client import Probe, ProbeError
from deploykit.shell import Script
from deploykit.workers import table
from deploykit.workers.checkout import as_release
from deploykit.workers.comeback import census
from deploykit.workers.fitness import is_stale
from deploykit.workers.table import Artisan, Kind
from deploykit.workflows.fleet import Fleet, Host
from deploykit.workflows.records import Record, parse_records, read_recent


@dataclass(eq=False)
class Site:
    host: Host
    live: str | None  # the release that `current` led to at the start
    broken: str | None = None  # why the live release does not work
    commands: str = table.command_pattern(())
    configured_at: float = 0
    records: list[Record] = field(default_factory=list)  # newest first
    processes: list[Process] = field(default_factory=list)
    running: list[Artisan] = field(default_factory=list)
    expected: Counter[Kind] = field(default_factory=Counter)
    first_seen: set[int] = field(default_factory=set)  # the pids that ran before the window
    launchers: set[int] = field(default_factory=set)  # and those of the workers' parents
    settings: Settings = field(init=False)  # the live release's; if there is none, the candidate's
    store: Probe = field(init=False)  # the release whose settings those are

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def works(self) -> bool:
        return self.live is not None and self.broken is None

    @property
    def workers(self) -> list[Artisan]:
        return table.workers(self.running, self.commands)

    @property
    def workers_on_record(self) -> Counter[Kind]:
        workers = next((it.workers for it in self.records if it.verdict == "commit"), [])
        return Counter({(connection, queues): count for connection, queues, count in workers})

    def is_stale(self, worker: Artisan) -> bool:
        """Whether the worker may be using settings that we cannot see, and so not hear us."""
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
        return steps.processes(table.ARTISAN)

    def saw(self, rows: Any) -> None:
        """Takes in the result of `look()`."""
        self.processes = msgspec.convert(rows, list[Process])
        if self.host.layout.in_place:
            self.processes = [as_release(it, self.host.survey.root) for it in self.processes]
        self.running = table.artisans(self.processes, self.host.survey.root)

    def remember_who_runs(self) -> None:
        self.first_seen = {process.pid for process in self.running}
        self.launchers = {worker.process.ppid for worker in self.workers}

    def expect_those_seen(self) -> None:
        self.expected |= census(self.workers)

    def use_store_of(self, folder: str) -> None:
        """Boots the release through which the pause, the restart and the commit are written."""
        self.store = self.host.agent.probe(STORE, folder)
        settings, commands = self.host.agent.send(
            ask_store("settings"), steps.ask(STORE, "worker_commands", 60)
        ).result()
        self.settings = msgspec.convert(settings, Settings)
        self.commands = table.command_pattern(commands)


def inspect(fleet: Fleet) -> list[Site]:
    """Looks at every host. The leader, which reads the queues and migrates, comes first."""
    return sorted(fleet.each(_inspect), key=lambda site: not site.works)


def _inspect(host: Host) -> Site:
    site = Site(host, host.survey.current)
    history = host.agent.send(steps.run(read_recent(host.layout)))
    if site.live is not None:
        try:
            site.use_store_of(host.layout.release(site.live))
            changed = Script(f"stat -L -c %.3Y {shlex.quote(site.settings.config_file)}")
            ran, _ = host.agent.send(steps.run(changed), ask_store("has_cache")).result()
            site.configured_at = 0 if ran["status"] else float(ran["output"].replace(",", "."))
        except ProbeError as error:
            site.broken = str(error)
    site.records = parse_records(history.result()[0]["output"])
    if site.broken:
        site.expected = site.workers_on_record  # they may have died with the release
    return site

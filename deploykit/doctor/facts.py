"""What was seen of a running system. None stands for what could not be read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from deploykit.app.questions.about_health import AppExtras, FailedStore, RedisNode
from deploykit.audit.prospects import Prospects
from deploykit.facts import Process, QueueConnection, Settings, untagged
from deploykit.releases.paths import SitePaths
from deploykit.workers.managers import Launch
from deploykit.workers.table import Artisan, parse
from deploykit.workers.wrappers import ancestors

DEFAULT_TIMEOUT = 60


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job class with a timeout of its own."""

    name: str
    timeout: float | None  # None if only running it would tell
    connection: str | None = None  # None if it is not known
    queue: str | None = None
    file: str | None = None
    line: int | None = None
    waiting: int = 0  # how many were seen on that queue, which then is certain


@dataclass(frozen=True, kw_only=True)
class Jobs:
    timed: Sequence[Job] = ()
    locking: Sequence[str] = ()  # the classes that are unique, or must not overlap
    unreadable: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Queue:
    connection: str
    name: str
    pending: int = 0
    delayed: int = 0
    reserved: int = 0
    waited: float = 0  # by the oldest pending job
    overdue: int = 0  # reservations that have expired
    was_worked: bool = False  # a moment earlier it had a worker, or no job

    @property
    def label(self) -> str:
        return f"{self.connection}:{self.name}"

    @property
    def jobs(self) -> int:
        return self.pending + self.delayed + self.reserved


@dataclass(frozen=True, kw_only=True)
class PauseFacts:
    """One that a person has set, with no end."""

    queue: str | None  # "connection:queue"; None for all
    who: str | None = None
    age: float | None = None


@dataclass(frozen=True, kw_only=True)
class Stray:
    """Jobs of this app's classes, in a place that its settings do not name."""

    place: str
    idle: bool = False  # they are due, so a worker of that place would have taken them


@dataclass(kw_only=True, eq=False)
class HostFacts:
    name: str
    paths: SitePaths
    live: str | None = None
    commit: str | None = None
    broken: str | None = None  # why the live release does not boot
    unhealthy: str | None = None  # what is wrong with `health_url`
    settings: Settings | None = None
    running: Sequence[Artisan] = ()
    workers: Sequence[Artisan] = ()  # a master's own included
    masters: Sequence[Artisan] = ()
    on_old_code: Sequence[Artisan] = ()
    on_old_config: Sequence[Artisan] = ()
    strangers: Sequence[int] = ()  # the pids of workers that could be any app's
    neighbours: bool = False  # other apps' workers run here
    launches: Sequence[Launch] = ()
    cron: Sequence[str] = ()  # its `queue:` commands for this app
    memory: int | None = None  # in MB
    swap: int = 0
    deploying: bool = False
    frozen: str = ""  # by whom, since when and why
    holds: Sequence[tuple[str, str]] = ()  # of each safety hold: whom it keeps and why, and the fix
    unreachable: dict[str, str] = field(default_factory=dict)  # store -> what the app said
    has_cache: bool = True
    in_maintenance: bool = False
    flushed_with_cache: str | None = None  # a queue connection
    extras: AppExtras | None = None
    uncached_keys: Sequence[str] = ()  # the settings that a newer .env would change in the cache
    bad_env: str | None = None  # why the app does not boot on that .env
    named_prefixes: Sequence[str] | None = None  # "queue:CONNECTION" or "cache", from APP_NAME
    redis: dict[str, list[RedisNode]] = field(default_factory=dict)  # by queue connection
    cache_nodes: Sequence[RedisNode] = ()

    @cached_property
    def pools(self) -> list["Pool"]:
        """Without a worker's forks and a listener's children, for which the parent answers."""
        others = [it for it in self.running if it.command == "queue:listen" or _is_group(it)]
        pids = {it.pid for it in (*self.workers, *others)}
        own = [
            it
            for it in self.workers
            if not it.manager and pids.isdisjoint(up.pid for up in ancestors(it.process))
        ]
        return [Pool(self, process) for process in (*own, *others)]


def _is_group(process: Artisan) -> bool:
    return process.manager is not None and process.command == process.manager.group_command


@dataclass(frozen=True, eq=False)
class Pool:
    """A worker, or a worker manager's supervisor, which stands for all that it may start."""

    host: HostFacts
    artisan: Artisan

    @property
    def title(self) -> str:
        """The same for like workers, so that they make one finding."""
        if manager := self.artisan.manager:
            name = "".join(self.artisan.arguments[:1]).split(":")[-1]
            return f"{manager.title}'s supervisor '{name}'"
        connection, queues = self.artisan.kind
        words = (self.artisan.command, connection, queues and f"--queue={queues}")
        return f"`{' '.join(filter(None, words))}`"

    def option(self, name: str) -> str:
        """Where that option is set, for a fix."""
        manager = self.artisan.manager
        return f"`{name}` in {manager.config_file}" if manager else f"--{name}"

    @property
    def timeout(self) -> float:
        return self.artisan.number("timeout", DEFAULT_TIMEOUT)

    @property
    def connection_name(self) -> str | None:
        named = self.artisan.arguments[1:] if self.artisan.manager else self.artisan.arguments
        settings = self.host.settings
        return next(iter(named), settings.default_connection if settings else None)

    @property
    def connection(self) -> QueueConnection | None:
        settings, name = self.host.settings, self.connection_name
        return settings.worked(name) if settings and name else None

    @property
    def queues(self) -> list[str]:
        names = self.artisan.kind[1] or (self.connection.queue if self.connection else "default")
        return [untagged(name) for name in names.split(",")]

    @property
    def labels(self) -> list[str]:
        return [f"{self.connection_name}:{queue}" for queue in self.queues]

    @property
    def launches(self) -> Sequence[Launch]:
        masters = [it for it in self.host.masters if it.pid == self.artisan.process.ppid]
        return (masters[0] if masters else self.artisan).launches

    def serves(self, connection: str | None, queue: str | None) -> bool:
        """Connections that keep their jobs in one place share them. None matches any."""
        other = self.host.settings.worked(connection) if self.host.settings and connection else None
        shared = other and self.connection and other.place == self.connection.place
        return (connection is None or bool(shared)) and (
            queue is None or untagged(queue) in self.queues
        )


@dataclass(kw_only=True)
class System:
    hosts: Sequence[HostFacts]
    down: dict[str, tuple[str, str]] = field(default_factory=dict)  # host -> cause and fix
    skipped: Sequence[str] = ()  # the hosts that were left out
    in_use: Sequence[str] = ()  # queue connections
    queues: Sequence[Queue] | None = None
    uncounted: Sequence[str] = ()  # connections whose queues cannot be listed
    pauses: Sequence[PauseFacts] | None = None
    strays: Sequence[Stray] | None = None
    parked: Sequence[Prospects] | None = None
    jobs: Jobs | None = None
    schedule: Sequence[str] | None = None  # its `queue:` commands
    failed: FailedStore | None = None

    @property
    def pools(self) -> list[Pool]:
        return [pool for host in self.hosts for pool in host.pools]

    @property
    def unseen(self) -> list[str]:
        return [*self.down, *self.skipped]

    @property
    def size(self) -> int:
        return len(self.hosts) + len(self.unseen)

    @property
    def booted(self) -> list[tuple[HostFacts, Settings]]:
        return [(host, host.settings) for host in self.hosts if host.settings]

    @property
    def timed_commands(self) -> list[Artisan]:
        lines = [*(self.schedule or ()), *(line for host in self.hosts for line in host.cron)]
        return [_as_if_running(line) for line in lines]

    def connections(self) -> Iterator[tuple[HostFacts, QueueConnection]]:
        """Those in use that hold jobs themselves, as each host has them."""
        for host, settings in self.booted:
            for name in self.in_use:
                if connection := settings.connections.get(name):
                    yield host, connection


def _as_if_running(line: str) -> Artisan:
    """A line starts at the command's name, so its quotes need not be balanced."""
    words = re.sub("['\"]", "", re.split(r"\s#|\s[0-9]>|>", line)[0]).split()
    process = Process(pid=0, ppid=0, name="php", argv=("artisan", *words), started=0)
    parsed = parse(process)
    assert parsed
    return Artisan(process, *parsed, release=None)

"""Which rows of a process table belong to this app, and what each is doing."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from deploykit.agent.gate import BACKUP, GATED
from deploykit.facts import Process, Settings
from deploykit.workers.manager import WorkerManager
from deploykit.workers.managers import Launch, launches_of
from deploykit.workers.wrappers import ancestors

ARTISAN = r"^[^\x00]*php[^\x00/]*\x00(?:[^\x00]*\x00)*?(?:[^\x00]*/)?artisan\x00"
OCTANE = "octane:(?:start|swoole|roadrunner|frankenphp)"
ENDLESS = (  # the commands that are no workers, and never end
    f"schedule:work|{OCTANE}|reverb:start|pulse:(?:check|work)|websockets:serve"
    "|inertia:start-ssr|nightwatch:agent|short-schedule:run"
)
SIGCONT_BIT = 1 << 17  # only the worker's loop handles SIGCONT
_TAKE_A_VALUE = re.compile(
    "--(name|queue|stop-when-empty-for|delay|backoff|max-jobs|max-time|memory|sleep|rest"
    "|timeout|tries|env|environment|supervisor)"
)
_CRON = re.compile(r"crond?|CRON|anacron|supercronic|atd")
_SCHEDULER = re.compile(r"artisan'? '?schedule:")

Kind = tuple[str | None, str | None]  # the connection and the queues, as the command spells them


@dataclass(frozen=True)
class Artisan:
    """An artisan process of this app."""

    process: Process
    script: str  # its path to artisan, as given
    command: str
    arguments: tuple[str, ...]
    options: dict[str, str]
    release: str | None  # the one it has loaded, if we may look
    launches: tuple[Launch, ...] = ()  # the managers' entries that could have started it
    manager: WorkerManager | None = None  # if its command is one of that manager's

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def kind(self) -> Kind:
        return next(iter(self.arguments), None), self.options.get("queue") or None

    @property
    def is_master(self) -> bool:
        return self.manager is not None and self.command == self.manager.command

    @property
    def duty(self) -> Kind:
        """What its replacement will have in common with it."""
        manager = self.manager
        return (manager.command, manager.role(self.options)) if manager else self.kind

    @property
    def scheduled(self) -> bool:
        """Whether cron, a timer or Laravel's scheduler started it, and will start the next."""
        for ancestor in ancestors(self.process):
            command = " ".join(ancestor.argv)
            if "supervisord" in command:
                break
            if _CRON.fullmatch(ancestor.name) or _SCHEDULER.search(command):
                return True
        by_cron = re.search(r"/crond?\.service$", self.process.cgroup, re.MULTILINE)
        left_by_cron = bool(by_cron) and self.process.ppid == 1
        return left_by_cron or any(launch.timed for launch in self.launches)

    @property
    def gated(self) -> bool:
        return self.process.name == GATED

    @property
    def in_loop(self) -> bool:
        return bool(self.process.caught & SIGCONT_BIT)

    @property
    def ours_to_signal(self) -> bool:
        return self.process.files is not None

    @property
    def short_lived(self) -> bool:
        """It is meant to end, so nobody expects it back."""
        ends = self.options.keys() & {"once", "stop-when-empty", "stop-when-empty-for"}
        return bool(ends) or self.scheduled

    def number(self, option: str, default: float = 0) -> float:
        try:
            return float(self.options[option])
        except (KeyError, ValueError):
            return default

    def connection(self, settings: Settings) -> str:
        return self.kind[0] or settings.default_connection

    def queues(self, settings: Settings) -> list[str]:
        configured = settings.connections.get(self.connection(settings))
        return (self.kind[1] or (configured.queue if configured else "default")).split(",")


def artisans(
    table: Iterable[Process],
    root: str,
    launches: Sequence[Launch] = (),
    managers: Mapping[str, WorkerManager] | None = None,  # by their masters' commands
) -> list[Artisan]:
    """The processes that run from a release under `root`, which has its links resolved."""
    found = []
    for process in table:
        loaded = _loaded_folder(process)
        if (parsed := parse(process)) and release_in(loaded or process.folder, root):
            started_by = tuple(launches_of(process, launches))
            manager = (managers or {}).get(parsed[1].partition(":")[0])
            found.append(Artisan(process, *parsed, release_in(loaded, root), started_by, manager))
    return found


def unplaceable(table: Iterable[Process], commands: str) -> list[Process]:
    """Other users' workers and daemons that, started by a relative path, could be any app's."""
    return [
        process
        for process in table
        if (parsed := parse(process))
        and re.fullmatch(f"{commands}|{ENDLESS}", parsed[1])
        and process.files is None
        and process.folder is None
        and process.name != GATED
        and not parsed[0].startswith("/")
    ]


def workers(running: Sequence[Artisan], commands: str) -> list[Artisan]:
    return [artisan for artisan in running if re.fullmatch(commands, artisan.command)]


def command_pattern(names: Iterable[str]) -> str:
    """Matches the commands, and `queue:work` also in the short forms that Symfony accepts."""
    others = sorted(re.escape(name) for name in set(names) - {"queue:work"})
    return "|".join(["q(?:u|ue|ueu|ueue)?:w(?:o|or|ork)?", *others])


def worker_pattern(commands: str) -> str:
    return rf"{ARTISAN}(?:[^\x00]*\x00)*?(?:{commands})\x00"


def release_in(folder: str | None, root: str) -> str | None:
    path = PurePosixPath((folder or "").removesuffix(" (deleted)"))
    return path.name if path.parent == PurePosixPath(root, "releases") else None


def parse(process: Process) -> tuple[str, str, tuple[str, ...], dict[str, str]] | None:
    """The script, command, arguments and options of an artisan process on the host itself."""
    words = iter(process.argv)
    script = next((word for word in words if PurePosixPath(word).name == "artisan"), None)
    if script is None or process.namespaces > 1:
        return None
    positional, options = [], {}
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            separate = not equals and _TAKE_A_VALUE.fullmatch(name)
            options[name.lstrip("-")] = next(words, "") if separate else value
        else:
            positional.append(word)
    command, *arguments = positional or ["list"]
    return script, command, tuple(arguments), options


def _loaded_folder(process: Process) -> str | None:
    """PHP keeps its script open, even after the link that led to it has moved on."""
    paths = [PurePosixPath(file.removesuffix(" (deleted)")) for file in process.files or ()]
    scripts = [path for path in paths if path.name in ("artisan", BACKUP)]
    return str(scripts[-1].parent) if scripts else None

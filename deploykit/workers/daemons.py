"""The app's processes that are not workers: which of them never end, and what can restart those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from deploykit.agent.daemons import terminate
from deploykit.agent.steps import Step
from deploykit.facts import Process
from deploykit.releases.paths import SitePaths
from deploykit.workers.fitness import Fault, is_manager, pinned_script
from deploykit.workers.managers import Launch
from deploykit.workers.table import ENDLESS, OCTANE, Artisan
from deploykit.workers.wrappers import ancestors, outermost, shells_around

SCHEDULER, SCHEDULE_RUN = "schedule:work", "schedule:run"
OCTANE_RELOAD = "octane:reload"
_LOOP = re.compile(r"\b(while|until|for)\b.*\bdo\b", re.DOTALL)
_RESTARTS = re.compile(r"restart|reload|kill|stop|terminate|supervisorctl|systemctl")
_FOR_THE_WEB = re.compile(r"fpm|nginx|apache|httpd|caddy|opcache|cachetool", re.IGNORECASE)
_FOR_WORKERS = re.compile(r"artisan\s+(queue|horizon):")
# The scheduler starts a minute's tasks during second 0, so one and only one must be up for it.
_FIRST_SAFE_SECOND = 2
_SECONDS_TO_RETURN = 8
_PERIODIC = 30  # seconds of RestartSec, from which a unit is more likely a recurring task


class Way(Enum):
    """How a daemon comes to leave the old release."""

    SIGNAL = auto()  # we send SIGTERM, and its manager starts the next
    PACKAGE = auto()  # its package has registered a command for `artisan reload`
    PLAYBOOK = auto()  # only a command of the user's can do it
    ITSELF = auto()  # it is run again and again, so it may well be about to end


@dataclass(frozen=True)
class Daemon:
    artisan: Artisan
    way: Way
    obstacle: Fault | None = None  # why we do not signal it

    @property
    def delay(self) -> float:
        return _delay(self.artisan)

    def stop(self) -> Step:
        """One try. The scheduler is spared while it has a task, and around the full minute."""
        process = self.artisan.process
        if self.artisan.command != SCHEDULER:
            return terminate(process)
        # When a unit's main process ends, systemd kills the rest, such as background tasks.
        whole_unit = _starter(process) == "systemd"
        seconds = (_FIRST_SAFE_SECOND, _last_safe_second(self.artisan))
        return terminate(process, idle=True, whole_unit=whole_unit, seconds=seconds)


def title(process: Artisan) -> str:
    return f"`artisan {process.command}` (pid {process.pid})"


def is_octane(process: Artisan) -> bool:
    return bool(re.fullmatch(OCTANE, process.command))


def is_endless(process: Artisan) -> bool:
    return bool(re.fullmatch(ENDLESS, process.command)) and "once" not in process.options


def bystanders(running: Sequence[Artisan], workers: Sequence[Artisan]) -> list[Artisan]:
    """All but the workers, also those inside another command, and what they have started."""
    crew = {it.pid for it in running if it in workers or it.manager or it.in_loop}
    return [
        it
        for it in running
        if crew.isdisjoint(one.pid for one in (it.process, *ancestors(it.process)))
    ]


def daemons(others: Sequence[Artisan], reload_commands: Sequence[str] = ()) -> list[Daemon]:
    """Those of the bystanders that are known never to end, or that a manager keeps running."""
    pids = {it.pid for it in others}
    packages = {name.partition(":")[0] for name in reload_commands if name != OCTANE_RELOAD}
    found = []
    for it in others:
        if any(ancestor.pid in pids for ancestor in ancestors(it.process) if not _is_task(it)):
            continue  # a fork, or a helper, which goes with its parent
        if not (is_endless(it) or _is_kept_running(it)):
            continue
        if it.command != SCHEDULER and it.command.partition(":")[0] in packages:
            found.append(Daemon(it, Way.PACKAGE))
        elif not is_endless(it) and (_in_a_script(it.process) or _delay(it) >= _PERIODIC):
            found.append(Daemon(it, Way.ITSELF))
        else:
            obstacle = next(_obstacles(it), None)
            found.append(Daemon(it, Way.PLAYBOOK if obstacle else Way.SIGNAL, obstacle))
    return found


def wrapped_workers(running: Sequence[Artisan], workers: Sequence[Artisan]) -> list[Daemon]:
    """Commands that run a worker's loop. The restart signal ends them, as a package's would."""
    found = (it for it in running if it.in_loop and it not in workers and not it.manager)
    return [Daemon(it, Way.PACKAGE) for it in found if it.release and _is_kept_running(it)]


def out_of_sight(launches: Sequence[Launch], running: Sequence[Artisan], root: str) -> list[Launch]:
    """The programs that keep a daemon of this site running, though none of theirs is seen."""
    seen = {launch for it in running for launch in it.launches}
    return [
        it
        for it in launches
        if it not in seen and any(re.fullmatch(ENDLESS, word) for word in it.words)
        if any(f"{path}/".startswith(f"{root}/") for path in (it.directory, *it.words))
    ]


def unreplaceable(daemon: Daemon, paths: SitePaths, commands: Sequence[str]) -> Fault | None:
    """`commands` are the playbook's, which run on its host after the switch."""
    if script := pinned_script(daemon.artisan):
        return Fault(
            f"is started from {script}, so it would come back on the old release",
            f"Have its process manager run `php {paths.current}/artisan {daemon.artisan.command}`.",
        )
    return None if may_restart_daemons(commands) else daemon.obstacle


def may_restart_daemons(commands: Sequence[str]) -> bool:
    """Whether any of them could. Only the process table will show whether it did."""
    parts = (it.strip() for command in commands for it in re.split(r"&&|\|\||[;\n]", command))
    return any(
        it and not (_FOR_THE_WEB.search(it) or _FOR_WORKERS.search(it) or OCTANE_RELOAD in it)
        for it in parts
    )


def looks_like_a_restart(hook: str) -> bool:
    return bool(_RESTARTS.search(hook) or _FOR_THE_WEB.search(hook))


def _obstacles(it: Artisan) -> Iterator[Fault]:
    by_reload = (
        "add a command that restarts it to `reload`, such as `sudo supervisorctl restart NAME`"
    )
    if is_octane(it):  # a signal would also drop the requests that it is answering
        yield Fault(
            f"keeps the path of the release that it started in, even after `{OCTANE_RELOAD}`",
            f"In the playbook, {by_reload}.",
        )
    if not _has_a_manager(it):
        yield Fault(
            "has no process manager, so nothing would start it on the new release",
            "Stop it, and have Supervisor or systemd run it through `current`.",
        )
    if it.launches and all(launch.remedy for launch in it.launches):
        yield Fault(
            f"would stay down: {it.launches[0].name} does not restart it after a clean exit",
            f"Set `{it.launches[0].remedy}` there, or {by_reload}.",
        )
    if not it.ours_to_signal:
        cron = " Or have cron run `schedule:run` instead." if it.command == SCHEDULER else ""
        yield Fault(
            "belongs to another user, so it cannot be restarted",
            f"Have it run as the SSH user, or {by_reload}.{cron}",
        )
    if it.command == SCHEDULER and _last_safe_second(it) < 2 * _FIRST_SAFE_SECOND:
        yield Fault(
            f"would be down for {_delay(it):g} s, and miss a minute's tasks",
            "Set `RestartSec=1` in its unit.",
        )


def _is_task(it: Artisan) -> bool:
    """A daemon that the scheduler has started outlives the run that started it."""
    return it.scheduled and is_endless(it)


def _is_kept_running(it: Artisan) -> bool:
    if it.scheduled or it.command == SCHEDULE_RUN or "once" in it.options:
        return False
    if it.launches:
        return not all(launch.one_shot for launch in it.launches)
    return _starter(it.process) not in (None, "systemd")  # which also adopts orphans


def _has_a_manager(it: Artisan) -> bool:
    process = it.process
    in_a_service = re.search(r"(?<!ssh)(?<!sshd)\.service$", process.cgroup, re.MULTILINE)
    starter = _starter(process)
    return bool(
        it.launches
        or it.scheduled
        or (in_a_service if starter == "systemd" else starter)
        or any(_LOOP.search(" ".join(shell.argv)) for shell in shells_around(process))
    )


def _in_a_script(process: Process) -> bool:
    """As opposed to `sh -c 'cd ... && php artisan ...'`, which only starts it."""
    commands = (it.argv for it in shells_around(process))
    return any(_LOOP.search(text := " ".join(it)) or "artisan" not in text for it in commands)


def _starter(process: Process) -> str | None:
    """The name of the process manager that started it, with nothing but shells in between."""
    first = outermost(process).parent
    return first.name if first and is_manager(first) else None


def _delay(it: Artisan) -> float:
    return max((launch.delay for launch in it.launches), default=0)


def _last_safe_second(it: Artisan) -> float:
    return 60 - _SECONDS_TO_RETURN - _delay(it)

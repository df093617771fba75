"""Whether a worker can be replaced: stopped without harm, and started again on the new release."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from deploykit.facts import Process, Settings
from deploykit.queues.stores import is_movable
from deploykit.releases.paths import SitePaths
from deploykit.workers.table import Artisan, release_in
from deploykit.workers.wrappers import outermost

_MANAGERS = re.compile(r"supervisord|runsv|s6-supervise|supervise|circusd|pm2|monit", re.IGNORECASE)
_SETTINGS = re.compile(r"APP_NAME|APP_ENV|(REDIS|CACHE|QUEUE|DB)_\w+")
PRIVATE_CACHES = ("array", "null", "apc", "octane")  # what is put there reaches no other process


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str
    pinned: bool = False  # it would come back, but on the old release


def faults(
    worker: Artisan, settings: Settings, paths: SitePaths, hazards: Sequence[str]
) -> Iterator[Fault]:
    if worker.short_lived:
        return
    if worker.is_master or not worker.manager:
        yield from faults_of_its_start(worker, paths, pcntl=settings.pcntl)
    if worker.is_master:
        return
    if ignores_restart(settings) and (reason := why_not_signal(worker, settings, hazards)):
        yield Fault(
            f"does not hear `queue:restart`, and cannot be sent a signal instead: {reason}",
            "Use a cache store that processes share, such as Redis, and do not call "
            "Queue::withoutInterruptionPolling(). Restart the workers once by hand.",
        )


def faults_of_its_start(worker: Artisan, paths: SitePaths, *, pcntl: bool) -> Iterator[Fault]:
    through_current = f"`php {paths.current}/artisan {worker.command}`"
    if script := pinned_script(worker):
        yield Fault(
            f"is started from {script}, so it would come back on the old release",
            f"Have its process manager run {through_current}.",
            pinned=True,
        )
    if is_orphan(worker) and not worker.number("max-time"):
        yield Fault(
            "has no process manager, so nothing would restart it",
            f"Stop it, and have Supervisor or systemd run {through_current}.",
        )
    if worker.launches and all(launch.remedy for launch in worker.launches):
        launch = worker.launches[0]
        yield Fault(
            f"would stay down: {launch.name} does not restart it after a clean exit",
            f"Set `{launch.remedy}` there, and have the process manager read it.",
        )
    # The gate in the shell's release leads on to the current one, but only by an exec, and only
    # while that release is kept, for which pruning must be able to see who uses it.
    cut_off = not pcntl and _launcher_sits_in_a_release(worker)
    if (
        not paths.in_place
        and _started_by_a_shell(worker)
        and (cut_off or not worker.ours_to_signal)
    ):
        yield Fault(
            "is started by a relative path from a shell, which may stay in the old release",
            f"Have that shell run {through_current}.",
            pinned=True,
        )


def pinned_script(process: Artisan) -> str | None:
    """Its path to artisan, if that names a release and not `current`."""
    scripts = [posixpath.join(it.directory, process.script) for it in process.launches]
    scripts = scripts or [process.script]
    pinned = all(re.search(r"/releases/[^/]+/(\./)?artisan$", script) for script in scripts)
    return scripts[0] if pinned else None


def is_manager(process: Process) -> bool:
    return process.name == "systemd" or bool(_MANAGERS.search(" ".join(process.argv)))


def _started_by_a_shell(worker: Artisan) -> bool:
    parent = worker.process.parent
    ends_with_it = worker.launches and not any(it.goes_on for it in worker.launches)
    managed = parent is None or is_manager(parent) or ends_with_it
    return not managed and not worker.script.startswith("/")


def _launcher_sits_in_a_release(worker: Artisan) -> bool:
    parent = worker.process.parent
    return bool(parent and re.search(r"/releases/[^/]+$", parent.cwd or ""))


def is_orphan(worker: Artisan) -> bool:
    parent = worker.process.parent
    if parent is None:
        return worker.process.ppid == 0  # otherwise the parent is only hidden from us
    if parent.name == "systemd":
        return not re.search(r"\.service$", worker.process.cgroup, re.MULTILINE)
    command = " ".join(parent.argv)
    return parent.pid == 1 and not _MANAGERS.search(command) and "artisan" not in command


def is_supervised(worker: Artisan) -> bool:
    parent = outermost(worker.process).parent
    return parent is not None and "supervisord" in " ".join(parent.argv)


def ignores_restart(settings: Settings) -> bool:
    return not settings.restartable or settings.cache.driver in PRIVATE_CACHES


def is_stale(worker: Artisan, settings: Settings, configured_at: float) -> bool:
    """Whether the worker may be using other settings than the app has now."""
    overridden = "env" in worker.options or any(map(_SETTINGS.fullmatch, worker.process.variables))
    return worker.process.started < configured_at or (overridden and not settings.config_cached)


def why_not_signal(worker: Artisan, settings: Settings, hazards: Sequence[str]) -> str | None:
    """A signal cuts a job's sleep short, so it needs proof that no job is running.

    An empty `reserved` set is such proof only if every running job is sure to be in it.
    """
    connection = settings.worked(worker.connection(settings))
    if not worker.ours_to_signal:
        return "it belongs to another user"
    if settings.pops_itself:
        return "the app chooses its jobs with Worker::popUsing()"
    if not settings.pcntl:
        return "PHP has no pcntl extension"
    if connection is None or not is_movable(connection):
        return "its queue is neither in Redis nor in a database"
    if not 0 < worker.number("timeout", 60) < (connection.retry_after or 0):
        return "its --timeout reaches retry_after"
    return next(iter(hazards), None)


def stays_behind(worker: Artisan, root: str, release: str) -> bool:
    """Whether what starts this worker sits in another release, and starts the next there."""
    parent = worker.process.parent
    home = release_in(parent.cwd if parent else None, root)
    return not worker.script.startswith("/") and home not in (None, release)

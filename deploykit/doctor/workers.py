"""The worker processes, and what starts them."""

from collections.abc import Iterator, Sequence

from deploykit.doctor.facts import HostFacts, System
from deploykit.doctor.findings import (
    MID_DEPLOY,
    Diagnosis,
    Unchecked,
    Verdicts,
    fault,
    unseen_manager,
)
from deploykit.spelling import count
from deploykit.workers.fitness import faults_of_its_start
from deploykit.workers.table import Artisan
from deploykit.workers.wrappers import outermost

DEFAULT_MEMORY = 128  # MB


def endless_tries(system: System) -> Verdicts:
    for pool in system.pools:
        if pool.artisan.number("tries", 1) == 0:
            yield fault(
                f"{pool.title} has --tries=0. A job that keeps failing, and sets no limit of its "
                "own, is tried for ever and never reaches the failed jobs.",
                f"Set {pool.option('tries')} to a number such as 3.",
                host=pool.host.name,
                queues=pool.labels,
            )


def no_pcntl(system: System) -> Verdicts:
    for host, settings in system.booted:
        if not settings.pcntl and (host.pools or host.masters):
            yield fault(
                "PHP has no pcntl extension. No timeout is enforced, and SIGTERM ends a worker "
                "in the middle of its job.",
                "Install or enable pcntl for PHP's command line, and restart the workers.",
                host=host.name,
            )


def unsupervised_worker(system: System) -> Verdicts:
    return _starts(system, pinned=False)


def pinned_release(system: System) -> Verdicts:
    return _starts(system, pinned=True)


def old_code(system: System) -> Verdicts:
    for host in system.hosts:
        if host.deploying:
            yield MID_DEPLOY
        elif old := host.on_old_code:
            releases = sorted({worker.release for worker in old if worker.release})
            seen = f"on release {', '.join(releases)}" if releases else "from before it went live"
            commit = (host.commit or "")[:10]
            live = f"Commit {commit}" if host.paths.in_place else f"Release {host.live}"
            yield fault(
                f"{live} is live, but there is old code in {_processes(old)} {seen}.",
                _restart(host),
                host=host.name,
            )


def stale_config(system: System) -> Verdicts:
    for host, settings in system.booted:
        if host.deploying:
            yield MID_DEPLOY
            continue
        if host.bad_env:
            yield fault(
                f"Only the config cache keeps the app up. It does not boot on .env: {host.bad_env}",
                f"Correct {host.paths.shared}/.env, then run `deploykit restart`.",
                host=host.name,
            )
        elif keys := host.uncached_keys:
            more = f" and {len(keys) - 5} more" if len(keys) > 5 else ""
            yield fault(
                ".env was edited after the config was cached. The app still uses the old "
                f"{', '.join(keys[:5])}{more}.",
                "Run `deploykit restart`, which caches the config again and cycles the workers.",
                host=host.name,
            )
        if stale := [it for it in host.on_old_config if it not in host.on_old_code]:
            source = "The config cache" if settings.config_cached else ".env"
            yield fault(
                f"{source} was written after the start of {_processes(stale)}. A worker keeps "
                "the settings that it started with.",
                "Run `deploykit restart`.",
                host=host.name,
            )


def worker_memory(system: System) -> Verdicts:
    """--memory is a ceiling, and a worker manager starts its most workers only under load."""
    for host in system.hosts:
        if not (pools := host.pools):
            continue
        if host.memory is None:
            yield Unchecked(f"/proc/meminfo could not be read on {host.name}.")
            continue
        limits = [pool.artisan.number("memory", DEFAULT_MEMORY) for pool in pools]
        counts = [int(pool.artisan.number("max-processes", 1)) for pool in pools]
        most = sum(limit * number for limit, number in zip(limits, counts, strict=True))
        if most > host.memory:
            yield fault(
                f"{count(sum(counts), 'worker')} may grow to {most:,.0f} MB in all (--memory), on "
                f"a host with {host.memory:,} MB and {host.swap:,} MB of swap. The kernel would "
                "kill one in the middle of a job before it stopped by itself.",
                "Run fewer workers, lower their --memory, or add memory.",
                only_if=sum(limits) > host.memory + host.swap,
                host=host.name,
            )


def _starts(system: System, *, pinned: bool) -> Verdicts:
    for host in system.hosts:
        for title, process in _meant_to_stay(host):
            if host.paths.image and not outermost(process.process).ppid:
                continue  # a container's first process, which its engine restarts
            found = _start_faults(host, title, process, pinned)
            yield from found
            if not (found or process.launches or (pinned and process.script.startswith("/"))):
                yield unseen_manager(title, host.name)


def _start_faults(host: HostFacts, title: str, process: Artisan, pinned: bool) -> list[Diagnosis]:
    pcntl = host.settings is None or host.settings.pcntl
    return [
        fault(f"{title} {it.cause}.", it.fix, host=host.name)
        for it in faults_of_its_start(process, host.paths, pcntl=pcntl)
        if it.pinned == pinned
    ]


def _meant_to_stay(host: HostFacts) -> Iterator[tuple[str, Artisan]]:
    yield from ((master.manager.title, master) for master in host.masters if master.manager)
    plain = [pool for pool in host.pools if not pool.artisan.manager]
    yield from ((pool.title, pool.artisan) for pool in plain if not pool.artisan.short_lived)


def _processes(workers: Sequence[Artisan]) -> str:
    pids = ", ".join(str(worker.pid) for worker in workers[:5])
    return f"{count(len(workers), 'worker')} (pid {pids}{', ...' if workers[5:] else ''})"


def _restart(host: HostFacts) -> str:
    command = next(
        (it.manager.restart_command for it in host.masters if it.manager), "queue:restart"
    )
    return f"Run `deploykit restart`, or `php artisan {command}` on that host."

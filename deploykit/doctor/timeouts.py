"""Timeouts against what must outlast them: retry_after, and a process manager's patience."""

import math
from collections import defaultdict
from collections.abc import Iterator

from deploykit.audit.hazards import timeout_is_safe
from deploykit.doctor.facts import Job, Pool, System
from deploykit.doctor.findings import Unchecked, Verdicts, fault, unseen_manager

MARGIN = 30  # seconds, in the values that a fix suggests
_HAS_RETRY_AFTER = ("redis", "database", "beanstalkd")
_TWICE = "A job that runs that long is handed to a second worker, and runs twice."


def worker_timeout(system: System) -> Verdicts:
    yield from _other_drivers(system)
    for pool in system.pools:
        if (connection := pool.connection) and _outruns(pool.timeout, pool):
            yield fault(
                f"{pool.title} has {_timeout(pool.timeout)}, and the connection "
                f"'{connection.name}' has retry_after={_retry_after(pool):g}. {_TWICE}",
                _fix(pool.timeout, pool, pool.option("timeout")),
                host=pool.host.name,
                queues=pool.labels,
            )


def job_timeout(system: System) -> Verdicts:
    yield from _unknown_timeouts(system)
    yield from _other_drivers(system)
    for job in system.jobs.timed if system.jobs else ():
        if (timeout := job.timeout) is None:
            continue
        if not (pools := _takers(job, system)):
            yield Unchecked(f"No worker was seen that would run {job.name}.")
            continue
        short = [pool for pool in pools if _outruns(timeout, pool)]
        if short and (job.waiting or len(short) == len(pools)):
            pool = max(short, key=_retry_after)
            yield fault(
                f"{job.name} has {_timeout(timeout)}, and the connection "
                f"'{pool.connection_name}' has retry_after={_retry_after(pool):g}. {_TWICE}",
                _fix(timeout, pool, "the job's $timeout"),
                count=job.waiting,
                queues=[f"{job.connection}:{job.queue}"] if job.waiting else [],
                job=(job.name, job.file, job.line),
            )
        elif short:
            yield Unchecked(
                f"{job.name} has {_timeout(timeout)}, which is too long for the connection "
                f"'{short[0].connection_name}' but fits another. Its class does not say which "
                "it is sent to."
            )


def stop_wait(system: System) -> Verdicts:
    yield from _unknown_timeouts(system)
    of_jobs = _job_timeouts(system)
    for pool in system.pools:
        if pool.artisan.scheduled:
            continue
        if (wait := _stop_wait(pool)) is None:
            yield unseen_manager(pool.title, pool.host.name)
            continue
        longest, whose = max([(pool.timeout, "its timeout"), *of_jobs.get(pool, ())])
        if wait < longest:
            launch = pool.launches[0]
            setting = "TimeoutStopSec" if launch.unit else "stopwaitsecs"
            yield fault(
                f"{pool.title} is run by {launch.name} with {setting}={wait:g}, but {whose} is "
                f"{longest:g} s. Stopping it, or the host, kills a job that is still running.",
                f"Set {setting}={longest + MARGIN:g} there, and have the process manager read it.",
                host=pool.host.name,
                queues=pool.labels,
            )


def _job_timeouts(system: System) -> dict[Pool, list[tuple[float, str]]]:
    """A job whose queue is not known counts only if no worker would wait for it."""
    found = defaultdict(list)
    for job in system.jobs.timed if system.jobs else ():
        takers = _takers(job, system)
        if job.timeout and (job.queue or all(_is_killed(job.timeout, it) for it in takers)):
            for pool in takers:
                found[pool].append((job.timeout, f"that of {job.name}"))
    return found


def _other_drivers(system: System) -> Iterator[Unchecked]:
    for pool in system.pools:
        if pool.connection and (driver := pool.connection.driver) not in _HAS_RETRY_AFTER:
            yield Unchecked(f"The {driver} driver has no retry_after to hold a timeout against.")


def _unknown_timeouts(system: System) -> Iterator[Unchecked]:
    if system.jobs is None:
        yield Unchecked("The app's job classes could not be read.")
        return
    computed = [job.name for job in system.jobs.timed if job.timeout is None]
    if names := sorted({*computed, *system.jobs.unreadable}):
        yield Unchecked(f"Only running them would tell the timeout of {', '.join(names)}.")


def _takers(job: Job, system: System) -> list[Pool]:
    return [pool for pool in system.pools if pool.serves(job.connection, job.queue)]


def _retry_after(pool: Pool) -> float:
    """It is the worker's connection that counts, not the one that the job was sent on."""
    connection = pool.connection
    if connection is None or connection.driver not in _HAS_RETRY_AFTER:
        return math.inf
    return connection.retry_after or 0


def _outruns(timeout: float, pool: Pool) -> bool:
    return _retry_after(pool) < math.inf and not timeout_is_safe(timeout, _retry_after(pool))


def _stop_wait(pool: Pool) -> float | None:
    waits = [launch.stop_wait for launch in pool.launches if launch.stop_wait is not None]
    return max(waits, default=None)


def _is_killed(timeout: float, pool: Pool) -> bool:
    return (wait := _stop_wait(pool)) is not None and wait < timeout


def _timeout(seconds: float) -> str:
    return f"a timeout of {seconds:g} s" + ("" if seconds > 0 else ", which is no limit")


def _fix(timeout: float, pool: Pool, setting: str) -> str:
    lower = f"{setting} to a few seconds less than {_retry_after(pool):g}"
    if timeout <= 0:
        return f"Set {lower}."
    return f"Raise retry_after to {timeout + MARGIN:g} in config/queue.php, or set {lower}."

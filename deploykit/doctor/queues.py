"""The queue connections, and the jobs that wait on them."""

import shlex
from collections.abc import Iterator

from deploykit.doctor.facts import Queue, System
from deploykit.doctor.findings import Unchecked, Verdicts, fault, roughly, warning
from deploykit.facts import Settings, untagged
from deploykit.queues.stores import is_movable
from deploykit.spelling import count
from deploykit.workers.table import Artisan

TOO_LONG = 15 * 60  # seconds after which a wait is no longer someone's work in progress


def endless_block(system: System) -> Verdicts:
    for host, connection in system.connections():
        if connection.redis and connection.block_for == 0:
            yield fault(
                f"The connection '{connection.name}' has block_for=0. An idle worker waits inside "
                "Redis, where it sees no restart, pause, SIGTERM or delayed job.",
                "Set block_for to null, or to a few seconds, in config/queue.php.",
                host=host.name,
            )


def after_commit_off(system: System) -> Verdicts:
    for host, connection in system.connections():
        if host.extras is None:
            yield Unchecked(f"The queue settings could not be read on {host.name}.")
        elif connection.name not in host.extras.after_commit:
            yield warning(
                f"The connection '{connection.name}' has after_commit=false. A job that is sent "
                "inside a database transaction can run before the rows that it needs exist.",
                "Set 'after_commit' => true in config/queue.php, or call afterCommit() on them.",
                host=host.name,
            )


def prefix_from_app_name(system: System) -> Verdicts:
    for host, settings in system.booted:
        if (named := host.named_prefixes) is None:
            yield Unchecked(f".env and config/ could not be loaded afresh on {host.name}.")
            continue
        pins = {}
        for name in system.in_use:
            connection = settings.connections.get(name)
            if connection and connection.redis and f"queue:{name}" in named:
                pins["REDIS_PREFIX"] = connection.redis.prefix
        harm = "strand the waiting jobs" if pins else "hide restarts and pauses from the workers"
        if "cache" in named and settings.cache.driver not in ("file", "array", "null"):
            pins["CACHE_PREFIX"] = settings.cache.prefix
        if pins:
            yield warning(
                f"Keys start with {' and '.join(map(repr, pins.values()))}, made from APP_NAME. "
                f"Renaming the app would {harm}.",
                f"Pin today's value in .env: {' '.join(f'{k}={v}' for k, v in pins.items())}",
                host=host.name,
            )


def unworked_queue(system: System) -> Verdicts:
    yield from _uncounted(system)
    managers = {it.manager for host in system.hosts for it in host.masters if it.manager}
    configs = "".join(sorted(f" or to {it.config_file}" for it in managers))
    for queue in system.queues or ():
        if not queue.jobs or queue.was_worked or has_worker(queue, system):
            continue
        if doubt := _unseen_workers(system):
            yield Unchecked(f"No worker was seen for {queue.label}, but {doubt}.")
            continue
        served = sorted({label for pool in system.pools for label in pool.labels})
        waited = f", the oldest for {roughly(queue.waited)}" if queue.waited else ""
        work = shlex.join(["queue:work", queue.connection, f"--queue={queue.name}"])
        yield fault(
            f"{queue.label} holds {count(queue.jobs, 'job')}{waited}, and no worker on the "
            f"playbook's hosts takes from it. Workers serve: {', '.join(served) or 'nothing'}.",
            f"Run `{work}`, or add the queue to a worker{configs}. If its workers run on another "
            "host, add that host to the playbook.",
            count=queue.jobs,
            queues=[queue.label],
        )


def stranded_jobs(system: System) -> Verdicts:
    """A staging copy of the app has the same classes, and often the same Redis."""
    if system.strays is None:
        yield Unchecked("The queues' server could not be searched for other prefixes.")
        return
    alone = not any(host.neighbours for host in system.hosts)
    ours = dict.fromkeys(it.place for _, it in system.connections() if is_movable(it))
    for stray in system.strays:
        yield fault(
            f"Jobs of this app's classes wait in {stray.place}, but its queues are at "
            f"{next(iter(ours), 'another place')}. Unless they are another copy's, such as "
            "staging's, nothing will run them.",
            "Run one worker with the former APP_NAME, REDIS_PREFIX, REDIS_DB or DB_ settings "
            "until they are gone.",
            only_if=alone and stray.idle,
        )


def dead_reservations(system: System) -> Verdicts:
    yield from _uncounted(system)
    for queue in system.queues or ():
        if queue.overdue:
            yield fault(
                f"{queue.label} has {count(queue.overdue, 'reserved job')} past retry_after. "
                "Their worker has died or overrun, and no other has taken them back.",
                "See that the queue is not paused and has a free worker, which tries them again. "
                "Look in the logs for a timeout or for the kernel's out-of-memory killer.",
                count=queue.overdue,
                queues=[queue.label],
            )


def parked_jobs(system: System) -> Verdicts:
    if system.parked is None:
        yield Unchecked("The parked jobs could not be read.")
    for it in system.parked or ():
        job = (it.class_name, None, None)
        yield fault(it.problem, it.fix, only_if=False, count=it.jobs, queues=[it.queue], job=job)


def forgotten_pause(system: System) -> Verdicts:
    for frozen in {host.frozen for host in system.hosts} - {""}:
        yield warning(f"Deploys are frozen {frozen}", "To lift that, run `deploykit unlock`.")
    if system.pauses is None:
        yield Unchecked("The pauses could not be read from the cache.")
    for pause in system.pauses or ():
        held = [it for it in system.queues or () if it.pending and pause.queue in (None, it.label)]
        jobs, waited = sum(it.pending for it in held), max((it.waited for it in held), default=0)
        which = f" --queue {shlex.quote(pause.queue)}" if pause.queue else ""
        who = f" by {pause.who}" if pause.who else ""
        when = f" {roughly(pause.age)} ago" if pause.age is not None else ""
        behind = f" Behind it: {count(jobs, 'job')}, the oldest for {roughly(waited)}."
        yield fault(
            f"{pause.queue or 'Every queue'} was paused{who}{when}, with no end."
            + (behind if jobs else ""),
            f"Run `deploykit resume{which}`. A pause with --for ends by itself.",
            only_if=(waited if pause.age is None else min(waited, pause.age)) > TOO_LONG,
            count=jobs,
            queues=[it.label for it in held],
        )
    yield from _left_in_maintenance(system)


def _left_in_maintenance(system: System) -> Verdicts:
    waited = max((it.waited for it in system.queues or () if it.pending), default=0)
    for host in system.hosts:
        if host.in_maintenance and any("force" not in it.artisan.options for it in host.pools):
            yield fault(
                "The app is in maintenance mode, in which workers take no job."
                + (f" The oldest has waited for {roughly(waited)}." if waited else ""),
                "Run `php artisan up`.",
                only_if=waited > TOO_LONG,
                host=host.name,
            )


def _uncounted(system: System) -> Iterator[Unchecked]:
    if system.queues is None:
        yield Unchecked("The queues could not be read.")
    for name in system.uncounted:
        yield Unchecked(f"The queues of the connection '{name}' cannot be read.")


def has_worker(queue: Queue, system: System) -> bool:
    return any(pool.serves(queue.connection, queue.name) for pool in system.pools) or any(
        _works_on(command, queue, settings)
        for command in system.timed_commands
        for _, settings in system.booted[:1]
    )


def _works_on(command: Artisan, queue: Queue, settings: Settings) -> bool:
    """Whether a command that cron or the scheduler runs now and then takes from the queue."""
    if command.command not in ("queue:work", "queue:listen"):
        return False
    theirs = settings.worked(command.connection(settings))
    ours = settings.worked(queue.connection)
    if not (theirs and ours and theirs.place == ours.place):
        return False
    return untagged(queue.name) in map(untagged, (command.kind[1] or theirs.queue).split(","))


def _unseen_workers(system: System) -> str | None:
    if system.unseen:
        return f"{', '.join(system.unseen)} could not be asked"
    for host in system.hosts:
        if host.deploying:
            return "a deploy is running"
        if host.strangers or (host.pools and not host.settings):
            return f"what some workers on {host.name} serve cannot be told"
        if host.settings and host.settings.pops_itself:
            return "the app chooses its jobs with Worker::popUsing()"
        if any(launch.timed for launch in host.launches):
            return f"a systemd timer on {host.name} may start one"
    return None


def safety_hold(system: System) -> Verdicts:
    for host in system.hosts:
        for whom_and_why, fix in host.holds:
            yield fault(f"A safety hold stops {whom_and_why}", fix, host=host.name)

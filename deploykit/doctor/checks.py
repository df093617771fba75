"""Every check by its rule's name, and running them all."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from deploykit.doctor import hosts, queues, stores, timeouts, workers
from deploykit.doctor.facts import System
from deploykit.doctor.findings import Checkup, Diagnosis, NotChecked, Unchecked, Verdicts

Check = Callable[[System], Verdicts]

_OF_PROCESSES: dict[str, Check] = {  # these need no app that boots
    "safety-hold": queues.safety_hold,
    "endless-tries": workers.endless_tries,
    "unsupervised-worker": workers.unsupervised_worker,
    "pinned-release": workers.pinned_release,
    "old-code": workers.old_code,
    "worker-memory": workers.worker_memory,
}
_OF_WORKERS: dict[str, Check] = {
    "worker-timeout": timeouts.worker_timeout,
    "job-timeout": timeouts.job_timeout,
    "stop-wait": timeouts.stop_wait,
    "no-pcntl": workers.no_pcntl,
    "stale-config": workers.stale_config,
}
_OF_SETTINGS: dict[str, Check] = {
    "store-unreachable": hosts.store_unreachable,
    "hosts-disagree": hosts.hosts_disagree,
    "debug-mode": hosts.debug_mode,
    "endless-block": queues.endless_block,
    "after-commit-off": queues.after_commit_off,
    "prefix-from-app-name": queues.prefix_from_app_name,
    "cache-shares-database": stores.cache_shares_database,
    "cache-without-signals": stores.cache_without_signals,
    "cache-without-locks": stores.cache_without_locks,
}
_OF_STORES: dict[str, Check] = {  # one host that boots is enough for these
    "unworked-queue": queues.unworked_queue,
    "stranded-jobs": queues.stranded_jobs,
    "dead-reservations": queues.dead_reservations,
    "forgotten-pause": queues.forgotten_pause,
    "parked-jobs": queues.parked_jobs,
    "eviction-policy": stores.eviction_policy,
    "no-persistence": stores.no_persistence,
    "redis-memory": stores.redis_memory,
    "no-failed-store": stores.no_failed_store,
    "failed-never-pruned": stores.failed_never_pruned,
}
CHECKS: dict[str, Check] = {
    "host-down": hosts.host_down,
    "broken-release": hosts.broken_release,
    **_OF_PROCESSES,
    **_OF_WORKERS,
    **_OF_SETTINGS,
    **_OF_STORES,
}


def examine(system: System) -> Checkup:
    """What several hosts have in common becomes one finding."""
    seen_on: dict[Diagnosis, dict[str, None]] = defaultdict(dict)
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    passed = []
    for rule, check in CHECKS.items():
        blind = rule in _OF_STORES and not system.booted
        verdicts = [*_gaps(rule, system), *(() if blind else check(system))]
        for verdict in verdicts:
            if isinstance(verdict, Unchecked):
                reasons[verdict.reason][rule] = None
            else:
                seen_on[replace(verdict, rule=rule, hosts=())] |= dict.fromkeys(verdict.hosts)
        if not verdicts:
            passed.append(rule)
    findings = [replace(finding, hosts=tuple(names)) for finding, names in seen_on.items()]
    return Checkup(
        jobs=sum(queue.jobs for queue in system.queues or ()),
        findings=tuple(sorted(findings, key=lambda finding: not finding.blocks())),
        hosts=(*(host.name for host in system.hosts), *system.down),
        not_checked=tuple(NotChecked(rules=tuple(it), reason=why) for why, it in reasons.items()),
        passed=tuple(passed),
    )


def _gaps(rule: str, system: System) -> Iterator[Unchecked]:
    """The hosts, and the workers, that a rule needs and could not see."""
    if rule == "host-down" or (rule in _OF_STORES and system.booted):
        return
    for name in system.unseen:
        yield Unchecked(f"{name} could not be asked.")
    for host in system.hosts if rule != "broken-release" else ():
        if (host.broken or not host.settings) and rule not in _OF_PROCESSES:
            yield Unchecked(f"{host.name} has no live release that boots.")
        if host.strangers and rule in _OF_PROCESSES | _OF_WORKERS:
            yield Unchecked(
                f"The worker with pid {host.strangers[0]} on {host.name} is another user's, and "
                "names artisan by a relative path, so it could be any app's."
            )

"""Seeing that the workers came back on the release, and that the site answers."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import msgspec

from deploykit.agent import steps
from deploykit.agent.steps import CANDIDATE, STORE_SECONDS, Step
from deploykit.errors import HostLost, NeedsAPerson
from deploykit.events import Notice, Progress
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.site import Site
from deploykit.playbook import HostSpec
from deploykit.pools.horizon import require_replaced
from deploykit.pools.waking import WAKE_SUPERVISOR
from deploykit.spelling import count
from deploykit.workers import horizon
from deploykit.workers.comeback import Comeback, census
from deploykit.workers.fitness import stays_behind
from deploykit.workers.table import HORIZON, Artisan, Kind

REVIVE = (
    "Start them with `sudo supervisorctl restart all`, or `sudo systemctl reset-failed` and "
    "`sudo systemctl restart` their unit. Then run `deploykit recover`."
)
LEAST_PATIENCE = 10
MASTER: Kind = (HORIZON, None)
_HORIZON_START_SECONDS = 10  # master, supervisors and workers boot in turn, a second apart
_LOOK_SECONDS = 0.03
_HEALTH_SECONDS = 10
_HEALTH_TRIES = 4


class Unhealthy(NeedsAPerson):
    """The release itself is at fault, so going back to the last one should help."""


class CannotBoot(Unhealthy):
    pass


def await_workers(
    fleet: Fleet,
    sites: Sequence[Site],
    release: str,
    finishing: Mapping[Site, list[Artisan]],
    meanwhile: Callable[[], object] | None = None,
) -> dict[Site, int]:
    """How many workers were seen on the release, on each host that still answers.

    `meanwhile` is called while all have booted, and have yet to show that they last.
    """
    for site in sites:
        require_replaced(site)
    patience = max(fleet.playbook.queue.lease, LEAST_PATIENCE)
    patience += max(map(_slowness, sites), default=0)
    deadline = time.monotonic() + patience
    comebacks = {
        site: Comeback(
            release,
            expected=site.expected - census(finishing[site]),
            old={worker.pid for worker in finishing[site]},
            pcntl=site.settings.pcntl,
        )
        for site in sites
    }
    while True:
        asked = time.monotonic()
        _look(comebacks)
        trip = time.monotonic() - asked
        for site, comeback in comebacks.items():
            _require_on_course(site, comeback)
        late = {site: it.missing for site, it in comebacks.items() if it.missing}
        if not late:
            for site, comeback in comebacks.items():
                _mention_launchers(fleet, site, comeback)
            return {
                site: census([w for w in it.present if w.command != HORIZON]).total()
                for site, it in comebacks.items()
            }
        missing = "; ".join(f"{_count(kinds)} on {site.name}" for site, kinds in late.items())
        if time.monotonic() > deadline:
            raise NeedsAPerson(
                f"Workers did not come back within {patience:g} s: {missing}. They have no "
                "process manager, or it does not restart them or has given up.",
                fix=REVIVE,
            )
        fleet.emit(Progress(f"waiting for {missing}"))
        proofs = [it.proven_at for it in comebacks.values()]
        if None in proofs:
            time.sleep(_LOOK_SECONDS)
            continue
        if meanwhile:
            meanwhile()
        # The answer to the last look should arrive just as the proof is complete.
        left = max(filter(None, proofs), default=0) - time.monotonic() - 0.9 * trip
        time.sleep(_LOOK_SECONDS if left > trip + 2 * _LOOK_SECONDS else max(left, 0))


def require_queues_reachable(facts: FleetFacts, sites: Sequence[Site]) -> None:
    """A worker that has lost its queue stays in its loop, and runs nothing."""
    reach = [
        steps.until(
            steps.ask(CANDIDATE, "reach_queue", STORE_SECONDS, connection=connection.name),
            None,
            failing_for=LEAST_PATIENCE,
            otherwise=connection.name,
        )
        for connection in facts.in_use
        if connection.redis and connection.name in facts.candidate.settings.connections
    ]
    for site, reply in [(site, site.host.agent.send(*reach)) for site in sites]:
        with suppress(HostLost):
            for name in filter(None, reply.result()):
                raise NeedsAPerson(
                    f"The queue connection '{name}' does not answer {site.name}, so no job runs.",
                    fix=f"Bring Redis back. If the workers are down then: {REVIVE}",
                )


def check_health(fleet: Fleet, sites: Sequence[Site]) -> None:
    up = [site.host for site in sites if not site.host.agent.lost]
    hosts = [host for host in up if host.spec in serving([it.spec for it in up])]
    for host, fault in zip(hosts, fleet.each(partial(health_fault, fleet), hosts), strict=True):
        if fault:
            raise Unhealthy(f"On {host.name}, {fault}.", fix="Look at the app's log on that host.")


def health_fault(fleet: Fleet, host: Host) -> str | None:
    """What is wrong with `health_url`, as that host sees it."""
    url = fleet.playbook.health_url
    if not url or (answer := _fetch(host, url)) is None:
        return None
    parts = urlsplit(url)  # its query or password may be a secret
    return f"the health check {parts.hostname}{parts.path} failed: {answer}"


def health_steps(fleet: Fleet, host: Host) -> list[Step]:
    """The same for a host that is left alone. They fail unless the site answers."""
    url = fleet.playbook.health_url
    if not (url and host.spec in serving([it.spec for it in fleet.hosts])):
        return []
    healthy = steps.expect(steps.fetch(url, _HEALTH_SECONDS), like="2[0-9][0-9]")
    return [steps.persist(healthy, *map(str, range(200, 300)), seconds=_HEALTH_TRIES - 1)]


def serving(hosts: Sequence[HostSpec]) -> Sequence[HostSpec]:
    return [host for host in hosts if "web" in host.roles] or hosts


def look_at_all(sites: Sequence[Site]) -> None:
    for site, reply in [(site, site.host.agent.send(site.look())) for site in sites]:
        with suppress(HostLost):
            site.saw(reply.result()[0])


def _slowness(site: Site) -> float:
    return site.restart_delay + (_HORIZON_START_SECONDS if site.expected[MASTER] else 0)


def _look(comebacks: dict[Site, Comeback]) -> None:
    records = {
        site: site.host.agent.send(steps.ask(CANDIDATE, "horizon_records", STORE_SECONDS))
        for site in comebacks
        if site.expected[MASTER]
    }
    replies = [
        (site, site.host.agent.send(WAKE_SUPERVISOR, site.look(), steps.ended(comeback.seen)))
        for site, comeback in comebacks.items()
    ]
    for site, reply in replies:
        try:
            if site in records:
                found = [] if records[site].exception() else records[site].result()[0]
                site.horizon_records = msgspec.convert(found, list[horizon.HorizonRecord])
                comebacks[site].owed = horizon.owed(site.horizon_records, site.expected[MASTER])
            _, rows, ended = reply.result()
            site.saw(rows)
            comebacks[site].look([*site.masters, *site.workers], ended, time.monotonic())
        except HostLost:
            del comebacks[site]


def _mention_launchers(fleet: Fleet, site: Site, comeback: Comeback) -> None:
    behind = [
        w for w in comeback.present if stays_behind(w, site.host.survey.root, comeback.release)
    ]
    if worker := next((w for w in behind if w.process.ppid in site.launchers), None):
        advice = f"have it run `php {site.host.paths.current}/artisan {worker.command}`"
        text = f"pid {worker.process.ppid} starts workers from an old release's folder"
        fleet.emit(Notice(f"On {site.name}: {text}, which is kept for it; {advice}."))
    if site.had_scheduled_workers:
        text = "workers that run on a schedule were not waited for; their next run is on release"
        fleet.emit(Notice(f"On {site.name}: {text} {comeback.release}."))


def _require_on_course(site: Site, comeback: Comeback) -> None:
    for worker in comeback.strays:
        raise NeedsAPerson(
            f"The worker with pid {worker.pid} on {site.name} is started from an old release's "
            "folder, so it comes back on old code.",
            fix=f"Have its process manager run `php {site.host.paths.current}/artisan "
            f"{worker.command}`, and restart the manager.",
        )
    if comeback.crashing:
        raise CannotBoot(
            f"Workers on {site.name} cannot boot on release {comeback.release}: they end as soon "
            "as they start.",
            fix="Look at the app's log, and at the process manager's, on that host.",
        )


def _count(kinds: Counter[Kind]) -> str:
    def name(connection: str | None, queues: str | None) -> str:
        if connection == HORIZON:
            return f"Horizon's {queues}" if queues else "Horizon"
        return queues or "the default queue"

    return ", ".join(f"{count(n, 'worker')} for {name(*kind)}" for kind, n in kinds.items())


def _fetch(host: Host, url: str) -> str | None:
    """What was wrong with the last try, unless one worked. A reload may drop the first."""
    for attempt in range(_HEALTH_TRIES):
        time.sleep(0.5 * attempt)
        try:
            [answer] = host.agent.send(steps.fetch(url, _HEALTH_SECONDS)).result()
        except HostLost:
            return None  # reported with the other lost hosts
        if answer.isdigit() and answer.startswith("2"):
            return None
    return f"HTTP {answer}" if answer.isdigit() else str(answer)

"""Seeing that the workers came back on the release, and can reach their queues."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from deploykit.agent import steps
from deploykit.agent.steps import CANDIDATE
from deploykit.errors import HostLost, NeedsAPerson
from deploykit.events import Notice, Progress
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.pools.waking import WAKE_SUPERVISOR
from deploykit.queues.stores import store_of
from deploykit.rollout.health import Unhealthy
from deploykit.rollout.watching.watch import Watch
from deploykit.spelling import count
from deploykit.workers.comeback import Comeback, census
from deploykit.workers.fitness import stays_behind
from deploykit.workers.table import Kind

REVIVE = (
    "Start them with `sudo supervisorctl restart all`, or `sudo systemctl reset-failed` and "
    "`sudo systemctl restart` their unit. Then run `deploykit recover`."
)
LEAST_PATIENCE = 10
_LOOK_SECONDS = 0.03


class CannotBoot(Unhealthy):
    pass


def await_workers(
    fleet: Fleet,
    sites: Sequence[Site],
    release: str,
    meanwhile: Callable[[], object] | None = None,
    watch: Watch | None = None,
) -> dict[Site, int]:
    """How many workers were seen on the release, on each host that still answers.

    `meanwhile` is called while all have booted, and have yet to show that they last.
    """
    for pool in (pool for site in sites for pool in site.pools):
        pool.require_replaced()
    patience = max(fleet.playbook.queue.lease, LEAST_PATIENCE)
    patience += max((site.slowness for site in sites), default=0)
    deadline = time.monotonic() + patience
    comebacks = {
        site: Comeback(
            release,
            expected=site.roster.expected - census(site.roster.finishing),
            old={worker.pid for worker in site.roster.finishing},
            pcntl=site.settings.pcntl,
        )
        for site in sites
    }
    while True:
        asked = time.monotonic()
        _look(comebacks)
        trip = time.monotonic() - asked
        if watch:
            watch.require_sound()
            if watch.has_held_the_workers:  # so they will not come back, and it will say why
                return dict.fromkeys(comebacks, 0)
        for site, comeback in comebacks.items():
            _require_on_course(site, comeback, watch)
        late = {site: it.missing for site, it in comebacks.items() if it.missing}
        if not late:
            for site, comeback in comebacks.items():
                _mention_launchers(fleet, site, comeback)
            return {
                site: census([w for w in it.present if not w.is_master]).total()
                for site, it in comebacks.items()
            }
        missing = "; ".join(f"{_count(site, kinds)} on {site.name}" for site, kinds in late.items())
        if time.monotonic() > deadline:
            raise NeedsAPerson(
                f"Workers did not come back within {patience:g} s: {missing}. They have no "
                "process manager, or it does not restart them or has given up.",
                fix=REVIVE,
            )
        fleet.emit(Progress(f"waiting for {missing}"))
        proofs = [it.proven_at for it in comebacks.values()]
        if None in proofs:
            time.sleep(max(_LOOK_SECONDS - trip, 0))
            continue
        if watch:
            watch.ask_what_waits()
        if meanwhile:
            meanwhile()
        # The answer to the last look should arrive just as the proof is complete.
        left = max(filter(None, proofs), default=0) - time.monotonic() - 0.9 * trip
        time.sleep(_LOOK_SECONDS if left > trip + 2 * _LOOK_SECONDS else max(left, 0))


def require_queues_reachable(facts: FleetFacts, sites: Sequence[Site]) -> None:
    """A worker that has lost its queue stays in its loop, and runs nothing."""
    reach = [
        steps.until(
            steps.ask(CANDIDATE, question), None, failing_for=LEAST_PATIENCE, otherwise=it.name
        )
        for it in facts.in_use
        if it.name in facts.candidate.settings.connections and (question := store_of(it).reach())
    ]
    for site, reply in [(site, site.host.agent.send(*reach)) for site in sites]:
        with suppress(HostLost):
            for name in filter(None, reply.result()):
                raise NeedsAPerson(
                    f"The queue connection '{name}' does not answer {site.name}, so no job runs.",
                    fix=f"Bring Redis back. If the workers are down then: {REVIVE}",
                )


def _look(comebacks: dict[Site, Comeback]) -> None:
    for pool in (pool for site in comebacks for pool in site.pools):
        pool.ask_about_processes(pool.site.host.agent.app(CANDIDATE))
    replies = {
        site: site.host.agent.send(WAKE_SUPERVISOR, site.processes.step(), steps.ended(it.seen))
        for site, it in comebacks.items()
    }
    for site, reply in replies.items():
        try:
            _, rows, ended = reply.result()
        except HostLost:
            del comebacks[site]
            continue
        site.processes.saw(rows)
        comebacks[site].owed = sum((pool.owed() for pool in site.pools), Counter())
        comebacks[site].look([*site.processes.masters, *site.workers], ended, time.monotonic())


def _mention_launchers(fleet: Fleet, site: Site, comeback: Comeback) -> None:
    behind = [
        w for w in comeback.present if stays_behind(w, site.host.survey.root, comeback.release)
    ]
    if worker := next((w for w in behind if w.process.ppid in site.roster.launchers), None):
        advice = f"have it run `php {site.host.paths.current}/artisan {worker.command}`"
        text = f"pid {worker.process.ppid} starts workers from an old release's folder"
        fleet.emit(Notice(f"On {site.name}: {text}, which is kept for it; {advice}."))
    if site.roster.has_scheduled_workers:
        text = "workers that run on a schedule were not waited for; their next run is on release"
        fleet.emit(Notice(f"On {site.name}: {text} {comeback.release}."))


def _require_on_course(site: Site, comeback: Comeback, watch: Watch | None) -> None:
    for worker in comeback.strays:
        raise NeedsAPerson(
            f"The worker with pid {worker.pid} on {site.name} is started from an old release's "
            "folder, so it comes back on old code.",
            fix=f"Have its process manager run `php {site.host.paths.current}/artisan "
            f"{worker.command}`, and restart the manager.",
        )
    if comeback.crashing and not (watch and watch.saw_jobs_end_workers()):
        raise CannotBoot(
            f"Workers on {site.name} cannot boot on release {comeback.release}: they end as soon "
            "as they start.",
            fix="Look at the app's log, and at the process manager's, on that host.",
        )


def _count(site: Site, kinds: Counter[Kind]) -> str:
    def name(connection: str | None, queues: str | None) -> str:
        if manager := site.processes.managers.get(connection or ""):
            return f"{manager.title}'s {queues}" if queues else manager.title
        return queues or "the default queue"

    return ", ".join(f"{count(n, 'worker')} for {name(*kind)}" for kind, n in kinds.items())

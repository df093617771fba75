"""Guard in two commands. Between them the agents hold the queues, until a set time at most."""

import shlex
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from deploykit.agent import steps
from deploykit.agent.guard import ENDED, LAPSED, await_unlock, detach, end_file, feed
from deploykit.agent.steps import CANDIDATE, STORE, Step
from deploykit.backlog.stranding import require_served_again
from deploykit.errors import Locked, NeedsAPerson, Refused
from deploykit.events import Emit, Notice, Outcome, Watched, step
from deploykit.fleet.hosts import Host, Live, live_on
from deploykit.fleet.pauses import describe, list_pauses
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.playbook import Playbook
from deploykit.pools.inspecting import inspect
from deploykit.releases.replies import script
from deploykit.rollout.verify import REVIVE
from deploykit.rollout.watching import rules
from deploykit.rollout.watching.rules import Sighting
from deploykit.rollout.watching.watch import account
from deploykit.workers.coverage import Queue
from deploykit.workflows.guarding import verdict
from deploykit.workflows.guarding.guard import Guard, guarding
from deploykit.workflows.guarding.tool import ToolRan

FORMAT = 1
_REPLACE_SECONDS = 40  # for a worker manager: to end the old one, and to pause the new one


class Held(msgspec.Struct, frozen=True, kw_only=True):
    """The queues are drained, and stay held until `end` or for `lapses_in` seconds."""

    action: str = "guard"
    name: str | None
    lapses_in: float
    hosts: tuple[str, ...]


class _Lease(msgspec.Struct, frozen=True):
    """The lines of .deploykit/guard, merged."""

    format: int
    actor: Actor
    name: str | None
    seconds: float
    live: Live
    workers: list[tuple[str | None, str | None, int]]
    began: float  # by the host's clock
    at: float
    state: str | None = None  # how the wait came to its end
    settled: Any = None
    served: tuple[Queue, ...] = ()  # the queues that had a worker
    stamp: int = 0  # of the jobs that the watch parks
    keeps_failed_jobs: bool = True
    seen: Sighting | None = None  # by the watch
    waiting: tuple[str, ...] = ()


def begin(
    playbook: Playbook,
    *,
    seconds: float | None = None,
    name: str | None = None,
    ref: str | None = None,
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Held:
    seconds = seconds or playbook.queue.lease
    with guarding(playbook, skip_hosts, emit) as run:
        run.lock()
        run.check(ref, allow, [], dead)
        hold = run.hold_queues()
        replies = [s.host.agent.send(*_lend(run, s, seconds, name)) for s in hold.sites]
        for reply in replies:
            reply.result()
        run.recorded, run.teller.silent = False, True  # `end` has the outcome
        return Held(name=name, lapses_in=seconds, hosts=tuple(site.name for site in hold.sites))


def end(
    playbook: Playbook, *, name: str | None = None, skip_hosts: Sequence[str] = (), emit: Emit
) -> Outcome:
    with guarding(playbook, skip_hosts, emit) as run:
        fleet = run.fleet
        with step(fleet.emit, "resume"):
            found = dict(zip(fleet.hosts, fleet.each(_read), strict=True))
            first = _require_ours(found, name)
            patience = playbook.queue.drain_timeout + _REPLACE_SECONDS + playbook.queue.watch
            leases = dict(
                zip(fleet.hosts, fleet.each(lambda h: _end_on(h, found[h], patience)), strict=True)
            )
        run.lock()
        run.past_stopping = True
        fleet.each(lambda host: host.agent.send(steps.remove(_file(host))).result())
        ended = {host: it for host, it in leases.items() if it and it.state == ENDED and it.settled}
        if len(ended) < len(leases):
            _restart_after_a_lapse(run, [h.name for h in leases if h not in ended], first.seconds)
        run.actor, run.recorded = first.actor, True  # the record is that of the begin
        run.teller.open(fleet, run.actor)
        run.seconds = max(it.at - it.began for it in ended.values())
        return _verify(run, ended)


def _lend(run: Guard, site: Site, seconds: float, name: str | None) -> list[Step]:
    hold = run.hold
    assert hold and hold.opened
    plan, file = hold.plans[site], _file(site.host)
    facts = {
        "format": FORMAT,
        "actor": hold.actor,
        "name": name,
        "seconds": seconds,
        "live": live_on(site.host),
        "workers": [(*kind, count) for kind, count in site.roster.expected.items()],
        "served": list(run.facts.service.lasting),
        "opened": time.monotonic() - hold.opened,
    }
    watch: list[Step] = []
    if hold.watch and (jobs := plan.jobs):
        facts |= {"stamp": hold.watch.stamp, "keeps_failed_jobs": hold.watch.keeps_failed_jobs}
        told = {"waiting": jobs.waiting(), "seen": jobs.look(0)}
        watch = [
            jobs.alone(),
            *(feed(it, steps.append(file, {}), "entry", key) for key, it in told.items()),
        ]

    def close(state: str) -> list[Step]:
        settle = feed(plan.settle(), steps.append(file, {"state": state}), "entry", "settled")
        farewell = hold.farewell(site, watch=state == LAPSED)
        return [steps.attempt(settle, plan.let_go(), *watch, *farewell)]

    wait = steps.branch(plan.linger(seconds), ended=close(ENDED), lapsed=close(LAPSED))
    return [
        steps.remove(file),
        steps.append(file, facts),
        steps.when_alone(detach(), wait, plan.let_go()),
    ]


def _read(host: Host, *first: Step) -> _Lease | None:
    *_, ran = host.agent.send(*first, steps.run(script('cat "$file"', file=_file(host)))).result()
    merged: dict[str, Any] = {}
    with suppress(msgspec.DecodeError, KeyError):
        for line in ran["output"].splitlines():
            ended = {"at": merged["at"]} if "state" in merged else {}
            merged |= msgspec.json.decode(line, type=dict[str, Any]) | ended
            merged.setdefault("began", merged["at"] - merged["opened"])
        return msgspec.convert(merged, _Lease)
    return None


def _require_ours(found: dict[Host, _Lease | None], name: str | None) -> _Lease:
    leases = [lease for lease in found.values() if lease]
    if not leases:
        raise Refused(
            "There is no hold to end: none was begun, or it has been ended already.",
            fix="Run `deploykit guard --begin` first, with the same playbook.",
        )
    for lease in leases:
        if lease.name != name:
            given = f"--name {shlex.quote(lease.name)}" if lease.name else "no --name"
            raise Locked(
                f"The hold is another's: {lease.actor.who} began it at {lease.actor.since} with "
                f"{given}.",
                fix="Leave it to that script. To end it all the same, give the same name.",
            )
    return leases[0]


def _end_on(host: Host, lease: _Lease | None, patience: float) -> _Lease | None:
    """Has the agent that holds the queues finish, and reads how that went."""
    if lease is None:
        return None
    state, signal = host.paths.state, end_file(host.paths.state, lease.actor.id)
    return _read(
        host,
        steps.run(script(': > "$file"', file=signal), check=True),
        await_unlock(f"{state}/lock", lease.actor.id, patience),
        steps.remove(signal),
    )


def _verify(run: Guard, leases: dict[Host, _Lease]) -> Outcome:
    sites = inspect(run.fleet)
    for site in sites:
        if not site.works:
            raise NeedsAPerson(
                f"What is live on {site.name} does not work: {site.broken or 'there is nothing'}.",
                fix=f"Put it right with your own tool. If workers are down then: {REVIVE}",
            )
        site.roster.expected = Counter(
            {(on, queues): n for on, queues, n in leases[site.host].workers}
        )
        if any(name in site.processes.managers for name, _ in site.roster.expected):
            site.host.agent.boot(CANDIDATE, site.host.paths.current)
        site.processes.look_again()
        site.processes.place_strangers()
        site.roster.launches.update(site.processes.launches)
    hosts = verdict.see_workers(run.fleet, sites, {s: leases[s.host].settled for s in sites})
    verdict.mention_maintenance(run.fleet, sites, STORE)
    pauses = list_pauses(sites[0]).result()
    if still_paused := describe([key for key, _, _ in pauses]):
        run.fleet.emit(Notice(still_paused))
    verdict.require_sound(run.fleet, sites, {host: it.live for host, it in leases.items()})
    require_served_again(run.fleet, sites, leases[sites[0].host].served)
    return run.outcome(hosts, _watched(run, sites, [*leases.values()]))


def _watched(run: Guard, sites: Sequence[Site], leases: Sequence[_Lease]) -> Watched | None:
    """The agents that held the queues have watched them, and parked what they had to."""
    seen = rules.together([it.seen for it in leases if it.seen])
    if failing := sorted(seen.verdicts):
        run.holds = [hold for site in sites for hold in site.holds]
        errors = ["see `deploykit status`"] if seen.stopped else []
        first = leases[0]
        raise account(
            sites[0].store, seen, failing, first.stamp, errors, kept=first.keeps_failed_jobs
        )
    waiting = [name for it in leases for name in it.waiting]
    return rules.summary(seen, waiting) if seen.workers or waiting else None


def _restart_after_a_lapse(run: Guard, hosts: Sequence[str], seconds: float) -> None:
    """Workers that were let go too early may have loaded old code, or half of the new."""
    lapsed = f"The hold on {', '.join(hosts)} had lapsed: it was begun for {seconds:g} s."
    try:
        run.check(None, (), [])
        run.hold_queues()
        run.finish(ToolRan(0, ""))
    except (Refused, NeedsAPerson) as error:
        error.cause = f"{lapsed} {error.cause}"
        raise
    raise NeedsAPerson(
        f"{lapsed} Jobs may have run during a migration, or on old code after the switch. The "
        "workers have now been restarted, and were seen on what is live.",
        fix="Look through the failed jobs. Next time, give `guard --begin` a longer --for.",
    )


def _file(host: Host) -> str:
    return f"{host.paths.state}/guard"

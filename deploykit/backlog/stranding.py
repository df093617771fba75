"""Refusing settings under which the new workers would not find jobs that are waiting."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec import structs

from deploykit.app.client import App
from deploykit.app.questions import about_queues
from deploykit.backlog.parked import list_parked
from deploykit.errors import NeedsAPerson, Refused
from deploykit.events import Notice
from deploykit.facts import QueueConnection
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.fleet.hosts import Fleet, at_once, in_parallel
from deploykit.fleet.service import Service, Target, View
from deploykit.fleet.site import Site
from deploykit.queues.stores import is_movable, not_read, store_of, with_members
from deploykit.spelling import count
from deploykit.workers import drift
from deploykit.workers.coverage import Queue, Stores

_KEEP_THE_VARIABLE = (
    "Name the connection and the --queue in the worker's command: a config cache overrides the "
    "variables and the --env that its process manager gives it."
)
_SERVE_AGAIN = "The jobs are intact. Deploy a release, or start a worker, that takes them."


def require_nothing_stranded(facts: FleetFacts) -> None:
    """It costs no round trip unless a store moves, a queue loses its worker or one is stale."""
    _require_stores_empty(facts, facts.moves)
    moved = {move.old for move in facts.moves if move.of_store}  # those are judged as a whole
    lost = {
        q: view for q, view in facts.lost.items() if view.overridden or q.connection not in moved
    }
    for queue, waiting in _waiting(lost):
        view = lost[queue]
        by_cache = view.overridden and facts.new_settings[view.site].config_cached
        raise Refused(
            f"{waiting} would be stranded: in the new release no worker takes jobs from {queue}.",
            fix=_KEEP_THE_VARIABLE if by_cache else _keep_a_worker(view.site),
        )
    _require_none_left_by_stale_workers(facts)
    _require_none_on_a_former_default(facts)


def require_still_served(fleet: Fleet, facts: FleetFacts, *, foreign: bool = False) -> None:
    """After the switch, once the workers have been seen to come back with their old commands.

    What is live is booted again if it may not be what preflight saw: if it is `foreign`, which is
    another tool's work, or if a hook has run, which may have cached the config.
    """
    lost, moves, sites = facts.lost, facts.moves, facts.sites
    hooks = structs.replace(fleet.playbook.hooks, on_success=(), on_failure=())
    with _after_the_switch():
        if (foreign or any(structs.astuple(hooks))) and not any(s.host.agent.lost for s in sites):
            targets = dict(zip(sites, in_parallel(_what_is_live, sites), strict=True))
            live, new = facts.leader.settings, targets[facts.leader].settings
            moves = list(drift.moves(live, new, facts.connections, []))
            _require_stores_empty(facts, moves)
            lost = facts.service.lost_to(targets, facts.connections)
        _require_empty(lost)
    moved = {move.old for move in moves if move.of_store}
    _mention(
        fleet, [it for it in lost if it in facts.service.served and it.connection not in moved]
    )


def require_served_again(fleet: Fleet, sites: Sequence[Site], before: Iterable[Queue]) -> None:
    """The same for a run that began after the switch, and was told what had a worker before."""
    leader = sites[0]
    view = View(leader, leader.store, leader.settings)
    with _after_the_switch():
        lost = sorted(set(before) - Service.of(sites).served.keys(), key=str)
        here = [it for it in lost if drift.place_of(leader.settings, it.connection) == it.store]
        _require_empty(dict.fromkeys(here, view))
    _mention(fleet, here)
    if moved := [it for it in lost if it not in here]:
        raise NeedsAPerson(
            f"The app no longer looks for {moved[0]} where it did ({moved[0].store}), so the jobs "
            "there have no worker, and could not be counted.",
            fix="If any are there, put the old setting back and run `deploykit restart`.",
        )


def _keep_a_worker(site: Site) -> str:
    configs = "".join(
        {f"{it.manager.config_file}, " for it in site.processes.masters if it.manager}
    )
    return (
        "Keep a worker on that queue until its jobs have run, and retire it in a later release: "
        f"see {configs}Queue::forward() and the default queue and connection."
    )


@contextmanager
def _after_the_switch() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise NeedsAPerson(error.cause, fix=error.fix) from None


def _require_empty(lost: Mapping[Queue, View]) -> None:
    if stranded := ", ".join(f"{waiting} on {queue}" for queue, waiting in _waiting(lost)):
        raise NeedsAPerson(f"No worker is left for {stranded}.", fix=_SERVE_AGAIN)


def _mention(fleet: Fleet, retired: Sequence[Queue]) -> None:
    if names := ", ".join(map(str, retired)):
        fleet.emit(Notice(f"No worker takes jobs from {names} any more. None was waiting there."))


def _what_is_live(site: Site) -> Target:
    folder = site.host.paths.current
    with reaching(site, "its settings"):
        return Target(site.host.agent.boot("switched", folder).settings, folder, {})


def _require_stores_empty(facts: FleetFacts, moves: Sequence[drift.Move]) -> None:
    for reader in facts.readers:
        move = next((move for move in moves if move.of_store and move.old in reader.names), None)
        if move and (waiting := reader.count()):
            on_redis = facts.leader.settings.connections[move.old].redis
            hint = " (REDIS_PREFIX pins a prefix that APP_NAME would change)" if on_redis else ""
            raise Refused(
                f"{waiting} waiting jobs would be stranded: in the new release {move.how}.",
                fix=f"Keep the old value{hint}, or deploy this change once the queues are empty.",
            )


def _waiting(queues: Mapping[Queue, View]) -> Iterator[tuple[Queue, str]]:
    """Those that hold jobs, each with how many. A parked job goes back to the queue it was on."""
    groups: dict[tuple[object, str], list[Queue]] = {}
    for queue, view in queues.items():
        groups.setdefault((view.probe, queue.connection), []).append(queue)
    for group in groups.values():
        view = queues[group[0]]
        with reaching(view.site, f"the queue connection '{group[0].connection}'"):
            jobs, parked = at_once(partial(_count, view, group), partial(_parked, view, group))
        for queue in group:
            if jobs[queue.name]:
                yield queue, count(jobs[queue.name], "waiting job")
            elif parked[queue.name]:
                yield queue, count(parked[queue.name], "parked job")


def _count(view: View, queues: Sequence[Queue]) -> Counter[str]:
    connection, probe = view.settings.connections[queues[0].connection], view.probe
    if not is_movable(connection):
        sizes = {it: about_queues.queue_size(connection.name, [it.named]) for it in queues}
        return Counter({queue.name: probe.answer(size) for queue, size in sizes.items()})
    return _count_all(probe, connection, [it.named for it in queues])


def _count_all(probe: App, connection: QueueConnection, named: list[str]) -> Counter[str]:
    """The `named` queues are counted even where Redis may not be searched."""
    jobs = Counter[str]()
    for row in probe.answer(about_queues.queue_counts(connection=connection.name, queues=named)):
        jobs[store_of(connection).stored_name(row.queue)] += (
            row.pending + row.delayed + row.reserved
        )
    return jobs


def _parked(view: View, queues: Sequence[Queue]) -> Counter[str]:
    connection, jobs = view.settings.connections[queues[0].connection], Counter[str]()
    for it in list_parked(view.probe, view.settings, [connection.name]):
        name, _, queue = it.queue.partition(":")
        if drift.place_of(view.settings, name) == drift.place_of(view.settings, connection.name):
            jobs[store_of(connection).stored_name(queue)] += it.count
    return jobs


def _require_none_left_by_stale_workers(facts: FleetFacts) -> None:
    stale = next((s for s in facts.sites if any(map(s.is_stale, s.workers))), None)
    if stale is None:
        return
    if stale.works and any(it.table for it in facts.in_use):
        _require_no_forsaken_jobs(facts, stale)
    if (connection := facts.redis_connection) is None:
        return
    ours = [it.redis for it in stale.settings.connections.values() if it.redis]
    with reaching(stale, f"the queue connection '{connection}'"):
        found = stale.ask(about_queues.find_keys(connection, "*queues:*")).result()
    if keys := drift.foreign_keys(found, ours):
        raise Refused(
            f"Jobs would be stranded in {keys[0]}. The workers on {stale.name} were started with "
            f"other settings than the app has now, which put its queues at {ours[0].place}.",
            fix="Put back the old APP_NAME, REDIS_PREFIX or REDIS_DB, or deploy once those jobs "
            "have run. If they are another app's, restart the workers first.",
        )


def _require_none_on_a_former_default(facts: FleetFacts) -> None:
    """A worker with no --queue, from before an edit of .env, may be on any queue of its store."""
    unsure = {
        connection: site
        for site in facts.sites
        for worker in (site.workers if site.works else ())
        if not worker.kind[1] and worker.process.started < site.configured_at
        if (connection := site.settings.worked(worker.connection(site.settings)))
        if connection.queue != "default" and is_movable(connection)
    }
    for connection, site in unsure.items():
        store = Stores(site.settings, facts.leader.settings).name(site.settings, connection.name)
        served = {it.name for it in facts.service.served if it.store == store}
        with reaching(site, f"the queue connection '{connection.name}'"):
            jobs = _count_all(site.store, connection, ["default"])
        for queue in sorted(jobs.keys() - served):
            raise Refused(
                f"Jobs may be stranded on {connection.name}:{queue}. The workers on {site.name} "
                "were started before the settings last changed, and their replacements would "
                f"take jobs from '{connection.queue}'.",
                fix="Put back the old default queue, or deploy once those jobs have run. If the "
                "workers do not serve them now either, run `php artisan queue:restart` first.",
            )


def _require_no_forsaken_jobs(facts: FleetFacts, stale: Site) -> None:
    """With no config cache, the app reports an edited .env that its workers have not read yet."""
    settings, places = stale.settings, []
    if any(stale.is_stale(worker) and not worker.kind[0] for worker in stale.workers):
        named = [w.connection(settings) for site in facts.sites for w in site.workers]
        named += [name for site in facts.sites for name, _ in site.roster.expected if name]
        served = set(with_members(settings, named))
        spare = [it for it in facts.readers if served.isdisjoint(it.names) and not not_read([it])]
        places += [f"the queue connection '{it.names[0]}'" for it in spare if it.count()]
    names = drift.in_the_databases_of(facts.in_use, settings)
    files = [file for worker in stale.workers for file in worker.process.files or ()]
    with reaching(stale, "its database"):
        found = stale.store.answer(about_queues.forsaken_tables(connections=names, files=files))
    places += [f"the table {table}" for table in found]
    if places:
        raise Refused(
            f"Jobs would be stranded in {places[0]}. The workers on {stale.name} were started with "
            "other settings than the app has now, and their replacements would not look there.",
            fix="Put back the old QUEUE_CONNECTION or DB_ settings, or deploy once those jobs have "
            "run. If the workers do not serve them now either, restart the workers first.",
        )

"""Booting the candidate on every host, and opening the queues: the facts of a run."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from deploykit.agent.steps import CANDIDATE
from deploykit.app.client import App, BootFailed
from deploykit.app.question import Answer
from deploykit.app.questions import about_release
from deploykit.errors import Refused
from deploykit.events import Notice
from deploykit.facts import Settings
from deploykit.fleet.environments import CrewsAsked, ask_about_crews
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.fleet.former_cache import pauses_under_former_prefix
from deploykit.fleet.hosts import Fleet, in_parallel
from deploykit.fleet.service import Service, Target
from deploykit.fleet.site import Site
from deploykit.queues.odd import odd_setting, refusal
from deploykit.queues.opaque import OpaqueReader
from deploykit.queues.store import QueueReader
from deploykit.queues.stores import open_readers, store_of, with_members
from deploykit.releases.first_deploy import MAKE_A_KEY
from deploykit.releases.paths import Release
from deploykit.transport import in_thread
from deploykit.workers import drift


def check(fleet: Fleet, sites: list[Site], release: Release) -> closing[FleetFacts]:
    starts = {site: _start(site, release) for site in sites}
    probes = {site: start.app for site, start in starts.items()}
    candidate = probes[sites[0]]

    def open_queues(names: list[str]) -> list[QueueReader]:
        leader = sites[0]
        return open_readers(
            leader.settings, leader.host.transport, names, leader.store, relay=candidate
        )

    # The queues are opened while the candidate boots, and again if a worker has named another.
    foreseen = _named_connections(fleet, sites) if sites[0].works else None
    opening = None if foreseen is None else in_thread(open_queues, foreseen)
    try:
        in_parallel(lambda site: _see_booted(fleet, site, release, starts[site]), sites)
        former = in_parallel(pauses_under_former_prefix, [] if release.scratch else sites)
        named = _named_connections(fleet, sites)
        if opening and named == foreseen:
            readers, opening = opening.result(), None
        else:
            readers = open_queues(named)
    finally:
        if opening:
            opening.add_done_callback(_close_unused)
    new_settings = {site: probe.settings for site, probe in probes.items()}
    live, workers = sites[0].settings, [w for site in sites for w in site.workers]
    found = [reader.names[0] for reader in readers]
    connections = list(with_members(live, [live.default_connection, *named, *found]))
    for site in sites:
        _require_readable(site, new_settings[site], connections)
    moves = list(dict.fromkeys(drift.moves(live, candidate.settings, connections, workers)))
    for reader in readers:
        if isinstance(reader, OpaqueReader):
            theirs = [w for w in workers if w.connection(live) in reader.names]
            reader.queues.update(queue for worker in theirs for queue in worker.queues(live))
    pauses = {key: ends for found in former for key, ends in found.items()}
    facts = FleetFacts(sites, candidate, connections, moves, readers, new_settings, pauses)
    _require_one_destination(facts)
    targets = {s: Target(new_settings[s], _folder(s, release), s.candidate.env) for s in sites}
    facts.service = Service.of(sites, {site: it.crews for site, it in starts.items()})
    facts.lost = facts.service.lost_to(targets, connections)
    facts.arrivals += _open_arrivals(facts)
    return closing(facts)


def open_live_queues(fleet: Fleet, sites: list[Site]) -> tuple[App, list[QueueReader]]:
    """For a skim, which has no use for an error."""
    leader, names = sites[0], _named_connections(fleet, sites)
    return leader.store, open_readers(leader.settings, leader.host.transport, names, leader.store)


def _named_connections(fleet: Fleet, sites: list[Site]) -> list[str]:
    of_workers = {w.connection(sites[0].settings) for site in sites for w in site.workers}
    return [*fleet.playbook.queue.connections, *sorted(of_workers)]


def _close_unused(opening: Future[list[QueueReader]]) -> None:
    for reader in [] if opening.exception() else opening.result():
        reader.close()


def _require_one_destination(facts: FleetFacts) -> None:
    """Hosts may reach one server by different names, so what is compared is how each changes."""
    new, sites = facts.new_settings, [site for site in facts.sites if site.works]
    changes = [drift.changes(site.settings, new[site], facts.connections) for site in sites]
    for site, change in zip(sites, changes, strict=True):
        if change != changes[0]:
            raise Refused(
                f"In the new release {site.name} and {sites[0].name} would no longer share their "
                "queues: a queue setting has not been changed in the same way on both.",
                fix="Make the same change in .env on every host.",
            )


def _open_arrivals(facts: FleetFacts) -> Iterator[QueueReader]:
    """Jobs may already wait where the candidate will look, as when a move is being taken back."""
    old, new = facts.leader.settings.connections, facts.candidate.settings
    if names := [move.new for move in facts.moves if move.new in new.connections]:
        read = {old[name].place for reader in facts.readers for name in reader.names}
        for reader in open_readers(new, facts.leader.host.transport, names, facts.candidate):
            if new.connections[reader.names[0]].place in read:
                reader.close()
            else:
                yield reader


def require_cache_table(facts: FleetFacts, will_migrate: bool) -> None:
    """Workers crash while it is missing."""
    table = facts.candidate.settings.cache.table
    with reaching(facts.leader, "its cache"):
        if table and not will_migrate and not facts.candidate.answer(about_release.has_cache()):
            raise Refused(
                f"The cache is kept in {table.place}, which does not exist, and this deploy runs "
                "no migration that could create it.",
                fix="Add one with `php artisan make:cache-table`, or set CACHE_STORE.",
            )


def _folder(site: Site, release: Release) -> str:
    return site.candidate.folder or site.host.paths.folder(release)


class _Start(NamedTuple):
    """A candidate that is booting, with the questions that follow it without a wait."""

    app: App
    cache: Answer[bool]
    crews: CrewsAsked
    reached: dict[str, Answer[None]]  # by the connection that is the default one now


def _start(site: Site, release: Release) -> _Start:
    app = site.host.agent.boot(CANDIDATE, _folder(site, release), site.candidate.env)
    cache, crews = app.ask(about_release.has_cache()), ask_about_crews(site)
    default = site.works and site.settings.connections.get(site.settings.default_connection)
    reach = store_of(default).reach() if default else None
    return _Start(app, cache, crews, {default.name: app.ask(reach)} if default and reach else {})


def _see_booted(fleet: Fleet, site: Site, release: Release, start: _Start) -> None:
    probe, table = start.app, site.processes.look()
    try:
        settings = probe.settings
    except BootFailed as error:
        raise Refused(
            f"The new release does not boot on {site.name}: {error}",
            fix="Correct the code, or the settings in .env, and try again.",
        ) from error
    _require_readable(site, settings, ())
    _require_key(fleet, site, settings)
    fleet.keep_redis_passwords(settings)
    with reaching(site, f"its cache ({_cache_place(settings)})"):
        start.cache.result()
    default = settings.connections.get(settings.default_connection)
    if default and (reach := store_of(default).reach()):
        with reaching(
            site, f"its queue (Redis at {default.redis.address})" if default.redis else "its queue"
        ):
            (start.reached.get(default.name) or probe.ask(reach)).result()
    if not site.works:
        with reaching(site, "its settings"):
            site.use_store_of(_folder(site, release))
    if site.broken:
        reason = fleet.mask(site.broken)
        fleet.emit(Notice(f"On {site.name}: the live release does not work ({reason})."))
    site.processes.saw(table.result())
    site.processes.place_strangers()


def _require_readable(site: Site, settings: Settings, connections: Sequence[str]) -> None:
    of_pools = (pool.odd_setting(settings) for pool in site.pools)
    for odd in filter(None, (odd_setting(settings, connections), *of_pools)):
        raise refusal(odd, f"the new release on {site.name}")


def _require_key(fleet: Fleet, site: Site, settings: Settings) -> None:
    """A site that has always run without one, as an API can, may go on."""
    if settings.has_key and settings.key_fits:
        return
    key = "an APP_KEY that does not fit its cipher" if settings.has_key else "no APP_KEY"
    if site.works and site.settings.has_key and site.settings.key_fits:
        raise Refused(
            f"On {site.name} the app would have {key}, though the running one has a good one.",
            fix="Put the old key back in .env: sessions and encrypted jobs need it.",
        )
    cause = f"On {site.name} the app has {key}, so every page with a session fails."
    fix = f"Set it in {site.host.paths.shared}/.env. {MAKE_A_KEY}"
    if site.live is None:
        raise Refused(cause, fix=fix)
    fleet.emit(Notice(f"{cause} {fix}"))


def _cache_place(settings: Settings) -> str:
    redis = settings.cache.redis
    return f"Redis at {redis.address}" if redis else f"the {settings.cache.name} store"


def require_replaceable_workers(facts: FleetFacts, hazards: Sequence[str]) -> None:
    for site in facts.sites:
        of_pools = (fault for pool in site.pools for fault in pool.faults(facts.candidate, hazards))
        for fault in chain(site.processes.strangers(), of_pools):
            raise Refused(fault.cause, fix=fault.fix)

"""Choosing the store of the commit record, and seeing that the hosts share their queues."""

from collections.abc import Iterator
from contextlib import suppress

from deploykit.agent import steps
from deploykit.agent.record import OPEN, UNKNOWN, CommitRecord
from deploykit.errors import Refused
from deploykit.facts import QueueConnection
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.fleet.site import Site
from deploykit.queues.stores import not_read, store_of

_HEAD_START = 0.05  # seconds by which a host may hear from us before the leader does


def create_record(facts: FleetFacts, record_id: str) -> str | None:
    """Gives the connection that holds it. Redis comes first, since no migration locks it.

    A lone host has nobody to agree with, so nothing is written to its table of jobs.
    """
    home = facts.redis_connection
    if home:
        _create(facts, record_id, home)
    if len(facts.sites) == 1:
        return home
    tables = {it.table: it for it in facts.in_use if it.table}
    for connection in sorted(tables.values(), key=lambda it: _may_be_renamed(facts, it)):
        if home or _may_be_renamed(facts, connection):
            _create(facts, record_id, connection.name, keep=False)
        elif _create(facts, record_id, connection.name):
            home = connection.name
    return home or next(_spare_homes(facts, record_id), None)


def record_for(site: Site, facts: FleetFacts, record_id: str, connection: str) -> CommitRecord:
    names = {it: f"{it.name}:{it.host.paths.root}" for it in facts.sites}
    return CommitRecord(record_id, connection, names[site], list(names.values()))


def _create(facts: FleetFacts, record_id: str, connection: str, *, keep: bool = True) -> bool:
    """False if a migration has yet to make the table. Otherwise every host must see the record."""
    leader, *others = facts.sites
    record = record_for(leader, facts, record_id, connection)
    what = f"the queue connection '{connection}'"
    created = leader.host.agent.send(record.create())
    early = steps.poll(record.read(), OPEN, _HEAD_START)  # sent along, to save a round trip
    glimpses = {site: site.host.agent.send(early) for site in others}
    with reaching(leader, what):
        if created.result() == [UNKNOWN]:
            return False
    others = [site for site, it in glimpses.items() if it.exception() or it.result() != [OPEN]]
    shared = False
    try:
        for site, reply in [(site, site.host.agent.send(record.read())) for site in others]:
            with reaching(site, what):
                if reply.result() != [OPEN]:
                    raise _not_shared(site, leader, connection)
        shared = True
    finally:
        if not (shared and keep):
            leader.host.agent.send(steps.attempt(record.leave(for_all=True))).exception()
    return True


def _spare_homes(facts: FleetFacts, record_id: str) -> Iterator[str]:
    """A queue that cannot be read cannot hold a record either. A table that the hosts share can."""
    if not_read(facts.readers):
        for connection in facts.leader.settings.connections.values():
            with suppress(Refused):
                if connection.table and _create(facts, record_id, connection.name):
                    yield connection.name


def _may_be_renamed(facts: FleetFacts, connection: QueueConnection) -> bool:
    """A migration would take the record along, to where the live release cannot find it."""
    new = facts.candidate.settings.connections.get(connection.name)
    return bool(new and new.table and connection.table and new.table.name != connection.table.name)


def _not_shared(site: Site, leader: Site, connection: str) -> Refused:
    what = store_of(leader.settings.connections[connection]).address_parts
    return Refused(
        f"{site.name} and {leader.name} do not share the queue connection '{connection}': "
        f"their {what} differs.",
        fix="Give the hosts the same settings, or give each a playbook of its own.",
    )

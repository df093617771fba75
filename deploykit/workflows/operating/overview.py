"""Each queue's counts and oldest job, and the pauses. One round trip, however many jobs wait."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from deploykit.app.client import ProbeError, without_query
from deploykit.app.question import Answer
from deploykit.app.questions import about_queues
from deploykit.app.questions.about_queues import QueueCounts
from deploykit.facts import QueueConnection, Settings
from deploykit.fleet.pauses import Pause, known_queues, list_pauses, parse_pauses, served
from deploykit.fleet.site import Site
from deploykit.pools.busy import job_name
from deploykit.queues.stores import HOLD_NO_JOBS, is_movable, store_of, with_members

IN_USE_SECONDS = 20
SPARE_SECONDS = 3  # Laravel gives every app a Redis connection, which may lead nowhere
CACHE = "the cache"


class QueueState(msgspec.Struct, frozen=True, kw_only=True):
    queue: str  # as "connection:queue"
    pending: int = 0
    delayed: int = 0
    reserved: int = 0
    overdue: int = 0  # of the reserved: past `retry_after`, so dead or about to run twice
    oldest_seconds: int | None = None  # how long the next job has waited, if its payload says
    oldest_job: str | None = None  # its class
    workers: int = 0  # on the hosts that were looked at
    paused: bool = False


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    queues: tuple[QueueState, ...] = ()  # those that have jobs or workers, and the default one
    pauses: tuple[Pause, ...] = ()
    unread: dict[str, str] = {}  # why, for a connection in use or for CACHE
    out_of_reach: tuple[str, ...] = ()  # connections whose store failed, spare ones too


def read_overview(sites: Sequence[Site], named: Sequence[str] = ()) -> Overview:
    """Asks the first site, which needs its `store`. All need to have seen their workers.

    `named` are the playbook's connections. What cannot be read is reported, not raised.
    """
    leader, settings = sites[0], sites[0].settings
    workers = Counter(queue for site in sites for it in site.workers for queue in served(site, it))
    wanted = [settings.default_connection, *named, *(it.partition(":")[0] for it in workers)]
    in_use = with_members(settings, [name for name in wanted if name in settings.connections])
    listed = [*workers, *(f"{it.name}:{it.queue}" for it in list(in_use.values())[:1])]

    listed_pauses = list_pauses(leader, set().union(*map(known_queues, sites)))
    asked = [
        (sharing, _ask_counts(leader, sharing, listed, sharing[0].name in in_use))
        for sharing in _by_place(settings, in_use)
    ]
    unread = {name: "the app does not define it" for name in wanted if name not in in_use} | {
        name: f"its driver, {it.driver}, cannot be read"
        for name, it in in_use.items()
        if not (is_movable(it) or it.driver in HOLD_NO_JOBS)
    }
    pauses: list[Pause] = []
    try:
        pauses = parse_pauses(listed_pauses.result())
    except ProbeError as error:
        unread[CACHE] = without_query(error)
    queues: list[QueueState] = []
    failed: list[str] = []
    for sharing, reply in asked:
        try:
            counts = reply.result()
        except ProbeError as error:
            failed += [it.name for it in sharing]
            unread |= {it.name: without_query(error) for it in sharing if it.name in in_use}
        else:
            queues += _states(settings, sharing, counts, listed, workers, pauses)
    queues.sort(key=lambda state: state.queue)
    return Overview(
        queues=tuple(queues), pauses=tuple(pauses), unread=unread, out_of_reach=tuple(failed)
    )


def _by_place(
    settings: Settings, in_use: dict[str, QueueConnection]
) -> list[list[QueueConnection]]:
    """The connections that share each store. Those in use come first."""
    places: dict[str, list[QueueConnection]] = defaultdict(list)
    for connection in (in_use | settings.connections).values():
        if is_movable(connection):
            places[connection.place].append(connection)
    return list(places.values())


def _kept_in(
    settings: Settings, sharing: Sequence[QueueConnection], labels: Sequence[str]
) -> dict[str, list[str]]:
    """For each queue of this store, the labels that mean it."""
    found: dict[str, list[str]] = defaultdict(list)
    for label in dict.fromkeys(labels):
        connection, _, queue = label.partition(":")
        if settings.worked(connection) in sharing:
            found[store_of(sharing[0]).stored_name(queue)].append(label)
    return found


def _ask_counts(
    site: Site, sharing: Sequence[QueueConnection], listed: Sequence[str], in_use: bool
) -> Answer[list[QueueCounts]]:
    queues = list(_kept_in(site.settings, sharing, listed))
    seconds = IN_USE_SECONDS if in_use else SPARE_SECONDS
    return site.ask(about_queues.queue_counts(sharing[0].name, queues), seconds)


def _states(
    settings: Settings,
    sharing: Sequence[QueueConnection],
    counts: Sequence[QueueCounts],
    listed: Sequence[str],
    workers: Counter[str],
    pauses: Sequence[Pause],
) -> Iterator[QueueState]:
    known = _kept_in(settings, sharing, listed)
    holding = {store_of(sharing[0]).stored_name(row.queue): row for row in counts}
    paused = {pause.queue for pause in pauses}
    for queue in known | holding:
        owner = next((it for it in sharing if it.queue == queue), sharing[0])
        labels = known.get(queue) or [f"{owner.name}:{queue}"]
        row = holding.get(queue) or QueueCounts(queue)
        worked_as = [label for label in labels if workers[label]] or labels
        yield QueueState(
            queue=labels[0],
            pending=row.pending,
            delayed=row.delayed,
            reserved=row.reserved,
            overdue=row.overdue,
            oldest_seconds=row.waited,
            oldest_job=row.names and job_name(row.names.encode()),
            workers=sum(workers[label] for label in labels),
            paused=None in paused or paused.issuperset(worked_as),
        )

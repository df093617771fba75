"""The kinds of queue store, and which stores an app's jobs are read from."""

from collections.abc import Iterable
from contextlib import ExitStack

from deploykit.app.client import App
from deploykit.errors import Refused
from deploykit.facts import QueueConnection, Settings
from deploykit.queues.database import TableStore
from deploykit.queues.odd import odd_setting, refusal
from deploykit.queues.opaque import OpaqueReader, OpaqueStore
from deploykit.queues.redis.store import RedisStore
from deploykit.queues.store import Opening, QueueReader, QueueStore
from deploykit.transport import Transport, in_thread

KINDS: tuple[type[QueueStore], ...] = (RedisStore, TableStore, OpaqueStore)  # the first that fits
HOLD_NO_JOBS = frozenset({"sync", "null", "deferred", "background", "failover"})


def store_of(connection: QueueConnection) -> QueueStore:
    if connection.driver in HOLD_NO_JOBS:
        return QueueStore(connection)
    return next(kind(connection) for kind in KINDS if kind.keeps(connection))


def is_movable(connection: QueueConnection | None) -> bool:
    """Whether its jobs can be counted, waited for, parked and rewritten."""
    return connection is not None and store_of(connection).movable


def open_readers(
    settings: Settings,
    transport: Transport,
    named: Iterable[str],
    app: App,
    *,
    relay: App | None = None,
) -> list[QueueReader]:
    """For the default connection, the named ones, and any other that is found holding jobs.

    `app` is the release whose settings these are.
    """
    in_use = with_members(settings, [settings.default_connection, *named])
    if odd := odd_setting(settings, in_use, of_place=True):
        raise refusal(odd, settings.base_path)
    opening = Opening(settings, in_use, transport, app, relay or app)
    by_kind: dict[type[QueueStore], list[QueueConnection]] = {kind: [] for kind in KINDS}
    for connection in opening.connections:
        by_kind.get(type(store_of(connection)), []).append(connection)
    opened = [in_thread(kind.open, its, opening) for kind, its in by_kind.items() if its]
    with ExitStack() as undo:
        for reader in (one for it in opened if not it.exception() for one in it.result()):
            undo.callback(reader.close)
        readers = [reader for it in opened for reader in it.result()]
        undo.pop_all()
    return readers


def not_read(readers: Iterable[QueueReader]) -> list[str]:
    """The queues whose jobs these readers do not give, as "connection:*"."""
    return [f"{reader.names[0]}:*" for reader in readers if isinstance(reader, OpaqueReader)]


def rewritable(readers: Iterable[QueueReader], settings: Settings) -> list[str]:
    """One connection for each place whose jobs can be moved."""
    names = (reader.names[0] for reader in readers)
    return [name for name in names if is_movable(settings.connections[name])]


def with_members(settings: Settings, wanted: Iterable[str]) -> dict[str, QueueConnection]:
    found: dict[str, QueueConnection] = {}
    names = list(wanted)
    while names:
        if (name := names.pop(0)) not in settings.connections:
            raise Refused(
                f"The queue connection '{name}' is in use, but the app does not define it.",
                fix="Correct QUEUE_CONNECTION, the worker's command or the playbook. "
                f"config/queue.php has: {', '.join(settings.connections)}.",
            )
        if name not in found:
            found[name] = settings.connections[name]
            names += found[name].members
    return found

"""Refusing settings under which the new workers would not find jobs that are waiting."""

from deploykit.agent.plans import ask_store
from deploykit.errors import Refused
from deploykit.queues.reader import not_read, with_members
from deploykit.workflows.checking import drift
from deploykit.workflows.checking.preflight import Checked, reaching
from deploykit.workflows.hosts.site import Site


def require_nothing_stranded(checked: Checked) -> None:
    for reader in checked.readers:
        move = next((move for move in checked.moves if move.old in reader.names), None)
        if move and (waiting := reader.count()):
            on_redis = checked.leader.settings.connections[move.old].redis
            hint = " (REDIS_PREFIX pins a prefix that APP_NAME would change)" if on_redis else ""
            raise Refused(
                f"{waiting} waiting jobs would be stranded: in the new release {move.how}.",
                fix=f"Keep the old value{hint}, or deploy this change once the queues are empty.",
            )
    stale = next((s for s in checked.sites if any(map(s.is_stale, s.workers))), None)
    if stale is None:
        return
    if stale.works and any(it.table for it in checked.in_use):
        _require_no_forsaken_jobs(checked, stale)
    if (connection := checked.redis_connection) is None:
        return
    ours = [it.redis for it in stale.settings.connections.values() if it.redis]
    with reaching(stale, f"the queue connection '{connection}'"):
        search = ask_store("find_keys", connection=connection, pattern="*queues:*")
        [found] = stale.host.agent.send(search).result()
    if keys := drift.foreign_keys(found, ours):
        raise Refused(
            f"Jobs would be stranded in {keys[0]}. The workers on {stale.name} were started with "
            f"other settings than the app has now, which put its queues at {ours[0].place}.",
            fix="Put back the old APP_NAME, REDIS_PREFIX or REDIS_DB, or deploy once those jobs "
            "have run. If they are another app's, restart the workers first.",
        )


def _require_no_forsaken_jobs(checked: Checked, stale: Site) -> None:
    """With no config cache, the app reports an edited .env that its workers have not read yet."""
    settings, places = stale.settings, []
    if any(stale.is_stale(worker) and not worker.kind[0] for worker in stale.workers):
        named = [w.connection(settings) for site in checked.sites for w in site.workers]
        named += [name for site in checked.sites for name, _ in site.expected if name]
        served = set(with_members(settings, named))
        spare = [it for it in checked.readers if served.isdisjoint(it.names) and not not_read([it])]
        places += [f"the queue connection '{it.names[0]}'" for it in spare if it.count()]
    names = drift.in_the_databases_of(checked.in_use, settings)
    files = [file for worker in stale.workers for file in worker.process.files or ()]
    with reaching(stale, "its database"):
        found = stale.store.ask("forsaken_tables", list[str], connections=names, files=files)
    places += [f"the table {table}" for table in found]
    if places:
        raise Refused(
            f"Jobs would be stranded in {places[0]}. The workers on {stale.name} were started with "
            "other settings than the app has now, and their replacements would not look there.",
            fix="Put back the old QUEUE_CONNECTION or DB_ settings, or deploy once those jobs have "
            "run. If the workers do not serve them now either, restart the workers first.",
        )

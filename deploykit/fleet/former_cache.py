"""Which cache the workers use, if they were started before the app's settings last changed."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from deploykit.app.client import ProbeError
from deploykit.app.questions import about_pauses, about_queues
from deploykit.app.questions.about_pauses import Pauses
from deploykit.errors import Refused
from deploykit.facts import Settings
from deploykit.fleet.records import CachePlace, RunRecord
from deploykit.fleet.site import Site
from deploykit.workers.fitness import is_stale
from deploykit.workers.table import Artisan


def cache_place(settings: Settings) -> CachePlace:
    cache = settings.cache
    if redis := cache.redis:
        return CachePlace(f"redis at {redis.address}", cache.prefix, redis.database, redis.prefix)
    return CachePlace(cache.table.place if cache.table else cache.driver, cache.prefix)


def caches_of(site: Site, workers: Iterable[Artisan]) -> set[CachePlace | None]:
    """Those of the stale ones among these workers. None stands for any that is not known."""
    record = _last_switch(site)
    return {
        record.cache if record and _started_by(record, it, site.settings) else None
        for it in workers
        if site.is_stale(it)
    }


def pauses_under_former_prefix(site: Site) -> Pauses:
    """From here on, the site's restart signal is written under the recorded prefix too."""
    if not (caches := caches_of(site, site.workers)):
        return {}
    record, pauses = _last_switch(site), Pauses()
    # Even workers that are not known to use it are likely to, and the signal does no harm.
    if record and (former := record.cache) and _is_beside(former, site.settings):
        with suppress(ProbeError):
            use = about_pauses.use_former_cache(former.prefix, former.database, former.redis_prefix)
            found = site.ask(use).result()
            pauses = found if former in caches else {}
    carried = {(it.database, _stem(it) + key) for it in caches if it for key in pauses}
    for _, key in sorted(foreign_pauses(site) - carried):
        raise Refused(
            f"The workers on {site.name} were started with other settings than the app has "
            f"now, and may obey the pause '{key}', which new ones would not.",
            fix="Run `queue:pause` again if it is meant to last, then restart the workers "
            "through their process manager.",
        )
    return pauses


def foreign_pauses(site: Site) -> set[tuple[int, str]]:
    """The database and key of each pause on the cache's server that the app does not see."""
    own = cache_place(site.settings)
    search = about_queues.find_keys(None, "*illuminate:queue*:paused*")
    if site.settings.cache.redis:
        with suppress(ProbeError):
            return {
                (it["database"], it["key"])
                for it in site.ask(search).result()
                if it["database"] != own.database
                or not it["key"].startswith(f"{_stem(own)}illuminate:")
            }
    return set()


def _last_switch(site: Site) -> RunRecord | None:
    return next((it for it in site.records if it.verdict == "commit"), None)


def _started_by(record: RunRecord, worker: Artisan, settings: Settings) -> bool:
    """A worker that started later may have read settings that have been edited again since."""
    overridden = is_stale(worker, structs.replace(settings, config_cached=False), configured_at=0)
    return (
        record.outcome == "success"
        and record.began <= worker.process.started <= record.at
        and worker.release in (None, record.release)
        and not overridden
    )


def _is_beside(former: CachePlace, settings: Settings) -> bool:
    """Whether it is another place that the cache's own connection can reach."""
    own, redis = cache_place(settings), settings.cache.redis
    return bool(redis and not redis.cluster) and former.store == own.store and former != own


def _stem(place: CachePlace) -> str:
    return place.redis_prefix + place.prefix

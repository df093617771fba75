"""The queues that have a worker now, and those that would have one on another release."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from secrets import token_hex
from typing import NamedTuple

from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_release
from deploykit.errors import Refused
from deploykit.facts import Settings
from deploykit.fleet.environments import Crew, CrewsAsked, crews, master_of
from deploykit.fleet.hosts import in_parallel
from deploykit.fleet.site import Site
from deploykit.releases.config_cache import UNCACHED
from deploykit.workers.coverage import Queue, Stores, forwarded_away, popped
from deploykit.workers.table import Artisan


class Target(NamedTuple):
    """The release that a site's workers are to run."""

    settings: Settings
    folder: str
    env: Mapping[str, str]  # with which it was booted


class View(NamedTuple):
    """The live release as some workers see it, through which their jobs can be counted."""

    site: Site
    probe: App
    settings: Settings
    overridden: bool = False  # by their own variables


@dataclass
class Service:
    crews: dict[Site, list[Crew]] = field(default_factory=dict)  # the leader's first
    served: dict[Queue, View] = field(default_factory=dict)
    lasting: set[Queue] = field(default_factory=set)  # those with a worker that is meant to stay

    @classmethod
    def of(cls, sites: Sequence[Site], asked: Mapping[Site, CrewsAsked] | None = None) -> "Service":
        of_each = in_parallel(lambda site: crews(site, (asked or {}).get(site)), sites)
        service = cls(dict(zip(sites, of_each, strict=True)))
        for found in in_parallel(lambda site: list(service._served_on(site)), sites):
            for queue, worker, view in found:
                service.served.setdefault(queue, view)
                service.lasting |= set() if worker.short_lived else {queue}
        return service

    def lost_to(self, targets: Mapping[Site, Target], in_use: Collection[str]) -> dict[Queue, View]:
        """The queues from which no worker on any host would take a job."""
        found = in_parallel(lambda site: set(self._served_by(site, targets[site])), list(targets))
        lost = dict(self.served)
        for site in (site for site in targets if site.works):
            for queue in forwarded_away(site.settings, targets[site].settings, self._stores(site)):
                if queue.connection in in_use:
                    lost.setdefault(queue, View(site, site.store, site.settings))
        return {queue: view for queue, view in lost.items() if not any(queue in it for it in found)}

    def _served_on(self, site: Site) -> Iterator[tuple[Queue, Artisan, View]]:
        for crew in self.crews[site] if site.works else ():
            view = View(site, site.store, site.settings)
            if crew.env and not site.settings.config_cached:
                with suppress(ProbeError):
                    folder = site.host.paths.release(str(site.live))
                    view = View(site, *_boot(site, folder, crew.env), overridden=True)
            for worker in crew.workers:
                for queue in popped(worker, view.settings, self._stores(site)):
                    yield queue, worker, view

    def _served_by(self, site: Site, target: Target) -> Iterator[Queue]:
        # With UNCACHED, today's .env stands in for a cache that is yet to be built from it.
        cached = target.settings.config_cached or target.env == UNCACHED
        for crew in self.crews[site]:
            settings = _as_seen_by(crew, site, target) if crew.env and not cached else None
            for worker in (it for it in crew.workers if not master_of(site, it)):
                yield from popped(worker, settings or target.settings, self._stores(site))

    def _stores(self, site: Site) -> Stores:
        return Stores(site.settings, next(iter(self.crews)).settings)


def _as_seen_by(crew: Crew, site: Site, target: Target) -> Settings:
    try:
        return _boot(site, target.folder, {**target.env, **crew.env})[1]
    except ProbeError:  # its text may quote one of the values
        raise Refused(
            f"The new release does not boot on {site.name} with the variables of the worker with "
            f"pid {crew.workers[0].pid}.",
            fix="Correct the `environment` or the --env that its process manager gives it.",
        ) from None


def _boot(site: Site, folder: str, env: Mapping[str, str]) -> tuple[App, Settings]:
    probe = site.host.agent.boot(f"worker-{token_hex(4)}", folder, env)
    return probe, probe.answer(about_release.settings_without_secrets())

"""Finding the cache keys of workers that were started before the cache prefix changed."""

from contextlib import suppress

from msgspec import Struct

from deploykit.agent import steps
from deploykit.agent.steps import ask_store
from deploykit.app.client import ProbeError
from deploykit.app.questions import about_pauses, about_queues
from deploykit.app.questions.about_pauses import Pauses
from deploykit.errors import Refused
from deploykit.fleet.site import Site

_LONGEST_LISTEN = 5


class Overheard(Struct):
    pauses: Pauses
    unheard: bool  # whether some worker's prefix stayed unknown


def pauses_under_former_prefix(site: Site) -> Pauses:
    """From here on, the site's restart signal is written under that prefix too."""
    server = site.settings.cache.redis
    if not (server and any(map(site.is_stale, site.workers))):
        return {}
    if (heard := overhear(site)) and (heard.pauses or not heard.unheard):
        return heard.pauses
    _refuse_foreign_pauses(site, f"{server.prefix}{site.settings.cache.prefix}illuminate:")
    return {}


def overhear(site: Site) -> Overheard | None:
    """Listens to the stale workers' talk with the cache, where that can be done."""
    server, agent = site.settings.cache.redis, site.host.agent
    stale = [worker for worker in site.workers if site.is_stale(worker)]
    if not (stale and server) or server.tls or server.cluster:
        return None
    if all(worker.ours_to_signal for worker in stale):
        seconds = min(max(worker.number("sleep", 3) for worker in stale) + 0.5, _LONGEST_LISTEN)
        with suppress(ProbeError):
            [ports] = agent.send(steps.local_ports(worker.pid for worker in stale)).result()
            [heard] = agent.send(
                ask_store(about_pauses.overhear(ports=ports, seconds=seconds))
            ).result()
            return Overheard(dict(heard["pauses"]), bool(heard["unheard"]))
    return None


def _refuse_foreign_pauses(site: Site, own_prefix: str) -> None:
    search = ask_store(
        about_queues.find_keys(connection=None, pattern="*illuminate:queue*:paused*")
    )
    with suppress(ProbeError):
        for found in site.host.agent.send(search).result()[0]:
            if not found["key"].startswith(own_prefix):
                raise Refused(
                    f"The workers on {site.name} were started with other settings than the app has "
                    f"now, and may obey the pause '{found['key']}', which new ones would not.",
                    fix="Run `queue:pause` again if it is meant to last, then restart the workers "
                    "through their process manager.",
                )

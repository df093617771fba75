"""The health check: seeing that the site answers, from each host that serves it."""

import time
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.errors import HostLost, NeedsAPerson
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.site import Site
from deploykit.playbook import HostSpec

_HEALTH_SECONDS = 10


_HEALTH_TRIES = 4


class Unhealthy(NeedsAPerson):
    """The release itself is at fault, so going back to the last one should help."""


def check_health(fleet: Fleet, sites: Sequence[Site]) -> None:
    up = [site.host for site in sites if not site.host.agent.lost]
    hosts = [host for host in up if host.spec in serving([it.spec for it in up])]
    for host, fault in zip(hosts, fleet.each(partial(health_fault, fleet), hosts), strict=True):
        if fault:
            raise Unhealthy(f"On {host.name}, {fault}.", fix="Look at the app's log on that host.")


def health_fault(fleet: Fleet, host: Host) -> str | None:
    """What is wrong with `health_url`, as that host sees it."""
    url = fleet.playbook.health_url
    if not url or (answer := _fetch(host, url)) is None:
        return None
    parts = urlsplit(url)  # its query or password may be a secret
    return f"the health check {parts.hostname}{parts.path} failed: {answer}"


def health_steps(fleet: Fleet, host: Host) -> list[Step]:
    """The same for a host that is left alone. They fail unless the site answers."""
    url = fleet.playbook.health_url
    if not (url and host.spec in serving([it.spec for it in fleet.hosts])):
        return []
    healthy = steps.expect(steps.fetch(url, _HEALTH_SECONDS), like="2[0-9][0-9]")
    return [steps.persist(healthy, *map(str, range(200, 300)), seconds=_HEALTH_TRIES - 1)]


def serving(hosts: Sequence[HostSpec]) -> Sequence[HostSpec]:
    return [host for host in hosts if "web" in host.roles] or hosts


def _fetch(host: Host, url: str) -> str | None:
    """What was wrong with the last try, unless one worked. A reload may drop the first."""
    for attempt in range(_HEALTH_TRIES):
        time.sleep(0.5 * attempt)
        try:
            [answer] = host.agent.send(steps.fetch(url, _HEALTH_SECONDS)).result()
        except HostLost:
            return None  # reported with the other lost hosts
        if answer.isdigit() and answer.startswith("2"):
            return None
    return f"HTTP {answer}" if answer.isdigit() else str(answer)

"""Planning a host's Horizon, and seeing that the old one has gone."""

import posixpath
from contextlib import suppress

import msgspec

from deploykit.agent.steps import CANDIDATE, Step
from deploykit.errors import HostLost, NeedsAPerson
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.pools.horizon_plan import HorizonPlan
from deploykit.workers.horizon import Replaced
from deploykit.workers.table import HORIZON_OVERSEERS, worker_pattern


def plan_horizon(fleet: Fleet, site: Site, deploy_id: str) -> HorizonPlan:
    files = set()
    if site.balance_file and any(process.of_horizon for process in site.running):
        folders = map(site.host.paths.release, site.releases_in_use)
        files = {posixpath.join(folder, site.balance_file) for folder in folders}
    retry_after = max(it.retry_after or 0 for it in site.settings.connections.values())
    return HorizonPlan(
        deploy_id, tuple(sorted(files)), fleet.playbook.queue.drain_timeout + retry_after
    )


def replace_horizon(site: Site, plan: HorizonPlan) -> list[Step]:
    """Planned wherever the app has Horizon, since a master may start at any moment."""
    if site.balance_file is None and not site.masters:
        return []
    site.horizon_replacement = plan.replace(
        pattern=worker_pattern(HORIZON_OVERSEERS),
        pids=[master.pid for master in site.masters],
        releases=f"{site.host.survey.root}/releases",
        candidate=CANDIDATE,
    )
    return [site.horizon_replacement]


def require_replaced(site: Site) -> None:
    if site.horizon_replacement is None:
        return
    with suppress(HostLost):
        [answer] = site.host.agent.send(site.horizon_replacement).result()
        require_ended(site, msgspec.convert(answer, Replaced))


def require_ended(site: Site, replaced: Replaced) -> None:
    pause = "; ".join(
        f"`php artisan horizon:pause{f'-supervisor {role}' if role else ''}`"
        for role in replaced.unpaused
    )
    if replaced.stuck:
        raise NeedsAPerson(
            f"The old Horizon on {site.name} did not end (pid {replaced.stuck[0]}).",
            fix="Restart it through its process manager."
            + (f" It was paused, so then run {pause}." if pause else ""),
        )
    if pause:
        raise NeedsAPerson(
            f"Horizon on {site.name} was paused, and did not come back to be paused again.",
            fix=f"Look at its process manager's log. When it starts, run {pause}.",
        )

"""What another tool has left on the hosts, and whether the workers were seen running it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from deploykit.agent.guard import GONE
from deploykit.agent.steps import STORE_SECONDS
from deploykit.app.questions import about_release
from deploykit.errors import HostLost, NeedsAPerson
from deploykit.events import HostOutcome, Notice, step
from deploykit.fleet.hosts import Fleet, Host, Live, in_parallel, live_on
from deploykit.fleet.site import Site
from deploykit.pools.leftovers.replacing import Leftovers
from deploykit.pools.leftovers.sight import Sight
from deploykit.rollout import verify
from deploykit.rollout.health import check_health
from deploykit.spelling import workers_in_sight
from deploykit.workers.daemons import OCTANE_RELOAD

GO_BACK = "Put it right, or go back, with your own tool under `deploykit guard`."


def survey_again(fleet: Fleet) -> None:
    def look(host: Host) -> None:
        with suppress(HostLost):
            host.look()

    fleet.each(look)


def where_things_stand(fleet: Fleet) -> str:
    states = (
        f"{host.name} is out of reach" if host.agent.lost else f"{host.name} is on {live_on(host)}"
        for host in fleet.hosts
    )
    return f"{'; '.join(states)}. The queues are resumed."


def see_workers(
    fleet: Fleet,
    sites: Sequence[Site],
    settled: Mapping[Site, Any],
    meanwhile: Callable[[], object] | None = None,
) -> tuple[HostOutcome, ...]:
    """Each host is judged by its own `current`, since a tool may name releases by the clock."""
    for site, answer in settled.items():
        _require_settled(site, answer)

    def see(site: Site) -> int:
        release = str(site.host.survey.current)
        seen = verify.await_workers(fleet, [site], release, meanwhile)
        return seen.get(site, 0)

    with step(fleet.emit, "verify") as verifying:
        try:
            seen = in_parallel(see, sites)
        except verify.CannotBoot as fault:
            fault.fix += f" {GO_BACK} If workers are down then: {verify.REVIVE}"
            raise
        verifying.detail = workers_in_sight(sum(seen))
    fleet.require_every_host()
    return tuple(
        HostOutcome(host=site.name, release=site.host.survey.current, workers=workers)
        for site, workers in zip(sites, seen, strict=True)
    )


def mention_maintenance(fleet: Fleet, sites: Sequence[Site], probe: str) -> None:
    """A script that fails between `artisan down` and `artisan up` leaves the workers idle."""
    down = {
        it.name: it.host.agent.app(probe).ask(about_release.in_maintenance(), STORE_SECONDS)
        for it in sites
    }
    if hosts := [name for name, answer in down.items() if answer.value]:
        text = "so workers without --force take no job until `php artisan up`"
        fleet.emit(Notice(f"The app is in maintenance mode on {', '.join(hosts)}, {text}."))


def require_sound(
    fleet: Fleet, sites: Sequence[Site], before: Mapping[Host, Live], at_risk: Collection[str] = ()
) -> None:
    """`at_risk` are the classes that the old code can queue, and the new harms."""
    now = {host: live_on(host) for host in fleet.hosts}
    moved = [host for host in now if now[host] != before[host]]
    commits = {live.commit for live in now.values()}
    same = len(commits) == 1 and None not in commits
    apart = len(moved) not in (0, len(now)) and len(set(now.values())) > 1 and not same
    if apart or len(commits - {None}) > 1:
        raise NeedsAPerson("The hosts were left on different code.", fix=GO_BACK)
    leftovers = Leftovers(fleet, [_sight(fleet, site) for site in sites])
    leftovers.at_risk = at_risk if moved else ()
    if fleet.playbook.health_url:
        with step(fleet.emit, "health"):
            check_health(fleet, sites)
    leftovers.replace(sites)
    fleet.require_every_host()


def _sight(fleet: Fleet, site: Site) -> Sight:
    """Whether the tool has reloaded Octane does not show, so in a checkout we do it too."""
    live = str(site.host.survey.current)
    return Sight(site, fleet.playbook, live, reload_commands=[OCTANE_RELOAD])


def _require_settled(site: Site, answer: Any) -> None:
    _, (_, (state, replaced)) = answer
    if state != GONE:
        raise NeedsAPerson(
            f"A worker that started on {site.name} during the hold did not exit within "
            "`drain_timeout`, and may run old code.",
            fix="When its job has ended, run `deploykit restart`.",
        )
    for pool in site.pools:
        pool.require_replaced(replaced)

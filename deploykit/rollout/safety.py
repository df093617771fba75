"""The safety holds that a run may have to leave, and which workers each covers."""

import shlex
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from deploykit.errors import Refused
from deploykit.facts import untagged
from deploykit.fleet.holds import SafetyHold, new_hold
from deploykit.fleet.records import Actor
from deploykit.fleet.site import Site
from deploykit.rollout.migrating.schema import Migrated

RECOVER = "Run `deploykit recover`."


def until_switched(site: Site, actor: Actor, name: str, *, migrates: bool) -> SafetyHold:
    """Written before the commit, since a host that then fails may be unable to write anything."""
    what = (
        f"migrations of {name} may have run"
        if migrates
        else f"{actor.action} of {name} may have gone ahead"
    )
    cause = f"The {what}, and this host did not switch to it."
    return new_hold(actor, "schema" if migrates else "switch", site.name, cause, RECOVER)


def for_schema(site: Site, actor: Actor, migrated: Migrated) -> SafetyHold:
    """`actor` ran the migrations. This takes the place of its `until_switched`."""
    cause = f"{migrated.cause} The older release that is live may not survive that."
    return new_hold(actor, "schema", site.name, cause, migrated.ways_out)


def for_jobs_at_risk(
    site: Site, actor: Actor, *, queues: Collection[str] = (), park: Sequence[str] = ()
) -> SafetyHold:
    """With no `queues`, any may hold such a job."""
    recover = shlex.join(["deploykit", "recover", *(w for name in park for w in ("--park", name))])
    hold = new_hold(
        actor,
        "jobs",
        site.name,
        "Waiting jobs that the live release would harm could not be parked or renamed.",
        f"See that the queue's store answers and has room, then run `{recover}`.",
    )
    at_risk = tuple(sorted(queues))
    return replace(hold, queues=at_risk, spared=_spared(site, at_risk), previous=site.written_by)


def require_no_hold(sites: Sequence[Site], action: str) -> None:
    """For a run that would not remove its cause."""
    for hold in (hold for site in sites for hold in site.holds):
        raise Refused(
            f"{hold.host} is under a safety hold, which a {action} would not end. {hold.cause}",
            fix=hold.fix,
        )


def _spared(site: Site, queues: Collection[str]) -> tuple[str, ...]:
    """Only workers that we know to stay off those queues. Any other is held."""
    names = {untagged(label.partition(":")[2]) for label in queues}
    if not names or "*" in names or site.settings.pops_itself:
        return ()
    serves: dict[str, bool] = {}
    for (_, option), its_queues in site.duties.items():
        harmed = not names.isdisjoint(map(untagged, its_queues))
        serves[option or ""] = serves.get(option or "", False) or harmed
    return tuple(sorted(option for option, harmed in serves.items() if not harmed))

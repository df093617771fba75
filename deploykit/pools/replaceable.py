"""Refusing, before any change, the workers that a deploy could not replace."""

from collections.abc import Iterator, Sequence

from deploykit.errors import Refused
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.fleet.site import Site
from deploykit.workers.fitness import Fault, faults
from deploykit.workers.table import HORIZON


def require_replaceable_workers(facts: FleetFacts, hazards: Sequence[str]) -> None:
    for site in facts.sites:
        for fault in (*site.strangers(), *_unfit(site, hazards), *_of_horizon(site, facts)):
            raise Refused(fault.cause, fix=fault.fix)


def _unfit(site: Site, hazards: Sequence[str]) -> Iterator[Fault]:
    for other in site.running:
        if other.command == "queue:listen":
            yield Fault(
                f"`queue:listen` runs on {site.name}. It never restarts, and would count the time "
                "that a deploy holds its next job against that job's timeout.",
                "Run `queue:work` instead.",
            )
    for worker in (*site.masters, *site.workers):
        what = "Horizon master" if worker.command == HORIZON else "worker"
        for fault in faults(worker, site.settings, site.host.paths, hazards):
            yield Fault(
                f"The {what} with pid {worker.pid} on {site.name} {fault.cause}.", fault.fix
            )


def _of_horizon(site: Site, facts: FleetFacts) -> Iterator[Fault]:
    if not site.masters:
        return
    if not facts.candidate.ask("horizon_balance_file", object):
        yield Fault(
            f"Horizon runs on {site.name}, but the new release does not have it.",
            "Replace it with `queue:work` workers first.",
        )
    with reaching(site, "Horizon's records"):
        recorded = {record.pid for record in site.read_horizon()}
    for master in site.masters:
        if master.in_loop and master.pid not in recorded:
            yield Fault(
                f"The Horizon master with pid {master.pid} on {site.name} is not in the app's "
                "records: it is shutting down, or was started with other settings.",
                "Let it end, or restart it once through its process manager.",
            )

"""The first look at each host of a run, which makes its `Site`."""

import posixpath

from deploykit.agent import steps
from deploykit.app.client import ProbeError
from deploykit.app.question import Answer
from deploykit.app.questions import about_release
from deploykit.fleet.holds import parse_holds, read_holds
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.pool import WorkerPool
from deploykit.fleet.records import parse_records, read_recent
from deploykit.fleet.site import Site
from deploykit.pools.horizon import HorizonPool
from deploykit.pools.processes import WorkerProcesses
from deploykit.pools.tasks import ScheduledTasks
from deploykit.releases.replies import script
from deploykit.shell import Ran
from deploykit.workers.managers import READ_MANAGERS, longest_startsecs, parse_managers

POOLS: tuple[type[WorkerPool], ...] = (WorkerProcesses, HorizonPool, ScheduledTasks)


def inspect(fleet: Fleet) -> list[Site]:
    """Looks at every host. The leader, which reads the queues and migrates, comes first."""
    return sorted(fleet.each(_inspect), key=lambda site: not site.works)


def new_site(host: Host) -> Site:
    site = Site(host, host.survey.current)
    site.pools.extend(kind(site) for kind in POOLS)
    return site


def _inspect(host: Host) -> Site:
    site = new_site(host)
    reads = (read_recent(host.paths), READ_MANAGERS)
    files = host.agent.send(*map(steps.run, reads), site.processes.step(), read_holds(host.paths))
    if site.live is not None:
        try:
            _inspect_live(site, host.paths.release(site.live))
        except ProbeError as error:
            site.broken = str(error)
    records, managers, rows, holds = files.result()
    site.holds = parse_holds(host.name, holds)
    site.records = parse_records(records["output"])
    site.processes.launches = parse_managers(managers["output"])
    site.processes.startsecs = longest_startsecs(managers["output"])
    site.processes.saw(rows)
    if site.broken:
        site.roster.expected = site.workers_on_record  # they may have died with the release
    return site


def _inspect_live(site: Site, folder: str) -> None:
    def stat(file: str) -> Answer[Ran]:
        written = script('moment Y -L "$file"', file=posixpath.join(folder, file))
        return site.host.agent.request(steps.run(written), answer=Ran)

    usual = {file: stat(file) for file in (".env", "bootstrap/cache/config.php")}
    site.use_store_of(folder, about_release.has_cache())
    file = site.settings.config_file.removeprefix(f"{site.settings.base_path}/")
    ran = (usual.get(file) or stat(file)).result()
    site.configured_at = 0 if ran.status else float(ran.output)

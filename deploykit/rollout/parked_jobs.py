"""Ends a run with a word on the jobs that earlier ones have parked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from deploykit.agent import steps
from deploykit.backlog.reminders import UNREADABLE, ask_if_any, review
from deploykit.errors import Blocked, Interrupted
from deploykit.events import Notice
from deploykit.fleet.records import parse_records, read_recent
from deploykit.fleet.site import Site
from deploykit.rollout.run import Run


@contextmanager
def mentioning_parked_jobs(run: Run) -> Iterator[None]:
    """Where none is parked, this waits for nothing: the answer comes while the run goes on."""
    leader = run.sites[0]
    if leader.works:
        settings = leader.settings
        used = [settings.default_connection, *run.fleet.playbook.queue.connections]
        used += [it.connection(settings) for site in run.sites for it in site.workers]
        answer = ask_if_any(leader, used)

    def mention() -> None:
        if answer() if leader.works else leader.live:
            _mention(run)

    try:
        yield
    except Blocked:
        mention()
        raise
    mention()


def _mention(run: Run) -> None:
    """Nothing here may turn a run that has ended well into a failure."""
    fleet = run.fleet
    try:
        site = _as_it_is_now(run.sites[0])
        for it in review(fleet, site, site.store, site.settings):
            fleet.emit(Notice(f"{it.problem} {it.fix}"))
    except (*UNREADABLE, Interrupted):
        fleet.emit(Notice("Parked jobs were not checked. `deploykit status` lists any."))


def _as_it_is_now(before: Site) -> Site:
    """Apart from the run's own view, which its hooks and its record still need."""
    host = replace(before.host)
    [records] = host.look(steps.run(read_recent(before.host.paths)))
    assert isinstance(records, dict)
    site = Site(host, host.survey.current, records=parse_records(records["output"]))
    site.store = host.agent.boot("parked", host.paths.release(str(site.live)))
    site.settings = site.store.settings
    return site

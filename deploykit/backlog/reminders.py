"""Parked jobs wait until someone retries them, so a deploy and the doctor bring them up."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from deploykit.agent.client import StepFailed
from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_jobs
from deploykit.audit.prospects import Prospects
from deploykit.backlog.parked import idle_jobs, list_parked
from deploykit.backlog.runnable import Runnable
from deploykit.errors import DeploykitError
from deploykit.facts import Settings
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.queues.stores import is_movable

UNREADABLE = (DeploykitError, ProbeError, StepFailed)
JUDGING_SECONDS = 5  # a reminder must not take as long as the retry


def ask_if_any(site: Site, connections: Collection[str]) -> Callable[[], bool]:
    """Does not wait, and reads only a few jobs. The function that it gives has the answer."""
    used = (site.settings.worked(name) for name in connections)
    stores = {it.place: it.name for it in used if it and is_movable(it)}
    firsts = [
        site.ask(about_jobs.read_parked(True, name, failed=False, parked=True, tidy=False))
        for name in stores.values()
    ]
    return lambda: any(it.value and it.value.jobs for it in firsts)


def review(fleet: Fleet, site: Site, store: App, settings: Settings) -> list[Prospects]:
    """Judges them as `retry` would on the site's live release, and changes nothing."""
    found = {
        (it.class_name, it.queue): Prospects(
            class_name=it.class_name, queue=it.queue, jobs=it.count
        )
        for it in list_parked(store, settings)
    }
    if not found:
        return []
    deadline = time.monotonic() + JUDGING_SECONDS
    with suppress(*UNREADABLE):  # the rest count as not judged
        runnable = Runnable(fleet, [site], (), store)
        for portion in idle_jobs(store, settings, failed=False, parked=True, dry_run=True):
            for job, _, obstacle in runnable.judge(portion.jobs):
                group = found.get((job.class_name, job.label))
                if group and group.runnable + group.stuck < group.jobs:
                    group.age = max(group.age, portion.now - job.at)
                    group.runnable += not obstacle
                    group.stuck += bool(obstacle)
                    group.reason = group.reason or (obstacle.reason if obstacle else "")
            if time.monotonic() > deadline:
                break
    return list(found.values())


def without(settings: Settings, connections: Collection[str]) -> Settings:
    """So that a store which does not answer is not waited for."""
    rest = {name: it for name, it in settings.connections.items() if name not in connections}
    return replace(settings, connections=rest)

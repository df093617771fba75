"""Naming the jobs and the workers that are busy, without showing any of a payload's values."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from deploykit.app.questions.about_queues import Reservation
from deploykit.facts import untagged
from deploykit.fleet.site import Site
from deploykit.workers.table import Artisan


def describe_busy(
    remaining: Sequence[tuple[Site, Artisan]], reserved: Sequence[Reservation]
) -> str:
    named = describe_jobs([job for job in reserved if any(may_run(*it, job) for it in remaining)])
    workers = ", ".join(f"{site.name} pid {worker.pid}" for site, worker in remaining[:4])
    more = f" and {len(remaining) - 4} more" if len(remaining) > 4 else ""
    return f"{named or 'workers to exit'} ({workers}{more})"


def may_run(site: Site, worker: Artisan, job: Reservation) -> bool:
    """By the queue's name alone, since connections that share a store are read under one name."""
    return job.place[1] in map(untagged, worker.queues(site.settings))


def describe_jobs(reserved: Sequence[Reservation]) -> str:
    jobs = Counter(f"{job_name(job.names.encode())} on {job.queue}" for job in reserved)
    return ", ".join(job if n == 1 else f"{n} x {job}" for job, n in jobs.most_common(3))


def job_name(payload: bytes) -> str:
    """The job's class. A display name of the app's own making may hold a user's data."""
    try:
        job = msgspec.json.decode(payload)
        names = [job.get("displayName"), job["data"]["commandName"]]
    except (msgspec.DecodeError, AttributeError, KeyError, TypeError, RecursionError):
        return "a job"
    classes = (n for n in names if isinstance(n, str) and re.fullmatch(r"\w+(\\\w+)+", n))
    return next(classes, "a job")

"""Naming the jobs and the workers that are busy, without showing any of a payload's values."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from deploykit.facts import Page, untagged
from deploykit.workers.table import Artisan
from deploykit.workflows.hosts.site import Site


def queue_of(page: Page) -> str:
    """Without the connection, since connections that share a store are read under one name."""
    return untagged(page.queue.partition(":")[2])


def describe_busy(remaining: Sequence[tuple[Site, Artisan]], reserved: Sequence[Page]) -> str:
    served = {
        untagged(queue) for site, worker in remaining for queue in worker.queues(site.settings)
    }
    jobs = Counter(
        f"{job_name(payload)} on {page.queue}"
        for page in reserved
        if queue_of(page) in served
        for payload in page.payloads
    )
    named = ", ".join(job if n == 1 else f"{n} x {job}" for job, n in jobs.most_common(3))
    workers = ", ".join(f"{site.name} pid {worker.pid}" for site, worker in remaining[:4])
    more = f" and {len(remaining) - 4} more" if len(remaining) > 4 else ""
    return f"{named or 'workers to exit'} ({workers}{more})"


def job_name(payload: bytes) -> str:
    """The job's class. A display name of the app's own making may hold a user's data."""
    try:
        job = msgspec.json.decode(payload)
        names = [job.get("displayName"), job["data"]["commandName"]]
    except (msgspec.DecodeError, AttributeError, KeyError, TypeError, RecursionError):
        return "a job"
    classes = (n for n in names if isinstance(n, str) and re.fullmatch(r"\w+(\\\w+)+", n))
    return next(classes, "a job")

"""What the doctor reads of the app's jobs: their classes, and a sample of those that wait."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from deploykit.app import code as ask
from deploykit.app.questions import about_health
from deploykit.audit import hazards
from deploykit.audit.classes.code import ClassFacts, Code, NotYetKnown
from deploykit.doctor.facts import Job, Jobs, Queue
from deploykit.fleet.site import Site
from deploykit.pools.busy import job_name
from deploykit.workflows.diagnosing.hosts import UNREADABLE

SAMPLE = 100  # of each queue's pending, delayed and reserved jobs
_QUEUED = (
    r"Illuminate\Contracts\Queue\ShouldQueue",
    r"Illuminate\Contracts\Broadcasting\ShouldBroadcast",
)
_UNIQUE = r"Illuminate\Contracts\Queue\ShouldBeUnique"


def read_classes(site: Site) -> Jobs | None:
    """Each round fetches all that the last one found missing."""
    code = Code("live", {})
    with suppress(*UNREADABLE):
        while site.works:
            with suppress(NotYetKnown):
                return _classes(code)
            code.known |= ask.answer(site.store, sorted(code.wanted))
            code.wanted.clear()
    return None


def with_waiting(site: Site, queues: Sequence[Queue], classes: Future[Jobs | None]) -> Jobs | None:
    """A payload has the timeout that its job ended up with, and shows which queue it is sent to."""
    samples = {
        it: site.ask(
            about_health.waiting_timeouts(connection=connection.name, queue=it.name, limit=SAMPLE)
        )
        for it in queues
        if it.jobs and (connection := site.settings.worked(it.connection))
    }
    if (jobs := classes.result()) is None:
        return None
    declared = {job.name: job for job in jobs.timed}
    seen = Counter(
        (queue, job_name(names.encode()), timeout)
        for queue, answer in samples.items()
        for names, timeout in answer.value or ()
    )
    waiting = [
        replace(
            declared.get(name) or Job(name=name, timeout=timeout),
            timeout=timeout,
            connection=queue.connection,
            queue=queue.name,
            waiting=number,
        )
        for (queue, name, timeout), number in seen.items()
    ]
    settled = {(job.name, timeout) for job in waiting for timeout in (job.timeout, None)}
    rest = [job for job in jobs.timed if (job.name, job.timeout) not in settled]
    return replace(jobs, timed=[*waiting, *rest])


def _classes(code: Code) -> Jobs:
    names = code.queueables()
    for name in names:
        code.want(name)
    loaded = {name: code.find(name) for name in names}
    jobs = [
        it for it in loaded.values() if it and it.kind == "class" and any(map(it.is_a, _QUEUED))
    ]
    for facts in jobs:
        for file in facts.own_files():
            with suppress(NotYetKnown):
                code.source(facts, file)
    return Jobs(
        timed=[job for facts in jobs for job in _timed(facts, code)],
        locking=[facts.name for facts in jobs if _takes_a_lock(facts, code)],
        unreadable=[name for name, facts in loaded.items() if not facts and code.load(name)],
    )


def _timed(facts: ClassFacts, code: Code) -> Iterator[Job]:
    for timeout in dict.fromkeys(
        map(_number, hazards.timeouts(facts, hazards.own_sources(facts, code)))
    ):
        yield Job(
            name=facts.name,
            timeout=timeout,
            connection=_declared(facts, "connection"),
            queue=_declared(facts, "queue"),
            file=facts.file,
            line=facts.line,
        )


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) else None


def _declared(facts: ClassFacts, name: str) -> str | None:
    value = found.default_value if (found := facts.property(name)) else None
    return value.decode(errors="replace") if isinstance(value, bytes) else None


def _takes_a_lock(facts: ClassFacts, code: Code) -> bool:
    sources = hazards.own_sources(facts, code)
    return facts.is_a(_UNIQUE) or any(b"WithoutOverlapping" in source.text for source in sources)

"""What the queues themselves say of running jobs, and of workers that no process table shows."""

from collections.abc import Collection, Sequence

from deploykit.app.questions.about_queues import Look, Reservation


def in_every(looks: Sequence[Look]) -> Look:
    """Each host looks when its own workers have gone. What all of them saw is none of theirs."""
    first, *others = looks
    seen = [{job.key for job in look.reserved} for look in others]
    lasting = tuple(job for job in first.reserved if all(job.key in keys for keys in seen))
    return Look(reserved=lasting, waiting=first.waiting)


def may_be_running(look: Look, dead: Collection[str]) -> list[Reservation]:
    """Laravel itself takes a job for dead once its reservation has expired."""
    return [job for job in look.reserved if job.seconds_left > 0 and job.id not in dead]


def begun(before: Look, after: Look) -> set[str]:
    """The queues from which a job was taken between the two looks."""
    known = {job.key for job in before.reserved}
    return {*after.taken, *(job.queue for job in after.reserved if job.key not in known)}


def ended(before: Look, after: Look) -> list[Reservation]:
    """The jobs that were given up between the two looks, which a dead worker's never is."""
    still = {job.key for job in after.reserved}
    return [job for job in before.reserved if job.key not in still]


def shrunk(before: Look, after: Look) -> set[str]:
    return {queue for queue, jobs in before.waiting.items() if after.waiting.get(queue, 0) < jobs}

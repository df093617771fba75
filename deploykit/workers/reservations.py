"""What the queues themselves say of running jobs, and of workers that no process table shows."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from deploykit.facts import untagged


class Reservation(Struct, frozen=True, kw_only=True):
    queue: str  # "connection:queue"
    id: str  # the job's uuid, if it has one
    names: str  # a payload with nothing left in it but what names its class
    expires: int  # by the worker's clock
    seconds_left: int

    @property
    def place(self) -> tuple[str, str]:
        connection, _, queue = self.queue.partition(":")
        return connection, untagged(queue)

    @property
    def key(self) -> tuple[str, str, int]:
        return self.queue, self.id, self.expires


class Look(Struct, frozen=True, kw_only=True):
    """The queues at one moment."""

    reserved: tuple[Reservation, ...] = ()
    waiting: dict[str, int] = {}  # for each queue; of a table, only in a thorough look
    next: dict[str, str] = {}  # for each queue in which jobs are ready, a mark of the first
    taken: tuple[str, ...] = ()  # the queues whose first job of the look before has gone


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

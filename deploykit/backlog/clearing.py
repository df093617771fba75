"""--wait-for-clear: letting the old workers finish the jobs that the new release would harm."""

import math
import time
from collections.abc import Iterator
from typing import NoReturn

from deploykit.app.questions.about_jobs import Marked
from deploykit.backlog.backlog import Backlog
from deploykit.backlog.blocked import NOT_SWITCHED, flags, require_runnable
from deploykit.errors import Blocked
from deploykit.events import Progress, step
from deploykit.facts import untagged
from deploykit.fleet.hosts import in_parallel
from deploykit.fleet.pauses import OperatorPauses, pause_key
from deploykit.fleet.site import Site
from deploykit.spelling import count, span

LOOK_EVERY = 0.5  # seconds, or longer where looking is slow
CLEAR_LOOKS = 3  # in a row are enough, under producers that never stop
# How long a queue may stand still with no worker in sight. One may be restarting, or on a host
# that the playbook does not list. A worker manager may take longer to give it one.
UNSERVED_SECONDS, UNSERVED_BY_MASTER_SECONDS = 3, 15


def wait_for_clear(backlog: Backlog, pauses: OperatorPauses) -> None:
    """Jobs that arrive after the wait are parked, like stragglers."""
    parking, emit = backlog.parking, backlog.fleet.emit
    if not (parking.way.wait and parking.awaited):
        return
    with step(emit, "wait") as waiting:
        wait, clear_looks = _Wait(backlog, pauses, parking.way.wait), 0
        while True:
            began, known = time.monotonic(), parking.awaited
            queues = wait.look()
            clear_looks = 0 if queues else clear_looks + 1
            if clear_looks == CLEAR_LOOKS:
                break
            # The end of one job may have queued the next, as in a chain.
            require_runnable(parking.audit(backlog.auditor))
            if not queues and parking.awaited == known:
                break
            if queues:
                emit(_progress(queues, known))
                pause = max(LOOK_EVERY, 3 * (time.monotonic() - began))
                time.sleep(min(pause, max(0, wait.left)))
        backlog.report = parking.note_cleared()
        waiting.detail = f"{count(parking.awaited, 'affected job')} left the queues"


def describe_wait(backlog: Backlog, pauses: OperatorPauses) -> Iterator[str]:
    """For the plan of a dry run, which is blocked by a job that is due too late."""
    parking = backlog.parking
    if parking.way.wait and parking.awaited:
        _Wait(backlog, pauses, parking.way.wait).look()
        yield f"wait up to {span(parking.way.wait)} for {count(parking.awaited, 'job')} to run"


class _Wait:
    def __init__(self, backlog: Backlog, pauses: OperatorPauses, seconds: float) -> None:
        self._backlog, self._pauses, self._seconds = backlog, pauses, seconds
        self._deadline = time.monotonic() + seconds
        self._moved: dict[str, tuple[int, float]] = {}  # each queue's count, and since when

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def look(self) -> list[Marked]:
        """The queues that still have awaited jobs. Raises Blocked once waiting is of no use."""
        sites, left = self._backlog.facts.sites, self.left
        in_parallel(lambda site: site.processes.look_again(), sites)
        queues = self._backlog.parking.marks.look(awaited=True)
        if queues and left <= 0:
            self._give_up(
                f"After {span(self._seconds)}, the queues are not clear: {_progress(queues).text}.",
                "Wait for longer, or add workers.",
            )
        pauses = self._pauses.now() if queues else {}
        for it in queues:
            if it.due_in > left + 1:
                self._give_up(
                    f"Waiting is hopeless: an affected job on {it.queue} is not due for "
                    f"{span(it.due_in)}, and {span(left)} of the wait is left.",
                    "Wait for longer than that, or run `deploykit fix`.",
                )
            keys = (pause_key(None), pause_key(it.queue))
            ends = [pauses[key] or math.inf for key in keys if key in pauses]
            if it.waiting and max(ends, default=0) > time.time() + left:
                self._give_up(
                    f"Waiting is hopeless: {it.queue} is paused.", "Run `deploykit resume`."
                )
            if self._is_unserved(it, sites):
                self._give_up(
                    f"Waiting is hopeless: no worker on these hosts takes jobs from {it.queue}.",
                    " ".join(
                        [
                            "Start one.",
                            *{f"If {it} is paused, let it continue." for it in _managers(sites)},
                        ]
                    ),
                )
        return queues

    def _is_unserved(self, queue: Marked, sites: list[Site]) -> bool:
        now, settings = time.monotonic(), sites[0].settings
        before, since = self._moved.get(queue.queue, (0, now))
        lively = queue.held or queue.waiting < before or settings.pops_itself
        if lively or any(_serves(site, queue.queue) for site in sites):
            since = now
        self._moved[queue.queue] = queue.waiting, since
        return now - since > (UNSERVED_BY_MASTER_SECONDS if _managers(sites) else UNSERVED_SECONDS)

    def _give_up(self, cause: str, fix: str) -> NoReturn:
        report = self._backlog.report = self._backlog.parking.note_not_cleared()
        park = flags("--park", [it for it in report.findings if it.blocks()])
        fix += f" To set those jobs aside instead, add:\n{park}"
        raise Blocked(cause, state=NOT_SWITCHED, fix=fix)


def _managers(sites: list[Site]) -> set[str]:
    return {it.manager.title for site in sites for it in site.processes.masters if it.manager}


def _serves(site: Site, label: str) -> bool:
    connection, _, queue = label.partition(":")
    return untagged(queue) in map(untagged, site.queues_served_in(connection))


def _progress(queues: list[Marked], total: int = 0) -> Progress:
    left = sum(it.waiting + it.held for it in queues)
    text = f"{count(left, 'affected job')} left on {', '.join(it.queue for it in queues)}"
    if (due_in := max(it.due_in for it in queues)) > 0:
        text += f", the last due in {span(due_in)}"
    return Progress(text, max(0, total - left), total)

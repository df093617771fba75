"""Waiting for workers that no process table shows: on other hosts, in containers, under `hidepid`,
or inside another command. The queues are the only evidence of them.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from deploykit.agent import steps
from deploykit.agent.steps import Step, ask_store
from deploykit.app.client import ProbeError
from deploykit.app.question import Answer, Question
from deploykit.app.questions import about_queues
from deploykit.app.questions.about_queues import Look, QueueCounts, Reservation
from deploykit.errors import Abandoned, HostLost, NeedsAPerson
from deploykit.events import Notice
from deploykit.facts import Settings, untagged
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.pool import Stakes
from deploykit.pools.busy import describe_jobs
from deploykit.pools.long_jobs import may_finish
from deploykit.pools.queue_hold import takes_pause
from deploykit.pools.waiting import wait_while
from deploykit.pools.waking import unblock_unseen
from deploykit.queues.stores import rewritable, store_of
from deploykit.spelling import count, span
from deploykit.workers.reservations import begun, ended, in_every, may_be_running, shrunk

LOOK_SECONDS = 0.05
HEED_SECONDS = 3  # a worker that was past its look for the pause takes one more job within this
RESPAWN_SECONDS = 3  # the restart signal has just ended it, so its absence proves nothing yet
_MOST_NAMED = 20
_BRING_INTO_SIGHT = (
    "List its host in the playbook, and have it run `artisan queue:work` where the SSH user can "
    "see it. Or stop that worker for the deploy."
)


@dataclass
class Unseen:
    fleet: Fleet
    facts: FleetFacts
    stakes: Stakes
    worked: set[str] = field(default_factory=set)  # the queues on which one was proven
    commands: set[str] = field(default_factory=set)  # that have one inside, with their host
    last: Look = field(default_factory=Look)
    _queues: dict[str, set[str]] = field(default_factory=dict)  # to look at, by connection
    _served: set[tuple[str, str]] = field(default_factory=set)  # by the workers in sight
    _awaited: Sequence[Reservation] = ()
    _ended: int = 0  # jobs
    _disturbed: set[str] = field(default_factory=set)  # queues that jobs left during the hold
    _gone: int = 0
    _looked_at: float = 0

    @property
    def paused(self) -> bool:
        """Whether Laravel's pause is set, which is all that can hold such a worker."""
        return sets_pause(self.facts.leader.settings, self.stakes)

    @property
    def suspected(self) -> bool:
        sites = self.facts.sites
        none_in_sight = not any(site.duties for site in sites)
        return bool(self.worked or self.last.reserved or none_in_sight or self.commands)

    def find_queues(self) -> None:
        """Best before the window, since searching Redis for them takes time."""
        self._note_queues(self._search())

    def _search(self) -> dict[str, Answer[list[QueueCounts]]]:
        leader, searches = self.facts.leader, {}
        for name in rewritable(self.facts.readers, leader.settings):
            self._queues.setdefault(name, set())
            if search := store_of(leader.settings.connections[name]).find_queues():
                searches[name] = leader.store.ask(search)
        return searches

    def _note_queues(self, searches: Mapping[str, Answer[list[QueueCounts]]]) -> bool:
        """Gives whether any is new."""
        known = sum(map(len, self._queues.values()))
        for name, search in searches.items():
            default = self.facts.leader.settings.connections[name].queue
            self._queues[name] |= {default, *(it.queue for it in search.result())}
        return sum(map(len, self._queues.values())) > known

    def look(self) -> Step:
        """For any host."""
        return ask_store(self._question(thorough=False))

    def _question(self, *, thorough: bool) -> Question[Look | None]:
        """After a thorough look, the next can tell whether a job was taken."""
        for site in self.facts.sites:
            inside = site.processes.workers_in_commands
            self.commands |= {f"`artisan {it.command}` on {site.name}" for it in inside}
            for name, queues in self._queues.items():
                queues |= (served := site.queues_served_in(name))
                self._served |= {(name, untagged(queue)) for queue in served}
        queues_of = {name: sorted(queues) for name, queues in self._queues.items()}
        known = self.last.next if thorough else None
        return about_queues.reserved_jobs(queues_of, known)

    def wait(self, looks: Sequence[Look], deadline: float) -> None:
        """Takes each host's look from when its own workers had gone."""
        self.last, self._looked_at = in_every(looks), time.monotonic()
        if self.stakes.all_must_end:
            self._wait_for_all(deadline)
            return
        # Where we see workers, a reservation is most likely a dead one's, and delays no deploy.
        awaited = {job.key for job in self._running() if job.place not in self._served}

        def still_running() -> list[Reservation]:
            return [job for job in self._running() if job.key in awaited]

        def look() -> str:
            self._look_again()
            return self._named(still_running())

        if still_running():
            self._wait_while(look, deadline)

    def describe(self) -> str:
        """What is known once the wait is over."""
        if left := len(self.last.reserved):
            return f"{count(left, 'job')} still reserved"
        unread = len(self._queues) < len(self.facts.readers)
        return "the workers in sight have exited" if unread else "no job is running"

    def account(self) -> tuple[str, ...]:
        """Says which such workers were proven, and gives the same for the outcome."""
        found = (*sorted(self.worked), *sorted(self.commands))
        if found:
            text = (
                f"Workers are out of deploykit's sight: {', '.join(found)}. They were sent the "
                "restart signal, but were not seen to run this release."
            )
            self.fleet.emit(Notice(text))
        return found

    def watch(self, *, only_if: bool = True) -> None:
        """While the queues are held, no job should leave them."""
        with suppress(ProbeError, HostLost):
            before = self.last
            if only_if and (taken := self._look_again() | shrunk(before, self.last)):
                fewer = sum(before.waiting.values()) - sum(self.last.waiting.values())
                if gone := max(fewer, len(taken & begun(before, self.last))):
                    self._gone, self._disturbed = self._gone + gone, self._disturbed | taken

    @property
    def loss(self) -> NeedsAPerson | None:
        """What `watch` has found."""
        if not self._gone:
            return None
        return NeedsAPerson(
            f"At least {count(self._gone, 'job')} left {_listed(self._disturbed)} while every "
            "worker in sight was held.",
            fix="If a migration or a hook cleared the store, or it restarted empty, queue them "
            "again. If not, a worker is out of sight, and may have failed them. "
            + _BRING_INTO_SIGHT,
        )

    def require_no_loss(self) -> None:
        if loss := self.loss:
            raise loss

    def require_none_beside(self, harm: str) -> None:
        """After migrations that the old code may not survive."""
        if self.worked:
            raise NeedsAPerson(
                f"{harm} A worker that is out of sight takes jobs from "
                f"{_listed(self.worked)}, and may still run the old code.",
                fix="Take it to the new release at once, and look through the failed jobs.",
            )

    def look_back(self) -> None:
        """After the resume. A job that has ended before its time was not a dead worker's."""
        with suppress(ProbeError, HostLost):
            if self._running() and (now := self._ask(thorough=False)):
                passed = time.monotonic() - self._looked_at
                gone = ended(Look(reserved=tuple(self._running())), now)
                self.worked |= {job.queue for job in gone if job.seconds_left > passed + 1}

    def _wait_for_all(self, deadline: float) -> None:
        """Until two looks in a row find no job running, and none taken in between."""
        searches = self._search()  # it shares the round trip of the first look
        self._unblock()
        started, quiet = time.monotonic(), 0

        def look() -> str:
            nonlocal quiet
            while quiet < 2:
                taken, waited = self._look_again(), time.monotonic() - started
                if self._note_queues(searches):
                    self._unblock()
                    quiet = -1  # that look lacked a queue
                unheld = self.stakes.migration and not self.paused
                if self.worked and unheld:
                    raise _cannot_hold(self.worked, "this app has no pause that deploykit can set")
                if taken and waited > HEED_SECONDS:
                    raise _cannot_hold(taken, "it goes on while the queues are held")
                jobs, may_return = self._running(), unheld and waited < RESPAWN_SECONDS
                quiet = 0 if jobs or taken or (may_return and self.last.next) else quiet + 1
                if jobs:
                    return self._named(jobs)
                time.sleep(LOOK_SECONDS if may_return and self.last.next else 0)
            return ""

        self._wait_while(look, deadline)
        if self.worked and (self.stakes.rewrites or 0) > self._ended:
            raise Abandoned(
                f"A worker that is out of sight takes jobs from {_listed(self.worked)}. It may "
                "stay on the old code, which cannot run jobs once they are renamed.",
                fix=_BRING_INTO_SIGHT,
            )

    def _unblock(self) -> None:
        """With `block_for`, a worker that waits in Redis would take a job in spite of the pause."""
        leader = self.facts.leader
        places = ((name, queue) for name, queues in self._queues.items() for queue in queues)
        if wake := list(unblock_unseen(leader, places)):
            leader.host.agent.send(steps.attempt(*wake)).result()

    def _look_again(self) -> set[str]:
        """The workers in sight are held, so any change proves another. Gives where it took one."""
        if (now := self._ask(thorough=True)) is None:
            return set()  # the table is locked, so no job can be taken either
        before, self.last, self._looked_at = self.last, now, time.monotonic()
        over = [job for job in ended(before, now) if self._counts(job.queue)]
        taken = set(filter(self._counts, begun(before, now)))
        self._ended += len(over)
        self.worked |= taken | {job.queue for job in over}
        return taken

    def _ask(self, *, thorough: bool) -> Look | None:
        return self.facts.leader.ask(self._question(thorough=thorough)).result()

    def _running(self) -> list[Reservation]:
        return [it for it in may_be_running(self.last, self.stakes.dead) if self._counts(it.queue)]

    def _counts(self, label: str) -> bool:
        connection, _, queue = label.partition(":")
        return not may_finish(connection, queue, self.stakes.let_finish)

    def _named(self, jobs: Sequence[Reservation]) -> str:
        self._awaited = jobs
        if not jobs:
            return ""
        self.fleet.require_every_host()
        return f"{describe_jobs(jobs)}, which no worker in sight is running"

    def _wait_while(self, busy: Callable[[], str], deadline: float) -> None:
        emit = self.fleet.emit
        wait_while(busy, emit=emit, deadline=deadline, every=LOOK_SECONDS, timed_out=self._gave_up)

    def _gave_up(self, what: str) -> Abandoned:
        playbook, longest = self.fleet.playbook, max(job.seconds_left for job in self._awaited)
        flags = " ".join(f"--dead {job.id}" for job in self._awaited[:_MOST_NAMED])
        return Abandoned(
            f"After {playbook.queue.drain_timeout:g} s the drain was still waiting for {what}. "
            "Its worker may be on another host or in a container, or may have died.",
            fix=f"Let the job end, or raise `drain_timeout` in {playbook.file}. The "
            f"reservation expires in {span(longest)}. If its worker is dead, add:\n{flags}",
        )


def sets_pause(settings: Settings, stakes: Stakes) -> bool:
    """Whether the window pauses all queues. A table is written only if much is at stake."""
    return settings.takes_our_pause or (takes_pause(settings) and stakes.all_must_end)


def _cannot_hold(queues: Iterable[str], why: str) -> Abandoned:
    return Abandoned(
        f"A worker that is out of sight takes jobs from {_listed(queues)}, and cannot be held: "
        f"{why}. No migration is run, and no job is renamed, beside it.",
        fix=_BRING_INTO_SIGHT,
    )


def _listed(queues: Iterable[str]) -> str:
    return ", ".join(sorted(queues))

"""One host's part in a switch, as steps that its agent can finish without us."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from deploykit.agent import steps
from deploykit.agent.gate import Gate
from deploykit.agent.steps import Step, Steps

STORE = "store"  # the probe that reaches the cache and the queue that the live workers use
CANDIDATE = "candidate"  # the probe of the release that is to go live
STORE_SECONDS = 10
COMMIT, ABANDON, OPEN, MIGRATING, UNKNOWN = "commit", "abandon", "open", "migrating", "missing"


@dataclass(frozen=True)
class CommitRecord:
    """The one record, in the queue's store, that says whether a switch happens."""

    id: str
    connection: str
    host: str  # who is asking

    def create(self, hosts: Sequence[str]) -> Step:
        return self._advance([UNKNOWN], OPEN, hosts=hosts)

    def leave(self, hosts: Sequence[str] = ()) -> Step:
        """Says that this host, or those, need it no more. The last one removes it from a table."""
        return ask_store("leave_record", **vars(self), hosts=hosts)

    def read(self) -> Step:
        return self._advance([], OPEN)

    def claim(self, seconds: float) -> Step:
        """While this is renewed, no other host can decide."""
        return self._advance([OPEN, MIGRATING], MIGRATING, claim=seconds)

    def decide(self, wish: str, patience: float, *, outwait_locks: bool = False) -> Step:
        """Gives the verdict of whoever came first, waiting out another host's migration."""
        ask = self._advance([OPEN, MIGRATING], wish, outwait_locks=outwait_locks)
        return steps.until(ask, COMMIT, ABANDON, UNKNOWN, failing_for=patience, otherwise="silent")

    def _advance(self, sources: list[str], to: str, **more: Any) -> Step:
        arguments = {"from": sources, "to": to, **vars(self), **more}
        return ask_store("commit_record", **arguments)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """With only the first four it holds the queues and switches nothing, as a guard needs."""

    token: str
    lease: float
    gate: Gate
    pause_in: Literal["redis", "table"] | None  # the cache that takes Laravel's pause, if any
    keeps_pause: bool = False  # sets it again after a flush, for the workers that no gate holds
    record: CommitRecord | None = None  # without one, the deployer's word is the verdict
    before_switch: Steps = ()
    try_switch: Steps = ()  # fails now if the switch would fail after the commit
    prepare: Steps = ()  # on every host before any may commit
    switch: Steps = ()
    after_switch: Steps = ()
    move_jobs: Steps = ()  # after a commit, and before any worker is let go
    if_jobs_stay: Steps = ()  # should that fail
    after_resume: Steps = ()
    on_begin: Steps = ()
    on_hold: Steps = ()
    on_resume: Steps = ()
    on_undo: Steps = ()  # before any worker is let go
    on_abandon: Steps = ()
    on_end: Steps = ()
    last: Steps = ()  # after a commit; they may give up the lock, and take long

    def begin(self) -> list[Step]:
        return [self._if_left_alone(ABANDON), *self.on_begin]

    def hold(self) -> list[Step]:
        """Keeps new workers and new jobs from starting. Sent again, it changes nothing."""
        pause = [
            self.pause(),
            steps.every("pause", self.lease / 6, self._on_pause_key("renew_pause")),
            *([steps.every("repause", 0.1, self.pause())] if self.keeps_pause else []),
        ]
        return [
            *self.try_switch,
            *self.gate.close(),
            *self.on_hold,
            *(pause if self.pause_in else []),
        ]

    def pause(self) -> Step:
        return self._on_pause_key("pause")

    def let_go(self) -> Step:
        """Lifts the pause before the gate, since a worker that meets the pause goes to sleep."""
        resume = steps.until(self._on_pause_key("resume"), None, failing_for=self.lease / 6)
        return steps.attempt(
            *([steps.stop("repause"), steps.stop("pause"), resume] if self.pause_in else []),
            *self.gate.open(),
            *self.on_resume,
        )

    def resume(self) -> list[Step]:
        """After a commit. The first result says why the jobs could not be moved, or is None."""
        move = steps.rescue(*self.move_jobs, otherwise=self.if_jobs_stay)
        return [self._about_jobs(move) if self.move_jobs else move, self.let_go()]

    def jobs_are_seen_to(self, *instead: Step) -> Step:
        """From the deployer, which has moved the jobs or failed to, so this host need not try."""
        return self._about_jobs(steps.rescue(*instead, otherwise=()))

    def migrate(self, commands: Steps, *, then: str) -> Step:
        """Once the commands have worked, an agent that is left alone wishes for `then`."""
        run = [*commands, self._if_left_alone(then)]
        if self.record is None:
            return steps.branch(MIGRATING, migrating=run)
        claim = self.record.claim(self.lease / 2)
        return steps.branch(claim, migrating=[steps.every("claim", self.lease / 10, claim), *run])

    def commit(self, *, resume: bool) -> Step:
        """Gives the verdict; after a commit, the second result lists what the switch failed at."""
        return steps.branch(
            self._verdict(COMMIT, self.lease), commit=self.switch_over(resume=resume)
        )

    def switch_over(self, *, resume: bool) -> list[Step]:
        return [
            steps.when_alone(*self._finish()),
            steps.attempt(steps.stop("repause"), *self.switch),
            *(self.resume() if resume else []),
        ]

    def abandon(self) -> Step:
        """Gives the verdict, which is `commit` if a migration's host got there first."""
        return steps.branch(self._verdict(ABANDON, self.lease))

    def undo(self) -> list[Step]:
        """For when the verdict cannot be `commit`."""
        tell = [self.record.decide(ABANDON, 0.001)] if self.record else []
        return [steps.when_alone(*self._undo()), *self._back_to_work(), *tell]

    def _if_left_alone(self, wish: str) -> Step:
        # While the store is down no job can run either, so waiting longer costs nothing.
        verdict = self._verdict(wish, 20 * self.lease, outwait_locks=True)
        return steps.when_alone(
            steps.branch(
                verdict,
                commit=[steps.attempt(*self._finish())],
                abandon=[steps.attempt(*self._undo())],
            ),
            self.let_go(),
            *self.on_end,
        )

    def _finish(self) -> list[Step]:
        # A slow hook must not hold the queues, or the lock, past the lease.
        patience = self.lease / 8
        return [
            steps.within(patience, *self.before_switch),
            *self.switch,
            steps.within(patience, *self.after_switch),
            *self.resume(),
            steps.within(patience, *self.after_resume),
            *self.on_end,
            *self.last,
        ]

    def _undo(self) -> list[Step]:
        return [*self._back_to_work(), *self.on_abandon, *self.on_end]

    def _back_to_work(self) -> list[Step]:
        return [steps.interrupt(), steps.attempt(*self.on_undo), self.let_go()]

    def _about_jobs(self, step: Step) -> Step:
        return steps.once(f"{self.token} jobs", step)

    def _verdict(self, wish: str, patience: float, **how: bool) -> Step | str:
        return self.record.decide(wish, patience, **how) if self.record else wish

    def _on_pause_key(self, question: str) -> Step:
        question += "_in_table" if self.pause_in == "table" else ""
        return ask_store(question, token=self.token, seconds=self.lease)


def ask_store(question: str, /, **arguments: Any) -> Step:
    return steps.ask(STORE, question, STORE_SECONDS, **arguments)

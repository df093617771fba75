"""One host's part in a switch, as steps that its agent can finish without us."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
    use_pause_key: bool
    record: CommitRecord | None = None  # without one, the deployer's word is the verdict
    before_switch: Steps = ()
    try_switch: Steps = ()  # fails now if the switch would fail after the commit
    switch: Steps = ()
    after_switch: Steps = ()
    rewrite: Steps = ()  # after a commit, and before any worker is let go
    after_resume: Steps = ()
    on_begin: Steps = ()
    on_hold: Steps = ()
    on_resume: Steps = ()
    on_abandon: Steps = ()
    on_end: Steps = ()

    def begin(self) -> list[Step]:
        return [self._if_left_alone(ABANDON), *self.on_begin]

    def hold(self) -> list[Step]:
        """Keeps new workers and new jobs from starting, and tells the old workers to exit."""
        pause = [
            self._on_pause_key("pause"),
            steps.every("pause", self.lease / 6, self._on_pause_key("renew_pause")),
        ]
        # The gate comes first, so that it holds the replacement of every worker that exits.
        return [
            *self.try_switch,
            *self.gate.close(),
            *self.on_hold,
            *(pause if self.use_pause_key else []),
            ask_store("restart"),
        ]

    def let_go(self) -> Step:
        """Lifts the pause before the gate, since a worker that meets the pause goes to sleep."""
        resume = steps.until(self._on_pause_key("resume"), None, failing_for=self.lease / 6)
        return steps.attempt(
            *([steps.stop("pause"), resume] if self.use_pause_key else []),
            *self.gate.open(),
            *self.on_resume,
        )

    def resume(self) -> list[Step]:
        """After a commit. The first result lists what the rewrite failed at."""
        return [steps.attempt(*self.rewrite), self.let_go()]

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
            steps.attempt(*self.switch),
            *(self.resume() if resume else []),
        ]

    def abandon(self) -> Step:
        """Gives the verdict, which is `commit` if a migration's host got there first."""
        return steps.branch(self._verdict(ABANDON, self.lease))

    def undo(self) -> list[Step]:
        """For when the verdict cannot be `commit`."""
        tell = [self.record.decide(ABANDON, 0.001)] if self.record else []
        return [steps.when_alone(*self._undo()), steps.interrupt(), self.let_go(), *tell]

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
        ]

    def _undo(self) -> list[Step]:
        return [steps.interrupt(), self.let_go(), *self.on_abandon, *self.on_end]

    def _verdict(self, wish: str, patience: float, **how: bool) -> Step | str:
        return self.record.decide(wish, patience, **how) if self.record else wish

    def _on_pause_key(self, question: str) -> Step:
        return ask_store(question, token=self.token, seconds=self.lease)


def ask_store(question: str, /, **arguments: Any) -> Step:
    return steps.ask(STORE, question, STORE_SECONDS, **arguments)

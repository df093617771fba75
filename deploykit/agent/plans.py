"""One host's part in a switch, as steps that its agent can finish without us."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from deploykit.agent import steps
from deploykit.agent.gate import Gate
from deploykit.agent.record import ABANDON, COMMIT, HOLD, LAPSED, MIGRATING, CommitRecord
from deploykit.agent.steps import Step, Steps, ask_store
from deploykit.app.questions import about_pauses

PATIENCE = 20  # in leases. While the store is down no job can run, so waiting costs nothing.
QUEUE_PAUSES = "queue pauses"  # the timer that renews those of single queues


class Phase(Enum):
    """What happens on a host, in this order, with the deployer or without."""

    BEGIN = auto()  # the run's record says that a window opens
    HOLD = auto()  # no worker starts, and no job; then come the drain and the last audit
    PREPARE = auto()  # on every host before any may commit; then come the migrations
    BEFORE_SWITCH = auto()  # the last chance to turn back
    SWITCH = auto()  # the commit, and the new code
    REPLACE = auto()  # worker managers start anew, on that code
    AFTER_SWITCH = auto()  # the web server is reloaded
    MOVE_JOBS = auto()  # waiting jobs are parked and renamed
    RESUME = auto()  # the workers go
    AFTER_RESUME = auto()  # they are seen at work, and the packages' daemons are reloaded
    WATCH = auto()  # the first jobs are seen to work
    CONCLUDE = auto()  # the health check, and the result


AFTER_MIGRATIONS = [it for it in Phase if it.value > Phase.PREPARE.value]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """With only the first four it holds the queues and switches nothing, as a guard needs."""

    token: str
    lease: float
    gate: Gate
    pauses: bool  # whether Laravel's pause is set too
    keeps_pause: bool = False  # sets it again after a flush, for the workers that no gate holds
    record: CommitRecord | None = None  # without one, the deployer's word is the verdict
    migration: Literal["runs", "awaits"] | None = None  # this host's part in one
    only_additions: Step | str = "other"  # its judgement of one that has failed
    phases: Mapping[Phase, Steps]
    if_jobs_stay: Steps = ()  # leaves a safety hold, should MOVE_JOBS fail
    on_undo: Steps = ()  # before any worker is let go
    on_failure: Steps = ()  # in place of CONCLUDE
    on_abandon: Steps = ()
    on_end: Steps = ()
    last: Steps = ()  # after a commit; they may give up the lock, and take long

    def at(self, *phases: Phase) -> list[Step]:
        return [step for phase in phases for step in self.phases.get(phase, ())]

    def begin(self) -> list[Step]:
        verdict = self._verdict(ABANDON, PATIENCE * self.lease, outwait_locks=True)
        return [self._when_alone_follow(verdict), *self.at(Phase.BEGIN)]

    def before_commit(self) -> list[Step]:
        """Once a migration may have begun, only its host can say that the old release goes on."""
        if self.migration == "runs":
            return [steps.when_alone(*self._declare_and_end(ABANDON)), *self.at(Phase.PREPARE)]
        if self.migration == "awaits":
            return [self._when_alone_follow(self._migrations_verdict()), *self.at(Phase.PREPARE)]
        return self.at(Phase.PREPARE)

    def hold(self) -> list[Step]:
        """Keeps new workers and new jobs from starting. Sent again, it changes nothing."""
        renew = ask_store(about_pauses.renew_pause(self.token, self.lease))
        pause = [
            self.pause(),
            steps.every("pause", self.lease / 6, renew),
            *([steps.every("repause", 0.1, self.pause())] if self.keeps_pause else []),
        ]
        return [
            *self.gate.close(),
            *self.at(Phase.HOLD),
            *(pause if self.pauses else []),
        ]

    def pause(self) -> Step:
        return ask_store(about_pauses.pause(self.token, self.lease))

    def hold_only(self, queues: Sequence[str]) -> list[Step]:
        """Lets every other queue go, until the next `hold` or `let_go`."""
        return [*self._lift_pause(), *self.gate.close_only(queues)]

    def let_go(self) -> Step:
        return steps.attempt(
            steps.stop(QUEUE_PAUSES), *self._lift_pause(), *self.gate.open(), *self.at(Phase.RESUME)
        )

    def resume(self) -> list[Step]:
        """After a commit. The first result says why the jobs could not be moved, or is None."""
        return [self._move_jobs(), self.let_go()]

    def jobs_are_seen_to(self, *instead: Step) -> Step:
        """From the deployer, which has moved the jobs or failed to, so this host need not try."""
        return self._about_jobs(steps.rescue(*instead, otherwise=()))

    def migrate(self, commands: Steps) -> Step:
        """Gives MIGRATING, unless another host has given up first, and then nothing is run."""
        failed = steps.branch(
            self.only_additions,
            additions=self._declare_and_end(ABANDON),
            other=self._declare_and_end(HOLD),
        )
        run = [
            steps.when_alone(failed),
            *commands,
            steps.when_alone(*self._declare_and_end(COMMIT)),
        ]
        if self.record is None:
            return steps.branch(MIGRATING, migrating=run)
        renew = steps.every("claim", self.lease / 10, self.record.claim(self.lease / 2, again=True))
        return steps.branch(self.record.claim(self.lease / 2), migrating=[renew, *run])

    def declare(self, verdict: str) -> list[Step]:
        """For the host that migrates. A store that is down is tried while the agent lasts."""
        return [steps.when_alone(*self._declare_and_end(verdict)), *self._declare(verdict)]

    def await_verdict(self) -> Step:
        """For the others, when that host is out of our reach."""
        return steps.branch(self._migrations_verdict())

    def stay_held(self, hold: Steps, *, decided: bool) -> list[Step]:
        """Ends the window on the old release, but leaves the safety hold."""
        ending = self._stay_held() if decided else self._give_up()
        return [steps.when_alone(*ending), steps.interrupt(), steps.attempt(*hold), self.let_go()]

    def commit(self, *, resume: bool) -> Step:
        """Gives the verdict; after a commit, the second result lists what the switch failed at."""
        return steps.branch(
            self._verdict(COMMIT, self.lease), commit=self.switch_over(resume=resume)
        )

    def switch_over(self, *, resume: bool) -> list[Step]:
        return [
            steps.when_alone(*self._finish()),
            steps.attempt(steps.stop("repause"), *self.at(Phase.SWITCH, Phase.REPLACE)),
            *(self.resume() if resume else []),
        ]

    def abandon(self) -> Step:
        """Gives the verdict, which is `commit` if another host got there first."""
        return steps.branch(self._verdict(ABANDON, self.lease))

    def undo(self) -> list[Step]:
        """For when the verdict cannot be `commit`."""
        tell = [self.record.decide(ABANDON, 0)] if self.record else []
        return [steps.when_alone(*self._undo()), *self._back_to_work(), *tell]

    def _when_alone_follow(self, verdict: Step | str) -> Step:
        endings = {it: [steps.attempt(*self._ending(it))] for it in (COMMIT, ABANDON, HOLD)}
        return steps.when_alone(steps.branch(verdict, **endings), *self._give_up())

    def _migrations_verdict(self) -> Step | str:
        return self.record.follow(self.lease, PATIENCE * self.lease) if self.record else LAPSED

    def _declare(self, verdict: str) -> list[Step]:
        if self.record is None:
            return []
        patience = PATIENCE * self.lease if len(self.record.fleet) > 1 else 0
        declared = self._about_verdict(self.record.declare(verdict, patience))
        return [steps.stop("claim"), steps.within(self.lease / 8, declared)]

    def _declare_and_end(self, verdict: str) -> list[Step]:
        return [steps.attempt(*self._declare(verdict), *self._ending(verdict))]

    def _ending(self, verdict: str) -> list[Step]:
        return {COMMIT: self._finish, ABANDON: self._undo, HOLD: self._stay_held}[verdict]()

    def _finish(self) -> list[Step]:
        walk = [step for phase in AFTER_MIGRATIONS for step in self._alone_in(phase)]
        return [*walk, *self._end(), *self.last]

    def _alone_in(self, phase: Phase) -> list[Step]:
        match phase:
            case Phase.BEFORE_SWITCH | Phase.AFTER_SWITCH | Phase.AFTER_RESUME:
                # A slow hook must not hold the queues, or the lock, past the lease.
                return [steps.within(self.lease / 8, *self.at(phase))]
            case Phase.MOVE_JOBS:
                return [self._move_jobs()]
            case Phase.RESUME:
                return [self.let_go()]
        return self.at(phase)

    def _move_jobs(self) -> Step:
        move = steps.rescue(*self.at(Phase.MOVE_JOBS), otherwise=self.if_jobs_stay)
        return self._about_jobs(move) if self.at(Phase.MOVE_JOBS) else move

    def _undo(self) -> list[Step]:
        return [*self._back_to_work(), *self.on_failure, *self.on_abandon, *self._end()]

    def _stay_held(self) -> list[Step]:
        return [steps.interrupt(), self.let_go(), *self.on_failure, *self.on_abandon, *self._end()]

    def _give_up(self) -> list[Step]:
        """With no verdict, the release and any safety hold stay for `recover`."""
        return [self.let_go(), *self.on_failure, *self._end()]

    def _end(self) -> list[Step]:
        """The others may still be waiting for a verdict that the store has yet to take."""
        return [self._about_verdict(steps.attempt()), *self.on_end]

    def _about_verdict(self, step: Step) -> Step:
        return steps.once(f"{self.token} verdict", step)

    def _back_to_work(self) -> list[Step]:
        return [steps.interrupt(), steps.attempt(*self.on_undo), self.let_go()]

    def _about_jobs(self, step: Step) -> Step:
        return steps.once(f"{self.token} jobs", step)

    def _verdict(self, wish: str, patience: float, **how: bool) -> Step | str:
        return self.record.decide(wish, patience, **how) if self.record else wish

    def _lift_pause(self) -> list[Step]:
        """Before the gate opens, since a worker that meets the pause goes to sleep."""
        lift = ask_store(about_pauses.resume(self.token))
        resume = steps.until(lift, None, failing_for=self.lease / 6)
        return [steps.stop("repause"), steps.stop("pause"), resume] if self.pauses else []

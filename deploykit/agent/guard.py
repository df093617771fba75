"""One host's part in holding the queues for another tool, as steps that it can finish alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from deploykit.agent import steps
from deploykit.agent.gate import GATED
from deploykit.agent.plans import PATIENCE, Plan
from deploykit.agent.steps import Step, Steps, ask_store
from deploykit.agent.watch import WatchPlan
from deploykit.app.questions import about_migrations, about_pauses

ENDED, LAPSED = "ended", "lapsed"  # how a wait for the tool came to its end
GONE = "gone"  # no worker was left outside the gate
_FOLLOW_SECONDS = 0.02
_SIGCONT = 18  # on the host. Only a worker's loop handles it.
_LOADED_AT_BOOT = ("vendor/composer/installed.php", "bootstrap/cache/config.php")


def processes_of(root: str, pattern: str, *, blind: bool = False, but: Sequence[int] = ()) -> Step:
    """Names a site's processes outside the gate. `blind` adds those that could be any site's."""
    return {"root": root, "pattern": pattern, "blind": blind, "except": but, "unless": GATED}


def feed(result_of: Step, into: Step, field: str, key: str) -> Step:
    return {"do": "feed", "from": result_of, "into": into, "field": field, "key": key}


def await_unlock(path: str, holder: str, seconds: float) -> Step:
    return {"do": "await_unlock", "path": path, "holder": holder, "seconds": seconds}


def detach() -> Step:
    return {"do": "detach"}


@dataclass(frozen=True, kw_only=True)
class GuardPlan:
    plan: Plan
    candidate: str  # the name of the probe for whatever the tool has made current
    commit: str | None  # of a site that is one checkout, before the tool
    workers: Step  # see `processes_of`
    migrations: Step
    alone: bool  # whether it is the only host
    drain_timeout: float
    unblock: Steps
    replace: Steps  # the pools' steps of that phase
    jobs: WatchPlan | None

    def hand_over(self) -> list[Step]:
        """From here the gate follows `current`, and a flushed pause is set again.

        git would refuse to pull over the wrapper, so a checkout has none until it has moved.
        """
        plan = self.plan
        strays = steps.branch(self._follow(self.commit), closed=[self._see_off(0)])
        return [
            self._follow(),
            *([self._unfollow()] if self.commit else []),
            steps.every("follow", _FOLLOW_SECONDS, self._follow(self.commit)),
            steps.every("strays", 0.25, strays),
            *([steps.every("repause", _FOLLOW_SECONDS, plan.pause())] if plan.pauses else []),
        ]

    def linger(self, seconds: float) -> Step:
        """Gives ENDED once `end_file` exists, or LAPSED."""
        grace, run_id = self.plan.lease / 2, self.plan.gate.id
        announce = ask_store(about_migrations.announce_migration(id=run_id, seconds=grace))
        return {
            "do": "linger",
            "end": end_file(self.plan.gate.paths.state, run_id),
            "seconds": seconds,
            "grace": grace,
            "longest": PATIENCE * self.plan.lease,
            "migrations": self.migrations,
            "announce": [] if self.alone else [announce],
            "elsewhere": []
            if self.alone
            else [ask_store(about_migrations.migration_announced(id=run_id))],
        }

    def settle(self) -> Step:
        """Leaves only workers that wait in the gate. Gives GONE or not, and what `replace` gave."""
        token = self.plan.token
        carry = feed(  # the tool may have moved the cache
            ask_store(about_pauses.keep_pauses(token=token, queues=[])),
            steps.ask(self.candidate, about_pauses.add_pauses(token=token)),
            "arguments",
            "pauses",
        )
        first = steps.attempt(
            steps.stop("strays"), self._changed(), *self._turn_to_current(), carry
        )
        return steps.once(f"{token} settle", steps.branch("now", now=[first, self._replace()]))

    def let_go(self) -> Step:
        timers = map(steps.stop, ("follow", "strays"))
        arm = [self.jobs.arm()] if self.jobs else []
        return steps.attempt(*arm, *timers, self._unfollow(), self.plan.let_go())

    def await_switches(self) -> Step:
        """For a tool that may still be at work: each later switch restarts the workers."""
        gate = self.plan.gate
        return {
            "do": "keep_watch",
            "lock": f"{gate.paths.state}/lock",
            "seconds": PATIENCE * self.plan.lease,
            "changed": self._changed(),
            "steps": [
                *gate.close(),
                *self._turn_to_current(),
                self._replace(),
                self._unfollow(),
                *gate.open(),
            ],
        }

    def _turn_to_current(self) -> list[Step]:
        current = self.plan.gate.paths.current
        return [self._follow(), steps.start_probe(self.candidate, current, {})]

    def _replace(self) -> Step:
        return steps.branch(self._see_off(self.drain_timeout), gone=self.replace)

    def _see_off(self, seconds: float) -> Step:
        """Tells the workers outside the gate to exit, and waits. Gives GONE if they have."""
        # A worker that started on the new code may listen to another cache.
        tell = [ask_store(about_pauses.restart()), *self.unblock]
        tell += [steps.ask(self.candidate, about_pauses.restart())] if seconds else []
        look = {
            "do": "look_for",
            "processes": self.workers,
            # Told before it is in its loop, a worker would take the signal for an old one.
            "catches": _SIGCONT,
            "older": 3,
            "again": [0.3],  # the same may happen to one that is just entering it
            "then": steps.attempt(*tell),
        }
        return steps.poll(look, GONE, seconds) | {"rest": 0.02}

    def _follow(self, commit: str | None = None) -> Step:
        gate = self.plan.gate
        wrap = next(step for step in gate.close() if step["do"] == "wrap")
        return {"do": "follow", "current": gate.paths.current, "commit": commit, "wrap": wrap}

    def _unfollow(self) -> Step:
        unwrap = next(step for step in self.plan.gate.open() if step["do"] == "unwrap")
        return {"do": "unfollow", "unwrap": unwrap}

    def _changed(self) -> Step:
        return {"do": "changed", "current": self.plan.gate.paths.current, "files": _LOADED_AT_BOOT}


def end_file(state: str, run_id: str) -> str:
    return f"{state}/guard.end-{run_id}"

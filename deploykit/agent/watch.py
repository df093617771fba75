"""One host's part in the watch over a release's first jobs, as steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from deploykit.agent import steps
from deploykit.agent.gate import BACKUP, Gate, WatchFiles
from deploykit.agent.plans import Phase
from deploykit.agent.steps import Step, Steps

FORMAT = 1
_FAILING = "failing"  # what a host that watched alone gives, if it had to stop a class
_IDLE_ALONE = 2  # seconds. It cannot tell whether all of its workers have started.
_PROGRAM = ("agent/php/job_log.php", "app/php/payloads/names.php", "agent/watcher.php")


@dataclass(frozen=True, kw_only=True)
class WatchPlan:
    gate: Gate
    rules: Mapping[str, object]
    users: Sequence[str]  # of the workers, by number
    seconds: float
    find_waiting: Step  # gives their classes, or None
    move_aside: Step  # a `steps.persist` of a question, which is given the classes
    if_jobs_stay: Steps

    def steps_in(self, phase: Phase) -> list[Step]:
        """Its part in a `Plan`."""
        mine = {Phase.BEGIN: self.prepare, Phase.SWITCH: self.arm, Phase.WATCH: self.alone}
        return [mine[phase]()] if phase in mine else []

    def prepare(self) -> Step:
        """Before the window. No worker looks at these files until `arm`."""
        return {
            "do": "begin_watch",
            "program": self._files.program,
            "source": _program(),
            "log": self._files.log,
            "rules": {"what": "rules", "format": FORMAT, **self.rules},
            "workers": self.users,
        }

    def arm(self) -> Step:
        """Before the gate opens. From here each worker that starts is watched."""
        extend = steps.extend(self._files.lease, self.gate.lease)
        renew = steps.every("watch", self.gate.lease / 8, extend)
        armed = steps.in_order(extend, renew, steps.before_leaving(self.alone()))
        return steps.once(f"{self.gate.id} arm", steps.attempt(armed))

    def waiting(self) -> Step:
        return steps.once(f"{self.gate.id} waiting", self.find_waiting)

    def look(self, seconds: float) -> Step:
        return {"do": "look_at_jobs", "seconds": seconds}

    def park(self, classes: Sequence[str] = ()) -> Step:
        """Gives why it could not, or None."""
        park = {"park": self.move_aside, "otherwise": self.if_jobs_stay}
        return {"do": "park_stopped", "classes": classes, **park}

    def alone(self) -> Step:
        """Does nothing if the deployer has ended the watch."""
        watch = {
            "do": "watch_alone",
            "waiting": self.waiting(),
            "park": self.park(),
            "seconds": self.seconds,
            "idle": _IDLE_ALONE,
        }
        return self._once(steps.in_order(watch, *self._disarm(), self._unwrap()))

    def require_sound(self) -> Step:
        return steps.expect(self.alone(), unlike=f'.*"{_FAILING}".*')

    def end(self, *, in_a_window: bool = False) -> Step:
        """In a later window the gate is needed, and that takes the wrapper away itself."""
        return self._once(steps.attempt(*self._disarm(), *[self._unwrap()] * (not in_a_window)))

    def discard(self) -> list[Step]:
        return [steps.remove(self._files.log), steps.remove(self._files.program)]

    def _disarm(self) -> list[Step]:
        return [steps.stop("watch"), steps.remove(self._files.lease), *self.discard()]

    def _unwrap(self) -> Step:
        current = self.gate.paths.current
        return self.gate.unwrap(f"{current}/artisan", f"{current}/{BACKUP}")

    def _once(self, step: Step) -> Step:
        return steps.once(f"{self.gate.id} watch", step)

    @property
    def _files(self) -> WatchFiles:
        return WatchFiles(self.gate.paths.state)


@cache
def _program() -> str:
    texts = (files("deploykit").joinpath(it).read_text(encoding="utf-8") for it in _PROGRAM)
    return "<?php" + "".join(text.removeprefix("<?php") for text in texts)

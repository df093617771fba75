"""The deployer's part in the watch: hearing the hosts, and acting on a class that they stop."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from deploykit.agent.gate import Gate
from deploykit.agent.steps import CANDIDATE, Step
from deploykit.app.client import App, ProbeError
from deploykit.app.question import Answer
from deploykit.backlog.parked import list_parked
from deploykit.errors import HostLost, NeedsAPerson, Refused
from deploykit.events import Emit, Progress, Watched, step
from deploykit.fleet.site import Site
from deploykit.rollout.health import Unhealthy
from deploykit.rollout.watching import rules, wording
from deploykit.rollout.watching.planning import WatchPlanner
from deploykit.rollout.watching.rules import Sighting
from deploykit.transport import in_thread

_LOOK_SECONDS = 0.1


class JobsFail(Unhealthy):
    """Their workers take no job until the watch is ended, by a rollback or by `park_instead`."""


class Watch:
    def __init__(self, emit: Emit, planner: WatchPlanner, gates: Mapping[Site, Gate]) -> None:
        self.plans = {site: planner.plan(site, gate) for site, gate in gates.items()}
        self._emit, self._seconds, self.stamp = emit, planner.seconds, planner.stamp
        self.keeps_failed_jobs, self._rolls_back = planner.keeps_failed_jobs, False
        self._seen: dict[Site, Sighting] = {}
        self._asked: dict[Site, Answer[Any]] = {}  # which classes wait
        self._waiting: set[str] | None = None
        self._failing: list[str] = []
        self._errors: list[str] = []  # of parking, each of which has left a safety hold
        self._deadline: float | None = None  # known once the workers have been seen
        self._judging = threading.Lock()
        self._over: Future[None] = Future()

    @property
    def seen(self) -> Sighting:
        return rules.together([*self._seen.values()])

    def start(self, *, may_roll_back: bool = False) -> None:
        """Once the queues flow. It goes on beside whatever the run does next."""
        self._rolls_back = may_roll_back
        in_thread(self._follow).add_done_callback(self._broke_off)

    def ask_what_waits(self) -> None:
        """Once the workers have booted: sooner, reading the queues would slow them."""
        if not self._asked:
            orders = {site: plan.waiting() for site, plan in self.plans.items()}
            self._asked = _send(orders, list[str] | None)

    def count_from_now(self) -> None:
        """The workers have been seen. With nothing waiting, this is already the end."""
        self._learn_what_waits()
        self._deadline = time.monotonic() + self._seconds
        if self.seen.workers:
            self._judge()

    def require_sound(self) -> None:
        """Does not wait."""
        if self._failing and self._rolls_back:
            self._emit(Progress("jobs keep failing"))
            fix = wording.way_out(self._failing, rolled_back=True, kept=self.keeps_failed_jobs)
            raise JobsFail(wording.failing(self.seen, self._failing), fix=fix)

    @property
    def has_held_the_workers(self) -> bool:
        """As it does where failing jobs cannot be parked."""
        return bool(self._errors)

    def saw_jobs_end_workers(self) -> bool:
        """Those workers had booted, then."""
        self._look(0)
        return any(it.first and it.first.ended_its_worker for it in self.seen.classes.values())

    def finish(self) -> Watched:
        """Waits for the end. Raises if a class had to be stopped."""
        with step(self._emit, "watch") as watching:
            while not self._over.done():
                self._emit(Progress(wording.describe(self._summary())))
                with suppress(TimeoutError):
                    self._over.result(0.25)
            self._over.result()
            watching.detail = wording.describe(self._summary())
            self.require_sound()
            if self._failing:
                raise self._account()
        return self._summary()

    def park_instead(self) -> NeedsAPerson:
        """When the rollback that was to end it has not happened."""
        self._park(self._failing)
        self._rolls_back, self._over = False, Future()
        self._learn_what_waits()
        self._deadline = time.monotonic() + self._seconds
        self._follow()
        return self._account()

    def leave_to_the_hosts(self) -> None:
        """They finish it alone, once we have gone."""
        with self._judging:
            self._be_over()

    def _learn_what_waits(self) -> None:
        self.ask_what_waits()
        found = _hear(self._asked)
        known = None not in found.values()
        self._waiting = {name for names in found.values() for name in names} if known else None

    def _follow(self) -> None:
        seconds = 0.0
        while not self._over.done():
            self._look(seconds)
            self._judge()
            seconds = _LOOK_SECONDS

    def _look(self, seconds: float) -> None:
        looks = {site: plan.look(seconds) for site, plan in self.plans.items()}
        seen = _hear(_send(looks, Sighting))
        if not self._over.done():
            self._seen = self._seen | seen
        if not seen:
            self.leave_to_the_hosts()

    def _judge(self) -> None:
        with self._judging:
            if self._over.done() or not self._seen:
                return
            seen = self.seen
            ends = self._deadline is not None and (
                time.monotonic() > self._deadline or rules.has_seen_enough(seen, self._waiting)
            )
            stopped = seen.stopped or (rules.never_ran(seen) if ends else [])
            self._failing = sorted({*self._failing, *stopped})
            if stopped and self._rolls_back:
                self._be_over()
                return
            if stopped:
                self._park(stopped)
            if self._errors or (ends and not stopped):
                for site, plan in self.plans.items():
                    site.host.agent.send(plan.end(), ordered=True)
                self._be_over()

    def _park(self, classes: Sequence[str]) -> None:
        """On every host, since each has workers to let go, or else to hold."""
        parks = {site: plan.park(classes) for site, plan in self.plans.items()}
        self._errors += filter(None, _hear(_send(parks, str | None)).values())
        looks = {site: plan.look(0) for site, plan in self.plans.items()}
        self._seen = self._seen | _hear(_send(looks, Sighting))
        if self._deadline:  # for the classes behind these
            self._deadline = time.monotonic() + self._seconds

    def _account(self) -> NeedsAPerson:
        hosts = [site.host.agent for site in self.plans if not site.host.agent.lost]
        app = hosts[0].app(CANDIDATE) if hosts else None
        return account(
            app, self.seen, self._failing, self.stamp, self._errors, kept=self.keeps_failed_jobs
        )

    def _summary(self) -> Watched:
        return rules.summary(self.seen, self._waiting or ())

    def _be_over(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    def _broke_off(self, following: Future[None]) -> None:
        with self._judging:
            if (error := following.exception()) and not self._over.done():
                self._over.set_exception(error)


def _send(orders: Mapping[Site, Step], kind: Any) -> dict[Site, Answer[Any]]:
    return {site: site.host.agent.request(it, answer=kind) for site, it in orders.items()}


def _hear(answers: Mapping[Site, Answer[Any]]) -> dict[Site, Any]:
    """Hosts that are lost are left out. The run reports them."""
    return {site: it.result() for site, it in answers.items() if not isinstance(it.error, HostLost)}


def account(
    app: App | None,
    seen: Sighting,
    classes: Sequence[str],
    stamp: int,
    errors: Sequence[str],
    *,
    kept: bool,
) -> NeedsAPerson:
    """Of classes that were stopped on a release that stays."""
    lines = [wording.failing(seen, classes)]
    if errors:
        lines.append(f"Their waiting jobs could not be parked: {errors[0]}.")
    elif app:
        with suppress(Refused, HostLost, ProbeError):
            lines.append(wording.parked(list_parked(app, app.settings, stamp=stamp)))
    return NeedsAPerson(
        "\n".join(lines), fix=wording.way_out(classes, rolled_back=False, kept=kept)
    )

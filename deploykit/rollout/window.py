"""The time for which the queues are held, and the one decision that ends it."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.agent.plans import Phase, Plan
from deploykit.agent.record import ABANDON, COMMIT, HOLD, LAPSED, MIGRATING, UNKNOWN
from deploykit.agent.steps import Step, ask_store
from deploykit.app.client import ProbeError, without_query
from deploykit.app.question import Answer
from deploykit.app.questions import about_pauses
from deploykit.errors import Abandoned, DeploykitError, HostLost, NeedsAPerson
from deploykit.events import step
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.pools.drain import Drain
from deploykit.pools.queue_hold import Queue, QueueHold
from deploykit.rollout.migrating.migrations import Migrations
from deploykit.rollout.orders import Orders, Verdict
from deploykit.rollout.safety import for_schema

_LOST_RECORD = "it did not answer, or has lost the commit record."
_RECOVER = "Put that right, then run `deploykit recover`."


@dataclass
class Attempt:
    ok: bool = False


@dataclass
class Window:
    fleet: Fleet
    plans: Mapping[Site, Plan]  # the leader's first
    drainer: Drain
    # "undecided": a host might commit, with us or without, and we have not heard the verdict
    state: Literal["held", "undecided", "committed", "abandoned"] = "held"
    seconds: float | None = None  # for which the queues were held
    failures: list[DeploykitError] = field(default_factory=list)  # all that follow the commit
    unswitched: set[Site] = field(default_factory=set)
    migrations: Migrations | None = None  # once they may have begun
    _preparing: dict[Site, Reply] | None = None
    _opened: float = 0
    _switched: bool = False

    def __post_init__(self) -> None:
        self._orders = Orders(self.plans)
        self.holds = self._orders.holds
        self._still_held = QueueHold(self.drainer.facts, self.plans)

    @property
    def committed(self) -> bool:
        return self.state == "committed"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Whatever ends the block, the hosts are left on one release with their queues flowing."""
        try:
            self._orders.tell(lambda plan: plan.begin(), wait=False)
            self.drainer.long_jobs.wait(self.plans)
            self._opened = time.monotonic()
            yield
        except BaseException as error:
            if not self.committed:
                self.drainer.long_jobs.end()
                self._end_early(vetoed=isinstance(error, Abandoned))
            raise
        finally:
            if self.committed:
                self.resume()

    @contextmanager
    def going_on(self, *, unless: type[Exception] | tuple[()] = ()) -> Iterator[Attempt]:
        """After the commit a failure is kept for the end, and the sequence goes on."""
        attempt = Attempt()
        try:
            yield attempt
            attempt.ok = True
        except unless:
            raise
        except DeploykitError as error:
            self.failures.append(error)
        except (StepFailed, ProbeError) as error:
            cause = f"A step failed on a host: {without_query(error)}"
            self.failures.append(NeedsAPerson(cause, fix=_RECOVER))

    def drain(self) -> None:
        with step(self.fleet.emit, "drain") as draining, _holding():
            draining.detail = self.drainer.run(lambda site: self.plans[site].hold())

    def prepare(self) -> None:
        """Sends what must precede the commit, so that its round trip can overlap another."""
        if self._preparing is None:
            self._preparing = {
                site: site.host.agent.send(*before, ordered=True)
                for site, plan in self.plans.items()
                if (before := plan.before_commit())
            }

    @property
    def migrated(self) -> bool:
        """Then only a hook's veto turns the deploy back."""
        return bool(self.migrations and self.migrations.done)

    @property
    def holds_left(self) -> list[SafetyHold]:
        return [hold for holds in self.holds.values() for hold in holds]

    @property
    def may_be_held(self) -> list[Site]:
        """Hosts that were lost with a safety hold which only their own agent could lift."""
        return [
            site
            for site in self._preparing or ()
            if self.plans[site].at(Phase.PREPARE) and site not in self.holds
        ]

    def migrate(self, migrations: Migrations) -> None:
        self._require_prepared()
        leader, plan = next(iter(self.plans.items()))
        self.migrations = migrations
        reply = leader.host.agent.send(
            plan.migrate(migrations.steps()), ordered=True, on_line=leader.host.print
        )
        try:
            migrations.wait_for(reply, self.drainer.unseen.watch)
        except ProbeError as error:
            migrations.started = False
            raise _store_failed(str(error)) from error
        if (state := Answer(reply, Verdict).result().word) != MIGRATING:
            migrations.started = False
            raise _store_failed(_LOST_RECORD) if state == UNKNOWN else _overtaken(plan.lease)
        migrations.succeeded()

    def switch(self, *, resume: bool) -> None:
        """Commits. With `resume`, each host lets its workers go without waiting for us again."""
        if self.migrated:
            self._declare(COMMIT, wait=False)
            self.state = "committed"
            done = self._orders.tell(lambda plan: plan.switch_over(resume=resume), last=resume)
        else:
            done = self._vote(resume)
        self._note_switched(done)
        if resume:
            self._note_resumed({site: results[2:] for site, results in done.items()})

    def _vote(self, resume: bool) -> dict[Site, list[Any]]:
        """The first wish to reach the record wins. Gives each host's results of the switch."""
        self._require_prepared()
        has_record = any(plan.record for plan in self.plans.values())
        self.state = "undecided" if has_record else "committed"
        verdicts = self._orders.decide(lambda plan: plan.commit(resume=resume), last=resume)
        done = {site: it.results for site, it in verdicts.items() if it.word == COMMIT}
        if not done:
            self.fleet.require_every_host()
            overtaken = any(it.word == ABANDON for it in verdicts.values())
            lease = self.fleet.playbook.queue.lease
            raise _overtaken(lease) if overtaken else _store_failed(_LOST_RECORD)
        self.state = "committed"
        late = [site for site in verdicts if site not in done]
        return done | self._orders.tell(lambda it: it.switch_over(resume=resume), late, last=resume)

    def let_others_go(self, but: Collection[Queue]) -> None:
        """After the switch. A host that fails at it holds all of its workers until the resume."""
        self._still_held.cover(but)

    def restart_the_unseen(self) -> None:
        """One that no gate holds may have come back on the old release since the drain."""
        for site, [errors] in self._orders.tell(
            lambda _: [steps.attempt(ask_store(about_pauses.restart()))]
        ).items():
            for error in errors:
                raise NeedsAPerson(
                    f"The restart signal could not be sent from {site.name}: {error}",
                    fix="Run `php artisan queue:restart` there.",
                )

    def jobs_are_seen_to(self, hold: Callable[[Site], SafetyHold] | None = None) -> None:
        """Says that waiting jobs were parked and renamed, or else which hold each host leaves."""
        for site, plan in self.plans.items():
            instead = [hold(site).leave(site.host.paths)] if hold else []
            site.host.agent.send(plan.jobs_are_seen_to(*instead), ordered=True)

    def require_no_failure(self, *, meant: Collection[SafetyHold] = ()) -> None:
        """Raises the first, and `explain` adds the others. Some holds may be `meant` to stay."""
        self.fleet.require_every_host()
        for failure in self.failures:
            raise failure
        for hold in (hold for hold in self.holds_left if hold not in meant):
            raise NeedsAPerson(hold.cause, fix=hold.fix)

    def hold_new_workers(self) -> None:
        """Keeps workers that cannot boot from using up their process manager's retries."""
        self._orders.tell(lambda plan: plan.gate.close(), wait=False)

    def look_at_holds(self) -> None:
        self._orders.tell(lambda _: [], last=True)

    def let_go(self) -> None:
        self._orders.tell(lambda plan: [plan.let_go()])

    def _require_prepared(self) -> None:
        self.prepare()
        with _holding():
            for reply in (self._preparing or {}).values():
                reply.result()
        self.fleet.require_every_host()

    def resume(self) -> None:
        if not self._switched:
            self._note_switched(self._orders.tell(lambda plan: plan.switch_over(resume=False)))
        if self.seconds is None:
            with step(self.fleet.emit, "resume") as resuming:
                self._still_held.lift_pauses()
                self._note_resumed(self._orders.tell(lambda plan: plan.resume(), last=True))
                resuming.detail = "but for a safety hold" if self.holds_left else ""

    def _end_early(self, *, vetoed: bool) -> None:
        if self.migrations and self.migrations.running:
            return  # whoever interrupts twice does not want to wait, and the hosts know what to do
        if self.migrated and not vetoed:
            self._declare(COMMIT, wait=False)
            self.state = "committed"
            return
        with step(self.fleet.emit, "abandon") as abandoning:
            verdict = (
                self._after_migrations(self.migrations) if self.migrations else self._abandon()
            )
            if verdict == COMMIT:
                self.state, abandoning.detail = "committed", "too late: a host has committed"
            elif verdict is None:
                abandoning.detail = "no answer"
            else:
                self.drainer.unseen.watch(
                    only_if=self.state == "undecided" or bool(self.migrations)
                )
                self._stay(verdict)
                abandoning.detail = "with a safety hold" if self.holds_left else ""

    def _abandon(self) -> str | None:
        """Gives the verdict, if it can be read."""
        if self.state == "held":
            return ABANDON
        verdicts = [it.word for it in self._orders.decide(Plan.abandon).values()]
        # A lost record is safe only if every host is here to say that it has not switched.
        surely = ABANDON in verdicts or verdicts == [UNKNOWN] * len(self.plans)
        return COMMIT if COMMIT in verdicts else ABANDON if surely else None

    def _after_migrations(self, migrations: Migrations) -> str | None:
        """The statements decide. If their host is out of reach, it judges them itself."""
        with suppress(HostLost):
            verdict = HOLD if migrations.started and migrations.outcome.judgement.harms else ABANDON
            if self._declare(verdict, wait=True):
                return verdict
        verdicts = [it.word for it in self._orders.decide(Plan.await_verdict).values()]
        known = (it for it in (COMMIT, ABANDON, HOLD) if it in verdicts)
        return next(known, LAPSED if verdicts else None)

    def _declare(self, verdict: str, *, wait: bool) -> bool:
        """Whether the host that migrated is known to have heard it."""
        return bool(
            self._orders.tell(lambda plan: plan.declare(verdict), [*self.plans][:1], wait=wait)
        )

    def _stay(self, verdict: str) -> None:
        """On the old release. Every verdict but ABANDON keeps its workers held."""
        holds: dict[Site, list[Step]] = {}
        migrations = self.migrations
        with suppress(HostLost):
            if migrations and verdict == HOLD:
                holds = {
                    site: [
                        for_schema(site, migrations.actor, migrations.outcome).leave(
                            site.host.paths
                        )
                    ]
                    for site, plan in self.plans.items()
                    if plan.at(Phase.PREPARE)
                }
        self._orders.tell_each(
            {
                site: plan.undo()
                if verdict == ABANDON
                else plan.stay_held(holds.get(site, ()), decided=verdict == HOLD)
                for site, plan in self.plans.items()
            },
            last=True,
        )
        self.state = "abandoned"

    def _note_switched(self, results: Mapping[Site, list[Any]]) -> None:
        self._switched = True
        for site, (_, errors, *_) in results.items():
            if errors:
                self.unswitched.add(site)
                cause = f"{site.name} could not switch: {errors[0]}"
                self.failures.append(NeedsAPerson(cause, fix=_RECOVER))

    def _note_resumed(self, results: Mapping[Site, list[Any]]) -> None:
        self.seconds = time.monotonic() - self._opened
        for site, (error, *_) in results.items():
            if error and site not in self.unswitched:
                why = without_query(StepFailed(error))
                cause = f"{site.name} could not keep its workers from jobs that they harm: {why}"
                self.failures.append(NeedsAPerson(cause, fix=_RECOVER))


@contextmanager
def _holding() -> Iterator[None]:
    try:
        yield
    except (StepFailed, ProbeError) as error:
        raise Abandoned(
            f"The queues could not be held: {without_query(error)}",
            fix="Check that the cache and the queue answer, that the disks have room, and that the "
            "SSH user may write the site's folder and the live release's.",
        ) from error


def _overtaken(lease: float) -> Abandoned:
    return Abandoned(
        f"A host did not hear from this machine for {lease / 3:.3g} s, and gave the deploy up.",
        fix=f"Try again on a steadier link, or set `lease = {2 * lease:g}` under [queue].",
    )


def _store_failed(why: str) -> Abandoned:
    return Abandoned(
        f"The queue's store failed before the commit: {why}", fix="Check it, then try again."
    )

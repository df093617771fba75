"""The time for which the queues are held, and the one decision that ends it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.agent.plans import ABANDON, COMMIT, MIGRATING, UNKNOWN, Plan, ask_store
from deploykit.agent.steps import Step
from deploykit.errors import Abandoned, DeploykitError, HostLost, NeedsAPerson
from deploykit.events import step
from deploykit.probe.client import ProbeError, without_query
from deploykit.workflows.hosts.fleet import Fleet
from deploykit.workflows.hosts.holds import SafetyHold, parse_holds, read_holds
from deploykit.workflows.hosts.site import Site
from deploykit.workflows.switching.drain import Drain
from deploykit.workflows.switching.migrations import Migrations

_RECOVER = "Put that right, then run `deploykit recover`."


@dataclass
class Attempt:
    ok: bool = False


@dataclass
class Window:
    fleet: Fleet
    plans: Mapping[Site, Plan]  # the leader's first
    drainer: Drain
    committed: bool = False
    abandoned: bool = False
    seconds: float | None = None  # for which the queues were held
    failures: list[DeploykitError] = field(default_factory=list)  # all that follow the commit
    unswitched: set[Site] = field(default_factory=set)
    holds: dict[Site, list[SafetyHold]] = field(default_factory=dict)  # as each host last said
    _preparing: dict[Site, Reply] | None = None
    _opened: float = 0
    _may_commit: bool = False  # whether a host might write `commit`, with us or without
    _switched: bool = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Whatever ends the block, the hosts are left on one release with their queues flowing."""
        try:
            self._tell(lambda plan: plan.begin(), wait=False)
            self.drainer.lull.wait(next(iter(self.plans.values())).token)
            self._opened = time.monotonic()
            yield
        except BaseException:
            if not self.committed:
                self._back_out()
            raise
        finally:
            if self.committed:
                self._resume()

    @contextmanager
    def going_on(self) -> Iterator[Attempt]:
        """After the commit a failure is kept for the end, and the sequence goes on."""
        attempt = Attempt()
        try:
            yield attempt
            attempt.ok = True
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
                site: site.host.agent.send(*plan.prepare, ordered=True)
                for site, plan in self.plans.items()
                if plan.prepare
            }

    @property
    def holds_left(self) -> list[SafetyHold]:
        return [hold for holds in self.holds.values() for hold in holds]

    @property
    def may_be_held(self) -> list[Site]:
        """Hosts that were lost with a safety hold which only their own agent could lift."""
        return [site for site in self._preparing or () if site not in self.holds]

    def migrate(self, migrations: Migrations) -> None:
        self._require_prepared()
        leader, plan = next(iter(self.plans.items()))
        # Without a record, a leader that is left alone could not take the others along.
        then = COMMIT if plan.record or len(self.plans) == 1 else ABANDON
        self._may_commit = True
        reply = leader.host.agent.send(
            plan.migrate(migrations.steps(), then=then), ordered=True, on_line=leader.host.print
        )
        try:
            migrations.wait_for(reply, self.drainer.unseen.watch_migration)
        except ProbeError as error:
            raise _store_failed(str(error)) from error
        if reply.result()[0][0] != MIGRATING:
            raise _overtaken()

    def switch(self, *, resume: bool) -> None:
        """Commits. With `resume`, each host lets its workers go without waiting for us again."""
        self._require_prepared()
        self._may_commit = True
        self.committed = all(plan.record is None for plan in self.plans.values())
        answers = self._tell(lambda plan: [plan.commit(resume=resume)], last=resume)
        verdicts = {site: results[0][0] for site, results in answers.items()}
        if COMMIT not in verdicts.values():
            self.fleet.require_every_host()
            if ABANDON in verdicts.values():
                raise _overtaken()
            raise _store_failed("it did not answer, or has lost the commit record.")
        self.committed = True
        late = [site for site in verdicts if verdicts[site] != COMMIT]
        done = {site: answers[site][0][1] for site in verdicts if site not in late}
        done |= self._tell(lambda plan: plan.switch_over(resume=resume), late, last=resume)
        self._note_switched(done)
        if resume:
            self._note_resumed({site: results[2:] for site, results in done.items()})

    def restart_the_unseen(self) -> None:
        """One that no gate holds may have come back on the old release since the drain."""
        for site, [errors] in self._tell(lambda _: [steps.attempt(ask_store("restart"))]).items():
            for error in errors:
                raise NeedsAPerson(
                    f"The restart signal could not be sent from {site.name}: {error}",
                    fix="Run `php artisan queue:restart` there.",
                )

    def jobs_are_seen_to(self, hold: Callable[[Site], SafetyHold] | None = None) -> None:
        """Says that waiting jobs were parked and renamed, or else which hold each host leaves."""
        for site, plan in self.plans.items():
            instead = [hold(site).leave(site.host.layout)] if hold else []
            site.host.agent.send(plan.jobs_are_seen_to(*instead), ordered=True)

    def require_no_failure(self) -> None:
        """Raises the first. Whoever explains it adds the others."""
        self.fleet.require_every_host()
        for failure in self.failures:
            raise failure
        for hold in self.holds_left:
            raise NeedsAPerson(f"The safety hold on {hold.host} could not be lifted.", fix=_RECOVER)

    def hold_new_workers(self) -> None:
        """Keeps workers that cannot boot from using up their process manager's retries."""
        self._tell(lambda plan: plan.gate.close(), wait=False)

    def let_go(self) -> None:
        self._tell(lambda plan: [plan.let_go()])

    def _require_prepared(self) -> None:
        self.prepare()
        with _holding():
            for reply in (self._preparing or {}).values():
                reply.result()
        self.fleet.require_every_host()

    def _resume(self) -> None:
        if not self._switched:
            self._note_switched(self._tell(lambda plan: plan.switch_over(resume=False)))
        if self.seconds is None:
            with step(self.fleet.emit, "resume") as resuming:
                self._note_resumed(self._tell(lambda plan: plan.resume(), last=True))
                resuming.detail = "but for a safety hold" if self.holds_left else ""

    def _back_out(self) -> None:
        with step(self.fleet.emit, "abandon") as abandoning:
            if self._may_commit:
                answers = self._tell(lambda plan: [plan.abandon()])
                verdicts = [results[0][0] for results in answers.values()]
                if COMMIT in verdicts:
                    self.committed, abandoning.detail = True, "too late: a host has committed"
                    return
                if not _surely_abandoned(verdicts, len(self.plans)):
                    abandoning.detail = "no answer"
                    return
            self._tell(lambda plan: plan.undo(), last=True)
            self.abandoned = True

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

    def _tell(
        self,
        what: Callable[[Plan], list[Step]],
        sites: list[Site] | None = None,
        *,
        wait: bool = True,
        last: bool = False,  # each host then also says which safety holds it is left with
    ) -> dict[Site, list[Any]]:
        """The results from the hosts that still answer."""
        replies = {
            site: site.host.agent.send(
                *what(self.plans[site]), *[read_holds(site.host.layout)] * last, ordered=True
            )
            for site in (self.plans if sites is None else sites)
        }
        results = {
            site: reply.result()
            for site, reply in replies.items()
            if wait and not isinstance(reply.exception(), HostLost)
        }
        if last:
            self.holds |= {site: parse_holds(site.name, it.pop()) for site, it in results.items()}
        return results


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


def _surely_abandoned(verdicts: list[str], hosts: int) -> bool:
    """A lost record is safe only if every host is here to say that it has not switched."""
    return ABANDON in verdicts or verdicts == [UNKNOWN] * hosts


def _overtaken() -> Abandoned:
    return Abandoned(
        "A host did not hear from this machine for a third of `lease`, and gave the deploy up.",
        fix="Try again, on a steadier link or with a longer `lease`.",
    )


def _store_failed(why: str) -> Abandoned:
    return Abandoned(
        f"The queue's store failed before the commit: {why}", fix="Check it, then try again."
    )


def undecided(cause: str) -> NeedsAPerson:
    return NeedsAPerson(
        f"{cause} Whether the deploy was committed could not be read from here.",
        state="Each host holds its workers until it can read the verdict, and then follows it.",
        fix="When the store and the hosts answer, run `deploykit recover`.",
    )

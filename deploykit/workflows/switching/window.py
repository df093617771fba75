"""The time for which the queues are held, and the one decision that ends it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from deploykit.agent.client import StepFailed
from deploykit.agent.plans import ABANDON, COMMIT, MIGRATING, UNKNOWN, Plan
from deploykit.agent.steps import Step
from deploykit.errors import Abandoned, HostLost, NeedsAPerson
from deploykit.events import step
from deploykit.probe.client import ProbeError
from deploykit.workflows.hosts.fleet import Fleet
from deploykit.workflows.hosts.site import Site
from deploykit.workflows.switching.drain import Drain
from deploykit.workflows.switching.migrations import Migrations


@dataclass
class Window:
    fleet: Fleet
    plans: Mapping[Site, Plan]  # the leader's first
    drainer: Drain
    committed: bool = False
    abandoned: bool = False
    seconds: float | None = None  # for which the queues were held
    failures: dict[Site, str] = field(default_factory=dict)  # of hosts that did not switch
    unrewritten: str | None = None  # why, if no host could apply the renames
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

    def drain(self) -> None:
        with step(self.fleet.emit, "drain") as draining:
            try:
                self.drainer.run(lambda site: self.plans[site].hold())
            except (StepFailed, ProbeError) as error:
                raise Abandoned(
                    f"The queues could not be held: {error}",
                    fix="Check that the cache answers, that the disks have room, and that the SSH "
                    "user may write the site's folder and the live release's.",
                ) from error
            finishing = sum(map(len, self.drainer.finishing.values()))
            draining.detail = f"{finishing} left to finish" if finishing else "no job is running"

    def migrate(self, migrations: Migrations) -> None:
        self.fleet.require_every_host()
        leader, plan = next(iter(self.plans.items()))
        # Without a record, a leader that is left alone could not take the others along.
        then = COMMIT if plan.record or len(self.plans) == 1 else ABANDON
        self._may_commit = True
        reply = leader.host.agent.send(
            plan.migrate(migrations.steps(), then=then), ordered=True, on_line=leader.host.print
        )
        try:
            migrations.wait_for(reply)
        except ProbeError as error:
            raise _store_failed(str(error)) from error
        if reply.result()[0][0] != MIGRATING:
            raise _overtaken()

    def switch(self, *, resume: bool) -> None:
        """Commits. With `resume`, each host lets its workers go without waiting for us again."""
        self.fleet.require_every_host()
        self._may_commit = True
        self.committed = all(plan.record is None for plan in self.plans.values())
        answers = self._tell(lambda plan: [plan.commit(resume=resume)])
        verdicts = {site: results[0][0] for site, results in answers.items()}
        if COMMIT not in verdicts.values():
            self.fleet.require_every_host()
            if ABANDON in verdicts.values():
                raise _overtaken()
            raise _store_failed("it did not answer, or has lost the commit record.")
        self.committed = True
        late = [site for site in verdicts if verdicts[site] != COMMIT]
        done = {site: answers[site][0][1] for site in verdicts if site not in late}
        self._note_failures(done | self._tell(lambda plan: plan.switch_over(resume=resume), late))
        if resume:
            self.seconds = time.monotonic() - self._opened

    def hold_new_workers(self) -> None:
        """Keeps workers that cannot boot from using up their process manager's retries."""
        self._tell(lambda plan: plan.gate.close(), wait=False)

    def let_go(self) -> None:
        self._tell(lambda plan: [plan.let_go()])

    def _resume(self) -> None:
        if not self._switched:
            self._note_failures(self._tell(lambda plan: plan.switch_over(resume=False)))
        if self.seconds is None:
            with step(self.fleet.emit, "resume"):
                errors = [it[0] for it in self._tell(lambda plan: plan.resume()).values()]
            self.unrewritten = errors[0][0] if errors and all(errors) else None
            self.seconds = time.monotonic() - self._opened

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
            self._tell(lambda plan: plan.undo())
            self.abandoned = True

    def _note_failures(self, results: Mapping[Site, list[Any]]) -> None:
        self._switched = True
        self.failures = {site: errors[0] for site, (_, errors, *_) in results.items() if errors}

    def _tell(
        self, what: Callable[[Plan], list[Step]], sites: list[Site] | None = None, wait: bool = True
    ) -> dict[Site, list[Any]]:
        """The results from the hosts that still answer."""
        replies = {
            site: site.host.agent.send(*what(self.plans[site]), ordered=True)
            for site in (self.plans if sites is None else sites)
        }
        return {
            site: reply.result()
            for site, reply in replies.items()
            if wait and not isinstance(reply.exception(), HostLost)
        }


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

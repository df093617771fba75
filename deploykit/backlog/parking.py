"""Parking: a deploy's part in moving aside the jobs that its release would harm."""

from collections.abc import Sequence
from typing import NamedTuple

from deploykit.agent.steps import Step
from deploykit.audit.parking_policy import ParkingPolicy
from deploykit.backlog.audit import Audit
from deploykit.backlog.blocked import NOT_SWITCHED
from deploykit.backlog.marks import Marks
from deploykit.backlog.parked import idle_jobs, list_parked, requeue
from deploykit.errors import Blocked, NeedsAPerson, Refused
from deploykit.events import Audited, Notice, Parked
from deploykit.findings import Finding, Report
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.queues.stores import not_read
from deploykit.renames.locks import lock_store
from deploykit.spelling import count


class WayForward(NamedTuple):
    """What the user has asked for, should waiting jobs be in the way."""

    park: Sequence[str] = ()  # classes
    wait: float | None = None  # seconds
    dead: Sequence[str] = ()  # the ids of reserved jobs whose workers have died


NO_WAY = WayForward()


class Parking:
    def __init__(self, fleet: Fleet, facts: FleetFacts, way: WayForward, dry_run: bool) -> None:
        self.fleet, self.facts, self.way, self.dry_run = fleet, facts, way, dry_run
        self.marks = Marks(facts, fleet.playbook.queue.lease, dry_run)
        self.awaited = 0  # the marked jobs that --park does not name
        self.parked: tuple[Parked, ...] = ()  # known after `account`
        self._aside = ParkingPolicy(way.park)
        self._report: Report | None = None  # as the audit gave it
        self._at_risk: frozenset[str] = frozenset()
        self._reshaped: frozenset[str] = frozenset()  # these would run without a value, unrenamed
        self._stragglers = 0
        self._unasked_lock = False  # a unique straggler is among them
        self._held = 0  # stragglers that a worker had taken

    def audit(self, auditor: Audit, *, stragglers: bool = False) -> Report:
        """Runs the audit, and marks the jobs to park. Their findings no longer block."""
        any_class = stragglers or bool(self.way.wait)

        def consider(queue: str, payload: bytes, findings: Sequence[Finding]) -> None:
            if choice := self._aside.choose(payload, findings, any_class=any_class):
                self.marks.add(queue, choice.fingerprint, awaited=not choice.named)
                self.awaited += not choice.named
                self._stragglers += stragglers
                self._unasked_lock |= stragglers and not choice.named and bool(lock_store(payload))

        if self._report is None:
            self._require_none_stranded()
        marking = any_class or bool(self.way.park)
        self._report = auditor.run(consider if marking else None)
        self._at_risk, self._reshaped = auditor.classes_at_risk, auditor.rewriter.names.reshaped
        self.marks.send()
        if stragglers:
            self.marks.suspect(())
        return self._restate() if marking else self._report

    @property
    def unmatched(self) -> list[str]:
        return self._aside.unmatched

    @property
    def stamp_to_put_back(self) -> int | None:
        """For `recover`, where the hosts will park only jobs that lack their renames."""
        return self.marks.stamp if self._reshaped and not self._parks_the_harmed else None

    @property
    def _parks_the_harmed(self) -> bool:
        return bool(self.way.park or self.way.wait or self._at_risk)

    def expect_stragglers(self) -> None:
        """Just before an audit that may be the last."""
        self.marks.suspect(self._at_risk | self._reshaped)

    def note_cleared(self) -> Report:
        self._aside.note_cleared(self._report or Report())
        return self._restate()

    def note_not_cleared(self) -> Report:
        return self._restate(only_named=True)

    def require_none_held(self) -> None:
        """A job that is reserved may be running, so it cannot be parked. Nor may it come back."""
        for it in self.marks.look(only_reserved=True) if self.marks.count else ():
            if it.held:
                self.fleet.emit(Audited(self._report or Report()))
                raise Blocked(
                    f"{count(it.held, 'job')} on {it.queue} cannot be parked: reserved by a "
                    "worker that was left to finish, runs on another host, or has died.",
                    state=NOT_SWITCHED,
                    fix="Try again when that job has ended, or its `retry_after` has passed.",
                )

    def before_resume(self, site: Site) -> list[Step]:
        """For a host's plan, between the commit and the opening of its gate."""
        return self.marks.sweep(site) if self._parks_the_harmed or self._reshaped else []

    def at_end(self, site: Site) -> list[Step]:
        return [self.marks.remove(site)]

    def drop_suspects(self) -> None:
        """Those that only lack their renames, since we are here to rename the stragglers. The
        audit of stragglers has dropped the others."""
        if not self._at_risk:
            self.marks.suspect(())

    def finish(self) -> None:
        """Parks them all, unless the hosts have. The audit must be over: it follows a Redis list
        by position, and would lose its place.
        """
        self.drop_suspects()
        if self.marks:
            self.marks.park()
        reserved = self.marks.look(only_reserved=True) if self._stragglers else ()
        self._held = sum(it.held for it in reserved)

    def describe(self) -> list[str]:
        """For the plan of a dry run."""
        self.account()
        named = self.marks.count - self.awaited
        return [f"park {count(named, 'job')}"] if named else []

    def account(self) -> None:
        """Says what this deploy has parked."""
        emit, leader = self.fleet.emit, self.facts.leader
        if not self.marks or self.dry_run:
            return
        probe = self.facts.candidate if self.facts.moves else leader.store
        settings = probe.settings if self.facts.moves else leader.settings
        parked = list_parked(probe, settings, self.facts.connections, self.marks.stamp)
        if parked:
            which = ", ".join(f"{it.count:,} {it.class_name} on {it.queue}" for it in parked)
            late = f" The old code queued {self._stragglers:,} in its last moment."
            text = f"Parked: {which}.{late * bool(self._stragglers)} Once a release can run them"
            emit(Notice(f"{text}, `deploykit retry --parked` puts them back."))
            for effect in sorted(self._aside.side_effects):
                emit(Notice(effect))
        self.parked = tuple(parked)
        self._require_stragglers_safe()

    def _require_stragglers_safe(self) -> None:
        if self._held:
            raise NeedsAPerson(
                f"A worker holds {count(self._held, 'job')} that the new release would harm, and "
                "that could therefore not be parked.",
                fix="If one fails, deploy each finding's fix, then run `deploykit retry`.",
            )
        if self._unasked_lock:
            raise NeedsAPerson(
                "A unique job that the old code queued in its last moment was parked. It keeps its "
                "lock, so Laravel drops new dispatches of the same job.",
                fix="Deploy each finding's fix, then run `deploykit retry --parked`.",
            )

    def put_back(self) -> str:
        """After the deploy has been rolled back. Gives what to add to the account of its state."""
        if not self.parked:
            return ""
        leader = self.facts.leader
        host, settings, moved = leader.host, leader.settings, 0
        probe = host.agent.boot("former", host.paths.release(str(leader.live)))
        try:
            for portion in idle_jobs(probe, settings, failed=False, parked=True):
                ours = [(job, job.payload) for job in portion.jobs if job.at == self.marks.stamp]
                moved += requeue(probe, settings, ours, portion.now)
        except Refused as error:
            return f" {error.cause} Run `deploykit retry --parked`."
        return f" The {count(moved, 'job')} that it parked went back on the queues."

    def _require_none_stranded(self) -> None:
        """`retry` looks for parked jobs where the live release keeps its queues."""
        leader, moves = self.facts.leader, self.facts.moves
        for it in list_parked(leader.store, leader.settings) if moves else ():
            for move in (move for move in moves if it.queue.startswith(f"{move.old}:")):
                raise Refused(
                    f"Parked jobs of {it.queue} would be stranded: in the new release {move.how}.",
                    fix="Keep the old value until `deploykit retry --parked` has put them back "
                    "and they have run.",
                )

    def _restate(self, *, only_named: bool = False) -> Report:
        unread = bool(not_read(self.facts.readers))
        report = self._aside.restate(self._report or Report(), only_named=only_named, unread=unread)
        self.fleet.emit(Audited(report))
        return report

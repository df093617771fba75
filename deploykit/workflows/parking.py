"""Parking: marking the jobs that a release would harm, and moving them once it is committed.

Marks are written to every host before the commit, and touch no job. So a deploy that is abandoned
has nothing to undo, and after a commit any host can park them all, with us or without.
"""

import hashlib
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from deploykit.agent import steps
from deploykit.agent.plans import STORE, STORE_SECONDS
from deploykit.agent.steps import Step
from deploykit.errors import Blocked, NeedsAPerson, Refused
from deploykit.events import Audited, Notice, Parked
from deploykit.findings import Finding, Report, Severity
from deploykit.probe.client import ProbeError
from deploykit.queues.reader import not_read
from deploykit.spelling import count
from deploykit.workflows.audit import Audit
from deploykit.workflows.blocked import NOT_SWITCHED, subject
from deploykit.workflows.fleet import Fleet
from deploykit.workflows.parked import idle_jobs, list_parked, requeue, without_query
from deploykit.workflows.preflight import CANDIDATE, Checked
from deploykit.workflows.site import Site

_MARKS_AT_ONCE = 10_000
_SIDE_EFFECTS = {
    b"laravel_unique_job_key": "Some are unique jobs, and keep their locks: until they have run, "
    "or `uniqueFor` has passed, Laravel drops new dispatches of the same job.",
    b'"batchId":"': "Some belong to batches, which cannot finish until they have run.",
}


class WayForward(NamedTuple):
    """What the user has asked for, should waiting jobs be in the way."""

    park: Sequence[str] = ()  # classes
    wait: float | None = None  # seconds


NO_WAY = WayForward()


class Marked(msgspec.Struct, frozen=True):
    """How the marked jobs of one queue stand."""

    queue: str
    waiting: int
    held: int  # by workers
    due_in: int  # seconds, for the last of them


class _Names(msgspec.Struct, gc=False):
    uuid: Any = None
    id: Any = None
    data: Any = None
    shown: Any = msgspec.field(name="displayName", default=None)


@dataclass
class Parking:
    fleet: Fleet
    checked: Checked
    way: WayForward
    dry_run: bool
    marked: int = 0
    awaited: int = 0  # those among them that --park does not name
    parked: tuple[Parked, ...] = ()  # known after `account`
    _run: str = field(default_factory=lambda: secrets.token_hex(8))
    _report: Report = field(default_factory=Report)  # as the audit gave it
    _stamp: int = field(default_factory=lambda: int(time.time()))
    _stragglers: int = 0
    _unsent: dict[tuple[str, bool], list[str]] = field(default_factory=lambda: defaultdict(list))
    _on_hosts: bool = False
    _has_looked: bool = False
    _taken: set[object] = field(default_factory=set)  # kinds of finding that a marked job has
    _left: set[object] = field(default_factory=set)  # and that an unmarked one has
    _asked_for: set[object] = field(default_factory=set)  # and that one named by --park has
    _matched: set[str] = field(default_factory=set)
    _cleared: Counter[Finding] = field(default_factory=Counter)
    _side_effects: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._named = {name.lstrip("\\").lower(): name for name in self.way.park}

    def audit(self, auditor: Audit, *, stragglers: bool = False) -> Report:
        """Runs the audit, and marks the jobs to park. Their findings no longer block."""
        if not self._has_looked:
            self._has_looked = True
            self._require_none_stranded()
        if not (stragglers or self.way.park or self.way.wait):
            return auditor.run()
        before = self.marked
        self._report = auditor.run(self._marker(any_class=stragglers or bool(self.way.wait)))
        self._stragglers += (self.marked - before) * stragglers
        self._send_marks()
        return self._restate(self._taken)

    def note_cleared(self) -> Report:
        """The awaited jobs have run, so their findings are over."""
        for it in self._report.findings:
            if _kind(it) not in self._asked_for:
                self._cleared[replace(it, count=0, queues=())] = it.count
        return self._restate(self._taken)

    def note_not_cleared(self) -> Report:
        return self._restate(self._asked_for)

    def look(self, **which: bool) -> list[Marked]:
        """A dry run writes nothing to the hosts, so it sends its marks along."""
        leader = self.checked.leader
        marks = {"marks": self._marks()} if self.dry_run else self._marks_on(leader)
        probes = [leader.store, *([self.checked.candidate] if self.checked.arrivals else [])]
        try:
            found = [it.ask("count_marked", list[Marked], **marks, **which) for it in probes]
        except ProbeError as error:
            raise Refused(
                f"The affected jobs cannot be awaited or parked: {without_query(error)}",
                fix="Check that the queue's store answers, and lets the app's user write to it.",
            ) from None
        return [queue for queues in found for queue in queues if queue.waiting or queue.held]

    def require_none_held(self) -> None:
        """A job that is reserved may be running, so it cannot be parked. Nor may it come back."""
        for it in self.look(only_reserved=True) if self.marked else ():
            if it.held:
                self._restate(set())
                raise Blocked(
                    f"{count(it.held, 'job')} on {it.queue} cannot be parked: reserved by a "
                    "worker that was left to finish, runs on another host, or has died.",
                    state=NOT_SWITCHED,
                    fix="Try again when that job has ended, or its `retry_after` has passed.",
                )

    def before_resume(self, site: Site) -> list[Step]:
        """For a host's plan, between the commit and the opening of its gate."""
        return self._sweep(site) if self.way.park or self.way.wait else []

    def at_end(self, site: Site) -> list[Step]:
        return [steps.remove(_file(site))]

    def finish(self) -> None:
        """Parks them all, unless the hosts have. The audit must be over: it follows a Redis list
        by position, and would lose its place.
        """
        if not self.marked:
            return
        sites = self.checked.sites
        replies = [site.host.agent.send(*self._sweep(site), ordered=True) for site in sites]
        if not any(all(reply.result()) for reply in replies if not reply.exception()):
            raise NeedsAPerson(
                "The queue's store failed while jobs were being parked, so the new release may "
                "take some that it harms.",
                fix="Check the store. `deploykit retry --dry-run` lists what was parked or failed.",
            )
        held = sum(it.held for it in self.look(only_reserved=True)) if self._stragglers else 0
        if held:
            self.fleet.emit(
                Notice(f"{count(held, 'job')} that a worker holds could not be parked.")
            )

    def describe(self) -> list[str]:
        """For the plan of a dry run."""
        self.account()
        named = self.marked - self.awaited
        return [f"park {count(named, 'job')}"] if named else []

    def account(self) -> None:
        """Says what this deploy has parked."""
        emit, leader = self.fleet.emit, self.checked.leader
        for name in sorted(self._named.keys() - self._matched):
            emit(Notice(f"--park {self._named[name]}: no such job that waits would be harmed."))
        if not self.marked or self.dry_run:
            return
        probe = self.checked.candidate if self.checked.moves else leader.store
        settings = probe.settings if self.checked.moves else leader.settings
        parked = list_parked(probe, settings, self.checked.connections, self._stamp)
        if parked:
            which = ", ".join(f"{it.count:,} {it.class_name} on {it.queue}" for it in parked)
            late = f" The old code queued {self._stragglers:,} in its last moment."
            text = f"Parked: {which}.{late * bool(self._stragglers)} Once a release can run them"
            emit(Notice(f"{text}, `deploykit retry --parked` puts them back."))
            for effect in sorted(self._side_effects):
                emit(Notice(effect))
        self.parked = tuple(parked)

    def put_back(self) -> str:
        """After the deploy has been rolled back. Gives what to add to the account of its state."""
        if not self.parked:
            return ""
        leader = self.checked.leader
        host, settings, moved = leader.host, leader.settings, 0
        probe = host.agent.probe("former", host.layout.release(str(leader.live)))
        try:
            for portion in idle_jobs(probe, settings, failed=False, parked=True):
                ours = [(job, job.payload) for job in portion.jobs if job.at == self._stamp]
                moved += requeue(probe, settings, ours, portion.now)
        except Refused as error:
            return f" {error.cause} Run `deploykit retry --parked`."
        return f" The {count(moved, 'job')} that it parked went back on the queues."

    def _require_none_stranded(self) -> None:
        """`retry` looks for parked jobs where the live release keeps its queues."""
        leader, moves = self.checked.leader, self.checked.moves
        for it in list_parked(leader.store, leader.settings) if moves else ():
            for move in (move for move in moves if it.queue.startswith(f"{move.old}:")):
                raise Refused(
                    f"Parked jobs of {it.queue} would be stranded: in the new release {move.how}.",
                    fix="Keep the old value until `deploykit retry --parked` has put them back "
                    "and they have run.",
                )

    def _marker(self, *, any_class: bool) -> Callable[[str, bytes, Sequence[Finding]], None]:
        def consider(queue: str, payload: bytes, findings: Sequence[Finding]) -> None:
            harms = [it for it in findings if it.severity is not Severity.WARNING]
            if not harms:
                return
            fingerprint, classes = identify(payload)
            named = self._named.keys() & {it.lower() for it in (*classes, *map(subject, harms))}
            if not (named or (any_class and any(it.blocks() for it in harms))):
                self._left.update(map(_kind, harms))
                return
            self._matched |= named
            self._taken.update(map(_kind, harms))
            self._asked_for.update(map(_kind, harms if named else ()))
            self._side_effects.update(it for sign, it in _SIDE_EFFECTS.items() if sign in payload)
            self._unsent[queue, not named].append(fingerprint)
            self.marked += 1
            self.awaited += not named
            if self.marked % _MARKS_AT_ONCE == 0:
                self._send_marks()

        return consider

    def _restate(self, parked: set[object]) -> Report:
        # More of the same may wait on a queue that cannot be read: only --allow answers for them.
        unseen = bool(not_read(self.checked.readers))
        findings, covered = [], parked - self._left
        for it in self._report.findings:
            taken = _kind(it) in covered and it.severity is not Severity.WARNING
            if taken and it.count and (it.allowed or not unseen):
                cleared = self._cleared[replace(it, count=0, queues=())]
                it = replace(it, parked=True, count=it.count - cleared)
                if not it.count:
                    continue
            findings.append(it)
        report = replace(self._report, findings=tuple(findings))
        self.fleet.emit(Audited(report))
        return report

    def _marks(self) -> list[dict[str, Any]]:
        readers = (*self.checked.readers, *self.checked.arrivals)
        names = sorted((name for reader in readers for name in reader.names), key=len, reverse=True)
        marks = []
        for (label, awaited), jobs in self._unsent.items():
            name = next(name for name in names if label.startswith(f"{name}:"))
            queue = label.removeprefix(f"{name}:")
            marks.append({"connection": name, "queue": queue, "awaited": awaited, "jobs": jobs})
        return marks

    def _send_marks(self) -> None:
        if self.dry_run or not self._unsent:
            return
        marks, replies = [{"format": 1, "run": self._run} | mark for mark in self._marks()], []
        for site in self.checked.sites:
            if not site.host.agent.lost:  # or else the commit is refused, or is behind us
                fresh = [] if self._on_hosts else self.at_end(site)
                lines = (steps.append(_file(site), mark) for mark in marks)
                replies.append(site.host.agent.send(*fresh, *lines, ordered=True))
        self._on_hosts = True
        self._unsent.clear()
        for reply in replies:
            reply.result()

    def _marks_on(self, site: Site) -> dict[str, Any]:
        return {"file": _file(site), "run": self._run}

    def _sweep(self, site: Site) -> list[Step]:
        def through(probe: str) -> Step:
            ask = steps.ask(
                probe, "park_marked", STORE_SECONDS, **self._marks_on(site), stamp=self._stamp
            )
            patience = self.fleet.playbook.queue.lease / 3
            return steps.once(
                f"{self._run} park {probe}", steps.until(ask, True, failing_for=patience)
            )

        return [through(it) for it in (STORE, *([CANDIDATE] if self.checked.arrivals else []))]


def identify(payload: bytes) -> tuple[str, list[str]]:
    """What `is_marked` knows a job by, and the classes by which a person would name it."""
    try:
        job = msgspec.json.decode(payload, type=_Names)
    except (ValueError, RecursionError):
        job = _Names()
    name = next((it.encode() for it in (job.uuid, job.id) if it and isinstance(it, str)), payload)
    classes = (job.shown, job.data.get("commandName") if isinstance(job.data, dict) else None)
    return hashlib.sha1(name).hexdigest()[:24], [it for it in classes if isinstance(it, str)]


def _kind(finding: Finding) -> object:
    return finding.rule, finding.class_name, finding.property


def _file(site: Site) -> str:
    return f"{site.host.layout.state}/marks"

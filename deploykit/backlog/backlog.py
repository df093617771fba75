"""The waiting jobs of one run, which are judged again each time that more may have arrived."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from deploykit.audit.unmatched import allowed_in_vain, parked_in_vain
from deploykit.backlog.audit import Audit
from deploykit.backlog.blocked import require_runnable
from deploykit.backlog.parking import Parking
from deploykit.backlog.stranding import require_nothing_stranded
from deploykit.errors import NeedsAPerson
from deploykit.events import Notice, step
from deploykit.findings import Report
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet
from deploykit.pools.leftovers.replacing import Leftovers
from deploykit.renames.silent import Silent, suspects
from deploykit.spelling import count


@dataclass
class Backlog:
    fleet: Fleet
    facts: FleetFacts
    auditor: Audit
    parking: Parking
    action: str
    leftovers: Leftovers
    allow: Sequence[str] = ()
    migrates: bool = False  # while the queues are held, which gives old code time to queue more
    silent: Sequence[Silent] = ()  # renames under which a straggler would run wrong, and not fail
    report: Report = field(default_factory=Report)

    def audit(self, *, check_flags: bool = False) -> None:
        """Judges the jobs that have not been judged yet."""
        with self._reading():
            if check_flags:
                self._mention_flags_in_vain()
            require_runnable(self.report, self.action)

    def audit_held(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """The same once the workers are held, which is the last chance to stop."""
        self.leftovers.outwait_commands(held=True)
        self.parking.expect_stragglers()
        meanwhile()
        self.audit()
        self.parking.require_none_held()

    @property
    def may_have_stragglers(self) -> bool:
        """Whether a job that the old web code queues just before the switch could come to harm."""
        moved = bool(self.facts.moves)
        return self.auditor.may_harm_stragglers or self.migrates or moved

    def judge_stragglers(self) -> None:
        """Marks those that the release would harm, for `parking.finish`."""
        with self._reading(stragglers=True):
            blocking = {it.class_name or "?" for it in self.report.findings if it.blocks()}
            if harmed := ", ".join(sorted(blocking)):
                raise NeedsAPerson(
                    f"In its last moment the old code queued jobs that the new harms: {harmed}.",
                    fix="Deploy each finding's fix.",
                )

    def queues_at_risk(self) -> set[str]:
        """Those with jobs that the last audit found harmed, and that cannot be parked."""
        return {queue for it in self.report.findings if it.blocks() for queue in it.queues}

    def _mention_flags_in_vain(self) -> None:
        findings, names = self.report.findings, self.auditor.rewriter.names
        texts = list(parked_in_vain(self.parking.unmatched, findings))
        if self.allow:
            moved = (it for pair in names.classes.items() if len(set(pair)) == 2 for it in pair)
            renamed = {*suspects(names), *moved}
            watched = self.auditor.job_classes() if self.fleet.playbook.queue.watch else ()
            texts += allowed_in_vain(self.allow, findings, also=renamed, watched=watched)
        for text in texts:
            self.fleet.emit(Notice(text))

    def _mention_renames_in_vain(self) -> None:
        """A misspelt line would otherwise look as if it had been ignored."""
        missing = self.auditor.rewriter.names.in_vain if self.report.blocked else {}
        for old, new in sorted(missing.items())[:5]:
            self.fleet.emit(Notice(f"{old} is not renamed, because this release has no {new}."))

    @contextmanager
    def _reading(self, *, stragglers: bool = False) -> Iterator[None]:
        with step(self.fleet.emit, "audit") as auditing:
            require_nothing_stranded(self.facts)
            before = self.report.jobs
            self.report = self.parking.audit(self.auditor, stragglers=stragglers)
            self._mention_renames_in_vain()
            auditing.detail = (
                f"{count(self.report.jobs - before, 'new job' if before else 'job')} read"
            )
            yield

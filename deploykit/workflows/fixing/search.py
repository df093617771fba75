"""The search for a change: repair, audit, and repair what that uncovers."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from deploykit.audit.rules.ways import REPAIRABLE, advice_alone, without_a_repair
from deploykit.events import Emit, Progress
from deploykit.findings import Finding, Report
from deploykit.repairs.draft import CannotRepair, Draft
from deploykit.workflows.fixing.bench import Bench, Harm, Job

_TRIES = 3  # for one finding: a line of [renames], a shim in the class's file, and one at boot
_ROUNDS = 12


class Trial(NamedTuple):
    draft: Draft
    repairs: list[str]
    report: Report  # of the checkout with the draft
    harm: Harm


class Search:
    def __init__(self, bench: Bench, read: Callable[[str], bytes | None], emit: Emit) -> None:
        self._bench, self._read, self._emit = bench, read, emit
        self.start = Trial(Draft(read), [], *bench.audit())
        self._untouched = True
        self._given_up: dict[Job, str] = {}  # with the reason
        self._refusals: dict[object, str] = {}  # by finding

    def run(self) -> Trial:
        """A change is kept only for jobs that it repairs fully, and if it harms no other."""
        while jobs := self.start.harm.keys() - self._given_up:
            try:
                trial = self._try()
            except CannotRepair as reason:
                self._given_up |= dict.fromkeys(jobs, str(reason))
                continue
            left = {job: found for job, found in trial.harm.items() if job not in self._given_up}
            if not left:
                return trial
            new = [it for job in left.keys() - jobs for it in left[job] if it.blocks()]
            if new and left.keys().isdisjoint(jobs):
                names = {it.class_name for it in new}
                blamed = [job for job in jobs if self.start.harm[job][0].class_name in names]
                why = f"The repair that was tried would harm other jobs: {new[0].problem}"
                self._given_up |= dict.fromkeys(blamed or jobs, why)
            for job, found in left.items():
                if job in jobs or not any(map(Finding.blocks, found)):
                    self._given_up[job] = self._why(job, found)
        return self.start

    def explained(self, report: Report) -> Report:
        """Each finding that stays says why, and what else can be done."""
        harm = self.start.harm
        why = {_key(it): self._given_up.get(job) for job in harm for it in harm[job]}

        def explain(finding: Finding) -> Finding:
            parts = [why.get(_key(finding)), advice_alone(finding.fix)]
            if finding.blocks():
                parts.append(without_a_repair(finding.class_name))
            elif finding.rule in REPAIRABLE and not finding.count and _key(finding) not in why:
                parts.append("To have a repair written: `deploykit fix --possible`.")
            return replace(finding, fix=" ".join(filter(None, parts)))

        return replace(report, findings=tuple(map(explain, report.findings)))

    def _try(self) -> Trial:
        draft, repairs, tries = Draft(self._read), dict[object, str](), Counter[object]()
        for rounds_left in reversed(range(_ROUNDS)):
            report, harm = self._audit(draft)
            wanted = {_key(it): it for job in harm if job not in self._given_up for it in harm[job]}
            changed: set[str | None] = set()
            for key, finding in wanted.items() if rounds_left else ():
                # What is known of a class that was just changed is out of date.
                if finding.class_name in changed or tries[key] == _TRIES:
                    continue
                self._emit(Progress(f"repairing {finding.class_name or finding.rule}"))
                outcome = self._bench.repair(finding, wanted.values(), draft)
                if isinstance(outcome, str):
                    tries[key] += 1
                    repairs[key] = outcome
                    changed.add(finding.class_name)
                else:
                    self._refusals[key] = str(outcome)
            if not changed:
                break
        return Trial(draft, list(repairs.values()), report, harm)

    def _audit(self, draft: Draft) -> tuple[Report, Harm]:
        """The bench begins with the audit of the checkout as it is, so that is not repeated."""
        untouched, self._untouched = self._untouched, False
        if untouched:
            return self.start.report, self.start.harm
        self._bench.place(draft)
        return self._bench.audit()

    def _why(self, job: Job, found: tuple[Finding, ...]) -> str:
        at_first = set(map(_key, self.start.harm.get(job, ())))
        new = [it for it in found if _key(it) not in at_first]
        tried = [f"A repair was tried, but the audit then found: {it.problem}" for it in new[:1]]
        refusals = dict.fromkeys(filter(None, (self._refusals.get(_key(it)) for it in found)))
        return " ".join([*tried, *refusals])


def _key(finding: Finding) -> object:
    return finding.rule, finding.class_name, finding.property, finding.subject

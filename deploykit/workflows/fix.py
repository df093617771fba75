"""Finds a change to the checkout with which the audit passes the waiting jobs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from deploykit.audit.rules.ways import advice_alone, without_a_repair
from deploykit.errors import Refused
from deploykit.events import Audited, Emit, Progress, step
from deploykit.findings import Finding, Report
from deploykit.playbook import Playbook
from deploykit.releases.recipe import _COMPOSER
from deploykit.repairs.draft import CannotRepair, Draft
from deploykit.repairs.workshop import Wishes
from deploykit.spelling import count
from deploykit.workflows.audit import CANDIDATE
from deploykit.workflows.audit_local import app_folder, local_rig
from deploykit.workflows.bench import Bench, Harm, Job
from deploykit.workflows.checkout import Checkout
from deploykit.workflows.rig import Rig

_TRIES = 3  # for one finding: a line of [renames], a shim in the class's file, and one at boot
_ROUNDS = 12  # one repair may uncover the need for the next


class Fix(Struct, frozen=True, kw_only=True):
    repairs: tuple[str, ...] = ()  # each in a sentence
    diff: str = ""
    files: tuple[str, ...] = ()
    repaired: int = 0  # jobs
    still_blocked: int = 0  # findings
    seen: bool = False  # the user was shown the change, and asked
    written: bool = False

    @property
    def blocked(self) -> bool:
        return self.still_blocked > 0


def fix(
    candidate: Path,
    *,
    live: Path | None = None,
    playbook: Playbook | None = None,
    given: Mapping[str, str] | None = None,
    prefer_renames: bool = False,
    allow: Collection[str] = (),
    write: bool = False,
    agree: Callable[[Fix], bool] | None = None,
    emit: Emit,
) -> Fix:
    """The jobs are those of the checkout `live`, or else those on the playbook's hosts."""
    checkout = Checkout(app_folder(candidate, CANDIDATE), playbook.file if playbook else None)
    wishes = Wishes(given or {}, checkout.moved(), checkout.playbook, prefer_renames)
    with ExitStack() as stack:
        rig, twin = _set_up(checkout, live, playbook, stack, emit)
        with step(emit, "audit") as auditing:
            bench = Bench(rig, twin, wishes, playbook.renames if playbook else {}, allow)
            report, harm = bench.audit_all()
            auditing.detail = f"{count(report.jobs, 'job')} read, {len(harm):,} blocked"
        search = _Search(bench, checkout, emit, report, harm, Draft(checkout.read))
        if harm:
            with step(emit, "repair") as repairing:
                search.run()
                repairing.detail = f"{count(search.repaired, 'job')} would pass the audit"
    emit(Audited(search.explained()))
    found = Fix(
        repairs=tuple(search.repairs),
        diff=search.draft.diff(),
        files=tuple(search.draft.files),
        repaired=search.repaired,
        still_blocked=sum(it.blocks() for it in search.report.findings),
    )
    if found.files and agree and not write:
        write, found = agree(found), replace(found, seen=True)
    if not (found.files and write):
        return found
    checkout.write(search.draft.files)
    return replace(found, written=True)


def _set_up(
    checkout: Checkout, live: Path | None, playbook: Playbook | None, stack: ExitStack, emit: Emit
) -> tuple[Rig, Callable[[], str]]:
    copy = Path(stack.enter_context(TemporaryDirectory(prefix="deploykit-"))).resolve() / "checkout"

    def mirrored() -> str:
        checkout.mirror(copy)
        return str(copy)

    if live is not None:
        return stack.enter_context(local_rig(live, checkout.root, emit)), mirrored
    from deploykit.workflows.audit_remote import remote_rig  # only now is SSH needed

    # Only on a host does the checkout get the real .env, with its keys and connections.
    assert playbook is not None
    checkout.export(copy, built=playbook.artifact is not None)
    if playbook.build is None and playbook.artifact is None:
        playbook = replace(playbook, build=(_COMPOSER,) * (copy / "composer.json").is_file())
    rig = stack.enter_context(remote_rig(replace(playbook, artifact=copy), playbook.ref, emit))
    if rig.live is None:
        raise Refused(
            "No working release is live, so there is no old code to compare the checkout with.",
            fix="Give a checkout of the code that queued the jobs: --live DIR.",
        )
    return rig, lambda: rig.folder


@dataclass
class _Search:
    bench: Bench
    checkout: Checkout
    emit: Emit
    report: Report  # of the checkout with `draft`
    harm: Harm  # of the checkout as it is
    draft: Draft
    repairs: list[str] = field(default_factory=list)
    repaired: int = 0
    reasons: dict[object, str] = field(default_factory=dict)  # why a finding stays

    def run(self) -> None:
        """A change is kept only for jobs that it repairs fully, and if it harms no other."""
        jobs = list(self.harm)
        while jobs:
            draft, repairs, hopeless = self._repair(jobs)
            if not hopeless:
                report, left = self.bench.audit_all()
                harmed = [it for job in left.keys() - self.harm.keys() for it in left[job]]
                if not harmed:
                    self.report, self.draft, self.repairs = report, draft, repairs
                    self.repaired = len(self.harm) - len(left)
                    return
                names = {it.class_name for it in harmed}
                blamed = [job for job in jobs if names & {it.class_name for it in self.harm[job]}]
                why = f"The repair that was tried would harm other jobs: {harmed[0].problem}"
                hopeless = dict.fromkeys(blamed or jobs, why)
            self.reasons |= {
                _key(it): why for job, why in hopeless.items() for it in self.harm[job]
            }
            jobs = [job for job in jobs if job not in hopeless]

    def explained(self) -> Report:
        def explain(finding: Finding) -> Finding:
            why = self.reasons.get(_key(finding))
            parts = (why, advice_alone(finding.fix), without_a_repair(finding.class_name))
            return replace(finding, fix=" ".join(filter(None, parts)))

        findings = (explain(it) if it.blocks() else it for it in self.report.findings)
        return replace(self.report, findings=tuple(findings))

    def _repair(self, jobs: list[Job]) -> tuple[Draft, list[str], dict[Job, str]]:
        """Also gives the jobs that stay blocked, each with the reason."""
        draft, repairs = Draft(self.checkout.read), dict[object, str]()
        tries, reasons, left = Counter[object](), dict[object, str](), dict(self.harm)
        for _ in range(_ROUNDS):
            try:
                self.bench.place(draft)
            except CannotRepair as reason:
                return draft, [], dict.fromkeys(jobs, str(reason))
            left, changed = self.bench.audit(jobs), set[str | None]()
            for key, finding in _distinct(left.values()).items():
                # What is known of a class that was just changed is out of date.
                if finding.class_name in changed or tries[key] == _TRIES:
                    continue
                self.emit(Progress(f"repairing {finding.class_name or finding.rule}"))
                outcome = self.bench.repair(finding, draft)
                if isinstance(outcome, str):
                    tries[key] += 1
                    repairs[key] = outcome
                    changed.add(finding.class_name)
                else:
                    reasons[key] = str(outcome)
            if not changed:
                break
        why = {job: self._why(job, found, reasons) for job, found in left.items()}
        return draft, list(repairs.values()), why

    def _why(self, job: Job, found: tuple[Finding, ...], reasons: dict[object, str]) -> str:
        at_first = set(map(_key, self.harm[job]))
        new = [it.problem for it in found if _key(it) not in at_first]
        tried = [f"A repair was tried, but the audit then found: {new[0]}"] if new else []
        return " ".join([*tried, *filter(None, (reasons.get(_key(it)) for it in found))][:2])


def _key(finding: Finding) -> object:
    return finding.rule, finding.class_name, finding.property, finding.subject


def _distinct(findings: Iterable[tuple[Finding, ...]]) -> dict[object, Finding]:
    return {_key(it): it for some in findings for it in some}

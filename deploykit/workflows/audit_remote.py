"""The audit alone: build a ref on one host, outside releases/, and switch nothing."""

from collections.abc import Sequence

from deploykit.events import Emit, step
from deploykit.findings import Report
from deploykit.playbook import Playbook
from deploykit.spelling import count
from deploykit.workflows import preflight
from deploykit.workflows.candidate import build_ref
from deploykit.workflows.fleet import connected
from deploykit.workflows.records import Actor
from deploykit.workflows.rehearsal import open_audit
from deploykit.workflows.session import Session


def audit_ref(
    playbook: Playbook,
    *,
    ref: str | None = None,
    allow: Sequence[str] = (),
    failed: bool = False,
    emit: Emit,
) -> Report:
    # A host with workers also shows which queue connections they use.
    spec = next((spec for spec in playbook.hosts if "worker" in spec.roles), playbook.hosts[0])
    with connected(playbook, [spec], emit) as fleet:
        fleet.hosts[0].look()
        run = Session(fleet, Actor.now("audit"), dry_run=True, allow=allow, skipped=())
        release = build_ref(run, ref or playbook.ref)
        with step(emit, "audit") as auditing, preflight.check(fleet, run.sites, release) as checked:
            audit = open_audit(fleet, checked, allow)
            report = audit.run()
            auditing.detail = f"{count(report.jobs, 'job')} read"
            return audit.judge_failed() if failed else report

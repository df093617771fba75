"""The audit alone: build a ref on one host, outside releases/, and switch nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from deploykit.events import Emit, step
from deploykit.findings import Report
from deploykit.fleet.hosts import connected
from deploykit.fleet.records import Actor
from deploykit.fleet.site import LIVE
from deploykit.playbook import Playbook
from deploykit.renames.table import RenameTable
from deploykit.rollout.candidate import build_ref
from deploykit.rollout.checks import booting
from deploykit.rollout.run import Run
from deploykit.workflows.auditing.rig import Rig


def audit_ref(
    playbook: Playbook,
    *,
    ref: str | None = None,
    allow: Sequence[str] = (),
    failed: bool = False,
    emit: Emit,
) -> Report:
    with remote_rig(playbook, ref or playbook.ref, emit, skims=True) as rig:
        renames = RenameTable.parse(playbook.renames)
        return rig.audit(renames=renames, allow=allow, failed=failed, emit=emit)


@contextmanager
def remote_rig(
    playbook: Playbook, ref: str, emit: Emit, *, needs_assets: bool = True, skims: bool = False
) -> Iterator[Rig]:
    # A host with workers also shows which queue connections they use.
    spec = next((spec for spec in playbook.hosts if "worker" in spec.roles), playbook.hosts[0])
    with connected(playbook, [spec], emit) as fleet, ExitStack() as stack:
        [host] = fleet.hosts
        host.look()
        run = Run(fleet, Actor.now("audit"), dry_run=True, allow=(), skipped=())
        if skims:
            stack.enter_context(run.skimming())
        release = build_ref(run, ref, needs_assets=needs_assets)
        with step(emit, "boot"):
            checked = stack.enter_context(booting.check(fleet, run.sites, release))
        site, readers = checked.leader, [*checked.readers, *checked.arrivals]
        folder = host.paths.release(site.live) if site.works and site.live else None
        live = host.agent.boot(LIVE, folder) if folder else None
        yield Rig(
            host.agent, live, checked.candidate, host.paths.folder(release), readers, run.skim
        )

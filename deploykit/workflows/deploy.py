"""Deploy: build a ref, and take it live."""

from collections.abc import Sequence

from deploykit.events import Emit, Outcome, step
from deploykit.playbook import Playbook
from deploykit.releases.layout import Release
from deploykit.workflows.build import build, resolve
from deploykit.workflows.fleet import Host
from deploykit.workflows.flushes import refuse_flushes
from deploykit.workflows.prune import prune
from deploykit.workflows.rollback import roll_back_after
from deploykit.workflows.session import Session, session
from deploykit.workflows.verify import Unhealthy


def deploy(
    playbook: Playbook,
    *,
    ref: str | None = None,
    dry_run: bool = False,
    allow: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Outcome:
    with session(
        playbook, "deploy", dry_run=dry_run, allow=allow, skip_hosts=skip_hosts, emit=emit
    ) as run:
        release = build_ref(run, ref or playbook.ref)
        try:
            outcome = run.go_live(release, migrates=True)
        except Unhealthy as fault:
            roll_back_after(fault, run)
        if not dry_run:
            with step(emit, "prune") as pruning:
                pruning.detail = f"{prune(run.fleet)} removed"
        return outcome


def build_ref(run: Session, ref: str) -> Release:
    fleet = run.fleet

    def before_commands(host: Host) -> None:
        site = next(site for site in run.sites if site.host is host)
        refuse_flushes(site, fleet.playbook, host.layout.folder(release))

    with step(fleet.emit, "build") as building:
        release = resolve(fleet, ref, scratch=run.dry_run)
        ref = fleet.playbook.artifact.absolute().name if fleet.playbook.artifact else ref
        run.aim_at(release, ref=ref)
        build(fleet, release, before_commands=before_commands)
        building.detail = f"{ref} at {release.commit[:10]}"
    return release

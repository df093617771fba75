"""The build step of a run: from a ref or an artifact to the release that may go live."""

from deploykit.events import step
from deploykit.releases.layout import Release
from deploykit.workflows.build import build, resolve
from deploykit.workflows.fleet import Host
from deploykit.workflows.flushes import refuse_flushes
from deploykit.workflows.session import Session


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

"""The build step of a run: from a ref or an artifact to the release that may go live."""

from collections.abc import Callable
from dataclasses import replace

from deploykit.events import step
from deploykit.layouts.build import build, resolve
from deploykit.releases.paths import Release
from deploykit.rollout.run import Run


def build_ref(
    run: Run,
    ref: str,
    *,
    needs_assets: bool = True,
    clean_install: bool = False,
    vet: Callable[[Release], None] = lambda _: None,  # may refuse it before anything is built
) -> Release:
    fleet = run.fleet
    with step(fleet.emit, "build") as building:
        release = resolve(fleet, ref, scratch=run.dry_run)
        release = replace(release, needs_assets=needs_assets, clean_install=clean_install)
        vet(release)
        ref = fleet.playbook.artifact.absolute().name if fleet.playbook.artifact else ref
        run.aim_at(release, ref=ref)
        build(fleet, release, guard=run.guard_build, boot=True)
        building.detail = f"{ref} at {release.commit[:10]}"
    return release

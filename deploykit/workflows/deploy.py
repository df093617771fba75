"""Deploy: build a ref, and take it live."""

from collections.abc import Sequence
from functools import partial

from deploykit.backlog.parking import WayForward
from deploykit.backlog.rename_history import for_deploy
from deploykit.errors import Refused
from deploykit.events import Emit, Outcome, step
from deploykit.fleet.facts import FleetFacts
from deploykit.playbook import Playbook
from deploykit.releases.paths import Release
from deploykit.rollout.candidate import build_ref
from deploykit.rollout.health import Unhealthy
from deploykit.rollout.migrating.schema import behind_the_holds
from deploykit.rollout.parked_jobs import mentioning_parked_jobs
from deploykit.rollout.rolled_back import Confirm, vetting
from deploykit.rollout.run import start_run
from deploykit.ssh.network import Network
from deploykit.workflows.rollback import roll_back_after


def deploy(
    playbook: Playbook,
    *,
    ref: str | None = None,
    dry_run: bool = False,
    clean_install: bool = False,
    allow: Sequence[str] = (),
    park: Sequence[str] = (),
    wait_for_clear: float | None = None,
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    confirm: Confirm | None = None,  # None where nobody can be asked
    emit: Emit,
    network: Network | None = None,
) -> Outcome:
    way = WayForward(park, wait_for_clear, dead)
    starting = start_run(
        playbook,
        "deploy",
        dry_run=dry_run,
        allow=allow,
        way=way,
        skip_hosts=skip_hosts,
        emit=emit,
        network=network,
    )
    with starting as run, run.skimming():
        vet = vetting(run.fleet, None if dry_run else confirm)
        release = build_ref(run, ref or playbook.ref, clean_install=clean_install, vet=vet)
        with mentioning_parked_jobs(run):
            try:
                outcome = run.go_live(
                    release,
                    migrates=True,
                    renamed=for_deploy(playbook),
                    check=partial(_require_schema_mended, release),
                )
            except Unhealthy as fault:
                roll_back_after(fault, run)
            if run.rollout and run.rollout.pruning and not dry_run:
                with step(run.fleet.emit, "prune") as pruning:
                    pruning.detail = f"{run.rollout.pruning.run()} removed"
        return outcome


def _require_schema_mended(release: Release, facts: FleetFacts) -> None:
    for migrated in behind_the_holds(facts, release, mends=True):
        raise Refused(
            f"{migrated.cause} It is still applied, and this release does not have it, so its "
            "workers may not survive it either.",
            fix="Deploy code that has that migration, or undo it first.",
        )

"""The commands that switch releases."""

from deploykit.cli.command import Flag, command
from deploykit.cli.flags import ALLOW, ARTIFACT, DEAD, DRY_RUN, PLAYBOOK, REF, SKIP_HOST, duration
from deploykit.cli.questions import confirmer
from deploykit.events import Emit, Outcome
from deploykit.loader import load_playbook
from deploykit.loader.source import load

__all__ = ["deploy", "recover", "rollback"]

PARK = Flag("park", "CLASS", "Move its affected jobs aside, for `retry`. Repeatable.", repeats=True)
WAIT = Flag("wait-for-clear", "DURATION", "Let the affected jobs run first, for up to this long.")
CLEAN = Flag("clean-install", None, "Copy no packages from the live release.")
YES = Flag("yes", None, "Do not ask before deploying a commit that was rolled back.")


@command(PLAYBOOK, REF, ARTIFACT, DRY_RUN, CLEAN, WAIT, PARK, ALLOW, DEAD, SKIP_HOST, YES)
def deploy(
    emit: Emit,
    playbook: str | None,
    ref: str | None,
    artifact: str | None,
    dry_run: bool,
    clean_install: bool,
    wait_for_clear: str | None,
    park: list[str],
    allow: list[str],
    dead: list[str],
    skip_host: list[str],
    yes: bool,
) -> Outcome:
    """Build a release, audit waiting jobs against it, and switch to it.

    Example:
      deploykit deploy --playbook production --ref v1.4.2
      deploykit deploy --wait-for-clear 10m --park 'App\\Jobs\\SendBill'
    """
    wait = duration(wait_for_clear, WAIT.name) if wait_for_clear else None
    loaded = load(playbook, ref, artifact)
    from deploykit.fleet.logins import log_in_ahead

    network = log_in_ahead(loaded, skip_host)
    from deploykit.queues.redis import import_ahead
    from deploykit.workflows.deploy import deploy

    import_ahead()  # after the rest, which is needed sooner
    return deploy(
        loaded,
        ref=ref,
        dry_run=dry_run,
        clean_install=clean_install,
        wait_for_clear=wait,
        allow=allow,
        park=park,
        dead=dead,
        skip_hosts=skip_host,
        confirm=None if yes else confirmer(emit),
        emit=emit,
        network=network,
    )


@command(
    PLAYBOOK,
    Flag("to", "RELEASE", "A name in releases/. Default: the previous good one."),
    Flag("now", None, "Do not wait for running jobs. They finish on the release they began on."),
    Flag("across-migrations", None, "Go on, though a later migration did more than add."),
    DRY_RUN,
    PARK,
    ALLOW,
    DEAD,
    SKIP_HOST,
)
def rollback(
    emit: Emit,
    playbook: str | None,
    to: str | None,
    now: bool,
    across_migrations: bool,
    dry_run: bool,
    park: list[str],
    allow: list[str],
    dead: list[str],
    skip_host: list[str],
) -> Outcome:
    """Go back to an earlier release, audit included. Migrations stay.

    Example:
      deploykit rollback --playbook production --now
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.rollback import rollback

    return rollback(
        loaded,
        to=to,
        now=now,
        across_migrations=across_migrations,
        dry_run=dry_run,
        allow=allow,
        park=park,
        dead=dead,
        skip_hosts=skip_host,
        emit=emit,
    )


@command(PLAYBOOK, ARTIFACT, DRY_RUN, PARK, ALLOW, DEAD, SKIP_HOST)
def recover(
    emit: Emit,
    playbook: str | None,
    artifact: str | None,
    dry_run: bool,
    park: list[str],
    allow: list[str],
    dead: list[str],
    skip_host: list[str],
) -> Outcome:
    """Bring every host to one release after a deploy was cut short.

    Example:
      deploykit recover --playbook production --skip-host web2
    """
    loaded = load(playbook, None, artifact)
    from deploykit.workflows.recover import recover

    return recover(
        loaded, dry_run=dry_run, allow=allow, park=park, dead=dead, skip_hosts=skip_host, emit=emit
    )

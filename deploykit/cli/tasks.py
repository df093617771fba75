"""The commands, as one Invoke collection. A project's tasks.py needs one line:

    from deploykit.cli.tasks import *

`namespace` is left out of `__all__`: where Invoke finds one, it ignores the module's other tasks.

Workflows are imported inside the bodies, so that --help loads neither redis nor Fabric.
"""

from pathlib import Path

from invoke import Collection
from msgspec.structs import replace

from deploykit.cli.command import Flag, command
from deploykit.errors import UsageError
from deploykit.events import Emit, Outcome
from deploykit.findings import Report
from deploykit.loader import load_playbook
from deploykit.playbook import Playbook

__all__ = ["audit", "deploy", "recover", "rollback"]

PLAYBOOK = Flag("playbook", "P", "A path, or a name under ./playbooks/. Default: the only one.")
REF = Flag("ref", "REF", "A branch, tag or commit. Default: the playbook's ref.")
ARTIFACT = Flag("artifact", "PATH", "A directory or archive that CI built, instead of git.")
ALLOW = Flag("allow", "CLASS", "Let this class's findings through. Repeatable.", repeats=True)
SKIP_HOST = Flag("skip-host", "HOST", "Leave out a dead host. Repeatable.", repeats=True)
DRY_RUN = Flag("dry-run", None, "Print the plan; change nothing that is live.")


@command(PLAYBOOK, REF, ARTIFACT, DRY_RUN, ALLOW, SKIP_HOST)
def deploy(
    emit: Emit,
    playbook: str | None,
    ref: str | None,
    artifact: str | None,
    dry_run: bool,
    allow: list[str],
    skip_host: list[str],
) -> Outcome:
    """Build a release, audit waiting jobs against it, and switch to it.

    Example:
      deploykit deploy --playbook production --ref v1.4.2
    """
    loaded = _load(playbook, ref, artifact)
    from deploykit.workflows.deploy import deploy

    return deploy(loaded, ref=ref, dry_run=dry_run, allow=allow, skip_hosts=skip_host, emit=emit)


@command(
    PLAYBOOK,
    Flag("to", "RELEASE", "A name in releases/. Default: the previous good one."),
    DRY_RUN,
    ALLOW,
    SKIP_HOST,
)
def rollback(
    emit: Emit,
    playbook: str | None,
    to: str | None,
    dry_run: bool,
    allow: list[str],
    skip_host: list[str],
) -> Outcome:
    """Go back to an earlier release, audit included. Migrations stay.

    Example:
      deploykit rollback --playbook production --dry-run
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.rollback import rollback

    return rollback(loaded, to=to, dry_run=dry_run, allow=allow, skip_hosts=skip_host, emit=emit)


@command(PLAYBOOK, ARTIFACT, DRY_RUN, ALLOW, SKIP_HOST)
def recover(
    emit: Emit,
    playbook: str | None,
    artifact: str | None,
    dry_run: bool,
    allow: list[str],
    skip_host: list[str],
) -> Outcome:
    """Bring every host to one release after a deploy was cut short.

    Example:
      deploykit recover --playbook production --skip-host web2
    """
    loaded = _load(playbook, None, artifact)
    from deploykit.workflows.recover import recover

    return recover(loaded, dry_run=dry_run, allow=allow, skip_hosts=skip_host, emit=emit)


@command(
    PLAYBOOK,
    REF,
    ARTIFACT,
    Flag("live", "DIR", "A checkout here, whose queues are read. Needs --candidate."),
    Flag("candidate", "DIR", "A checkout here, to judge the jobs against. Needs --live."),
    Flag("failed", None, "Also say which failed jobs the candidate could retry."),
    ALLOW,
    switches=False,
)
def audit(
    emit: Emit,
    playbook: str | None,
    ref: str | None,
    artifact: str | None,
    live: str | None,
    candidate: str | None,
    failed: bool,
    allow: list[str],
) -> Report:
    """Say whether waiting jobs would survive a deploy. Switches nothing.

    Example:
      deploykit audit --playbook production --ref my-branch
      deploykit audit --live ../shop-main --candidate .
    """
    if live is None and candidate is None:
        loaded = _load(playbook, ref, artifact)
        from deploykit.workflows.audit_remote import audit_ref

        return audit_ref(loaded, ref=ref, allow=allow, failed=failed, emit=emit)

    if live is None or candidate is None or playbook or ref or artifact:
        raise UsageError(
            "--live and --candidate go together, and without --playbook, --ref or --artifact.",
            fix="Run audit --live DIR --candidate DIR, or audit --playbook P --ref REF.",
        )
    from deploykit.workflows.audit_local import audit_checkouts

    return audit_checkouts(Path(live), Path(candidate), allow=allow, failed=failed, emit=emit)


def _load(which: str | None, ref: str | None, artifact: str | None) -> Playbook:
    """The playbook, with the source of the code that the flags ask for."""
    if ref and artifact:
        raise UsageError("--ref and --artifact both name the code.", fix="Give only one of them.")
    playbook = load_playbook(which)
    if ref and not playbook.repository:
        raise UsageError(
            f"--ref needs a `repository`, and {playbook.file} has none.",
            fix="Add one, or name another build with --artifact.",
        )
    if ref or artifact:
        return replace(playbook, artifact=Path(artifact) if artifact else None)
    return playbook


namespace = Collection(deploy, rollback, recover, audit)

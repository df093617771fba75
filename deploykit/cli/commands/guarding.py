"""The window without a release of ours."""

from msgspec import Struct

from deploykit.cli.command import Flag, command
from deploykit.cli.flags import ALLOW, DEAD, DRY_RUN, PLAYBOOK, SKIP_HOST, duration
from deploykit.cli.views.guarding import held
from deploykit.errors import UsageError
from deploykit.events import Emit, Outcome
from deploykit.loader import load_playbook
from deploykit.loader.source import load

__all__ = ["guard", "restart"]


@command(PLAYBOOK, DRY_RUN, ALLOW, DEAD, SKIP_HOST)
def restart(
    emit: Emit,
    playbook: str | None,
    dry_run: bool,
    allow: list[str],
    dead: list[str],
    skip_host: list[str],
) -> Outcome:
    """Take an edited .env live: rebuild the config cache, replace the workers.

    Example:
      deploykit restart --playbook production
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.restart import restart

    return restart(loaded, dry_run=dry_run, allow=allow, dead=dead, skip_hosts=skip_host, emit=emit)


@command(
    PLAYBOOK,
    Flag("run", "COMMAND", "A shell command to run here while the queues are held."),
    Flag("begin", None, "Drain the queues, and leave them held until --end."),
    Flag("end", None, "Resume the queues, and see the workers on the new code."),
    Flag("for", "DURATION", "With --begin: lapse after this long. Default: lease."),
    Flag("name", "NAME", "With --begin and --end: end only a hold of this name."),
    Flag("ref", "REF", "First audit waiting jobs against this branch, tag or commit."),
    ALLOW,
    DEAD,
    SKIP_HOST,
    view=held,
)
def guard(
    emit: Emit,
    playbook: str | None,
    run: str | None,
    begin: bool,
    end: bool,
    for_: str | None,
    name: str | None,
    ref: str | None,
    allow: list[str],
    dead: list[str],
    skip_host: list[str],
) -> Struct:
    """Hold the queues while another tool deploys.

    Example:
      deploykit guard --ref main --run 'vendor/bin/dep deploy production'
      deploykit guard --begin --for 5m
      deploykit guard --end
    """
    if [bool(run), begin, end].count(True) != 1:
        raise UsageError(
            "guard needs exactly one of --run, --begin and --end.",
            fix="Wrap your deploy: deploykit guard --run './deploy.sh'.",
        )
    for misplaced, flag, place in (
        (for_ and not begin, "--for", "--begin"),
        (name and run, "--name", "--begin and --end"),
        (ref and end, "--ref", "--run or --begin"),
        (dead and end, "--dead", "--run or --begin"),
        (allow and not ref, "--allow", "--ref"),
    ):
        if misplaced:
            raise UsageError(f"{flag} goes only with {place}.", fix="Leave it out.")
    seconds = duration(for_, "for") if for_ else None
    loaded = load(playbook, ref, None)
    from deploykit.workflows.guarding import begin_end, guard

    if run:
        return guard.guard(
            loaded, run, ref=ref, allow=allow, dead=dead, skip_hosts=skip_host, emit=emit
        )
    if end:
        return begin_end.end(loaded, name=name, skip_hosts=skip_host, emit=emit)
    return begin_end.begin(
        loaded,
        seconds=seconds,
        name=name,
        ref=ref,
        allow=allow,
        dead=dead,
        skip_hosts=skip_host,
        emit=emit,
    )

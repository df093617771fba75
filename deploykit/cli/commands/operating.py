"""The operator's view and switches."""

import re
from collections.abc import Generator

from deploykit.cli.command import COMMANDS, Flag, command
from deploykit.cli.completion import SHELLS, Completion, completion_script, script_view
from deploykit.cli.ending import Result
from deploykit.cli.flags import PLAYBOOK, SKIP_HOST, duration
from deploykit.cli.views import operating as views
from deploykit.cli.views.history import history as history_view
from deploykit.errors import UsageError
from deploykit.events import Emit
from deploykit.loader import load_playbook

__all__ = ["completion", "history", "pause", "resume", "status"]

QUEUE = Flag("queue", "QUEUE", "One queue, as NAME or CONNECTION:NAME. Default: all.")
WATCH_EVERY = 2


@command(
    PLAYBOOK,
    Flag("watch", None, "Keep it live until Ctrl-C. With --json, a line each time."),
    Flag("every", "DURATION", f"How often --watch looks. Default: {WATCH_EVERY}s."),
    SKIP_HOST,
    only_reads=True,
    view=views.status,
)
def status(
    emit: Emit, playbook: str | None, watch: bool, every: str | None, skip_host: list[str]
) -> Result | Generator[Result, None, None]:
    """Show the hosts, workers, queues, pauses, lock and recent deploys.

    Example:
      deploykit status --playbook production --watch
    """
    if every and not watch:
        raise UsageError("--every goes with --watch.", fix="Add --watch, or leave --every out.")
    seconds = duration(every, "every") if every else WATCH_EVERY
    loaded = load_playbook(playbook)
    from deploykit.workflows.operating import status

    if watch:
        return status.watch(loaded, every=seconds, skip_hosts=skip_host, emit=emit)
    return status.status(loaded, skip_hosts=skip_host, emit=emit)


@command(
    PLAYBOOK,
    Flag("id", "ID", "Show all that this run printed, or `last`. --id may be left out.", bare=True),
    Flag("limit", "NUMBER", "How many runs to list. Default: 20."),
    SKIP_HOST,
    only_reads=True,
    view=history_view,
)
def history(
    emit: Emit, playbook: str | None, id: str | None, limit: str | None, skip_host: list[str]
) -> Result:
    """List the recent deploys, or show the whole output of one.

    Example:
      deploykit history --playbook production
      deploykit history last
    """
    if limit and not re.fullmatch(r"[0-9]{1,9}", limit):
        raise UsageError("--limit is not a whole number.", fix="Write it like --limit 50.")
    loaded = load_playbook(playbook)
    from deploykit.workflows.operating.history import USUAL, history

    return history(loaded, id, limit=int(limit or USUAL), skip_hosts=skip_host, emit=emit)


@command(
    PLAYBOOK,
    QUEUE,
    Flag("wait", None, "Wait until no job is running. This restarts the workers."),
    Flag("for", "DURATION", "End by itself after this long, such as 90s, 15m or 1h30m."),
    SKIP_HOST,
    switches=False,
    view=views.switched,
)
def pause(
    emit: Emit,
    playbook: str | None,
    queue: str | None,
    wait: bool,
    for_: str | None,
    skip_host: list[str],
) -> Result:
    """Stop workers from taking jobs. Deploys leave the pause alone.

    Example:
      deploykit pause --wait
      deploykit pause --queue redis:emails --for 15m
    """
    seconds = duration(for_, "for") if for_ else None
    loaded = load_playbook(playbook)
    from deploykit.workflows.operating.pausing import pause

    return pause(loaded, queue=queue, seconds=seconds, wait=wait, skip_hosts=skip_host, emit=emit)


@command(PLAYBOOK, QUEUE, SKIP_HOST, switches=False, view=views.switched)
def resume(emit: Emit, playbook: str | None, queue: str | None, skip_host: list[str]) -> Result:
    """Lift the pause of all queues, or that of one queue.

    Example:
      deploykit resume
      deploykit resume --queue redis:emails
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.operating.pausing import resume

    return resume(loaded, queue=queue, skip_hosts=skip_host, emit=emit)


@command(
    Flag("shell", "SHELL", "bash, zsh or fish. Default: your login shell.", choices=SHELLS),
    only_reads=True,
    view=script_view,
)
def completion(emit: Emit, shell: str | None) -> Completion:
    """Print the script that completes commands, flags and playbooks.

    Example:
      eval "$(deploykit completion --shell bash)"
      deploykit completion --shell fish | source
    """
    return completion_script(shell, COMMANDS)

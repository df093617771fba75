"""Running an app between deploys."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from deploykit.cli.command import Flag, command
from deploykit.cli.ending import Result, explain
from deploykit.cli.flags import ALLOW, DEAD, DRY_RUN, PLAYBOOK, SKIP_HOST
from deploykit.cli.views import everyday as views
from deploykit.errors import Interrupted, UsageError
from deploykit.events import Emit, Notice
from deploykit.loader import load_playbook

__all__ = ["env", "lock", "logs", "run_", "unlock"]  # a tasks.py may have Invoke's own `run`

HOST = Flag("host", "HOST", "This host of the playbook. Repeatable.", repeats=True)
ROLE = Flag("role", "ROLE", "The hosts with this role. Repeatable.", repeats=True)


@command(
    PLAYBOOK,
    HOST,
    ROLE,
    Flag("all", None, "Every host. Default: the first."),
    Flag("raw", None, "Do not mask secrets, as for a database dump."),
    SKIP_HOST,
    switches=False,
    view=views.ran,
    takes_command=True,
    stray="Put `--` before the command: deploykit run -- php artisan about",
)
def run_(
    emit: Emit,
    playbook: str | None,
    host: list[str],
    role: list[str],
    all: bool,
    raw: bool,
    skip_host: list[str],
    command: list[str],
    as_json: bool,
) -> Result:
    """Run a command in the live release, and pass on its exit status.

    Example:
      deploykit run -- php artisan tinker
      deploykit run --all -- df -h .
    """
    loaded = load_playbook(playbook)
    from deploykit.cli.console import OwnConsole
    from deploykit.workflows.everyday.running import run

    with OwnConsole() as console:
        return run(
            loaded,
            command,
            hosts=host,
            roles=role,
            all_hosts=all,
            skip_hosts=skip_host,
            raw=raw,
            # With no output in sight, a person could not know that it waits for keys.
            stdin=() if as_json and os.isatty(0) else console.keys(),
            console=None if as_json else console,
            emit=emit,
        )


@command(
    PLAYBOOK,
    Flag("lines", "N", "How many lines from each host. Default: 50."),
    Flag("follow", None, "Go on until Ctrl-C. With --json, a line each time."),
    Flag("file", "NAME", "Another log in storage/logs, or a path on the hosts."),
    HOST,
    ROLE,
    SKIP_HOST,
    only_reads=True,
    view=views.logs,
    scrolls=True,
)
def logs(
    emit: Emit,
    playbook: str | None,
    lines: str | None,
    follow: bool,
    file: str | None,
    host: list[str],
    role: list[str],
    skip_host: list[str],
) -> Result | Generator[Result, None, None]:
    """Show the end of the app's log from every host, with secrets masked.

    Example:
      deploykit logs --lines 200
      deploykit logs --follow --file worker.log
    """
    if lines and not re.fullmatch("[0-9]{1,12}", lines):
        raise UsageError(
            f"--lines takes a number, and `{lines}` is not one.", fix="Write --lines 200."
        )
    loaded = load_playbook(playbook)
    from deploykit.workflows.everyday import logs

    read = logs.follow if follow else logs.logs
    number = int(lines or logs.LINES)
    return read(
        loaded, lines=number, file=file, hosts=host, roles=role, skip_hosts=skip_host, emit=emit
    )


@command(
    PLAYBOOK,
    Flag("set", "NAME", "From that variable here, or a hidden prompt. Repeatable.", repeats=True),
    Flag("unset", "NAME", "Remove this name. Repeatable.", repeats=True),
    Flag("edit", None, "Open the file in your editor."),
    HOST,
    ROLE,
    DRY_RUN,
    ALLOW,
    DEAD,
    SKIP_HOST,
    view=views.env,
    stray="Write `--set NAME` with no value: it asks, or reads the variable of that name.",
)
def env(
    emit: Emit,
    playbook: str | None,
    set: list[str],
    unset: list[str],
    edit: bool,
    host: list[str],
    role: list[str],
    dry_run: bool,
    allow: list[str],
    dead: list[str],
    skip_host: list[str],
) -> Result:
    """List the names in .env, or change it on every host and restart.

    Example:
      deploykit env
      deploykit env --set STRIPE_SECRET --unset OLD_TOKEN
    """
    if edit and (set or unset):
        raise UsageError("--edit does not go with --set or --unset.", fix="Give one or the other.")
    loaded = load_playbook(playbook)
    from deploykit.workflows.everyday import env_edits, env_files

    if not (edit or set or unset):
        with _harmless():
            return env_files.env_names(
                loaded, hosts=host, roles=role, skip_hosts=skip_host, emit=emit
            )
    from deploykit.cli.secret_input import editor, value_of
    from deploykit.workflows.everyday.env import EnvChange, change_env

    def change(how: env_edits.Edit) -> Result:
        return change_env(
            loaded,
            how,
            unset=unset,
            hosts=host,
            roles=role,
            dry_run=dry_run,
            allow=allow,
            dead=dead,
            skip_hosts=skip_host,
            emit=emit,
        )

    if not edit:
        env_edits.require_names(set, unset)
        with _harmless():
            values = {name: value_of(name) for name in dict.fromkeys(set)}
        for name in (name for name in values if name in os.environ):
            emit(Notice(f"The value of {name} is taken from the variable of that name here."))
        return change(env_edits.by_name(values, unset))
    with editor() as revised:  # with no lock held, since a person takes their time
        with _harmless():
            files = env_files.read_all(loaded, host, role, skip_host, emit)
            files.sort(key=lambda file: not file.exists)
            text = revised(files[0].text)
        if text == files[0].text:
            return EnvChange(dry_run=dry_run)
        return change(env_edits.like(files, text))


@command(
    PLAYBOOK,
    Flag("reason", "TEXT", "Why, for whoever tries to deploy."),
    SKIP_HOST,
    switches=False,
    view=views.frozen,
    stray="Give the reason in quotes: deploykit lock --reason 'Black Friday'",
)
def lock(emit: Emit, playbook: str | None, reason: str | None, skip_host: list[str]) -> Result:
    """Freeze deploys until `unlock`. Rollback and recover still work.

    Example:
      deploykit lock --reason 'Black Friday, until Monday'
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.everyday.freezing import lock

    return lock(loaded, reason or "", skip_hosts=skip_host, emit=emit)


@command(PLAYBOOK, SKIP_HOST, switches=False, view=views.frozen)
def unlock(emit: Emit, playbook: str | None, skip_host: list[str]) -> Result:
    """Lift the freeze that `lock` has set.

    Example:
      deploykit unlock --playbook production
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.everyday.freezing import unlock

    return unlock(loaded, skip_hosts=skip_host, emit=emit)


@contextmanager
def _harmless() -> Iterator[None]:
    """For the part of `env` after which Ctrl-C leaves nothing to recover."""
    try:
        yield
    except Interrupted as signal:
        raise explain(signal, switches=False) from None

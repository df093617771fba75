"""Changing .env on every host or on none, and taking it live as a restart does."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from deploykit import dotenv
from deploykit.agent.client import StepFailed
from deploykit.app.client import ProbeError
from deploykit.backlog.parking import WayForward
from deploykit.errors import Abandoned, DeploykitError, NeedsAPerson, Refused
from deploykit.events import Emit, Notice, Outcome, step
from deploykit.fleet.hosts import in_parallel
from deploykit.fleet.site import Site
from deploykit.playbook import Hooks, Playbook
from deploykit.releases import env_file
from deploykit.releases.paths import Release
from deploykit.rollout.failures import is_undecided
from deploykit.rollout.run import Run, start_run
from deploykit.rollout.watching.rules import summary
from deploykit.spelling import count, nearest
from deploykit.workflows.everyday.choosing import chosen
from deploykit.workflows.everyday.env_edits import QUOTING, Edit, changed_names
from deploykit.workflows.everyday.env_files import fault_in, read_on
from deploykit.workflows.everyday.env_swap import Swap
from deploykit.workflows.restart import restart, stage_config, take_live


class HostChange(Struct, frozen=True, kw_only=True):
    host: str
    file: str
    names: tuple[str, ...]  # that were set or removed; none if only comments changed
    backup: str | None  # of the old file, on that host


class EnvChange(Struct, frozen=True, kw_only=True):
    changed: tuple[HostChange, ...] = ()
    dry_run: bool = False
    restart: Outcome | None = None  # None if nothing changed, or no release is live yet


@dataclass
class _Attempt:
    run: Run
    swaps: dict[str, Swap] = field(default_factory=dict)  # by host, where the file changes
    stuck: list[Swap] | None = None  # after an undo: those that it did not reach


def change_env(
    playbook: Playbook,
    edit: Edit,
    *,
    unset: Sequence[str] = (),  # the names that `edit` is meant to remove
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    dry_run: bool = False,
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> EnvChange:
    specs = chosen(playbook, hosts, roles, skip_hosts)
    attempt = None
    try:
        with start_run(
            replace(playbook, hooks=Hooks(), renames={}),
            "restart",
            dry_run=dry_run,
            allow=allow,
            way=WayForward(dead=dead),
            skip_hosts=skip_hosts,
            emit=emit,
        ) as run:
            attempt = _Attempt(run, _plan(run, [it.host for it in specs], edit, unset))
            outcome = _go_live(attempt) if attempt.swaps else None
    except DeploykitError as error:
        if attempt and attempt.stuck is not None and attempt.run.rollout:
            raise _restart_on_old(attempt, error, emit) from None
        error.state += f" {_state_of_files(attempt)}" if attempt else ""
        raise
    for name in skip_hosts if attempt.swaps else ():
        emit(Notice(f"{name} keeps its old .env. When it is back, make the same change there."))
    changed = (
        HostChange(
            host=name,
            file=it.file.path,
            names=tuple(changed_names(it.file.text, it.text)),
            backup=None if dry_run else it.backup,
        )
        for name, it in attempt.swaps.items()
    )
    return EnvChange(changed=tuple(changed), dry_run=dry_run, restart=outcome)


def _plan(run: Run, names: Sequence[str], edit: Edit, unset: Sequence[str]) -> dict[str, Swap]:
    hosts = [host for host in run.fleet.hosts if host.name in names]
    files, swaps = run.fleet.each(read_on, hosts), {}
    known = {name for file in files for name in dotenv.values(file.text)}
    for name in (name for name in unset if name not in known):
        guess = f" Did you mean {it}?" if (it := nearest(name, known)) else ""
        run.fleet.emit(Notice(f"No host has {name}.{guess}"))
    for host, file in zip(hosts, files, strict=True):
        if (text := edit(file)) == file.text:
            continue
        if fault := fault_in(text, f"{file.path} on {host.name}"):
            raise Refused(fault, fix=f"Mend that with `deploykit env --edit`. {QUOTING}")
        if len(text.encode(errors="replace")) > env_file.LARGEST:
            raise Refused(
                f"The .env on {host.name} would be larger than {env_file.LARGEST >> 10} kB.",
                fix="Keep so large a value in a file, and put its path in .env.",
            )
        swaps[host.name] = Swap(host, run.actor.id, file, text)
    return swaps


def _go_live(attempt: _Attempt) -> Outcome | None:
    run, swaps = attempt.run, attempt.swaps
    if not any(host.survey.current for host in run.fleet.hosts):
        _write_without_a_release(attempt)
        return None

    def stage(run: Run, site: Site, release: Release) -> bool:
        if swap := swaps.get(site.name):
            return swap.make_candidate(site, release, run.fleet.playbook.env, dry_run=run.dry_run)
        return stage_config(run, site, release)

    try:
        return take_live(run, stage)
    except (DeploykitError, StepFailed, ProbeError):
        if _committed(run):
            _undo(attempt)
        raise


def _write_without_a_release(attempt: _Attempt) -> None:
    """Before a first deploy there is no app to boot, and nothing to restart."""
    run, swaps = attempt.run, attempt.swaps.values()
    with step(run.fleet.emit, "write") as writing:
        in_parallel(Swap.stage, swaps)
        writing.detail = count(len(swaps), "host")
        try:
            if not run.dry_run:
                in_parallel(
                    lambda it: it.host.agent.send(it.install(), ordered=True).result(), swaps
                )
        except BaseException:
            _undo(attempt)
            raise


def _undo(attempt: _Attempt) -> None:
    with_result = zip(
        attempt.swaps.values(), in_parallel(Swap.undo, attempt.swaps.values()), strict=True
    )
    attempt.stuck = [swap for swap, undone in with_result if not undone]


def _committed(run: Run) -> bool:
    return bool(run.rollout and run.rollout.window and run.rollout.window.committed)


def _state_of_files(attempt: _Attempt) -> str:
    run = attempt.run
    if attempt.stuck:
        where = ", ".join(f"{it.host.name} (backup: {it.backup or 'none'})" for it in attempt.stuck)
        return f"The old .env could not be put back on {where}. Any other host has it."
    if attempt.stuck is None and _committed(run):
        return "The new .env is in place."
    if attempt.stuck is None and run.rollout and is_undecided(run.rollout):
        return "If the hosts switch, all get the new .env. `deploykit env` compares them."
    return "Every host has its old .env."


def _restart_on_old(attempt: _Attempt, error: DeploykitError, emit: Emit) -> DeploykitError:
    """The workers and the config cache still have the new values."""
    run, files = attempt.run, _state_of_files(attempt)
    watch = run.rollout.watch if run.rollout else None
    emit(Notice(f"{error.cause.splitlines()[0]} Going back to the old .env."))
    failed = watch and summary(watch.seen, ()).failed
    retry = " `deploykit retry` queues the jobs that failed or were parked." if failed else ""
    try:
        restart(
            run.fleet.playbook,
            allow=run.allow,
            dead=run.way.dead,
            skip_hosts=run.skipped,
            emit=emit,
        )
    except DeploykitError as second:
        return NeedsAPerson(
            f"{error.cause}\nThe restart on the old .env failed too: {second.cause}",
            state=f"{files} The workers and the config cache may still have the new values.",
            fix=f"{second.fix}\nThen run `deploykit restart`.{retry}",
            output=error.output,
        )
    return (NeedsAPerson if attempt.stuck or retry else Abandoned)(
        error.cause,
        state=f"{files} The app was restarted on it.",
        fix=f"Correct the change, then try again.{retry}",
        output=error.output,
    )

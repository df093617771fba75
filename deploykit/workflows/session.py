"""One run on a fleet: its record, its outcome hooks, and saying what state a failure has left."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from deploykit.agent import steps
from deploykit.errors import (
    Abandoned,
    DeploykitError,
    HostLost,
    Interrupted,
    NeedsAPerson,
    Refused,
)
from deploykit.events import Emit, Notice, Outcome
from deploykit.playbook import Playbook
from deploykit.releases.layout import Release
from deploykit.workflows.fleet import Fleet, connected, hosts_without, in_thread
from deploykit.workflows.hooks import Hooks
from deploykit.workflows.lock import lock
from deploykit.workflows.pauses import OperatorPauses
from deploykit.workflows.planning import give_up, token
from deploykit.workflows.records import Actor, note_once
from deploykit.workflows.rollout import Rollout
from deploykit.workflows.site import Site, inspect


@dataclass
class Session:
    fleet: Fleet
    actor: Actor
    dry_run: bool
    allow: Sequence[str]
    skipped: Sequence[str]
    quiet: bool = False  # runs no outcome hooks
    rollout: Rollout | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.hooks = Hooks(self.fleet, self.actor)
        self._looked = in_thread(lambda _: self._look(), None)  # while the code is being fetched

    @property
    def sites(self) -> list[Site]:
        return self._looked.result()[0]

    def aim_at(self, release: Release, *, ref: str | None = None) -> None:
        """Starts the record. From here a host that is left alone removes what was built for it."""
        self.hooks.release = release
        for host in self.fleet.hosts:
            alone = give_up(self.fleet, host, self.actor, release)
            if not self.dry_run:
                alone.append(note_once(host.layout, self.actor, "outcome", outcome="unattended"))
            host.agent.send(
                steps.when_alone(*(alone if release.scratch or not self.dry_run else []))
            )
        self._note(
            **{name: getattr(self.actor, name) for name in self.actor.__struct_fields__},
            ref=ref,
            release=release.name,
            commit=release.commit,
            skipped=self.skipped,
        )

    def go_live(self, release: Release, *, migrates: bool) -> Outcome:
        sites, pauses = self._looked.result()
        self.rollout = Rollout(
            self.fleet, self.actor, release, sites, self.hooks, pauses, self.allow, migrates
        )
        return self.rollout.dry_run() if self.dry_run else self.rollout.run()

    @contextmanager
    def accounted_for(self) -> Iterator[None]:
        """Records the outcome, runs its hooks, and gives an error its class and its state."""
        try:
            yield
        except (DeploykitError, Interrupted) as cause:
            error = self._explain(cause)
            self._conclude("on_failure", type(error).__name__)
            raise error from None
        self._conclude("on_success", "success")

    def _look(self) -> tuple[list[Site], OperatorPauses]:
        sites = inspect(self.fleet)
        return sites, OperatorPauses(None if self.dry_run else sites[0], token(self.actor))

    def _explain(self, cause: DeploykitError | Interrupted) -> DeploykitError:
        rollout = self.rollout
        window = rollout.window if rollout else None
        if isinstance(cause, Interrupted):
            cause = Abandoned(f"Stopped by {cause}.", fix="Run it again when you are ready.")
        if rollout and window and window.committed:
            return self._after_commit(cause, rollout)
        if isinstance(cause, NeedsAPerson):
            return cause
        disturbed = bool(window or (rollout and rollout.migrations and rollout.migrations.started))
        kind = type(cause)
        if not self.dry_run and (kind is HostLost or (kind is Refused and disturbed)):
            kind = Abandoned
        state = self._still_live()
        state += (
            ", and the queues are as they were." if window else "; the queues were never paused."
        )
        if rollout and rollout.migrations:
            state += rollout.migrations.aftermath()
        return kind(cause.cause, fix=cause.fix, state=state, output=cause.output)

    def _after_commit(self, cause: DeploykitError, rollout: Rollout) -> DeploykitError:
        if isinstance(cause, RolledBack):
            return cause.error
        new = rollout.release.name
        failures = rollout.window.failures if rollout.window else {}
        states = [
            f"{site.name} is out of reach and may still run old code"
            if site.host.agent.lost
            else f"{site.name} is on release {site.live if site in failures else new}"
            for site in rollout.sites
        ]
        fix = cause.fix if type(cause) is not Abandoned else "Run `deploykit recover` to check."
        if any(host.agent.lost for host in self.fleet.hosts):
            fix = "When it is back, run `deploykit recover`." if type(cause) is HostLost else fix
        state = f"{'; '.join(states)}. The queues are resumed."
        return NeedsAPerson(cause.cause, fix=fix, state=state, output=cause.output)

    def _still_live(self) -> str:
        live = sorted({host.survey.current or "" for host in self.fleet.hosts} - {""})
        still = f": release {' and '.join(live)} is still live" if live else ""
        return f"Nothing was switched{still}"

    def _conclude(self, point: str, outcome: str) -> None:
        if self.dry_run:
            return
        rollout = self.rollout
        if self.hooks.release:
            self._note(
                name="outcome",
                outcome=_OUTCOMES.get(outcome, outcome),
                held=rollout.window.seconds if rollout and rollout.window else None,
                allowed=[it for it in rollout.report.findings if it.allowed] if rollout else [],
            )
        try:
            if not self.quiet:
                self.hooks.run(point, despite_lost_hosts=True)
        except Abandoned as error:
            self.fleet.emit(Notice(self.fleet.mask(error.cause)))

    def _note(self, name: str = "start", **facts: Any) -> None:
        for host in [] if self.dry_run else self.fleet.hosts:
            line = note_once(host.layout, self.actor, name, **facts, previous=host.survey.current)
            host.agent.send(line, ordered=True)


_OUTCOMES = {
    "Refused": "refused",
    "Blocked": "blocked",
    "Abandoned": "abandoned",
    "NeedsAPerson": "needs-a-person",
}


class RolledBack(DeploykitError):
    """Carries the account of a deploy that was followed by a rollback, which is final as it is."""

    def __init__(self, error: DeploykitError) -> None:
        super().__init__(error.cause, fix=error.fix)
        self.error = error


@contextmanager
def session(
    playbook: Playbook,
    action: str,
    *,
    dry_run: bool,
    allow: Sequence[str],
    skip_hosts: Sequence[str],
    emit: Emit,
) -> Iterator[Session]:
    """Connects and locks. A dry run takes no lock, and leaves no record."""
    actor = Actor.now(action)
    with connected(playbook, hosts_without(playbook, skip_hosts), emit) as fleet:
        if dry_run:
            fleet.each(lambda host: host.look())
        else:
            lock(fleet, actor)
        for name in skip_hosts:
            emit(Notice(f"{name} is left out. Before it serves again, run `deploykit recover`."))
        running = Session(fleet, actor, dry_run, allow, skip_hosts)
        with running.accounted_for():
            yield running

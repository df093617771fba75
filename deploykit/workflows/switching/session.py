"""One run on a fleet: its lock, its record and its outcome hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.errors import (
    Abandoned,
    DeploykitError,
    HostLost,
    Interrupted,
    Refused,
)
from deploykit.events import Emit, Notice, Outcome
from deploykit.playbook import Playbook
from deploykit.probe.client import ProbeError
from deploykit.releases.layout import Release
from deploykit.ssh.network import Network
from deploykit.transport import in_thread
from deploykit.workflows.building.flushes import guard_build_command, refuse_flushes
from deploykit.workflows.building.in_place import report_kept_files
from deploykit.workflows.checking.preflight import Checked
from deploykit.workflows.checking.rehearsal import rehearse
from deploykit.workflows.hosts.fleet import Fleet, Host, connected, hosts_without
from deploykit.workflows.hosts.holds import SafetyHold
from deploykit.workflows.hosts.lock import lock
from deploykit.workflows.hosts.pauses import HeadStart, OperatorPauses
from deploykit.workflows.hosts.records import Actor, note_once, outcome_of
from deploykit.workflows.hosts.site import Site, inspect
from deploykit.workflows.jobs.parking import NO_WAY, WayForward
from deploykit.workflows.jobs.renames import NOTHING_RENAMED, Renamed
from deploykit.workflows.switching.alone import concluded
from deploykit.workflows.switching.failures import as_error, explain, is_undecided
from deploykit.workflows.switching.hooks import Hooks
from deploykit.workflows.switching.planning import give_up, token
from deploykit.workflows.switching.rollout import Rollout


@dataclass
class Session:
    fleet: Fleet
    actor: Actor
    dry_run: bool
    allow: Sequence[str]
    skipped: Sequence[str]
    way: WayForward = NO_WAY
    quiet: bool = False  # runs no outcome hooks
    rollout: Rollout | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.hooks = Hooks(self.fleet, self.actor, after_failure=self.quiet)
        self._looked = in_thread(self._look)  # while the code is being fetched

    @property
    def sites(self) -> list[Site]:
        return self._looked.result()[0]

    @property
    def holds(self) -> list[SafetyHold]:
        """Those that the hosts had at the start, if that is known yet."""
        known = self._looked.done() and not self._looked.exception()
        return [hold for site in (self.sites if known else ()) for hold in site.holds]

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
            **asdict(self.actor),
            ref=ref,
            release=release.name,
            commit=release.commit,
            previous=next(
                (it.survey.current for it in self.fleet.hosts if it.survey.current), None
            ),
            skipped=self.skipped,
        )

    def guard_build(self, host: Host, release: Release, command: str) -> dict[str, str]:
        site = next(site for site in self.sites if site.host is host)
        return guard_build_command(site, self.fleet.playbook, release, command)

    def go_live(
        self,
        release: Release,
        *,
        migrates: bool,
        renamed: Renamed = NOTHING_RENAMED,
        check: Callable[[Checked], None] = lambda _: None,  # of the schema
        leaves: Callable[[Site], SafetyHold] | None = None,
    ) -> Outcome:
        sites, pauses = self._looked.result()
        with rehearse(
            self.fleet,
            sites,
            release,
            actor=self.actor,
            dry_run=self.dry_run,
            allow=self.allow,
            way=self.way,
            migrates=migrates,
            renames=renamed.stages,
        ) as rehearsal:
            check(rehearsal.checked)
            self.rollout = Rollout(
                self.actor, release, rehearsal, self.hooks, pauses, renamed, leaves
            )
            return self.rollout.dry_run() if self.dry_run else self.rollout.run()

    @contextmanager
    def accounted_for(self) -> Iterator[None]:
        """Records the outcome, runs its hooks, and gives an error its class and its state."""
        try:
            yield
        except (DeploykitError, Interrupted, StepFailed, ProbeError, MemoryError) as cause:
            how = {"dry_run": self.dry_run, "recovering": self.actor.action == "recover"}
            error = explain(cause, self.fleet, self.rollout, self.holds, **how)
            self._conclude("on_failure", outcome_of(error))
            raise error from None
        self._conclude("on_success", "success")

    def _look(self) -> tuple[list[Site], OperatorPauses]:
        first, ours = self.fleet.hosts[0], token(self.actor)  # that host is likely to lead
        head_start = HeadStart(first, ours) if first.survey.current and not self.dry_run else None
        sites = inspect(self.fleet)
        return sites, OperatorPauses(None if self.dry_run else sites[0], ours, head_start)

    def _conclude(self, point: str, outcome: str) -> None:
        if self.dry_run:
            return
        rollout = self.rollout
        if rollout and is_undecided(rollout):  # the hosts conclude it themselves
            with suppress(Abandoned):
                self.hooks.run(point, despite_lost_hosts=True, only_local=True)
            return
        for host in self.fleet.hosts if rollout else ():
            host.agent.send(concluded(self.actor), ordered=True)
        if rollout and self.fleet.hosts[0].layout.in_place:
            report_kept_files(self.fleet, self.actor.id)
        if self.hooks.release:
            self._note(
                name="outcome",
                outcome=outcome,
                held=rollout.window.seconds if rollout and rollout.window else None,
                allowed=[it for it in rollout.rehearsal.report.findings if it.allowed]
                if rollout
                else [],
                parked=rollout.rehearsal.parking.parked if rollout else [],
            )
        try:
            if not self.quiet and self.hooks.at(point):
                if not rollout:
                    self._refuse_flushes_by(point)  # preflight has not passed them
                self.hooks.run(point, despite_lost_hosts=True)
        except (Abandoned, Refused) as error:
            self.fleet.emit(Notice(self.fleet.mask(error.cause)))
        if self._looked.done() and not self._looked.exception():
            self._looked.result()[1].keep()  # the last command may have flushed the pauses

    def _refuse_flushes_by(self, point: str) -> None:
        commands, release = [hook.run for hook in self.hooks.at(point)], self.hooks.release
        for site in [] if self._looked.exception() else self.sites:
            layout, known = site.host.layout, [site.settings] if site.works else []
            with suppress(HostLost):
                folder = layout.folder(release) if release else layout.root
                refuse_flushes(site, self.fleet.playbook, folder, commands, known)

    def _note(self, name: str = "start", **facts: Any) -> None:
        for host in [] if self.dry_run else self.fleet.hosts:
            line = note_once(host.layout, self.actor, name, **facts)
            host.agent.send(line, ordered=True)


@contextmanager
def session(
    playbook: Playbook,
    action: str,
    *,
    dry_run: bool,
    allow: Sequence[str],
    skip_hosts: Sequence[str],
    emit: Emit,
    way: WayForward = NO_WAY,
    network: Network | None = None,
) -> Iterator[Session]:
    """Connects and locks. A dry run takes no lock, and leaves no record."""
    actor = Actor.now(action)
    with ExitStack() as stack:
        try:
            fleet = stack.enter_context(
                connected(playbook, hosts_without(playbook, skip_hosts), emit, network)
            )
            if dry_run:
                fleet.each(lambda host: host.look())
            else:
                lock(fleet, actor)
        except (Interrupted, StepFailed, MemoryError) as cause:
            raise as_error(cause) from None
        for name in skip_hosts:
            emit(Notice(f"{name} is left out. Before it serves again, run `deploykit recover`."))
        running = Session(fleet, actor, dry_run, allow, skip_hosts, way)
        with running.accounted_for():
            yield running

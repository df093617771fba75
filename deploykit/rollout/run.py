"""One run on a fleet: its lock, its record and its outcome hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import asdict

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.app.client import ANSWER_SECONDS, ProbeError
from deploykit.app.questions import about_release
from deploykit.backlog.parking import NO_WAY, WayForward
from deploykit.backlog.rename_history import NOTHING_RENAMED, RenameHistory
from deploykit.backlog.skim import Skim
from deploykit.errors import (
    Abandoned,
    DeploykitError,
    HostLost,
    Interrupted,
    Refused,
)
from deploykit.events import Emit, Notice, Outcome
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.freeze import look_for_freeze, require_no_freeze
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import Fleet, Host, connected, hosts_without
from deploykit.fleet.lock import lock
from deploykit.fleet.pauses import KEEPER, OperatorPauses, first_look
from deploykit.fleet.records import Actor, ci_link, ending_of, note_once
from deploykit.fleet.site import LIVE, Site
from deploykit.fleet.telling import telling
from deploykit.layouts.flushes import guard_build_command, refuse_flushes
from deploykit.layouts.kinds import layout_of
from deploykit.playbook import Playbook
from deploykit.pools.inspecting import inspect
from deploykit.releases.paths import Release
from deploykit.rollout.alone import concluded, give_up_alone
from deploykit.rollout.checks.booting import open_live_queues
from deploykit.rollout.dry_run import dry_run
from deploykit.rollout.failures import as_error, explain, is_undecided
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.planning import give_up, token
from deploykit.rollout.preflight import preflight
from deploykit.rollout.rollout import Rollout
from deploykit.rollout.sequence import go_live
from deploykit.ssh.network import Network
from deploykit.transport import in_thread


class _Looked(NamedTuple):
    sites: list[Site]
    pauses: OperatorPauses


@dataclass
class Run:
    fleet: Fleet
    actor: Actor
    dry_run: bool
    allow: Sequence[str]
    skipped: Sequence[str]
    way: WayForward = NO_WAY
    undoes: str | None = None  # the id of the deploy, if this is its automatic rollback
    quiet: bool = field(default=False, init=False)  # runs no outcome hooks, and notifies nobody
    outcome: Outcome | None = field(default=None, init=False)
    rollout: Rollout | None = field(default=None, init=False)
    skim: Skim | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.quiet = bool(self.undoes)
        self.hooks = HookRunner(self.fleet, self.actor, after_failure=self.quiet)
        self._looked = in_thread(self._look)  # while the code is being fetched

    @property
    def sites(self) -> list[Site]:
        return self._looked.result().sites

    @property
    def holds(self) -> list[SafetyHold]:
        """Those that the hosts had at the start, if that is known yet."""
        known = self._looked.done() and not self._looked.exception()
        return [hold for site in (self.sites if known else ()) for hold in site.holds]

    @contextmanager
    def skimming(self) -> Iterator[None]:
        """Starts on a long backlog, for the audit of a release that is built in this block."""
        if self.fleet.playbook.renames:  # the audit judges those jobs as they will be
            yield
            return
        self.skim = Skim(lambda: open_live_queues(self.fleet, self.sites))
        with closing(self.skim):
            yield

    def aim_at(self, release: Release, *, ref: str | None = None) -> None:
        """Starts the record. From here a host that is left alone removes what was built for it."""
        self.hooks.release = release
        for host in self.fleet.hosts:
            alone = give_up(self.fleet, host, self.actor, release)
            if not self.dry_run:
                alone += give_up_alone(self.hooks, host)
                alone.append(note_once(host.paths, self.actor, "outcome", outcome="unattended"))
            host.agent.send(
                steps.when_alone(*(alone if release.scratch or not self.dry_run else []))
            )
        self._note(
            **self._who(),
            subject=self.fleet.mask(release.subject),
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
        renamed: RenameHistory = NOTHING_RENAMED,
        check: Callable[[FleetFacts], None] = lambda _: None,  # of the schema
        leaves: Callable[[Site], SafetyHold] | None = None,
    ) -> Outcome:
        sites, pauses = self._looked.result()
        with preflight(
            self.fleet,
            sites,
            release,
            actor=self.actor,
            dry_run=self.dry_run,
            allow=self.allow,
            way=self.way,
            migrates=migrates,
            renames=renamed.stages,
            check_flags=not self.quiet,
            skim=self.skim,
        ) as cleared:
            check(cleared.backlog.facts)
            self.rollout = Rollout(
                self.actor, release, cleared, self.hooks, pauses, renamed, leaves
            )
            self.outcome = (dry_run if self.dry_run else go_live)(self.rollout)
            return self.outcome

    @contextmanager
    def accounted_for(self) -> Iterator[None]:
        """Records the outcome, runs its hooks, and gives an error its class and its state."""
        try:
            yield
        except (DeploykitError, Interrupted, StepFailed, ProbeError, MemoryError) as cause:
            how = {"dry_run": self.dry_run, "recovering": self.actor.action == "recover"}
            error = explain(cause, self.fleet, self.rollout, self.holds, **how)
            self._conclude(self.fleet.mask.error(error))
            raise error from None
        self._conclude(None)

    def _look(self) -> _Looked:
        first, ours = self.fleet.hosts[0], token(self.actor)  # that host is likely to lead
        early = first_look(first, ours) if first.survey.current and not self.dry_run else None
        if early:  # for the audit, once the boots that the build waits for are over
            folder = first.paths.release(str(first.survey.current))
            booted = steps.ask(KEEPER, about_release.ready(), ANSWER_SECONDS)
            first.agent.boot_ahead(LIVE, folder, after=booted)
        leader, *others = inspect(self.fleet)
        looked = early if leader.host is first else None
        pauses = OperatorPauses(None if self.dry_run else leader, ours, looked)
        return _Looked([leader, *others], pauses)

    def _conclude(self, error: DeploykitError | None) -> None:
        if self.dry_run:
            return
        rollout, point = self.rollout, "on_failure" if error else "on_success"
        self.hooks.error = error
        if rollout and rollout.watch:
            rollout.watch.leave_to_the_hosts()
        if rollout and is_undecided(rollout):  # the hosts conclude it themselves
            with suppress(Abandoned):
                self.hooks.run(point, despite_lost_hosts=True, only_local=True)
            return
        for host in self.fleet.hosts:
            host.agent.send(concluded(self.actor), ordered=True)
        if rollout:
            rollout.layout.report(self.actor.id)
        if error and not self.hooks.release:
            self._note(**self._who())
        if error or self.hooks.release:
            self._note(
                name="outcome",
                **ending_of(error),
                held=rollout.window.seconds if rollout and rollout.window else None,
                allowed=[it for it in rollout.backlog.report.findings if it.allowed]
                if rollout
                else [],
                parked=rollout.backlog.parking.parked if rollout else [],
            )
        try:
            if not self.quiet and self.hooks.at(point):
                if not rollout:
                    self._refuse_flushes_by(point)  # preflight has not passed them
                self.hooks.run(point, despite_lost_hosts=True)
        except (Abandoned, Refused) as failed:
            self.fleet.emit(Notice(failed.cause))
        if self._looked.done() and not self._looked.exception():
            self._looked.result().pauses.keep()  # the last command may have flushed the pauses

    def _refuse_flushes_by(self, point: str) -> None:
        commands, release = [hook.run for hook in self.hooks.at(point)], self.hooks.release
        for site in [] if self._looked.exception() else self.sites:
            paths, known = site.host.paths, [site.settings] if site.works else []
            with suppress(HostLost):
                folder = paths.folder(release) if release else paths.root
                refuse_flushes(site, self.fleet.playbook, folder, commands, known)

    def _who(self) -> dict[str, Any]:
        return {**asdict(self.actor), "ci": ci_link(), "undoes": self.undoes}

    def _note(self, name: str = "start", **facts: Any) -> None:
        for host in [] if self.dry_run else self.fleet.hosts:
            line = note_once(host.paths, self.actor, name, **facts)
            host.agent.send(line, ordered=True)


@contextmanager
def start_run(
    playbook: Playbook,
    action: str,
    *,
    dry_run: bool,
    allow: Sequence[str],
    skip_hosts: Sequence[str],
    emit: Emit,
    way: WayForward = NO_WAY,
    network: Network | None = None,
) -> Iterator[Run]:
    """Connects and locks. A dry run takes no lock, and leaves no record."""
    actor, specs = Actor.now(action), hosts_without(playbook, skip_hosts)
    with telling(playbook, actor, emit, silent=dry_run) as teller, ExitStack() as stack:
        try:
            fleet = stack.enter_context(connected(playbook, specs, teller.emit, network))
            freeze = look_for_freeze(fleet) if action == "deploy" else None
            if dry_run:
                fleet.each(lambda host: host.look())
            else:
                lock(fleet, actor)
            layout_of(fleet).require_switchable()
            if not dry_run:
                teller.open(fleet, actor)
            require_no_freeze(fleet, freeze.result() if freeze else None, dry_run=dry_run)
        except (Interrupted, StepFailed, MemoryError) as cause:
            raise as_error(cause) from None
        for name in skip_hosts:
            text = f"{name} is left out. Before it serves again, run `deploykit recover`."
            fleet.emit(Notice(text))
        run = Run(fleet, actor, dry_run, allow, skip_hosts, way)
        try:
            with run.accounted_for():
                yield run
        except DeploykitError as error:
            undecided = bool(run.rollout and is_undecided(run.rollout))
            teller.close(error, run.hooks.release, hosts_go_on=undecided)
            raise
        teller.silent |= run.quiet
        teller.close(run.outcome, run.hooks.release)

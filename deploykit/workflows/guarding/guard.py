"""Guard: deploykit's window around another tool's deploy."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from deploykit.agent.client import StepFailed
from deploykit.agent.steps import CANDIDATE, Step
from deploykit.app.client import ProbeError
from deploykit.app.questions import about_release
from deploykit.backlog.backlog import Backlog
from deploykit.backlog.parking import NO_WAY
from deploykit.backlog.stranding import require_nothing_stranded, require_still_served
from deploykit.errors import (
    Abandoned,
    DeploykitError,
    HostLost,
    Interrupted,
    NeedsAPerson,
    Refused,
)
from deploykit.events import Emit, HostOutcome, Notice, Outcome, Watched, step
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.former_cache import pauses_under_former_prefix
from deploykit.fleet.freeze import look_for_freeze, require_no_freeze
from deploykit.fleet.holds import SafetyHold, describe_holds, parse_holds, read_holds
from deploykit.fleet.hosts import (
    Fleet,
    Host,
    Live,
    connected,
    hosts_without,
    in_parallel,
    live_on,
)
from deploykit.fleet.lock import lock
from deploykit.fleet.pauses import describe
from deploykit.fleet.pool import Stakes
from deploykit.fleet.records import Actor, ci_link, ending_of, note, note_once
from deploykit.fleet.site import Candidate, Site
from deploykit.fleet.telling import Teller, telling
from deploykit.layouts.flushes import refuse_flushes
from deploykit.layouts.kinds import layout_of
from deploykit.playbook import Playbook
from deploykit.releases.config_cache import UNCACHED
from deploykit.releases.paths import Release
from deploykit.rollout.candidate import build_ref
from deploykit.rollout.checks import booting
from deploykit.rollout.checks.gate_trial import GateTrials
from deploykit.rollout.checks.redis import require_fit_redis
from deploykit.rollout.failures import as_error
from deploykit.rollout.planning import give_up
from deploykit.rollout.preflight import open_audit, preflight
from deploykit.rollout.run import Run
from deploykit.rollout.safety import for_jobs_at_risk, require_no_hold
from deploykit.rollout.watching.watch import Watch
from deploykit.spelling import workers_in_sight
from deploykit.workflows.guarding import verdict
from deploykit.workflows.guarding.hold import Hold
from deploykit.workflows.guarding.tool import ToolRan, run_tool, scripts_named_in

_NOTHING_SWITCHED = (
    "The command has left the same release live. If it only starts a deploy that goes on "
    "elsewhere, that deploy is not guarded: have its own script use --begin and --end."
)


def guard(
    playbook: Playbook,
    command: str,
    *,
    ref: str | None = None,
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Outcome:
    """Runs `command` on this machine while the queues are drained and held."""
    with guarding(playbook, skip_hosts, emit) as run:
        run.lock()
        run.check(ref, allow, [command, *scripts_named_in(command)], dead)
        run.hold_queues()
        outcome = run.finish(run_tool(run.fleet, command, run.variables()))
        if not run.switched:
            run.fleet.emit(Notice(_NOTHING_SWITCHED))
        return outcome


@dataclass
class Guard:
    fleet: Fleet
    stack: ExitStack
    actor: Actor
    teller: Teller
    hold: Hold | None = None
    backlog: Backlog | None = None  # if a ref is audited
    audited: Release | None = None
    past_stopping: bool = False  # the tool may have changed what is live
    recorded: bool = False
    seconds: float | None = None  # for which the queues were held
    holds: list[SafetyHold] = field(default_factory=list)  # that it has left
    before: dict[Host, Live] = field(init=False)
    facts: FleetFacts = field(init=False)

    @property
    def switched(self) -> bool:
        return any(live_on(host) != live for host, live in self.before.items())

    def lock(self) -> None:
        lock(self.fleet, self.actor, deployer_too=False)  # the tool may be Deployer
        layout_of(self.fleet).require_switchable()
        self.before = {host: live_on(host) for host in self.fleet.hosts}

    def check(
        self,
        ref: str | None,
        allow: Sequence[str],
        commands: Sequence[str],
        dead: Sequence[str] = (),
    ) -> None:
        """All that can be refused while the queues flow."""
        fleet = self.fleet
        looking = Run(fleet, self.actor, dry_run=True, allow=allow, skipped=())
        require_no_freeze(fleet, look_for_freeze(fleet).result())
        self._record(ref)
        for site in looking.sites:
            _require_an_app(site, audits=bool(ref))
        require_no_hold(looking.sites, "guard")
        if ref:
            self.audited = build_ref(looking, ref)
            checking = preflight(
                fleet,
                looking.sites,
                self.audited,
                actor=self.actor,
                dry_run=False,
                allow=allow,
                way=NO_WAY,
                migrates=False,
            )
            self.backlog, _, hazards = self.stack.enter_context(checking)
            self.facts = self.backlog.facts
            in_parallel(pauses_under_former_prefix, self.facts.sites)
        else:
            hazards = self._check_what_is_live(looking.sites)
        for site in self.facts.sites:
            known = [site.settings, self.facts.new_settings[site]]
            refuse_flushes(site, fleet.playbook, site.host.paths.current, commands, known)
        stakes = Stakes(migration=True, dead=dead, hazards=hazards)  # the tool may do anything
        self.hold = Hold(fleet, self.actor, self.facts, stakes, self._discard_build, allow)

    def hold_queues(self) -> Hold:
        assert self.hold
        self.hold.open(self.backlog.audit if self.backlog else self._require_none_stranded)
        self.past_stopping = True
        return self.hold

    def variables(self) -> dict[str, str]:
        commit = self.audited.commit if self.audited else ""
        return {"DEPLOYKIT_ID": self.actor.id, "DEPLOYKIT_COMMIT": commit}

    def finish(self, ran: ToolRan) -> Outcome:
        fleet, hold = self.fleet, self.hold
        assert hold and hold.opened
        harm = self._park_stragglers() if ran.status == 0 else None
        settled = hold.close(failed=ran.status != 0, may_go_on=ran.cut_off)
        self.seconds = time.monotonic() - hold.opened
        try:
            verdict.survey_again(fleet)
            if harm:
                raise harm
            meanwhile = hold.watch.ask_what_waits if hold.watch else None
            hosts = verdict.see_workers(fleet, hold.sites, settled, meanwhile)
        except DeploykitError as error:
            if ran.status:
                error.cause, error.output = f"The command {ran.ending}. {error.cause}", ran.output
            raise
        if hold.watch:
            hold.watch.count_from_now()
        verdict.mention_maintenance(fleet, hold.sites, CANDIDATE)
        if still_paused := describe(hold.pauses.now()):
            fleet.emit(Notice(still_paused))
        if ran.status:
            raise self._failure_of(ran)
        at_risk = self.backlog.leftovers.at_risk if self.backlog else ()
        verdict.require_sound(fleet, hold.sites, self.before, at_risk)
        require_still_served(fleet, self.facts, foreign=True)
        if self.backlog:
            self.backlog.parking.account()
        hold.unseen.require_no_loss()
        return self.outcome(hosts, self._finish_watch(hold.watch) if hold.watch else None)

    def _finish_watch(self, watch: Watch) -> Watched:
        try:
            return watch.finish()
        except NeedsAPerson:
            for host in self.fleet.hosts:
                self.holds += parse_holds(
                    host.name, *host.agent.send(read_holds(host.paths)).result()
                )
            raise

    def outcome(self, hosts: tuple[HostOutcome, ...], watched: Watched | None) -> Outcome:
        live = live_on(self.fleet.hosts[0])
        if self.audited and live.commit not in (None, self.audited.commit):
            text = f"The audit was of {self.audited.commit[:10]}, but {live} is live."
            self.fleet.emit(Notice(text))
        return Outcome(
            action="guard",
            release=live.release,
            commit=live.commit,
            hosts=hosts,
            held=self.seconds,
            parked=self.backlog.parking.parked if self.backlog else (),
            unseen=self.hold.unseen.account() if self.hold else (),
            watched=watched,
        )

    def conclude(self, error: DeploykitError | None) -> None:
        if self.hold and self.hold.watch:
            self.hold.watch.leave_to_the_hosts()
        for host in self.fleet.hosts if self.recorded else ():
            facts = {**ending_of(error), "held": self.seconds, **_as_facts(live_on(host))}
            host.agent.send(note_once(host.paths, self.actor, "outcome", **facts), ordered=True)
        live = live_on(self.fleet.hosts[0]) if self.recorded else None
        self.teller.close(error, live and Release(live.release or "", live.commit or ""))

    def explain(self, cause: BaseException) -> DeploykitError:
        """Gives an error the exit code and the state that go with how far the run had come."""
        error = as_error(cause)
        if self.past_stopping and cause is error and isinstance(error, Abandoned):
            return error  # the command failed, and switched nothing
        if self.past_stopping:
            state, fix = verdict.where_things_stand(self.fleet), error.fix
            if self.holds:
                state, fix = describe_holds(self.holds), f"{fix} {self.holds[0].fix}"
            elif isinstance(cause, Interrupted):
                lease = self.fleet.playbook.queue.lease
                state = f"The hosts resume the queues on their own, within {lease:g} s."
            if isinstance(cause, Interrupted | HostLost):
                fix = "Look at what is live with `deploykit status`, then run `deploykit restart`."
            return NeedsAPerson(error.cause, state=state, fix=fix, output=error.output)
        if self.hold and self.hold.opened:
            kind = Abandoned if isinstance(error, Refused) else type(error)
            state = "Your deploy was not started, and the queues are as they were."
            return kind(error.cause, state=state, fix=error.fix, output=error.output)
        return error

    def _record(self, ref: str | None) -> None:
        who = structs.asdict(self.actor) | {"ci": ci_link()}
        self.teller.open(self.fleet, self.actor)
        for host, live in self.before.items():
            facts = {**who, **_as_facts(live), "ref": ref, "previous": live.release}
            host.agent.send(note(host.paths, self.actor, **facts), ordered=True)
        self.recorded = True

    def _check_what_is_live(self, sites: list[Site]) -> list[str]:
        """With no ref, the best guess at the next release is the live code on today's .env."""
        fleet = self.fleet
        with step(fleet.emit, "preflight") as checking:
            in_parallel(_aim_at_todays_env, sites)
            live = Release(str(sites[0].live), "")
            self.facts = facts = self.stack.enter_context(booting.check(fleet, sites, live))
            require_fit_redis(fleet, facts)
            GateTrials(sites).require_passed()
            self._require_none_stranded()
            hazards = []
            if facts.retry_after is not None:
                hazards = open_audit(fleet, facts, ()).signal_hazards(facts.retry_after)
            booting.require_replaceable_workers(facts, hazards)
            checking.detail = workers_in_sight(sum(len(site.workers) for site in sites))
        return hazards

    def _require_none_stranded(self) -> None:
        require_nothing_stranded(self.facts)

    def _park_stragglers(self) -> DeploykitError | None:
        """Web requests have gone on queueing old payloads for as long as the tool ran. If some
        cannot be parked, their workers stay held."""
        backlog = self.backlog
        if not (backlog and backlog.may_have_stragglers):
            return None
        try:
            try:
                backlog.judge_stragglers()
            finally:
                backlog.parking.finish()
        except DeploykitError as error:
            for site in self.facts.sites:
                hold = for_jobs_at_risk(site, self.actor)
                if not site.host.agent.send(hold.leave(site.host.paths)).exception():
                    self.holds.append(hold)
            return NeedsAPerson(error.cause, fix=error.fix)
        return None

    def _failure_of(self, ran: ToolRan) -> DeploykitError:
        cause = f"The command {ran.ending}."
        if self.switched:
            return NeedsAPerson(cause, fix=verdict.GO_BACK, output=ran.output)
        live = " and ".join(sorted(set(map(str, self.before.values()))))
        return Abandoned(
            cause,
            state=f"Nothing was switched: {live} is still live, and the queues are resumed. "
            "Whatever else the command did, such as a migration, stays.",
            fix="Correct what its output shows, then run it again.",
            output=ran.output,
        )

    def _discard_build(self, site: Site) -> list[Step]:
        if not (self.audited and self.backlog):
            return []
        marks = self.backlog.parking.at_end(site)
        return [*marks, *give_up(self.fleet, site.host, self.actor, self.audited)]


@contextmanager
def guarding(playbook: Playbook, skip_hosts: Sequence[str], emit: Emit) -> Iterator[Guard]:
    playbook = structs.replace(playbook, renames={})  # only a deploy of ours rewrites jobs
    actor, specs = Actor.now("guard"), hosts_without(playbook, skip_hosts)
    with (
        telling(playbook, actor, emit, silent=False) as teller,
        connected(playbook, specs, teller.emit) as fleet,
        ExitStack() as stack,
    ):
        run = Guard(fleet, stack, actor, teller)
        try:
            yield run
        except (DeploykitError, Interrupted, StepFailed, ProbeError, MemoryError) as cause:
            error = fleet.mask.error(run.explain(cause))
            run.conclude(error)
            raise error from None
        run.conclude(None)


def _require_an_app(site: Site, *, audits: bool) -> None:
    if site.live is None:
        raise Refused(
            f"{site.name} has no live release in {site.host.paths.root}, so nothing to guard.",
            fix="Check `path` in the playbook. Make the first deploy without guard.",
        )
    if site.broken and not audits:
        raise Refused(
            f"The live release on {site.name} does not work ({site.broken}), so its queues cannot "
            "be reached.",
            fix="Name the code that repairs it with --ref, or deploy that without guard.",
        )


def _aim_at_todays_env(site: Site) -> None:
    folder = site.host.paths.release(str(site.live))
    env_file = about_release.existing_files([f"{folder}/.env"])
    uncached = site.settings.config_cached and site.store.answer(env_file)
    site.candidate = Candidate(folder, UNCACHED if uncached else {})


def _as_facts(live: Live) -> dict[str, Any]:
    return {"release": live.release or "", "commit": live.commit or ""}

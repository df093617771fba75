"""Writing each host's plan: what it does at the switch, with us or without."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec.structs import asdict

from deploykit.agent import steps
from deploykit.agent.gate import Gate
from deploykit.agent.plans import Plan
from deploykit.agent.steps import CANDIDATE, Step, ask_store
from deploykit.backlog.parking import Parking
from deploykit.backlog.queue_rewrite import QueueRewrite
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.former_cache import Pauses, cache_place
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.pauses import DEPLOYS_MARK, OperatorPauses
from deploykit.fleet.records import Actor, note, note_once
from deploykit.fleet.site import Site
from deploykit.pools.horizon import plan_horizon, replace_horizon
from deploykit.pools.leftovers.replacing import Leftovers
from deploykit.pools.unseen import Stakes, pause_in
from deploykit.releases import in_place, scripts
from deploykit.releases.deployer import log_release
from deploykit.releases.paths import BAD_RELEASE, Release
from deploykit.rollout.alone import conclude_alone
from deploykit.rollout.commit_home import record_for
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.migrating.migrations import Migrations, discard_once
from deploykit.rollout.safety import for_jobs_at_risk, until_switched
from deploykit.shell import Script
from deploykit.workers.drift import cache_moves
from deploykit.workers.table import ARTISAN

_RESTARTS_WORKERS = ("queue:restart", "horizon:terminate")


@dataclass(frozen=True)
class Planner:
    fleet: Fleet
    actor: Actor
    release: Release
    hooks: HookRunner
    facts: FleetFacts
    keeper: OperatorPauses
    pauses: Pauses
    home: str | None  # the queue connection that holds the commit record
    parking: Parking
    renaming: QueueRewrite
    stakes: Stakes
    leftovers: Leftovers
    migrations: Migrations
    leaves: Callable[[Site], SafetyHold] | None  # a hold that is to outlast the switch

    def plan(self, site: Site) -> Plan:
        host, actor, hooks = site.host, self.actor, self.hooks
        releases = [*site.releases_in_use, self.release.name]
        held = holding_plan(self.fleet, site, actor, releases, self.stakes)
        holds = [*self._early_holds(site), *([self.leaves(site)] if self.leaves else [])]
        part: Literal["runs", "awaits"] = "runs" if site is self.facts.leader else "awaits"
        lease, gate, connection = held.lease, held.gate, self.home
        horizon, stamp = plan_horizon(self.fleet, site, actor.id), self.parking.stamp_to_put_back
        return replace(
            held,
            record=record_for(site, self.facts, actor.id, connection) if connection else None,
            migration=part if self.stakes.migration else None,
            only_additions=self.migrations.only_additions,
            before_switch=hooks.steps_for(host, "before_switch"),
            try_switch=[steps.try_link(f"{host.paths.root}/current.next")],
            prepare=[hold.leave(host.paths) for hold in holds],
            switch=[
                *(horizon.let_go() if host.paths.in_place else ()),
                *self._switch(site, gate),
                *replace_horizon(site, horizon),
            ],
            after_switch=[*hooks.steps_for(host, "reload"), *hooks.steps_for(host, "after_switch")],
            move_jobs=self._move_jobs(site, gate),
            if_jobs_stay=[
                for_jobs_at_risk(site, actor, park=self.parking.way.park).leave(host.paths)
            ],
            on_begin=[note(host.paths, actor, state="held", connection=connection, stamp=stamp)],
            on_resume=[*held.on_resume, *horizon.let_go()],
            after_resume=[*self.reload(site), *hooks.steps_for(host, "after_resume")],
            on_undo=[hold.lift(host.paths) for hold in holds],
            last=self.leftovers.when_alone(site),
            on_abandon=[
                *self.renaming.discard(site),
                *give_up(self.fleet, host, actor, self.release),
            ],
            on_success=[
                conclude_alone(hooks, site, self._switched(site, gate)),
                *([_discard(self.fleet, host, self.release)] if host.paths.in_place else []),
            ],
            on_failure=[conclude_alone(hooks, site, None)],
            on_end=[
                steps.within(
                    lease / 8,
                    *self.keeper.last_look(host.agent),
                    ask_store("announce"),
                    *self._leave(site),
                ),
                *self.parking.at_end(site),
                note_once(host.paths, actor, "outcome", outcome="unattended"),
            ],
        )

    @property
    def reload_commands(self) -> list[str]:
        named = self.facts.candidate.settings.reload_commands
        return [name for name in named if name not in _RESTARTS_WORKERS]

    def reload(self, site: Site) -> list[Step]:
        """What `artisan reload` does, but for the workers, which have just been replaced."""
        host, env = site.host, self.fleet.playbook.env
        commands = [
            steps.run(
                scripts.command(host.paths, self.release, host.spec, f"php artisan {name}", env),
                check=True,
            )
            for name in map(shlex.quote, self.reload_commands)
        ]
        work = [
            ask_store("announce"),
            ask_store("interrupt_schedule"),
            *self._leave(site),
            *commands,
        ]
        return [steps.once(f"{self.actor.id} reload", steps.attempt(*work))]

    def _early_holds(self, site: Site) -> list[SafetyHold]:
        """Where the old code would do harm if the deploy went on, and this host did not switch."""
        at_risk = len(self.facts.sites) > 1 or self.stakes.migration or site.host.paths.in_place
        switches = site.live not in (None, self.release.name)
        hold = until_switched(site, self.actor, self.release, migrates=self.stakes.migration)
        return [hold] if at_risk and switches else []

    def _move_jobs(self, site: Site, gate: Gate) -> list[Step]:
        """Not by a host whose switch has failed."""
        move = [*self.parking.before_resume(site), *self.renaming.follow(site)]
        return [self._switched(site, gate), *move] if move else []

    def _switched(self, site: Site, gate: Gate) -> Step:
        """The step runs once, so a second time it only says whether it worked."""
        name = f"{self.actor.id} switch"
        return next(it for it in self._switch(site, gate) if it.get("name") == name)

    def _leave(self, site: Site) -> list[Step]:
        home = self.home
        return [record_for(site, self.facts, self.actor.id, home).leave()] if home else []

    def _switch(self, site: Site, gate: Gate) -> Sequence[Step]:
        paths, actor = site.host.paths, self.actor
        workers = [(*kind, count) for kind, count in (site.expected | site.kept).items()]
        switch = scripts.switch(paths, self.release)
        logged = log_release(paths, self.release.name, user=actor.who, target=self.release.commit)
        switch = Script(switch.text + logged.text)
        if actor.action == "rollback" and site.live not in (None, self.release.name):
            bad = shlex.quote(f"{paths.release(str(site.live))}/{BAD_RELEASE}")
            good = shlex.quote(f"{paths.release(self.release.name)}/{BAD_RELEASE}")
            switch = Script(f"{switch.text}\ntouch {bad} || :\nrm -f {good} || :\n")
        rewrap = []
        if paths.in_place:
            switch = in_place.update(
                paths, self.release, site.host.spec.php, action=actor.action, run_id=actor.id
            )
            rewrap = [steps.once(f"{actor.id} rewrap", steps.attempt(*gate.close()))]  # new artisan
        cache = asdict(cache_place(self.facts.new_settings[site]))
        moved = cache_moves(site.settings, self.facts.new_settings[site])
        pauses = self.facts.former_pauses | (self.pauses if moved else {})
        carry = steps.ask(CANDIDATE, "add_pauses", 10, pauses=pauses, token=token(actor))
        switched = steps.run(switch, check=True, interruptible=False)
        lift = [hold.lift(paths) for hold in (*site.holds, *self._early_holds(site))]
        return [
            note_once(paths, actor, "commit", verdict="commit", workers=workers, cache=cache),
            *([steps.once(f"{actor.id} carry", carry)] if pauses else []),
            *site.at_switch,
            steps.once(f"{actor.id} switch", steps.in_order(switched, steps.attempt(*lift))),
            *rewrap,
        ]


def holding_plan(
    fleet: Fleet, site: Site, actor: Actor, releases: Sequence[str], stakes: Stakes
) -> Plan:
    """What every window has: the gate in these releases, the pause, and a Horizon kept still."""
    paths, lease, gated = site.host.paths, fleet.playbook.queue.lease, dict.fromkeys(releases)
    commands = "|".join(
        [site.commands, *(re.escape(it.command) for it in site.workers_in_commands)]
    )
    return Plan(
        token=token(actor),
        lease=lease,
        gate=Gate(
            paths,
            tuple(gated),
            commands,
            lease,
            actor.id,
            ARTISAN,
            site.relative,
            stakes.migration,
        ),
        pause_in=pause_in(site.settings, stakes),
        keeps_pause=stakes.all_must_end,
        on_hold=plan_horizon(fleet, site, actor.id).hold(),
        on_resume=[note_once(paths, actor, "resumed", state="resumed")],
    )


def token(actor: Actor) -> str:
    return DEPLOYS_MARK + actor.id


def give_up(fleet: Fleet, host: Host, actor: Actor, release: Release) -> list[Step]:
    """Ends what is running, and removes the release if this deploy built it."""
    discard = discard_once(actor, _discard(fleet, host, release))
    built_here = all(release.name != known.name for known in host.survey.releases)
    return [
        steps.interrupt(),
        *([] if release.scratch else [note(host.paths, actor, verdict="abandon")]),
        *([discard] if built_here or host.paths.in_place else []),
    ]


def _discard(fleet: Fleet, host: Host, release: Release) -> Step:
    script = (in_place if host.paths.in_place else scripts).discard(host.paths, release)
    return steps.within(fleet.playbook.queue.lease / 4, steps.run(script, interruptible=False))

"""Writing each host's plan: what it does in each phase, with us or without."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deploykit.agent import steps
from deploykit.agent.gate import Gate
from deploykit.agent.plans import Phase, Plan
from deploykit.agent.steps import CANDIDATE, Step, Steps, ask_store
from deploykit.agent.watch import WatchPlan
from deploykit.app.questions import about_pauses
from deploykit.app.questions.about_pauses import Pauses
from deploykit.backlog.backlog import Backlog
from deploykit.backlog.queue_rewrite import QueueRewrite
from deploykit.fleet.former_cache import cache_place
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.pauses import DEPLOYS_MARK, OperatorPauses
from deploykit.fleet.pool import Stakes
from deploykit.fleet.records import Actor, note, note_once
from deploykit.fleet.site import Site
from deploykit.layouts.kinds import layout_of
from deploykit.layouts.layout import Layout
from deploykit.pools.unseen import sets_pause
from deploykit.releases import scripts
from deploykit.releases.paths import Release
from deploykit.rollout.alone import conclude_alone
from deploykit.rollout.commit_home import record_for
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.migrating.migrations import Migrations, discard_once
from deploykit.rollout.safety import for_jobs_at_risk, until_switched
from deploykit.workers.drift import cache_moves
from deploykit.workers.table import ARTISAN


@dataclass(frozen=True, kw_only=True)
class Planner:
    actor: Actor
    release: Release
    layout: Layout
    hooks: HookRunner
    backlog: Backlog
    rewrite: QueueRewrite
    migrations: Migrations
    keeper: OperatorPauses
    pauses: Pauses
    home: str | None  # the queue connection that holds the commit record
    stakes: Stakes
    leaves: Callable[[Site], SafetyHold] | None  # a hold that is to outlast the switch
    watches: Mapping[Site, WatchPlan]

    def plan(self, site: Site, held: Plan) -> Plan:
        """`held` is its `holding_plan`."""
        fleet, facts, parking = self.backlog.fleet, self.backlog.facts, self.backlog.parking
        host, actor, paths = site.host, self.actor, site.host.paths
        holds = [*self._early_holds(site), *([self.leaves(site)] if self.leaves else [])]
        part: Literal["runs", "awaits"] = "runs" if site is facts.leader else "awaits"
        own, watch = self._own_steps(site, held, holds), self.watches.get(site)
        last_words = [*self.keeper.last_look(host.agent), ask_store(about_pauses.announce())]
        return replace(
            held,
            record=record_for(site, facts, actor.id, self.home) if self.home else None,
            migration=part if self.stakes.migration else None,
            only_additions=self.migrations.only_additions,
            phases={
                phase: [
                    *pool_steps(fleet, site, actor, phase),
                    *own.get(phase, ()),
                    *(watch.steps_in(phase) if watch else ()),
                    *self.hooks.steps_in(phase, host),
                ]
                for phase in Phase
            },
            if_jobs_stay=[for_jobs_at_risk(site, actor, park=parking.way.park).leave(paths)],
            on_undo=[hold.lift(paths) for hold in holds],
            on_failure=[conclude_alone(self.hooks, host, None)],
            on_abandon=[
                *self.rewrite.discard(site),
                *(watch.discard() if watch else ()),
                *give_up(fleet, host, actor, self.release),
            ],
            on_end=[
                steps.within(held.lease / 8, *last_words, *self._leave(site)),
                *parking.at_end(site),
                note_once(paths, actor, "outcome", outcome="unattended"),
            ],
            last=self.backlog.leftovers.when_alone(site),
        )

    def _own_steps(self, site: Site, held: Plan, holds: Sequence[SafetyHold]) -> dict[Phase, Steps]:
        """In each phase the pools' steps come before these, and the playbook's hooks after."""
        actor, paths, parking = self.actor, site.host.paths, self.backlog.parking
        begun = {"state": "held", "connection": self.home, "stamp": parking.stamp_to_put_back}
        switch = self._switch(site)  # it runs once, so later it only says whether it worked
        move = [*parking.before_resume(site), *self.rewrite.follow(site)]
        rewrap = steps.once(f"{actor.id} rewrap", steps.attempt(*held.gate.close()))
        discard = _discard(self.layout, site.host, self.release)
        overwrites, watch = self.layout.overwrites, self.watches.get(site)
        worked = steps.in_order(switch, watch.require_sound()) if watch else switch
        return {
            Phase.BEGIN: [note(paths, actor, **begun)],
            Phase.HOLD: [steps.try_link(f"{paths.root}/current.next")],  # now, not after the commit
            Phase.PREPARE: [hold.leave(paths) for hold in holds],
            Phase.SWITCH: [*self._commit(site), switch, *[rewrap] * overwrites],
            Phase.MOVE_JOBS: [switch, *move] if move else [],
            Phase.RESUME: held.phases[Phase.RESUME],
            Phase.AFTER_RESUME: self.reload(site),
            Phase.CONCLUDE: [
                conclude_alone(self.hooks, site.host, worked),
                *[discard] * overwrites,
            ],
        }

    @property
    def reload_commands(self) -> list[str]:
        """Without those that restart workers."""
        facts = self.backlog.facts
        managers = facts.leader.processes.managers.values()
        restarts = ("queue:restart", *(it.restart_command for it in managers))
        return [name for name in facts.candidate.settings.reload_commands if name not in restarts]

    def reload(self, site: Site) -> list[Step]:
        """What `artisan reload` does, but for the workers, which have just been replaced."""
        host, env = site.host, self.backlog.fleet.playbook.env
        commands = [
            scripts.command(host.paths, self.release, host.spec, f"php artisan {name}", env)
            for name in map(shlex.quote, self.reload_commands)
        ]
        work = [
            ask_store(about_pauses.announce()),
            ask_store(about_pauses.interrupt_schedule()),
            *self._leave(site),
            *(steps.run(command, check=True) for command in commands),
        ]
        return [steps.once(f"{self.actor.id} reload", steps.attempt(*work))]

    def _early_holds(self, site: Site) -> list[SafetyHold]:
        """Where the old code would do harm if the deploy went on, and this host did not switch."""
        migrates, title = self.stakes.migration, self.layout.title(self.release)
        at_risk = len(self.backlog.facts.sites) > 1 or migrates or self.layout.overwrites
        switches = site.live not in (None, self.release.name)
        hold = until_switched(site, self.actor, title, migrates=migrates)
        return [hold] if at_risk and switches else []

    def _leave(self, site: Site) -> list[Step]:
        facts, home = self.backlog.facts, self.home
        return [record_for(site, facts, self.actor.id, home).leave()] if home else []

    def _commit(self, site: Site) -> list[Step]:
        """Writes the verdict down, and takes people's pauses along to a cache that has moved."""
        facts, actor = self.backlog.facts, self.actor
        kinds = site.roster.expected | site.processes.kept
        workers = [(*kind, count) for kind, count in kinds.items()]
        cache = cache_place(facts.new_settings[site])
        moved = cache_moves(site.settings, facts.new_settings[site])
        pauses = facts.former_pauses | (self.pauses if moved else {})
        carry = steps.ask(CANDIDATE, about_pauses.add_pauses(token(actor), pauses))
        return [
            note_once(
                site.host.paths, actor, "commit", verdict="commit", workers=workers, cache=cache
            ),
            *([steps.once(f"{actor.id} carry", carry)] if pauses else []),
            *site.candidate.at_switch,
        ]

    def _switch(self, site: Site) -> Step:
        script = self.layout.switch(site, self.release, self.actor)
        switch = steps.run(script, check=True, interruptible=False)
        lift = [hold.lift(site.host.paths) for hold in (*site.holds, *self._early_holds(site))]
        return steps.once(f"{self.actor.id} switch", steps.in_order(switch, steps.attempt(*lift)))


def holding_plan(
    fleet: Fleet, site: Site, actor: Actor, releases: Sequence[str], stakes: Stakes
) -> Plan:
    """What every window has: the gate in these releases, the pause, and the pools kept still."""
    paths, lease, processes = site.host.paths, fleet.playbook.queue.lease, site.processes
    inside = (re.escape(it.command) for it in processes.workers_in_commands)
    commands, gated = "|".join([processes.commands, *inside]), tuple(dict.fromkeys(releases))
    return Plan(
        token=token(actor),
        lease=lease,
        gate=Gate(
            paths, gated, commands, lease, actor.id, ARTISAN, processes.relative, stakes.migration
        ),
        pauses=sets_pause(site.settings, stakes),
        keeps_pause=stakes.all_must_end,
        phases={
            Phase.HOLD: pool_steps(fleet, site, actor, Phase.HOLD),
            Phase.RESUME: [note_once(paths, actor, "resumed", state="resumed")],
        },
    )


def pool_steps(fleet: Fleet, site: Site, actor: Actor, phase: Phase) -> list[Step]:
    queue = fleet.playbook.queue
    return [step for pool in site.pools for step in pool.steps(phase, actor.id, queue)]


def token(actor: Actor) -> str:
    return DEPLOYS_MARK + actor.id


def give_up(fleet: Fleet, host: Host, actor: Actor, release: Release) -> list[Step]:
    """Ends what is running, and removes the release if this deploy built it."""
    layout = layout_of(fleet)
    discard = discard_once(actor, _discard(layout, host, release))
    built_here = all(release.name != known.name for known in host.survey.releases)
    return [
        steps.interrupt(),
        *([] if release.scratch else [note(host.paths, actor, verdict="abandon")]),
        *([discard] if built_here or layout.overwrites else []),
    ]


def _discard(layout: Layout, host: Host, release: Release) -> Step:
    discard = steps.run(layout.discard(host, release), interruptible=False)
    return steps.within(layout.fleet.playbook.queue.lease / 4, discard)

"""The sequence that deploy, rollback, restart and recover share: from a checked release to a live
one. `Phase` says what each phase is for, and `phases.py` has the deployer's work in it."""

from deploykit.agent.plans import Phase
from deploykit.backlog.clearing import wait_for_clear
from deploykit.events import Outcome
from deploykit.pools.waking import let_workers_come_of_age
from deploykit.rollout.phases import Phases
from deploykit.rollout.rollout import Rollout


def go_live(rollout: Rollout) -> Outcome:
    backlog, hooks, migrations = rollout.backlog, rollout.hooks, rollout.migrations

    wait_for_clear(backlog, rollout.pauses)  # the queues still flow
    hooks.run("before_pause")
    rollout.rewrite.prepare(backlog.allow)
    if migrations.before_window:
        hooks.run("before_migrate")
        migrations.run_unpaused()
    let_workers_come_of_age(rollout.fleet, rollout.sites)

    window = rollout.open_window()
    phases = Phases(rollout, window)
    with window.held():
        window.drain()
        phases.audit_held()  # jobs kept arriving meanwhile
        if migrations.in_window:
            phases.migrate()
        phases.advance(to=Phase.SWITCH)  # from here the hosts finish even if we die
        phases.advance(to=Phase.RESUME)

    phases.advance(to=Phase.CONCLUDE)
    return phases.outcome()

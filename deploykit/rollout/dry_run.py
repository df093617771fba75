"""What a real run would go on to do, in the order of `go_live`."""

from collections.abc import Iterator

from deploykit.backlog.clearing import describe_wait
from deploykit.events import Outcome
from deploykit.playbook import EVERY_QUEUE
from deploykit.rollout.rollout import Rollout
from deploykit.spelling import count


def dry_run(rollout: Rollout) -> Outcome:
    plan = tuple(_plan_in_words(rollout))
    commit = rollout.release.commit
    return Outcome(action=rollout.actor.action, dry_run=True, commit=commit, plan=plan)


def _plan_in_words(rollout: Rollout) -> Iterator[str]:
    sites, migrations, hooks = rollout.sites, rollout.migrations, rollout.hooks
    mask = hooks.fleet.mask

    def run(*points: str) -> Iterator[str]:
        for point in points:
            yield from (f"run the {point} hook `{mask(hook.run)}`" for hook in hooks.at(point))

    def migrate() -> Iterator[str]:
        yield from run("before_migrate")
        yield f"migrate on {sites[0].name}: {mask(', '.join(migrations.pending))}"

    seen = sum(len(site.workers) for site in sites)
    awaited = f"{count(seen, 'worker')} to exit" if seen else "any reserved job"
    yield from describe_wait(rollout.backlog, rollout.pauses)
    yield from run("before_pause")
    yield from migrate() if migrations.before_window else ()
    if EVERY_QUEUE in rollout.let_finish:
        yield "pause the queues, and wait only for jobs that cannot be left to finish"
    else:
        yield f"pause the queues and wait for {awaited}"
    yield from migrate() if migrations.in_window else ()
    yield from run("before_switch")
    yield from rollout.backlog.parking.describe()
    yield f"switch {', '.join(site.name for site in sites)} to {migrations.release.commit[:10]}"
    yield from run("reload", "after_switch")
    if rollout.rewrite:
        yield f"apply the renames to {count(len(rollout.rewrite.rewriter.changed), 'job')}"
    yield "resume the queues and see the workers come back"
    yield from run("after_resume")
    if seconds := rollout.fleet.playbook.queue.watch:
        yield f"watch the first jobs, for up to {seconds:g} s"
    yield from run("on_success")

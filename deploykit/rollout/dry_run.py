"""What a real run would go on to do, in the order of `Rollout.run`."""

from collections.abc import Iterator

from deploykit.backlog.queue_rewrite import QueueRewrite
from deploykit.fleet.pauses import OperatorPauses
from deploykit.rollout.clearing import describe_wait
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.rehearsal import Rehearsal
from deploykit.spelling import count


def plan_in_words(
    rehearsal: Rehearsal, hooks: HookRunner, pauses: OperatorPauses, renaming: QueueRewrite
) -> Iterator[str]:
    sites, migrations = rehearsal.facts.sites, rehearsal.migrations
    mask = hooks.fleet.mask

    def run(*points: str) -> Iterator[str]:
        for point in points:
            yield from (f"run the {point} hook `{mask(hook.run)}`" for hook in hooks.at(point))

    def migrate() -> Iterator[str]:
        yield from run("before_migrate")
        yield f"migrate on {sites[0].name}: {mask(', '.join(migrations.pending))}"

    seen = sum(len(site.workers) for site in sites)
    awaited = f"{count(seen, 'worker')} to exit" if seen else "any reserved job"
    yield from describe_wait(rehearsal, pauses)
    yield from run("before_pause")
    yield from migrate() if migrations.before_window else ()
    yield f"pause the queues and wait for {awaited}"
    yield from migrate() if migrations.in_window else ()
    yield from run("before_switch")
    yield from rehearsal.parking.describe()
    yield f"switch {', '.join(site.name for site in sites)} to {migrations.release.commit[:10]}"
    yield from run("reload", "after_switch")
    if renaming:
        yield f"apply the renames to {count(len(renaming.rewriter.changed), 'job')}"
    yield "resume the queues and see the workers come back"
    yield from run("after_resume", "on_success")

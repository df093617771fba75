"""Restart: take an edited .env live, through the same window as a new release."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from deploykit.agent import steps
from deploykit.backlog.parking import WayForward
from deploykit.errors import Refused
from deploykit.events import Emit, Outcome, step
from deploykit.fleet.hosts import Fleet, in_parallel, live_on
from deploykit.fleet.site import Candidate, Site
from deploykit.playbook import Hooks, Playbook
from deploykit.releases import config_cache
from deploykit.releases.paths import Release
from deploykit.releases.replies import last_lines, said
from deploykit.rollout.run import Run, start_run
from deploykit.rollout.safety import require_no_hold
from deploykit.spelling import count


def restart(
    playbook: Playbook,
    *,
    dry_run: bool = False,
    allow: Sequence[str] = (),
    dead: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> Outcome:
    """Runs no hooks but `reload`, since no code changes."""
    playbook = replace(playbook, hooks=Hooks(), renames={})
    way = WayForward(dead=dead)
    with start_run(
        playbook, "restart", dry_run=dry_run, allow=allow, way=way, skip_hosts=skip_hosts, emit=emit
    ) as run:
        return take_live(run, stage_config)


def take_live(run: Run, stage: Callable[[Run, Site, Release], bool]) -> Outcome:
    release = _live_release(run.fleet)
    require_no_hold(run.sites, "restart")
    run.aim_at(release)
    with step(run.fleet.emit, "config") as caching:
        cached = sum(in_parallel(lambda site: stage(run, site, release), run.sites))
        caching.detail = f"rebuilt aside on {count(cached, 'host')}" if cached else "not cached"
    outcome = run.go_live(release, migrates=False)
    swap = "put the new config cache in place" if cached else "leave the config uncached"
    plan = (swap if line.startswith("switch ") else line for line in outcome.plan)
    return replace(outcome, release=release.name, plan=tuple(plan))


def _live_release(fleet: Fleet) -> Release:
    for host in fleet.hosts:
        if host.survey.current is None:
            raise Refused(f"{host.name} has no live release.", fix="Run `deploykit deploy`.")
    first, *others = {live_on(host): host.name for host in fleet.hosts}.items()
    for live, name in others:
        raise Refused(
            f"{first[1]} is on {first[0]}, and {name} is on {live}.",
            fix="Run `deploykit recover`, or restart each host with --skip-host for the others.",
        )
    return Release(str(first[0].release), first[0].commit or "")


def stage_config(run: Run, site: Site, release: Release) -> bool:
    """Makes the live code on today's .env the candidate. False if the config is not cached."""
    host, paths = site.host, site.host.paths
    aside = config_cache.aside(paths, run.actor.id)
    cache = site.settings.config_file if site.works and site.settings.config_cached else None
    site.candidate = Candidate(paths.release(release.name))
    build = config_cache.build(paths, release, host.spec, run.fleet.playbook.env, cache, aside)
    *_, ran = host.agent.send(
        steps.run(config_cache.prepare(paths, release, dry_run=run.dry_run), check=True),
        steps.receive(aside, b""),  # which has it removed when the agent ends
        steps.run(build),
    ).result()
    if ran["status"]:
        raise Refused(
            f"On {host.name}, the app does not boot with today's .env.",
            fix=f"Correct {paths.shared}/.env, then run `deploykit restart` again.",
            output=last_lines(ran["output"]),
        )
    for (path,) in said(ran["output"], "cached"):
        install = steps.run(config_cache.install(aside, path), check=True, interruptible=False)
        at_switch = [steps.once(f"{run.actor.id} config", install)]
        site.candidate = Candidate(site.candidate.folder, {"APP_CONFIG_CACHE": aside}, at_switch)
    return bool(site.candidate.at_switch)

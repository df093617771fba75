"""What the doctor reads on each host. All questions are sent before any answer is awaited."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.app.client import ProbeError, without_query
from deploykit.app.question import Answer
from deploykit.app.questions import about_health, about_queues, about_release
from deploykit.app.questions.about_health import RedisNode
from deploykit.doctor.facts import HostFacts
from deploykit.errors import DeploykitError, HostLost
from deploykit.fleet.hosts import live_on
from deploykit.fleet.site import Site
from deploykit.layouts.flushes import shared_connection
from deploykit.releases.config_cache import UNCACHED
from deploykit.releases.replies import said, script
from deploykit.rollout.health import health_fault, serving
from deploykit.shell import Ran
from deploykit.transport import in_thread
from deploykit.workers import table
from deploykit.workers.table import Artisan
from deploykit.workflows.observers import HostObserver

UNREADABLE = (DeploykitError, ProbeError, StepFailed)
# Of a crontab only the queue commands are read, since the rest may hold secrets.
_MACHINE = r"""
grep -E '^(MemTotal|SwapTotal):' /proc/meminfo | while read -r name size _; do
  say "$name" "$size"
done
{ crontab -l || :; cat /etc/crontab /etc/cron.d/* || :; } 2> /dev/null | while read -r line; do
  case "$line " in
    '#'*) ;;
    *"$path"[!-_.[:alnum:]]* | *"$root"[!-_.[:alnum:]]*) printf '%s\n' "$line" ;;
  esac
done | grep -o 'queue:[^;&|]*' | while read -r command; do
  say cron "$command"
done || :
"""


def read_host(post: HostObserver, in_use: Sequence[str], salt: str) -> HostFacts:
    site = post.site
    paths, survey = site.host.paths, site.host.survey
    read = steps.run(script(_MACHINE, path=paths.root, root=survey.root))
    machine = site.host.agent.request(read, answer=Ran)
    host = HostFacts(
        name=post.name,
        paths=paths,
        live=site.live,
        commit=live_on(site.host).commit,
        broken=site.broken and post.fleet.mask(site.broken),
        launches=site.processes.launches,
        holds=[(f"{it.covers}. {it.cause}", it.fix) for it in post.holds],
        frozen=str(post.freeze or ""),
        deploying=post.holder is not None and post.holder.action != "Deployer run",
    )
    playbook = post.fleet.playbook
    serves = site.host.spec in serving(playbook.hosts) and site.works
    health = in_thread(health_fault, post.fleet, site.host) if serves else None
    if site.has_settings:
        _ask_the_app(post, host, in_use, salt)
    host.unhealthy = health.result() if health else None
    if not machine.error:
        output = machine.result().output
        host.cron = [command for (command,) in said(output, "cron")]
        host.memory = next((int(kb) // 1024 for (kb,) in said(output, "MemTotal:")), None)
        host.swap = next((int(kb) // 1024 for (kb,) in said(output, "SwapTotal:")), 0)
    post.error = site.host.agent.lost
    return _with_processes(post, host)


def with_workers(post: HostObserver, host: HostFacts) -> HostFacts:
    """The host, with the processes that it has now."""
    try:
        post.site.processes.look_again()
    except HostLost as error:
        post.error = error
    return _with_processes(post, host)


def _ask_the_app(post: HostObserver, host: HostFacts, in_use: Sequence[str], salt: str) -> None:
    site = post.site
    host.settings = settings = site.settings
    used = [it for name in in_use if (it := settings.connections.get(name))]
    post.fleet.keep_redis_passwords(settings)

    def health(connection: str | None) -> Answer[list[RedisNode]]:
        return site.ask(about_health.redis_health(connection=connection))

    def why(error: BaseException) -> str:
        return post.fleet.mask(without_query(ProbeError(str(error))))

    extras = site.ask(about_health.app_extras(salt=salt))
    cache = site.ask(about_release.has_cache())
    cache_nodes = health(None) if settings.cache.redis else None
    redis = {it.name: health(it.name) for it in used if it.redis}
    tables = {it: site.ask(about_queues.has_table(connection=it.name)) for it in used if it.table}
    down = site.ask(about_release.in_maintenance())
    edited = site.ask(about_health.env_is_newer_than_cache())
    prefixes = site.ask(about_health.prefixes_from_app_name())

    if edited.value and not site.broken:
        try:
            host.uncached_keys = _uncached_keys(site, post.fleet.playbook.env)
        except ProbeError as error:
            host.bad_env = why(error)
    host.extras, host.named_prefixes = extras.value, prefixes.value
    host.has_cache, host.in_maintenance = cache.value is not False, bool(down.value)
    host.cache_nodes = (cache_nodes.value if cache_nodes else None) or ()
    host.redis = {name: answer.value or [] for name, answer in redis.items()}
    host.flushed_with_cache = shared_connection(settings.cache.redis, used)
    if cache.error and not settings.odd:  # which is then given as why the release is broken
        host.unreachable[f"its cache ({settings.cache.name})"] = why(cache.error)
        if str(cache.error) == site.broken:
            host.broken = None  # the release is not to blame
    undefined = [name for name in in_use if name not in settings.connections]
    problems = dict.fromkeys(undefined, "config/queue.php does not define it")
    problems |= {name: why(answer.error) for name, answer in redis.items() if answer.error}
    for connection, answer in tables.items():
        if not answer.value:
            missing = f"{connection.place} does not exist"
            problems[connection.name] = why(answer.error) if answer.error else missing
    problems |= {it.name: f"the setting {it.odd}" for it in used if it.odd}
    host.unreachable |= {f"the queue connection '{name}'": it for name, it in problems.items()}


def _uncached_keys(site: Site, env: Mapping[str, str]) -> list[str]:
    """Boots the app as a build's `config:cache` does, since providers change settings too."""
    folder, cache = site.settings.base_path, site.settings.config_file
    with suppress(HostLost):
        probe = site.host.agent.boot("uncached", folder, {**env, **UNCACHED})
        keys = probe.answer(about_health.settings_unlike(cache=cache))
        return [key for key in keys if key != "view.compiled"]  # which the build itself sets
    return []


def _with_processes(post: HostObserver, host: HostFacts) -> HostFacts:
    site = post.site
    ours = {process.pid for process in site.processes.running}
    commands = site.processes.commands_and_masters
    theirs = [table.parse(process) for process in site.processes.rows if process.pid not in ours]
    # A deploy has told these to exit after their job.
    leaving = {it.pid for it in site.workers if site.was_left_to_finish(it.process)}
    staying = [it for it in (*site.processes.masters, *site.workers) if it.pid not in leaving]
    return replace(
        host,
        running=site.processes.running,
        workers=site.workers,
        masters=site.processes.masters,
        strangers=[it.pid for it in site.processes.unplaced],
        neighbours=any(it and re.fullmatch(commands, it[1]) for it in theirs),
        on_old_code=[
            it
            for it in staying
            if (it.release != site.live if it.release else _predates(it, post.switched, site))
        ],
        on_old_config=[it for it in staying if _predates(it, site.configured_at, site)],
    )


def _predates(worker: Artisan, change: float | None, site: Site) -> bool:
    """One that waited at a deploy's gate has started before what that deploy changed."""
    during = [it.began for it in site.records if change and it.began - 1 <= change <= it.at + 1]
    return worker.process.started < min([change or 0, *during])

"""Why old code would stay on a host, or has stayed, and what to do about it."""

from collections.abc import Iterator

from deploykit.pools.leftovers.sight import Sight
from deploykit.workers.daemons import (
    SCHEDULER,
    may_restart_daemons,
    out_of_sight,
    title,
    unreplaceable,
)
from deploykit.workers.fitness import Fault

_RELOADS_FPM = "a command that reloads PHP-FPM, such as `sudo -n service php8.4-fpm reload`"


def foreseen(sight: Sight) -> Iterator[Fault]:
    for daemon in sight.old_daemons:
        if fault := unreplaceable(daemon, sight.site.host.paths, sight.commands):
            yield Fault(f"{title(daemon.artisan)} {fault.cause}", fault.fix)
    if sight.web.blind and not may_restart_daemons(sight.commands):
        site = sight.site
        for launch in out_of_sight(
            site.processes.launches, site.processes.running, site.host.paths.root
        ):
            yield Fault(
                f"{launch.name} is hidden by `hidepid`, and would stay on the old code",
                "Have it run as the SSH user, or add a command that restarts it to `reload`.",
            )
    if sight.fpm_needs_reload and not sight.commands:
        yield _of_fpm(sight, "PHP-FPM would go on serving the old code")


def found(sight: Sight) -> Iterator[Fault]:
    paths = sight.site.host.paths
    for daemon in sight.old_daemons:
        cause = f"{title(daemon.artisan)} still runs the old code"
        if fault := unreplaceable(daemon, paths, ()):
            yield Fault(f"{cause}: it {fault.cause}", fault.fix)
        elif sight.came_back_old(daemon):
            fix = f"Have it started as `php {paths.current}/artisan`, and restart what starts it."
            yield Fault(f"{cause}: it was started there again", fix)
        elif daemon.artisan.command == SCHEDULER:
            yield Fault(f"{cause}: it was never without a running task", "Let that task end.")
        else:
            yield Fault(cause, "Restart it, and put the command for that in `reload`.")
    for command in sight.missing:
        yield Fault(
            f"`artisan {command}` did not come back on the new release",
            "Look at its process manager's log, and start it.",
        )
    if sight.serves_old_code:
        yield _of_fpm(sight, "PHP-FPM was not reloaded, and goes on serving the old code")


def _of_fpm(sight: Sight, what: str) -> Fault:
    if sight.same_path:
        return Fault(
            f"{what}: with `opcache.validate_timestamps=0` it never looks at a file again",
            f"Set `reload` to {_RELOADS_FPM}.",
        )
    return Fault(
        f"{what}: the web server gives it the path through `current`, by which it caches files",
        "In nginx, set SCRIPT_FILENAME to `$realpath_root$fastcgi_script_name`. Or set `reload` "
        f"to {_RELOADS_FPM}.",
    )

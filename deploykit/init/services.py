"""The Supervisor program and the cron line that a server lacks, ready to paste."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from shlex import quote

from msgspec import Struct

from deploykit.init.servers import Seen, Server

_PROGRAM = """\
[program:{name}]
command={command}
process_name=%(program_name)s_%(process_num)02d
numprocs={workers}
user={user}
umask=002
autorestart=true
stopwaitsecs={wait}
"""


class Service(Struct, frozen=True, kw_only=True):
    host: str
    kind: str  # supervisor or cron
    advice: str
    text: str


def lacking(hosts: Sequence[tuple[Server, Seen]], composer_json: str) -> Iterator[Service]:
    """One host's are enough: on a second, cron would run each task twice."""
    server, seen = next((it for it in hosts if it[1].all_workers), hosts[0])
    if not seen.all_workers:
        yield _program(server, seen, horizon='"laravel/horizon"' in composer_json)
    if not any(it.has_scheduler for _, it in hosts):
        yield _cron_line(server, seen)


def _program(server: Server, seen: Seen, horizon: bool) -> Service:
    name = re.sub(r"[^\w.-]+", "-", PurePosixPath(server.path).name, flags=re.ASCII) + "-worker"
    folder, suffix = seen.one("supervisor") or "/etc/supervisor/conf.d", "conf"
    suffix = "ini" if folder == "/etc/supervisord.d" else suffix
    install = "" if seen.one("supervisor") else "install Supervisor, "
    command = _artisan(server, seen, "horizon" if horizon else "queue:work")
    return Service(
        host=server.host,
        kind="supervisor",
        advice=f"No queue worker was found. If another server has them, add it with --host. If "
        f"not, on {server.host}{_when(server)} {install}save this as {folder}/{name}.{suffix} and "
        "run `sudo supervisorctl update`:",
        text=_PROGRAM.format(
            name=name,
            command=command.replace("%", "%%"),
            workers=1 if horizon else 2,
            user=seen.one("user"),
            wait=3600 if horizon else 90,  # longer than a job may run
        ),
    )


def _cron_line(server: Server, seen: Seen) -> Service:
    command = _artisan(server, seen, "schedule:run").replace("%", r"\%")
    return Service(
        host=server.host,
        kind="cron",
        advice=f"No scheduler was found, though other users' crontabs cannot be read. On "
        f"{server.host}{_when(server)} run `crontab -e` as {seen.one('user')} and add:",
        text=f"* * * * * {command} > /dev/null 2>&1\n",
    )


def _artisan(server: Server, seen: Seen, command: str) -> str:
    """Neither Supervisor nor cron has the login's PATH."""
    php = seen.one("default-php") if server.php == "php" else server.php
    folder = server.path if server.layout == "in-place" else f"{server.path}/current"
    return f"{quote(php or 'php')} {quote(f'{folder}/artisan')} {command}"


def _when(server: Server) -> str:
    return ", after the first deploy," if server.layout == "empty" else ""

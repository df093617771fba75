"""Who runs what on a host, as far as releases are concerned."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from deploykit import facts
from deploykit.releases.replies import said

_PHP_SERVER = re.compile(r"(\S*/)?(php-?fpm|php[\d.]*-(fpm|cgi)|lsphp|frankenphp)")
_WEB_SERVER = re.compile(r"(\S*/)?(apache2|httpd|nginx)\b")
_DAEMON = re.compile(r"\bartisan (queue:(work|listen)|horizon|schedule:|octane:|reverb:)")
_PHP_ITSELF = re.compile(r"(\S*/)?php[\d.]* ")
_PHP = re.compile(r"(\S*/)?php[\d.]*( |$)|.*\bartisan\b", re.S)
_WEB_OR_PHP = re.compile("php|artisan|apache2|httpd|nginx")
_OUR_PROBE = "// deploykit probe"


@dataclass(frozen=True)
class Process:
    user: str
    started: int  # by the host's clock
    title: str  # its command line, which may hold secrets
    readable: bool  # whether we can see its open files
    through_current: bool  # its command line leads through `current`
    ours: bool | None  # whether the `artisan` that it names is this site's; None if unknown
    closed_script: bool = False  # it is PHP with no file of a release open, as 7.4 is

    @property
    def serves_php(self) -> bool:
        return bool(_PHP_SERVER.match(self.title))

    @property
    def serves_web(self) -> bool:
        return self.serves_php or bool(_WEB_SERVER.match(self.title))

    @property
    def is_daemon(self) -> bool:
        return bool(_DAEMON.search(self.title))

    @property
    def runs_php(self) -> bool:
        return bool(_PHP.match(self.title))


# Needs $root and $releases. It gives what a process table has to be read with.
DESCRIBE_HOST = r"""
say host "$(id -un)" "$([ ! -r /proc/1/stat ] || echo yes)" "$root" "$(resolved "$root")" \
  "$(resolved "$releases")"
"""


@dataclass(frozen=True)
class Table:
    me: str
    sees_all: bool  # false where /proc hides other users' processes
    used: frozenset[str]  # release and scratch folders that some process has open, is in, or names
    processes: Sequence[Process]  # those that could have to do with the site


def read_table(described: str, rows: Iterable[facts.Process]) -> Table | None:
    """None if the output of DESCRIBE_HOST is not there."""
    for me, sees_all, root, real_root, real_releases in said(described, "host"):
        roots = f"(?:{re.escape(root)}|{re.escape(real_root)})"
        homes = rf"{roots}/(?:releases|\.deploykit/scratch)|{re.escape(real_releases)}"
        folder, current = re.compile(rf"(?:{homes})/([^/]+)"), re.compile(rf"{roots}/current\b")
        rows = [row for row in rows if _OUR_PROBE not in row.argv[-1]]  # it is about to end
        paths = (path for row in rows for path in (*row.argv, row.cwd or "", *(row.files or ())))
        used = frozenset(name for path in paths for name in folder.findall(path))
        every = (_process(row, folder, current) for row in rows)
        related = [it for it in every if it.through_current or _WEB_OR_PHP.search(it.title)]
        return Table(me, bool(sees_all), used, related)
    return None


def _process(row: facts.Process, folder: re.Pattern[str], current: re.Pattern[str]) -> Process:
    title, app = " ".join(row.argv), row.folder or row.cwd
    return Process(
        user=row.user[-1] or row.user[0],
        started=int(row.started),
        title=title,
        readable=row.cwd is not None,
        through_current=bool(current.search(title)),
        ours=bool(folder.search(app)) if app else None,
        closed_script=bool(_PHP_ITSELF.match(title))
        and not any(map(folder.search, row.files or ())),
    )

"""What a host's answers mean: its layout, its PHP, its workers, and how PHP-FPM is reloaded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import quote

from msgspec import Struct

from deploykit.releases.replies import said
from deploykit.releases.survey import Survey
from deploykit.releases.web import Web
from deploykit.workers.horizon import MANAGER as HORIZON
from deploykit.workers.table import command_pattern

_WORKER = re.compile(
    rf"artisan (?:\S+ )*?({command_pattern(['queue:listen'])}|{HORIZON.command})(?: |$)"
)
_PHP = re.compile(r"(?:^| )((?:/\S*/)?php[\d.]*) (?:\S+ )*?\S*artisan ")


class Server(Struct, frozen=True, kw_only=True):
    host: str
    path: str
    layout: str  # deploykit, deployer, forge, envoyer, releases, in-place or empty
    php: str | None  # None if there is none
    workers: int  # running
    horizon: bool
    shared: tuple[str, ...]
    reload: str | None


@dataclass(frozen=True)
class Seen:
    """The output of `looking.describe`, and the survey of the same path."""

    output: str
    survey: Survey

    def has(self, name: str) -> bool:
        return [name] in said(self.output, "has")

    def one(self, kind: str) -> str:
        return next(said(self.output, kind), [""])[0]

    def workers(self, who: str) -> list[str]:
        """The commands of those that are "running", or "configured" in a process manager."""
        told = (words for source, words in said(self.output, "command") if source == who)
        started_directly = (it for it in told if who != "running" or _PHP.match(it))
        return [words for words in started_directly if _WORKER.search(words)]

    @property
    def all_workers(self) -> list[str]:
        return [*self.workers("running"), *self.workers("configured")]

    @property
    def has_scheduler(self) -> bool:
        return any(
            re.search(r" schedule:(run|work)\b", it) for _, it in said(self.output, "command")
        )

    @property
    def longest_timeout(self) -> int:
        commands = " ".join(words for _, words in said(self.output, "command"))
        return max(map(int, re.findall(r"--timeout[= ](\d{1,5})\b", commands)), default=0)

    @property
    def web(self) -> Web:
        return Web(self.output)

    @property
    def needs_reload(self) -> bool:
        return self.web.on_fpm and (self.survey.in_place or not self.web.resolves)


def server(host: str, path: str, seen: Seen) -> Server:
    php = _php(seen)
    return Server(
        host=host,
        path=path,
        layout=_layout(seen),
        php=php,
        workers=len(seen.workers("running")),
        horizon=any(re.search(rf" {HORIZON.command}( |$)", words) for words in seen.all_workers),
        shared=tuple(sorted(_shared(seen))),
        reload=_reload(seen, php or "") if seen.needs_reload else None,
    )


def _layout(seen: Seen) -> str:
    if seen.survey.current is None:
        return "empty"
    if seen.survey.in_place:
        return "in-place"
    if seen.survey.deployer:
        return "deployer"
    if seen.has("root-env") and not seen.has("shared-env"):
        return "forge" if seen.has("forge") else "envoyer"
    return "deploykit" if seen.has("deploykit") else "releases"


def _php(seen: Seen) -> str | None:
    """The workers' own, or else the web server's version, the default one or the newest."""
    default = seen.one("default-php")
    installed = [path for (path,) in said(seen.output, "php")]
    installed = [it for it in installed if re.fullmatch(r"php[\d.]*", PurePosixPath(it).name)]
    named = [found[1] for words in seen.all_workers if (found := _PHP.search(words))]
    web = [it for it in installed if (version := seen.web.version) and it.endswith(version)]
    newest = sorted(installed, key=lambda it: [*map(int, re.findall(r"\d+", it))], reverse=True)
    choices = (it for it in (*named, *web, default, *newest) if it and (default or it != "php"))
    chosen = next(choices, None)
    return "php" if chosen == default else chosen


def _shared(seen: Seen) -> Iterator[str]:
    for path, kind in said(seen.output, "shared"):
        if path not in (".env", "storage") and not path.startswith(("storage/", "bootstrap/cache")):
            yield f"{path}/" if kind == "folder" and "." in PurePosixPath(path).name else path


def _reload(seen: Seen, php: str) -> str | None:
    """Only a command that the SSH user may run without a password."""
    masters = seen.web.masters(PurePosixPath(php).name.removeprefix("php"))
    if len(masters) != 1:
        return None
    [(config, owner, pid_file)] = masters
    if owner == seen.one("user") and pid_file:
        return f'kill -USR2 "$(cat {quote(pid_file)})"'
    debian = re.match(r"/etc/php/([\d.]+)/", config)
    unit = f"php{debian[1]}-fpm" if debian else "php-fpm"
    service, systemctl = next(said(seen.output, "services"), ["", ""])
    for program, words in (
        (service, f"{unit} reload"),
        (systemctl, f"reload {unit}"),
        (systemctl, f"reload {unit}.service"),
    ):
        if program and may_sudo(seen.one("sudo"), f"{program} {words}"):
            return f"sudo -n {program} {words}"
    return None


def may_sudo(listing: str, command: str) -> bool:
    """By the output of `sudo -l`, in which the last rule that fits decides."""
    allowed = False
    for users, rules in re.findall(r"^ +\((.*?)\) (.*)$", listing, re.MULTILINE):
        if not {"root", "ALL"} & set(re.split(r"[, ]+", users.partition(":")[0])):
            continue
        free = False
        for rule in rules.split(", "):
            *tags, pattern = re.split(r"(?<=[A-Z]): ", rule.strip())
            free = "NOPASSWD" in tags or (free and "PASSWD" not in tags)
            wanted = pattern.lstrip("!").replace("ALL", "*")
            if any(_fits(command, it) for it in (wanted, f"{wanted} *" * (" " not in wanted))):
                allowed = free and not pattern.startswith("!")
    return allowed


def _fits(command: str, pattern: str) -> bool:
    """/bin and /sbin are links into /usr."""
    return fnmatchcase(command.removeprefix("/usr"), pattern.removeprefix("/usr"))

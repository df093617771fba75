"""Whether the default build may cache the config.

Laravel does not load .env once the config is cached, and config/ no longer sees the variables of a
worker or of PHP-FPM. Nothing shows all that relies on those, so a live site never gains a cache.
"""

import re
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

from deploykit.releases.replies import assignments, said

_DESCRIBE = r"""
env_reads() { "$php" -d display_errors=0 -r "$list_reads" -- "$1" | sort -u | head -n 2000; }
if [ ! -e "$current" ]; then
  say reads "$(env_reads "$folder")"
elif (cd "$current" && [ -f "${APP_CONFIG_CACHE:-bootstrap/cache/config.php}" ]); then
  reads=$(env_reads "$folder")
  say reads "$reads"
  say live-reads "$([ -z "$reads" ] || env_reads "$current")"
fi
"""

# These never come from .env. Laravel's own bootstrap/app.php reads the last before it is loaded.
_OF_THE_SYSTEM = re.compile(
    r"(HTTP|REQUEST|REMOTE|SERVER|SCRIPT|DOCUMENT|CONTENT|PHP)_\w+|HTTPS|QUERY_STRING|PATH(_INFO)?"
    r"|HOME|USER|argv|argc|APP_BASE_PATH"
)
# A module's own config files are cached with the app's, and the rest are not part of the app.
_NOT_AT_RUN_TIME = re.compile(
    r"(?!app/|resources/|routes/).*/([Cc]onfig|[Tt]ests)/.*|deploy\.php|Envoy\.blade\.php|_ide_.*"
)


class Read(NamedTuple):
    name: str  # empty if it is computed
    file: str

    def __str__(self) -> str:
        return f"{self.file} reads {self.name or 'a variable'} from the environment"


def describe() -> str:
    """Shell that needs $folder, $current and $php."""
    program = files(__package__).joinpath("env_reads.php").read_text(encoding="utf-8")
    return assignments(list_reads=program.removeprefix("<?php")) + _DESCRIBE


def may_cache(described: str, *, first_deploy: bool) -> bool:
    wanted = first_deploy or any(said(described, "live-reads"))
    return wanted and new_read(described) is None


def new_read(described: str) -> Read | None:
    """One that a cache would turn into null. Those of a cached live release give null already."""
    known = set(_reads(described, "live-reads"))
    return next((it for it in _reads(described, "reads") if it not in known), None)


def _reads(described: str, kind: str) -> Iterator[Read]:
    for (lines,) in said(described, kind):
        for way, name, file in re.findall(r"^(.*?)\t(.*?)\t(.*)$", lines, re.MULTILINE):
            of_a_request = way == "_SERVER" and not name
            of_the_system = way in ("_SERVER", "_ENV", "getenv") and _OF_THE_SYSTEM.fullmatch(name)
            if not (of_a_request or of_the_system or _NOT_AT_RUN_TIME.fullmatch(file)):
                yield Read(name, file)

"""Telling whose a process is, when it is another user's and names artisan by a relative path."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from deploykit.facts import Process
from deploykit.workers.managers import Launch, launches_of, scripts_of
from deploykit.workers.table import parse
from deploykit.workers.wrappers import ancestors, shells_around

ELSEWHERE = "/"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    live: str  # the live release's folder
    launches: Sequence[Launch]
    by_pool: Callable[[Process], str | None]  # what a worker manager's own records say

    def folder_of(self, process: Process) -> str | None:
        """Where its artisan is, or None if nothing tells."""
        if process.folder or (parsed := parse(process)) is None:
            return process.folder
        script = parsed[0]
        if script.startswith("/"):
            return ELSEWHERE  # we can enter this app's folders
        starter = next(filter(parse, ancestors(process)), None)
        return (
            (self.folder_of(starter) if starter else None)
            or _by_shell(process, script)
            or self._by_manager(process, script)
            or self.by_pool(process)
        )

    def _by_manager(self, process: Process, script: str) -> str | None:
        launches = launches_of(process, self.launches)
        if any(it.command for it in launches) and not shells_around(process):
            launches += scripts_of(process, self.launches)  # one of them may have become it
        folders = {it.real_directory for it in launches}
        if posixpath.dirname(script) not in ("", ".") or not folders or None in folders:
            return None
        if len(folders) == 1:
            return folders.pop()
        root = posixpath.dirname(posixpath.dirname(self.live))
        return None if any(f"{it}/".startswith(f"{root}/") for it in folders) else ELSEWHERE


def _by_shell(process: Process, script: str) -> str | None:
    """A crontab's `cd /path && php artisan ...`, as the agent has resolved it."""
    if posixpath.dirname(script) not in ("", "."):
        return None
    shells = (it for it in ancestors(process) if re.search(r"\bartisan\b", " ".join(it.argv)))
    return next((it.moves_to for it in shells if it.moves_to), None)

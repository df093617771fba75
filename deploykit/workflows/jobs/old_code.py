"""Renames under which a straggler would run wrong without failing: there must then be none."""

import shlex
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from deploykit.agent import steps
from deploykit.agent.client import processes
from deploykit.errors import HostLost, Refused
from deploykit.events import Notice, Progress
from deploykit.renames.silent import Silent, silent_harm, suspects
from deploykit.spelling import class_key
from deploykit.workflows.auditing.rewriter import Rewriter
from deploykit.workflows.hosts.fleet import Fleet
from deploykit.workflows.hosts.site import Site

_FPM_CHILD = "^php-fpm: pool "
_BETWEEN = 0.05  # seconds
_USE_RELOAD = (
    "Set `reload` to the command that reloads the web server's PHP. Or remove the line, and ship "
    "the shim that `deploykit fix --possible` writes."
)
_TWO_RELEASES = "Free the name in this release, and give it to something else in a later one."


def check_silent_renames(
    fleet: Fleet, rewriter: Rewriter, action: str, allow: Collection[str]
) -> list[Silent]:
    """After the audit. Only a deploy is refused: the way back from a bad release stays open."""
    found, playbook = _not_allowed(rewriter, allow), fleet.playbook
    unstoppable = [it for it in found if it.reused or not playbook.reload]
    if unstoppable and action == "deploy":
        ways = dict.fromkeys(_TWO_RELEASES if it.reused else _USE_RELOAD for it in unstoppable)
        flags = " ".join(f"--allow {shlex.quote(it.class_name)}" for it in unstoppable)
        raise Refused(
            f"Old code can still queue jobs after the switch. {_harms(unstoppable)}",
            fix=f"{' '.join(ways)} If nothing can queue one just then, pass {flags}.",
        )
    if unstoppable:
        fleet.emit(Notice(f"Nothing stops the web server's old code. {_harms(unstoppable)}"))
    if found and playbook.queue.let_finish:
        text = f"No job is left to finish, since it could queue another. {_harms(found)}"
        fleet.emit(Notice(text))
    return found


class OldCode:
    """What runs between the switch and the reload: web requests, and the app's commands."""

    def __init__(self, fleet: Fleet, sites: Sequence[Site], silent: Sequence[Silent]) -> None:
        self._fleet, self._silent = fleet, silent
        self._left: dict[Site, dict[int, str]] = {}
        web = steps.processes(_FPM_CHILD)
        looks = {it: (it.host.agent.send(web), it.host.agent.send(it.look())) for it in sites}
        for site, (children, commands) in looks.items():
            with suppress(HostLost):
                site.saw(commands.result()[0])
                others = [it for it in site.running if not (it in site.workers or it.of_horizon)]
                self._left[site] = {it.pid: f"`artisan {it.command}`" for it in others}
                if fleet.playbook.reload:  # which returns before the requests have ended
                    self._left[site] |= {it.pid: "PHP-FPM" for it in processes(children)}

    def outwait(self) -> None:
        """Not for ever, since the workers are held and a daemon never ends."""
        until = time.monotonic() + self._fleet.playbook.queue.lease / 3
        while self._any_left() and time.monotonic() < until:
            self._fleet.emit(Progress("waiting for the old code to end"))
            time.sleep(_BETWEEN)
        for site, left in self._left.items():
            names = ", ".join(f"{name} (pid {pid})" for name, pid in _one_of_each(left).items())
            text = f"On {site.name}: stop {names} if it runs the old code. {_harms(self._silent)}"
            self._fleet.emit(Notice(text))

    def _any_left(self) -> bool:
        asked = {it: it.host.agent.send(steps.ended(left)) for it, left in self._left.items()}
        for site, reply in asked.items():
            for pid in list(self._left[site]) if reply.exception() else reply.result()[0]:
                del self._left[site][pid]
        self._left = {site: left for site, left in self._left.items() if left}
        return bool(self._left)


def _not_allowed(rewriter: Rewriter, allow: Collection[str]) -> list[Silent]:
    names, live, target = rewriter.names, rewriter.live, rewriter.target
    if not (rewriter and live):
        return []
    allowed = {class_key(name) for name in allow}
    asked = [name for name in suspects(names) if name.lower() not in allowed]
    found = rewriter.work_out(lambda name: silent_harm(name, names, live, target), asked)
    return [it for name in asked if (it := found[name])]


def _harms(silent: Sequence[Silent]) -> str:
    first, more = silent[0], len(silent) - 1
    others = f" The like goes for {more} more." if more else ""
    return f"A late job with {first.class_name} would not fail, but {first.harm}.{others}"


def _one_of_each(left: dict[int, str]) -> dict[str, int]:
    return {name: pid for pid, name in left.items()}

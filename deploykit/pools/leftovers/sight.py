"""What runs on one host beside the workers, and which of it is left from before a switch."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import Reply, ran
from deploykit.facts import Process
from deploykit.fleet.site import Site
from deploykit.playbook import Hook, Playbook
from deploykit.releases import web
from deploykit.releases.replies import said, script
from deploykit.workers import daemons
from deploykit.workers.daemons import OCTANE_RELOAD, SCHEDULER, Daemon, Way
from deploykit.workers.table import Artisan

_SWITCHED = """
say switched $({
  if [ -L "$root/current" ]; then moment Y "$root/current"
  else moment Y "$root/.git/HEAD" && moment Y "$root/.git/logs/HEAD"; fi || :
  [ -z "$config" ] || moment Z -L "$config"
} 2> /dev/null)
"""
_CLOCK_ERROR = 0.02  # the kernel gives a process's start in hundredths of a second
_PROOF_SECONDS = 1  # a daemon that cannot boot has ended by then
_RESETS_OPCACHE = ("opcache", "cachetool")  # which leaves PHP-FPM's processes as they are


@dataclass(eq=False)
class Sight:
    site: Site
    playbook: Playbook
    release: str  # that is to be live
    new_config: bool = False  # only the settings change, so all that started before them is old
    reload_commands: Sequence[str] = ()  # the packages' own, if we run them
    restart_delay: float = field(default=0, init=False)  # the longest, of the daemons' managers
    _switched_at: float = field(default=math.inf, init=False)  # by the host's clock
    _owed: Counter[str] = field(default_factory=Counter, init=False)  # daemons, by their commands
    _pool: list[Process] = field(default_factory=list, init=False)  # PHP-FPM's children

    def __post_init__(self) -> None:
        host = self.site.host
        # It is needed late, so it waits for a candidate that is booting.
        describe = steps.in_turn("web", steps.run(web.describe(host.paths.root)))
        self._described = host.agent.send(describe)

    @cached_property
    def web(self) -> web.Web:
        return web.Web(ran(self._described).output)

    @cached_property
    def same_path(self) -> bool:
        return self.site.host.paths.in_place or self.new_config

    @cached_property
    def commands(self) -> list[str]:
        """The playbook's that may restart something here, after the switch."""
        hooks, roles = self.playbook.hooks, set(self.site.host.spec.roles)
        later = (*hooks.after_switch, *hooks.after_resume)

        def reaches(hook: Hook) -> bool:
            return hook.local or not hook.roles or bool(roles.intersection(hook.roles))

        restarts = (it for it in later if daemons.looks_like_a_restart(it.run))
        return [it.run for it in (*self.playbook.reload, *restarts) if reaches(it)]

    @property
    def others(self) -> list[Artisan]:
        found = daemons.bystanders(self.site.processes.running, self.site.workers)
        by_hook = self.same_path and any(OCTANE_RELOAD in it for it in self.commands)
        if by_hook or self.reloads_octane:
            return [it for it in found if not daemons.is_octane(it)]
        return found

    @property
    def reloads_octane(self) -> bool:
        """Under an unchanged path, Octane's own reload does bring in the new code."""
        ours = any(
            daemons.is_octane(it) and it.ours_to_signal for it in self.site.processes.running
        )
        return ours and self.same_path and OCTANE_RELOAD in self.reload_commands

    @property
    def daemons(self) -> list[Daemon]:
        wrapped = daemons.wrapped_workers(self.site.processes.running, self.site.workers)
        return [*daemons.daemons(self.others, self.reload_commands), *wrapped]

    @property
    def old_daemons(self) -> list[Daemon]:
        """Until `look` has been answered, those that a switch would leave behind."""
        return [it for it in self.daemons if self._is_old(it.artisan)]

    @property
    def old_commands(self) -> list[Artisan]:
        """The same for those that end by themselves."""
        pids = {it.artisan.pid for it in self.daemons}
        return [
            it
            for it in self.others
            if self._is_old(it) and it.pid not in pids and not daemons.is_endless(it)
            if it.process.ppid not in pids or it.command == daemons.SCHEDULE_RUN
        ]

    @property
    def needs_a_look(self) -> bool:
        return bool(self.others or self.daemons or self._owed or self.fpm_needs_reload)

    @property
    def missing(self) -> Counter[str]:
        return self._owed - Counter(it.artisan.command for it in self.daemons if _has_lasted(it))

    @property
    def awaits_a_task(self) -> bool:
        """Whether a daemon is only left because its work has yet to end."""
        return any(
            it.way is Way.ITSELF or (it.way is Way.SIGNAL and it.artisan.command == SCHEDULER)
            for it in self.old_daemons
            if not self.came_back_old(it)
        )

    def came_back_old(self, daemon: Daemon) -> bool:
        return daemon.artisan.process.started > self._switched_at + _PROOF_SECONDS / 10

    def expect_back(self) -> None:
        """Before the switch it is not yet known whether an app's own command lasts."""
        known = self._switched_at < math.inf
        old = [it for it in self.old_daemons if it.way is not Way.ITSELF]
        sure = [it for it in old if daemons.is_endless(it.artisan) or (known and _has_lasted(it))]
        self._owed |= Counter(it.artisan.command for it in sure)
        self.restart_delay = max([self.restart_delay, *(it.delay for it in sure)])

    def stops(self) -> list[steps.Step]:
        """For the daemons that a look after the switch has found on the old code."""
        return [
            it.stop()
            for it in (self.old_daemons if self._switched_at < math.inf else ())
            if it.way is Way.SIGNAL and _has_lasted(it) and not self.came_back_old(it)
        ]

    @property
    def serves_old_code(self) -> bool:
        return self.fpm_needs_reload and self.fpm_is_old

    @property
    def reloads_fpm(self) -> bool:
        return any(self.web.on_fpm or "fpm" in it for it in self.commands)

    @property
    def fpm_needs_reload(self) -> bool:
        """With no live release it has cached nothing."""
        return bool(self.site.live) and self.web.keeps_old_code(same_path=self.same_path)

    @property
    def fpm_is_old(self) -> bool:
        """A reload replaces every child. If several masters could be the site's, one will do."""
        if any(word in it for it in self.commands for word in _RESETS_OPCACHE):
            return False
        stale = [it.parent for it in self._pool if it.started < self._switched_at and it.parent]
        titles = {" ".join(master.argv) for master in stale}
        masters = self.web.masters()
        return bool(masters) and all(any(f"({it.config})" in t for t in titles) for it in masters)

    def look(self, *first: steps.Step) -> Reply:
        """After the switch. The reply is for `saw`."""
        site = self.site
        config = site.settings.config_file if self.new_config else ""
        switched = steps.run(script(_SWITCHED, root=site.host.paths.root, config=config))
        pool = steps.processes(web.FPM_CHILD)
        return site.host.agent.send(steps.attempt(*first), switched, pool, site.processes.step())

    def saw(self, reply: Reply) -> None:
        _, switched, pool, rows = reply.result()
        times = next(said(switched["output"], "switched"), [])
        self._switched_at = max(map(float, filter(None, times)), default=0) - _CLOCK_ERROR
        self._pool = msgspec.convert(pool, list[Process])
        self.site.processes.saw(rows)
        self.expect_back()

    def _is_old(self, it: Artisan) -> bool:
        if it.pid in self.site.processes.ever_gated:
            return False
        if it.release and (it.release != self.release or not self.new_config):
            return it.release != self.release
        return it.process.started < self._switched_at


def _has_lasted(daemon: Daemon) -> bool:
    return daemon.artisan.process.age >= _PROOF_SECONDS

"""Leaving no old code behind.

A daemon, and a PHP-FPM that would not notice the switch, must be replaced. A command that ends by
itself may run on, unless it could queue a job that the new release harms.
"""

import shlex
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from uuid import uuid4

from deploykit.agent import steps
from deploykit.agent.daemons import keep_trying
from deploykit.agent.steps import Step, ask_store
from deploykit.app.questions import about_pauses
from deploykit.errors import HostLost, NeedsAPerson, Refused
from deploykit.events import Notice, Progress, step
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.site import Site
from deploykit.pools.leftovers import faults
from deploykit.pools.leftovers.sight import Sight
from deploykit.pools.waking import WAKE_SUPERVISOR
from deploykit.releases.paths import Release
from deploykit.releases.replies import last_lines
from deploykit.releases.scripts import command
from deploykit.workers.daemons import OCTANE_RELOAD, SCHEDULE_RUN, SCHEDULER, Way, title
from deploykit.workers.fitness import Fault
from deploykit.workers.table import Artisan

_LEAST_PATIENCE = 10
_BETWEEN_LOOKS = 0.1
_RECOVER = "Then run `deploykit recover`."
_MIND_THE_JOBS = "Stop it, or let it end. Then look through the failed jobs."


class Leftovers:
    def __init__(self, fleet: Fleet, sights: Iterable[Sight]) -> None:
        self.fleet, self.sights = fleet, {sight.site: sight for sight in sights}
        self.at_risk: Collection[str] = ()  # classes that old code can queue, and the new harms
        self._alone = f"{uuid4()} daemons"  # a rollback may follow on the same agents

    def require_replaceable(self, reload_commands: Sequence[str]) -> None:
        for sight in self.sights.values():
            sight.reload_commands = reload_commands
            sight.expect_back()
        cause, fix = _worded(self.sights.values(), faults.foreseen)
        if cause:
            raise Refused(cause, fix=fix)

    def outwait_commands(self, *, held: bool = False) -> None:
        """Before the switch, for those of the last look, if they could queue a job at risk."""
        left = [(site, it) for site, sight in self.sights.items() for it in sight.old_commands]
        if not (self.at_risk and left):
            return
        queue = self.fleet.playbook.queue
        seconds = queue.lease / 3 if held else queue.drain_timeout
        until = time.monotonic() + seconds
        with step(self.fleet.emit, "wait") as waiting:
            waiting.detail = "for commands that run the old code"
            for site, it in left:
                while not _has_ended(site, it):
                    if time.monotonic() > until:
                        raise self._outlasted(site, it, seconds)
                    self._wait(f"{title(it)} on {site.name}")

    def when_alone(self, site: Site) -> list[Step]:
        """For the very end of a host's plan, after a commit."""
        tries = [it.stop() for it in self.sights[site].old_daemons if it.way is Way.SIGNAL]
        work = keep_trying(tries, self._longest_task, f"{site.host.paths.state}/lock")
        return [steps.once(self._alone, steps.attempt(*work))] if tries else []

    def end_before_resume(self, sites: Sequence[Site], *, requests_too: bool) -> None:
        """While the workers are held, whatever old code still queues can be renamed or parked."""

        def producers(sight: Sight, *harmless: str) -> Iterator[str]:
            daemons = [it.artisan for it in sight.old_daemons if it.way is not Way.PACKAGE]
            running = (*sight.old_commands, *daemons)
            yield from (title(it) for it in running if it.command not in harmless)
            if requests_too and sight.reloads_fpm and sight.fpm_is_old:
                yield "PHP-FPM"  # `reload` returns before the requests have ended

        sights = [it for it in self._on(sites) if self.at_risk and (requests_too or it.others)]
        until = time.monotonic() + self.fleet.playbook.queue.lease / 3
        while (left := _look(sights, producers)) and time.monotonic() < until:
            self._wait(f"the old code to end: {left}")
        if left and (left := _named(sights, lambda sight: producers(sight, SCHEDULER))):
            raise self._may_harm(left)

    def replace(self, sites: Sequence[Site]) -> None:
        """Once the release is known to work. A host whose last look shows nothing is not asked."""
        sights = [it for it in self._on(sites) if it.needs_a_look]
        if _look(sights, _unfinished):
            with step(self.fleet.emit, "wait") as waiting:
                waiting.detail = "for the old code to be replaced"
                self._await_replacements(sights)
        for sight in self._on(sites):
            self._reload_octane(sight)
        if left := _named(sights, lambda sight: map(title, sight.old_commands)):
            if self.at_risk:
                raise self._may_harm(left)
            self.fleet.emit(Notice(f"Left to finish on the old code: {left}."))

    def _await_replacements(self, sights: Sequence[Sight]) -> None:
        patience = max(self.fleet.playbook.queue.lease, _LEAST_PATIENCE)
        began = busy_at = time.monotonic()
        while left := _look(sights, _unfinished):
            if any(sight.awaits_a_task for sight in sights):
                busy_at = min(time.monotonic(), began + self._longest_task)
            if time.monotonic() > busy_at + patience + max(it.restart_delay for it in sights):
                raise self._stayed(self._on([it.site for it in sights]))
            self._wait(left)

    @property
    def _longest_task(self) -> float:
        return max(self.fleet.playbook.queue.drain_timeout, _LEAST_PATIENCE)

    def _on(self, sites: Sequence[Site]) -> list[Sight]:
        return [self.sights[site] for site in sites if not site.host.agent.lost]

    def _wait(self, what: str) -> None:
        self.fleet.emit(Progress(f"waiting for {what}"))
        time.sleep(_BETWEEN_LOOKS)

    def _reload_octane(self, sight: Sight) -> None:
        if not sight.reloads_octane:
            return
        host, text = sight.site.host, f"php artisan {OCTANE_RELOAD}"
        release, env = Release(sight.release, ""), self.fleet.playbook.env
        ran = host.run(command(host.paths, release, host.spec, text, env))
        if ran.status:
            raise NeedsAPerson(
                f"On {host.name}, `{text}` failed, so Octane still runs the old code.",
                fix="Restart it through its process manager.",
                output=last_lines(ran.output),
            )

    def _stayed(self, sights: Sequence[Sight]) -> NeedsAPerson:
        for sight in sights:  # or its agent would go on trying after we have reported
            sight.site.host.agent.send(steps.once(self._alone, steps.attempt()), ordered=True)
        cause, fix = _worded(sights, faults.found)
        return NeedsAPerson(cause, fix=f"{fix} {_RECOVER}")

    def _outlasted(self, site: Site, process: Artisan, seconds: float) -> Refused:
        flags = " ".join(f"--allow {shlex.quote(it)}" for it in sorted(self.at_risk))
        return Refused(
            f"On {site.name}, {title(process)} was still running after {seconds:g} s. It would "
            f"stay on the old code, and could queue {self._harmed}.",
            fix=f"Try again when it has ended. If it queues no such job, pass {flags}.",
        )

    def _may_harm(self, left: str) -> NeedsAPerson:
        cause = f"Old code has outlasted the switch, and may queue {self._harmed}: {left}."
        return NeedsAPerson(cause, fix=_MIND_THE_JOBS)

    @property
    def _harmed(self) -> str:
        first, *more = sorted(self.at_risk)
        others = f" and {len(more)} more" if more else ""
        return f"a job that the new release harms ({first}{others})"


def left_behind(fleet: Fleet, site: Site, release: str) -> list[str]:
    """What an earlier run has failed to replace, on a host that is on `release`."""
    sight = Sight(site, fleet.playbook, release, reload_commands=site.settings.reload_commands)
    sight.saw(sight.look())
    fpm = ["PHP-FPM"] if sight.serves_old_code else []
    return [*(title(it.artisan) for it in sight.old_daemons), *fpm]


def _look(sights: Sequence[Sight], awaited: Callable[[Sight], Iterable[str]]) -> str:
    """Signals the daemons that the last look found old, and names what is still awaited."""
    replies = [
        (it, it.look(*_hurry(it.old_commands), *it.stops(), WAKE_SUPERVISOR)) for it in sights
    ]
    for sight, reply in replies:
        with suppress(HostLost):
            sight.saw(reply)
    return _named(sights, awaited)


def _has_ended(site: Site, process: Artisan) -> bool:
    hurry = _hurry([process], time.monotonic() - site.processes.looked_at)
    return bool(site.host.agent.request(*hurry, steps.ended([process.pid]), answer=list).result())


def _hurry(commands: Sequence[Artisan], waited: float = 0) -> list[Step]:
    """With tasks that repeat within the minute, one `schedule:run` lasts until the next. One that
    is older is in a long task, and then the others' repeats would be ended for nothing."""
    ages = [it.process.age + waited for it in commands if it.command == SCHEDULE_RUN]
    return (
        [steps.attempt(ask_store(about_pauses.interrupt_schedule()))]
        if ages and max(ages) < 60
        else []
    )


def _unfinished(sight: Sight) -> Iterator[str]:
    yield from (title(it.artisan) for it in sight.old_daemons)
    yield from (f"a new `artisan {name}`" for name in sight.missing)
    if sight.serves_old_code:
        yield "the reload of PHP-FPM"


def _named(sights: Iterable[Sight], names: Callable[[Sight], Iterable[str]]) -> str:
    found = {it.site.name: ", ".join(names(it)) for it in sights if not it.site.host.agent.lost}
    return "; ".join(f"{text} on {host}" for host, text in found.items() if text)


def _worded(sights: Iterable[Sight], find: Callable[[Sight], Iterable[Fault]]) -> tuple[str, str]:
    found = [(it.site.name, fault) for it in sights for fault in find(it)]
    causes = (f"On {name}, {fault.cause}." for name, fault in found)
    return " ".join(causes), " ".join(dict.fromkeys(fault.fix for _, fault in found))

"""Horizon: keeping it from scaling during the window, and replacing its master afterwards.

Its workers are drained like any others, by `WorkerProcesses`.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any

import msgspec

from deploykit.agent import steps
from deploykit.agent.plans import Phase
from deploykit.agent.steps import CANDIDATE, STORE, STORE_SECONDS, Step, Steps, ask_store
from deploykit.app.client import App
from deploykit.app.question import Answer
from deploykit.app.questions import about_horizon
from deploykit.app.questions.about_horizon import HorizonRecord
from deploykit.errors import HostLost, NeedsAPerson
from deploykit.facts import HorizonSupervisor, Process, Settings
from deploykit.fleet.facts import reaching
from deploykit.fleet.pool import WorkerPool
from deploykit.fleet.site import Site
from deploykit.playbook import Queue
from deploykit.pools import horizon_internals as internals
from deploykit.queues.odd import odd_setting
from deploykit.workers import horizon
from deploykit.workers.fitness import Fault, is_supervised
from deploykit.workers.table import Artisan, Kind, worker_pattern
from deploykit.workers.wrappers import shells_around

SECONDS_TO_END = 10
_MASTER: Kind = (horizon.MANAGER.command, None)


class HorizonPool(WorkerPool):
    manager = horizon.MANAGER

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._asked_file: Answer[str | None] | None = None
        self._asked_lacks: Answer[list[tuple[str, str]]] | None = None
        self._asked_records: Answer[list[HorizonRecord]] | None = None
        self._replacement: Step | None = None
        self._detaches = False  # its workers, which may then outlast it

    def meet_app(self) -> Sequence[Answer[Any]]:
        self._asked_file = self.site.ask(about_horizon.horizon_balance_file())
        self._asked_lacks = self.site.ask(about_horizon.horizon_lacks(internals.ALL))
        return [self._asked_file, self._asked_lacks]

    def ask_about_processes(self, app: App) -> None:
        if self._masters or self.site.roster.expected[_MASTER] or self.site.processes.unplaced:
            self._asked_records = app.ask(about_horizon.horizon_records(), STORE_SECONDS)

    def folder_of(self, process: Process) -> str | None:
        site = self.site
        live = f"{site.host.survey.root}/releases/{site.live}"
        if process.pid in site.roster.detached or site.was_left_to_finish(process):
            return live  # its master has gone from the records
        return horizon.folder_of(
            process,
            self._records,
            installed=self._balance_file is not None,
            live=live,
            configured_at=site.configured_at,
        )

    def paused(self) -> Sequence[str]:
        return [it.name for it in self._records or () if it.paused]

    def odd_setting(self, candidate: Settings) -> str:
        if not (self._masters and candidate.horizon):
            return ""
        planned = self._planned(candidate)
        own = candidate.horizon.odd or next((it.odd for it in planned if it.odd), "")
        return own or odd_setting(candidate, [it.connection for it in planned])

    def remarks(self) -> Sequence[str]:
        name = self._unlike(internals.DETACHING)
        text = (
            f"Horizon is not a version that deploykit knows ({name} differs), so its running jobs "
            "are waited for, even with `let_finish` or `rollback --now`."
        )
        return [text] if name and self._masters else []

    def faults(self, candidate: App, hazards: Sequence[str]) -> Iterator[Fault]:
        site = self.site
        if not self._masters:
            return
        self._asked_records = site.ask(about_horizon.horizon_records())
        new_lacks = candidate.ask(about_horizon.horizon_lacks(internals.ALL))
        if not candidate.answer(about_horizon.horizon_balance_file()):
            yield Fault(
                f"Horizon runs on {site.name}, but the new release does not have it.",
                "Replace it with `queue:work` workers first.",
            )
        # The new one too, or it could not be rolled back.
        for which, lacking, settings in (
            ("live", self._lacks, site.settings),
            ("new", new_lacks.result(), candidate.settings),
        ):
            where = f"the {which} release on {site.name}"
            if fault := internals.fault(lacking, self._planned(settings), where):
                yield fault
        with reaching(site, "Horizon's records"):
            recorded = {record.pid for record in self._asked_records.result()}
        for master in self._masters:
            if master.in_loop and master.pid not in recorded:
                yield Fault(
                    f"The Horizon master with pid {master.pid} on {site.name} is not in the app's "
                    "records: it is shutting down, or was started with other settings.",
                    "Let it end, or restart it once through its process manager.",
                )

    def moves_workers(self) -> bool:
        return bool(internals.moving(self._planned(self.site.settings)))

    def steps(self, phase: Phase, run_id: str, queue: Queue) -> Steps:
        # systemd ends all of a unit's processes with its first, and so does a container.
        may_outlast = all(map(_under_supervisor, self._masters))
        known = not self._unlike(internals.DETACHING)
        self._detaches = bool(queue.let_finish) and may_outlast and known
        overwritten = phase is Phase.SWITCH and self.site.host.paths.in_place
        if phase is Phase.HOLD:
            return self._suspend_balancing(run_id, queue.drain_timeout)
        if phase is Phase.RESUME or overwritten:
            return self._restore_balancing()
        return self._replace(run_id) if phase is Phase.REPLACE else ()

    def has_asked(self) -> None:
        site = self.site
        workers = [it for it in site.workers if it.manager is self.manager and not it.gated]
        if self._detaches and any(it.pid not in site.roster.detached for it in workers):
            self._asked_records = site.ask(about_horizon.horizon_records())
            site.roster.detached |= horizon.detached(workers, self._records or ())

    def require_replaced(self, results: Sequence[object] | None = None) -> None:
        replacement, self._replacement = self._replacement, None
        if results is None and replacement:
            with suppress(HostLost):  # sent again, the step only gives its result again
                results = self.site.host.agent.send(replacement).result()
        for result in results or ():
            if isinstance(result, dict) and "stuck" in result:
                _require_ended(self.site, msgspec.convert(result, horizon.Replaced))

    def owed(self) -> Counter[Kind]:
        masters = self.site.roster.expected[_MASTER]
        return horizon.owed(self._records or (), masters) if masters else Counter()

    @property
    def _masters(self) -> list[Artisan]:
        return [it for it in self.site.processes.masters if it.manager is self.manager]

    @property
    def _balance_file(self) -> str | None:
        """None if the app has no Horizon."""
        return self._asked_file.value if self._asked_file else None

    @property
    def _records(self) -> list[HorizonRecord] | None:
        """None if they could not be read."""
        return self._asked_records.value if self._asked_records else None

    @property
    def _lacks(self) -> internals.Marks:
        return (self._asked_lacks.value if self._asked_lacks else None) or ()

    def _unlike(self, needed: internals.Marks) -> str:
        return internals.unlike(needed, self._lacks)

    def _planned(self, settings: Settings) -> list[HorizonSupervisor]:
        return [it for one in self._masters for it in internals.supervisors(one.options, settings)]

    def _balance_files(self) -> dict[str, str]:
        """In each release that a supervisor may run from, with where the original is kept."""
        site = self.site
        if not (
            self._balance_file and any(it.manager is self.manager for it in site.processes.running)
        ):
            return {}
        folders = map(site.host.paths.release, site.releases_in_use)
        paths = sorted({PurePosixPath(posixpath.join(it, self._balance_file)) for it in folders})
        return {str(it): str(it.with_name(f".{it.name}.original")) for it in paths}

    def _suspend_balancing(self, run_id: str, drain_timeout: float) -> Steps:
        """For as long as the old workers last."""
        if self._unlike(internals.STAND_IN) or not (balance_files := self._balance_files()):
            return ()
        stand_in = files(__package__).joinpath("horizon_balance.php").read_text(encoding="utf-8")
        wraps = [
            steps.wrap(file, backup=backup, wrapper=stand_in, placeholder="@ORIGINAL@")
            for file, backup in balance_files.items()
        ]
        retry_after = max(it.retry_after or 0 for it in self.site.settings.connections.values())
        options = {"deploykit": drain_timeout + retry_after, "detach": self._detaches}
        tell = ask_store(about_horizon.horizon_tell_supervisors("Balance", options))
        return [steps.once(f"{run_id} balance", steps.in_order(*wraps, tell))]

    def _restore_balancing(self) -> Steps:
        """A supervisor loads the stand-in when it reads the command, within a second."""
        if not (balance_files := self._balance_files()):
            return ()
        read = steps.until(ask_store(about_horizon.horizon_unread()), 0, failing_for=0.1)
        unwraps = [steps.unwrap(file, backup=backup) for file, backup in balance_files.items()]
        return [steps.within(2, read), *unwraps]

    def _replace(self, run_id: str) -> Steps:
        """Planned wherever the app has Horizon, since a master may start at any moment."""
        if self._balance_file is None and not self._masters:
            return ()
        replace = {
            "do": "replace_horizon",
            "pattern": worker_pattern(f"{self.manager.command}|{self.manager.group_command}"),
            "pids": [master.pid for master in self._masters],
            "releases": f"{self.site.host.survey.root}/releases",
            "old": STORE,
            "new": CANDIDATE,
            "seconds": SECONDS_TO_END,
        }
        self._replacement = steps.once(f"{run_id} horizon", replace)
        return [self._replacement]


def _under_supervisor(master: Artisan) -> bool:
    """With no shell in between, which might stay or end at another time than the master."""
    by_program = is_supervised(master) or any(launch.command for launch in master.launches)
    return by_program and not shells_around(master.process)


def _require_ended(site: Site, replaced: horizon.Replaced) -> None:
    pause = "; ".join(
        f"`php artisan horizon:pause{f'-supervisor {role}' if role else ''}`"
        for role in replaced.unpaused
    )
    if replaced.stuck:
        raise NeedsAPerson(
            f"The old Horizon on {site.name} did not end (pid {replaced.stuck[0]}).",
            fix="Restart it through its process manager."
            + (f" It was paused, so then run {pause}." if pause else ""),
        )
    if pause:
        raise NeedsAPerson(
            f"Horizon on {site.name} was paused, and did not come back to be paused again.",
            fix=f"Look at its process manager's log. When it starts, run {pause}.",
        )

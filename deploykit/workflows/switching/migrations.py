"""Which migrations are pending, and running them on the leader."""

import shlex
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.agent.plans import CANDIDATE
from deploykit.agent.steps import Step
from deploykit.errors import Abandoned, HostLost
from deploykit.events import Notice
from deploykit.probe.client import ProbeError
from deploykit.releases.layout import Release
from deploykit.releases.replies import last_lines
from deploykit.releases.scripts import command
from deploykit.shell import Script
from deploykit.workers.table import ancestors
from deploykit.workflows.checking.preflight import Checked, reaching
from deploykit.workflows.hosts.fleet import Fleet

_DEFAULT = "php artisan migrate --force --no-interaction"
_LOOK_SECONDS = 0.25
_AGENT = "// deploykit agent"  # in its command line


@dataclass
class Migrations:
    fleet: Fleet
    checked: Checked
    release: Release
    pending: list[str]  # their names, or the playbook's own commands
    started: bool = False
    done: bool = False

    @property
    def in_window(self) -> bool:
        return bool(self.pending) and self.fleet.playbook.migrate.when == "paused"

    @property
    def before_window(self) -> bool:
        return bool(self.pending) and not self.in_window

    def steps(self) -> list[Step]:
        host, playbook = self.checked.leader.host, self.fleet.playbook
        self.started = True
        return [
            steps.run(
                command(host.layout, self.release, host.spec, text, playbook.env),
                stream=True,
                check=True,
                interruptible=False,
            )
            for text in playbook.migrate.run or [_DEFAULT]
        ]

    def wait_for(self, reply: Reply, watch: Callable[[], None] = lambda: None) -> None:
        """Meanwhile it names the app's other running commands, which the pause does not stop."""
        named: set[tuple[str, str]] = set()
        while not reply.done():
            self._name_bystanders(named)
            wait([reply], _LOOK_SECONDS)
            watch()
        try:
            reply.result()
        except StepFailed as error:
            raise Abandoned(
                f"The migrations failed on {self.checked.leader.name}.",
                fix="Correct the migration. If it stopped half-way, put its tables right first.",
                output=last_lines(str(error)),
            ) from error
        self.done = True
        self._require_one_database()

    def aftermath(self) -> str:
        """What a deploy that did not go through has left in the database."""
        if not self.started:
            return ""
        if self.fleet.playbook.migrate.run is not None:
            how = "have run" if self.done else "were started, and may have been applied in part"
            return f" The migration commands {how}; deploykit does not undo them."
        with suppress(ProbeError, HostLost):
            left = self.checked.candidate.ask("pending_migrations", list[str])
            applied = ", ".join(name for name in self.pending if name not in left)
            return f" Migrations applied and not undone: {applied or 'none'}."
        return " Some migrations may have been applied: see `php artisan migrate:status`."

    def _require_one_database(self) -> None:
        """Until a table of jobs exists, no commit record can show that the hosts share it."""
        leader, *others = self.checked.sites
        table = next((it for it in self.checked.in_use if it.table), None)
        if not (others and table) or leader.works:
            return
        ask = steps.ask(CANDIDATE, "has_table", 60, connection=table.name)
        replies = [(site, site.host.agent.send(ask)) for site in self.checked.sites]
        with reaching(leader, "its database"):
            lacking = [site for site, reply in replies if reply.result() == [False]]
        if lacking and leader not in lacking:
            raise Abandoned(
                f"{lacking[0].name} and {leader.name} do not share the queue connection "
                f"'{table.name}': only {leader.name} has its table after the migrations.",
                fix="Give the hosts the same DB_ settings, or give each a playbook of its own.",
            )

    def _name_bystanders(self, named: set[tuple[str, str]]) -> None:
        replies = [(site, site.host.agent.send(site.look())) for site in self.checked.sites]
        for site, reply in replies:
            with suppress(HostLost):
                site.saw(reply.result()[0])
            for other in site.running:
                ours = other in site.workers or other.of_horizon or other.gated
                ours |= any(_AGENT in " ".join(it.argv) for it in ancestors(other.process))
                if not ours and (site.name, other.command) not in named:
                    named.add((site.name, other.command))
                    text = f"`artisan {other.command}` is running during the migrations."
                    self.fleet.emit(Notice(f"On {site.name}: {text}"))


def find_pending(fleet: Fleet, checked: Checked, release: Release) -> list[str]:
    migrate, leader = fleet.playbook.migrate, checked.leader
    if migrate.when == "never":
        return []
    if migrate.run is None:
        with reaching(leader, "its database"):
            return checked.candidate.ask("pending_migrations", list[str])
    if migrate.paths and leader.live:
        layout = leader.host.layout
        compare = "\n".join(
            shlex.join(
                ["diff", "-rq", f"{layout.current}/{path}", f"{layout.folder(release)}/{path}"]
            )
            for path in migrate.paths
        )
        if leader.host.agent.run(Script(compare)).status == 0:
            return []
    return list(migrate.run)

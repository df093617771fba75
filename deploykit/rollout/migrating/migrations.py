"""Which migrations are pending, and running them on the leader."""

import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, dataclass
from functools import cached_property

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.agent.steps import CANDIDATE, Step
from deploykit.app.questions import about_migrations, about_queues
from deploykit.errors import Abandoned, HostLost, Interrupted, Refused
from deploykit.events import Notice, step
from deploykit.fleet.facts import FleetFacts, reaching
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.records import Actor, note
from deploykit.fleet.site import look_at_all
from deploykit.releases.paths import Release
from deploykit.releases.replies import last_lines
from deploykit.releases.scripts import command
from deploykit.rollout.migrating.schema import Migrated, read_judgement
from deploykit.rollout.migrating.statements import observed_migrate, only_additions_step
from deploykit.schema.judging import Judgement
from deploykit.shell import Script
from deploykit.workers.wrappers import ancestors

_LOOK_SECONDS = 0.25
_CUSTOM = "migrate.run"  # stands for the playbook's own commands, whose text may hold a secret
_AGENT = "// deploykit agent"  # in its command line


@dataclass
class Migrations:
    fleet: Fleet
    facts: FleetFacts
    release: Release
    pending: list[str]  # their names, or the playbook's own commands
    actor: Actor
    started: bool = False
    done: bool = False
    _reply: Reply | None = None
    _interrupted: bool = False

    @property
    def in_window(self) -> bool:
        return bool(self.pending) and self.fleet.playbook.migrate.when == "paused"

    @property
    def before_window(self) -> bool:
        return bool(self.pending) and not self.in_window

    @property
    def names(self) -> list[str]:
        """For the record."""
        return [_CUSTOM] if self.pending and self._is_custom else self.pending

    @property
    def running(self) -> bool:
        return self._reply is not None and not self._reply.done()

    @property
    def only_additions(self) -> Step | str:
        """How a host that is left alone judges them."""
        paths = self.facts.leader.host.paths
        return "other" if self._is_custom else only_additions_step(paths, self.actor.id)

    def steps(self) -> list[Step]:
        host, playbook, actor = self.facts.leader.host, self.fleet.playbook, self.actor
        where = host.paths, self.release, host.spec
        scripts = (
            [command(*where, text, playbook.env) for text in playbook.migrate.run or ()]
            if self._is_custom
            else [observed_migrate(*where, playbook.env, actor.id)]
        )
        return [
            keep_release(actor),
            note(host.paths, actor, migrations=self.names, migrating=True, **self._foregone),
            *(steps.run(it, stream=True, check=True, interruptible=False) for it in scripts),
            note(host.paths, actor, migrated=True),
        ]

    def run_unpaused(self) -> None:
        with step(self.fleet.emit, "migrate"):
            host = self.facts.leader.host
            self.wait_for(host.agent.send(*self.steps(), ordered=True, on_line=host.print))
            self.succeeded()

    def wait_for(self, reply: Reply, watch: Callable[[], None] = lambda: None) -> None:
        """Meanwhile it names the app's other running commands, which nothing holds."""
        self._reply, self.started = reply, True
        named: set[tuple[str, str]] = set()
        while not reply.done():
            with self._riding_out_a_signal():
                self._name_bystanders(named)
                wait([reply], _LOOK_SECONDS)
                watch()
        try:
            reply.result()
        except StepFailed as error:
            raise Abandoned(
                f"The migrations failed on {self.facts.leader.name}.",
                fix="Correct the migration.",
                output=last_lines(str(error)),
            ) from error

    def succeeded(self) -> None:
        self.done = True
        with suppress(HostLost, Refused):  # neither is a reason to turn back now
            self._require_one_database()

    @cached_property
    def outcome(self) -> Migrated:
        """Once they have ended. It goes into each host's record. Raises HostLost."""
        leader = self.facts.leader.host
        if self._is_custom:
            judgement = Judgement(harms=tuple(self._foregone["harms"]))
        else:
            judgement = read_judgement(leader, self.actor.id)
        for host in self.fleet.hosts:
            facts = {"migrations": self.names, **asdict(judgement)}
            host.agent.send(note(host.paths, self.actor, **facts), ordered=True)
        return Migrated(leader, self.release, judgement)

    def aftermath(self) -> str:
        """What a deploy that did not go through has left in the database."""
        if not self.started:
            return ""
        if self._is_custom:
            how = "have run" if self.done else "were started, and may have been applied in part"
            return f" The migration commands {how}; deploykit does not undo them."
        with suppress(HostLost):
            applied, partial, _ = astuple(self.outcome.judgement)
            half = f" {partial} was applied in part." if partial else ""
            return f"{half} Migrations applied and not undone: {', '.join(applied) or 'none'}."
        return " Some migrations may have been applied: see `php artisan migrate:status`."

    def how_to_undo(self) -> str:
        """For migrations that leave no safety hold, which would say so itself."""
        with suppress(HostLost):
            if self.started and (undo := self.outcome.undo):
                return f"To undo what was applied, run on {self.facts.leader.name}:\n{undo}"
        return ""

    @property
    def _is_custom(self) -> bool:
        return self.fleet.playbook.migrate.run is not None

    @property
    def _foregone(self) -> dict[str, list[str]]:
        """`before_pause` is the playbook's word that old code survives its own commands."""
        unseen = ["is a command of the playbook's own, whose statements cannot be seen"]
        return {"harms": unseen if self.in_window else []} if self._is_custom else {}

    @contextmanager
    def _riding_out_a_signal(self) -> Iterator[None]:
        try:
            yield
        except Interrupted as signal:
            if self._interrupted:
                raise
            self._interrupted = True
            text = (
                f"{signal} came too late to stop the migrations. If they succeed, the deploy goes "
                "on, since the old release may not survive them. Interrupt again to leave now; "
                "the hosts then finish without this machine."
            )
            self.fleet.emit(Notice(text))

    def _require_one_database(self) -> None:
        """Until a table of jobs exists, no commit record can show that the hosts share it."""
        leader, *others = self.facts.sites
        table = next((it for it in self.facts.in_use if it.table), None)
        if not (others and table) or leader.works:
            return
        ask = steps.ask(CANDIDATE, about_queues.has_table(connection=table.name), 60)
        replies = [(site, site.host.agent.send(ask)) for site in self.facts.sites]
        with reaching(leader, "its database"):
            lacking = [site for site, reply in replies if reply.result() == [False]]
        if lacking and leader not in lacking:
            raise Abandoned(
                f"{lacking[0].name} and {leader.name} do not share the queue connection "
                f"'{table.name}': only {leader.name} has its table after the migrations.",
                fix="Give the hosts the same DB_ settings, or give each a playbook of its own.",
            )

    def _name_bystanders(self, named: set[tuple[str, str]]) -> None:
        look_at_all(self.facts.sites)
        for site in self.facts.sites:
            for other in site.processes.running:
                ours = other in site.workers or bool(other.manager) or other.gated
                ours |= any(_AGENT in " ".join(it.argv) for it in ancestors(other.process))
                if not ours and (site.name, other.command) not in named:
                    named.add((site.name, other.command))
                    text = f"`artisan {other.command}` is running during the migrations."
                    self.fleet.emit(Notice(f"On {site.name}: {text}"))


def keep_release(actor: Actor) -> Step:
    """Only the release that has the migrations can undo them, so `discard_once` must not run."""
    return discard_once(actor, steps.attempt())


def discard_once(actor: Actor, discard: Step) -> Step:
    return steps.once(f"{actor.id} discard", discard)


def find_pending(fleet: Fleet, facts: FleetFacts, release: Release) -> list[str]:
    migrate, leader = fleet.playbook.migrate, facts.leader
    if migrate.when == "never":
        return []
    if migrate.run is None:
        with reaching(leader, "its database"):
            return facts.candidate.answer(about_migrations.pending_migrations())
    if migrate.paths and leader.live:
        paths = leader.host.paths
        compare = "\n".join(
            shlex.join(
                ["diff", "-rq", f"{paths.current}/{path}", f"{paths.folder(release)}/{path}"]
            )
            for path in migrate.paths
        )
        if leader.host.agent.run(Script(compare)).status == 0:
            return []
    return list(migrate.run)

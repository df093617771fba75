"""The hosts of a playbook: connected, surveyed, and each with its agent."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple

from deploykit.agent import steps
from deploykit.agent.client import Agent, Reply, programs
from deploykit.agent.secrets import find_secrets
from deploykit.artifact.packing import Artifact
from deploykit.errors import DeploykitError, UsageError
from deploykit.events import Emit, Event, Notice, Output, Progress, StepEnded
from deploykit.facts import Settings
from deploykit.fleet.logins import reach
from deploykit.masking import (
    Mask,
    Span,
    secrets_by_name,
    secrets_in_command,
    secrets_in_url,
    secrets_in_variables,
    starred,
)
from deploykit.playbook import HostSpec, Playbook
from deploykit.releases.paths import SitePaths
from deploykit.releases.survey import Survey, parse_survey, survey
from deploykit.shell import Ran, Script
from deploykit.ssh.network import Network
from deploykit.transport import Transport, in_thread

T = TypeVar("T")
U = TypeVar("U")

MASKING_SECONDS = 5  # for which a host is given a text to check


@dataclass(eq=False)
class Host:
    spec: HostSpec
    transport: Transport
    agent: Agent
    print: Callable[[str], None]
    survey: Survey = field(init=False)
    writers: tuple[str, ...] | None = None  # who runs the app, once a build has given them access

    @property
    def name(self) -> str:
        return self.spec.host

    def __post_init__(self) -> None:
        self.paths = SitePaths(self.spec.path)

    def run(self, script: Script) -> Ran:
        return self.agent.run(script, self.print)

    def look(self, *first: steps.Step) -> list[object]:
        """Surveys the host after the given steps, in one round trip, and returns their results."""
        *results, ran = self.agent.send(*first, steps.run(survey(self.paths))).result()
        try:
            self.survey = parse_survey(ran["output"])
        except DeploykitError as error:
            error.cause = f"On {self.name}: {error.cause}"
            raise
        found = self.survey
        self.paths = SitePaths(self.spec.path, found.in_place, found.image, found.spare)
        return results


class Live(NamedTuple):
    release: str | None
    commit: str | None  # None if the tool writes no REVISION file

    def __str__(self) -> str:
        return f"release {self.release}" + (f" ({self.commit[:10]})" if self.commit else "")


def live_on(host: Host) -> Live:
    """As of its last survey."""
    survey = host.survey
    commits = (it.commit for it in survey.releases if it.name == survey.current)
    return Live(survey.current, next(commits, None))


class Fleet:
    def __init__(self, playbook: Playbook, emit: Emit) -> None:
        self.playbook = playbook
        self.hosts: list[Host] = []
        self.mask = Mask()  # of the secrets that this machine knows; each host masks its own
        self._emit = emit
        self.keep_secret(_secrets_of(playbook))

    def emit(self, event: Event) -> None:
        match event:
            case Output():
                event = replace(event, line=self.mask(event.line))
            case Notice() | Progress():
                event = replace(event, text=self.mask(event.text))
            case StepEnded():
                event = replace(event, detail=self.mask(event.detail))
        self._emit(event)

    @cached_property
    def artifact(self) -> Artifact:
        """Packed once for all hosts."""
        assert self.playbook.artifact is not None
        self.emit(Progress(f"packing {self.playbook.artifact}"))
        return Artifact(self.playbook.artifact)

    def each(self, act: Callable[[Host], T], hosts: Iterable[Host] | None = None) -> list[T]:
        return in_parallel(act, self.hosts if hosts is None else hosts)

    def keep_secret(self, values: Iterable[str | None]) -> None:
        self.mask.add(values)

    def keep_redis_passwords(self, settings: Settings) -> None:
        servers = [settings.cache.redis, *(it.redis for it in settings.connections.values())]
        self.keep_secret(server.password for server in servers if server)

    def mask_with_hosts(self, text: str) -> str | None:
        """For a text from this machine that may quote the hosts' secrets. None if none answers."""
        text = self.mask(text)
        replies = [host.agent.send(find_secrets(text)) for host in self.hosts]
        answered = [it for it in wait(replies, MASKING_SECONDS).done if not it.exception()]
        if replies and not answered:
            return None
        return starred(text, [span for reply in answered for span in spans_in(text, reply)])

    def check_commands_with(self, agent: Agent) -> None:
        """Has a secret of that host masked where the playbook's commands spell it out."""

        def keep(text: str, reply: Reply) -> None:
            if not reply.exception():
                self.keep_secret(text[start:end] for start, end in spans_in(text, reply))

        if text := self.mask("\n".join(_commands(self.playbook))):
            agent.send(find_secrets(text)).add_done_callback(partial(keep, text))

    def require_every_host(self) -> None:
        for host in self.hosts:
            if host.agent.lost:
                raise host.agent.lost


@contextmanager
def connected(
    playbook: Playbook, specs: Sequence[HostSpec], emit: Emit, network: Network | None = None
) -> Iterator[Fleet]:
    """A fleet whose agents are starting. On the way out, each agent tidies up and ends."""
    fleet = Fleet(playbook, emit)
    network = network or Network(playbook.ssh_config, playbook.forward_agent)
    with network, ExitStack() as agents:
        programs()  # while the logins that were started ahead are under way

        def connect(spec: HostSpec) -> Host:
            transport = reach(spec, network, agents)
            paths = SitePaths(spec.path)
            agent = Agent.start(
                transport,
                host=spec.host,
                php=spec.php,
                lease=playbook.queue.lease,
                folders=[paths.root, paths.shared, paths.current],
                variables=playbook.env,
            )
            agents.callback(agent.wait_until_gone)
            started.append(agent)
            fleet.check_commands_with(agent)
            return Host(spec, transport, agent, lambda line: fleet.emit(Output(spec.host, line)))

        started: list[Agent] = []
        try:
            fleet.hosts = in_parallel(connect, specs)
            yield fleet
        except Exception as error:
            fleet.mask.error(error)
            raise
        finally:
            for agent in started:
                agent.leave()


def hosts_without(playbook: Playbook, skipped: Sequence[str]) -> list[HostSpec]:
    names = [spec.host for spec in playbook.hosts]
    for name in skipped:
        if name not in names:
            raise UsageError(
                f"--skip-host {name}: {playbook.file} has no such host.",
                fix=f"Name one of: {', '.join(names)}.",
            )
    if set(names) <= set(skipped):
        raise UsageError("--skip-host leaves no host.", fix="Skip only the hosts that are down.")
    return [spec for spec in playbook.hosts if spec.host not in skipped]


def in_parallel(act: Callable[[U], T], items: Iterable[U]) -> list[T]:
    """Waits for all, then raises the first error. A signal does not wait for the threads."""
    futures = [in_thread(act, item) for item in items]
    wait(futures)
    return [future.result() for future in futures]


def at_once(*acts: Callable[[], Any]) -> list[Any]:
    """For things that each wait for a round trip, and need nothing of each other."""
    return in_parallel(lambda act: act(), acts)


def _secrets_of(playbook: Playbook) -> Iterator[str]:
    yield from secrets_by_name(os.environ)
    yield from secrets_in_variables(playbook.env)
    yield from secrets_in_url(playbook.health_url or "")
    yield playbook.notify.url or ""
    yield from secrets_in_url(playbook.notify.url or "")
    # A repository's path is its name, however much that looks like a token.
    yield from secrets_in_url(re.sub(r"(?<![:/])/[^?]*", "/", playbook.repository, count=1))
    for command in _commands(playbook):
        yield from secrets_in_command(command)


def _commands(playbook: Playbook) -> list[str]:
    hooks = [hook for point in (playbook.reload, *astuple(playbook.hooks)) for hook in point]
    return [*(playbook.build or ()), *(playbook.migrate.run or ()), *(it.run for it in hooks)]


def spans_in(text: str, reply: Reply) -> list[Span]:
    """A host counts bytes, and Python characters."""
    [spans] = reply.result()
    if text.isascii():
        return [(start, end) for start, end in spans]
    place = [at for at, character in enumerate(text) for _ in character.encode()]
    return [(place[start], place[end - 1] + 1) for start, end in spans]

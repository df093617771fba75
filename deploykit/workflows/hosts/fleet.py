"""The hosts of a playbook: connected, surveyed, and each with its agent."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from deploykit.agent import steps
from deploykit.agent.client import Agent
from deploykit.artifact.packing import Artifact
from deploykit.errors import DeploykitError, UsageError
from deploykit.events import Emit, Output, Progress
from deploykit.facts import Settings
from deploykit.local import LocalTransport
from deploykit.playbook import LOCAL, HostSpec, Playbook
from deploykit.probe.client import without_env_values
from deploykit.releases.layout import Layout
from deploykit.releases.survey import Survey, parse_survey, survey
from deploykit.shell import Ran, Script
from deploykit.ssh.network import Network
from deploykit.transport import Transport, in_thread

T = TypeVar("T")
U = TypeVar("U")

SHORTEST_SECRET = 6  # masking "1" or "true" would only garble the output


@dataclass(eq=False)
class Host:
    spec: HostSpec
    transport: Transport
    agent: Agent
    print: Callable[[str], None]
    survey: Survey = field(init=False)

    @property
    def name(self) -> str:
        return self.spec.host

    def __post_init__(self) -> None:
        self.layout = Layout(self.spec.path)

    def run(self, script: Script) -> Ran:
        return self.agent.run(script, self.print)

    def look(self, *first: steps.Step) -> list[object]:
        """Surveys the host after the given steps, in one round trip, and returns their results."""
        *results, ran = self.agent.send(*first, steps.run(survey(self.layout))).result()
        try:
            self.survey = parse_survey(ran["output"])
        except DeploykitError as error:
            error.cause = f"On {self.name}: {error.cause}"
            raise
        self.layout = Layout(self.spec.path, self.survey.in_place)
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
        self.emit = emit
        self.hosts: list[Host] = []
        self._secrets: set[str] = set()
        self.keep_secret(_secrets_of(playbook))

    @cached_property
    def artifact(self) -> Artifact:
        """Packed once for all hosts."""
        assert self.playbook.artifact is not None
        self.emit(Progress(f"packing {self.playbook.artifact}"))
        return Artifact(self.playbook.artifact)

    def each(self, act: Callable[[Host], T], hosts: Iterable[Host] | None = None) -> list[T]:
        return in_parallel(act, self.hosts if hosts is None else hosts)

    def keep_secret(self, values: Iterable[str | None]) -> None:
        lines = {line.strip() for value in values for line in (value or "").splitlines()}
        self._secrets = self._secrets | {line for line in lines if len(line) >= SHORTEST_SECRET}

    def keep_redis_passwords(self, settings: Settings) -> None:
        servers = [settings.cache.redis, *(it.redis for it in settings.connections.values())]
        self.keep_secret(server.password for server in servers if server)

    def mask(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return without_env_values(text)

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

        def connect(spec: HostSpec) -> Host:
            transport: Transport
            if spec.host == LOCAL:
                transport = agents.enter_context(closing(LocalTransport()))
            else:
                transport = network.connect(spec.host)
            agent = Agent.start(transport, host=spec.host, php=spec.php, lease=playbook.queue.lease)
            agents.callback(agent.wait_until_gone)
            started.append(agent)
            return Host(spec, transport, agent, lambda line: emit(Output(spec.host, mask(line))))

        started: list[Agent] = []
        mask = fleet.mask
        try:
            fleet.hosts = in_parallel(connect, specs)
            yield fleet
        except DeploykitError as error:
            error.cause, error.output = mask(error.cause), mask(error.output)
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
    if password := urlsplit(playbook.repository).password:
        yield from (password, unquote(password))
    for name, value in playbook.env.items():
        if not name.endswith("_ENV"):  # "production" is no secret, and is in many a line
            yield value
        if value.startswith("{"):  # such as COMPOSER_AUTH, whose parts are printed one by one
            yield from _leaves(value)


def _leaves(document: str) -> list[str]:
    found: list[object] = []
    try:
        json.loads(document, object_hook=lambda table: found.extend(table.values()))
    except ValueError:
        return []
    return [leaf for leaf in found if isinstance(leaf, str)]

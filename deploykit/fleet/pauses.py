"""Pauses that people have set. A deploy keeps them, even when the cache is flushed or moves."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from deploykit.agent import steps
from deploykit.agent.client import Agent, Reply
from deploykit.agent.steps import Step, ask_store
from deploykit.app.client import ProbeError, without_query
from deploykit.app.question import Answer
from deploykit.app.questions import about_pauses
from deploykit.app.questions.about_pauses import PauseRow, Pauses
from deploykit.errors import Refused
from deploykit.fleet.hosts import Host
from deploykit.fleet.site import Site
from deploykit.workers.table import Artisan

KEEPER = "keeper"  # the probe, and the timer, that watch the pauses
_ALL = "illuminate:queues:paused"
_ONE = "illuminate:queue:paused:"
_PATIENCE = 3  # seconds, for a cache that is restarting
DEPLOYS_MARK = "deploykit:"  # how the value of a deploy's own pause starts


class Signature(msgspec.Struct, frozen=True):
    """The value of a pause that `deploykit pause` has set. artisan's is `true`."""

    format: int
    who: str
    since: str


class Pause(msgspec.Struct, frozen=True, kw_only=True):
    queue: str | None  # as "connection:queue"; None for all queues
    by: Literal["deploykit", "artisan", "deploy"]  # artisan stands for the app's own code too
    who: str | None = None
    since: str | None = None  # in UTC, as ISO 8601
    seconds_left: int | None = None  # None if it lasts until it is lifted


def pause_key(queue: str | None) -> str:
    return _ALL if queue is None else _ONE + queue


def list_pauses(site: Site, more: Iterable[str] = (), *first: Step) -> Answer[list[PauseRow]]:
    """Not every cache can be searched, so the queues that we know of are asked for by name."""
    question = about_pauses.list_pauses(sorted({*known_queues(site), *more}))
    return site.host.agent.request(*first, ask_store(question), answer=question.answer)


def parse_pauses(rows: Iterable[PauseRow]) -> list[Pause]:
    """The pause of all queues comes first."""
    return sorted((_pause(*row) for row in rows), key=lambda pause: pause.queue or "")


def _pause(key: str, value: str, left: int | None) -> Pause:
    queue = None if key == _ALL else key.removeprefix(_ONE)
    if value.startswith(DEPLOYS_MARK):
        return Pause(queue=queue, by="deploy")
    try:
        signed = msgspec.json.decode(value, type=Signature)
    except msgspec.DecodeError:
        return Pause(queue=queue, by="artisan", seconds_left=left)
    return Pause(queue=queue, by="deploykit", who=signed.who, since=signed.since, seconds_left=left)


def served(site: Site, worker: Artisan) -> list[str]:
    """Its queues, as a pause has to name them."""
    return [f"{worker.connection(site.settings)}:{it}" for it in worker.queues(site.settings)]


def workers_of(site: Site, queue: str | None) -> list[Artisan]:
    """Those that a pause of this queue, or of all, is meant for."""
    return [it for it in site.workers if queue is None or queue in served(site, it)]


def known_queues(site: Site) -> set[str]:
    """Each connection's default queue, and those of the workers that were last seen."""
    defaults = {f"{name}:{it.queue}" for name, it in site.settings.connections.items()}
    return defaults | {queue for worker in site.workers for queue in served(site, worker)}


def first_look(host: Host, token: str) -> Reply:
    """The watcher's boot and its first look, which need not wait until the queues are known."""
    host.agent.boot(KEEPER, host.paths.release(str(host.survey.current)))
    return host.agent.send(_check(token, []))


def _check(token: str, queues: list[str]) -> Step:
    return steps.ask(KEEPER, about_pauses.keep_pauses(token=token, queues=queues), 60)


class OperatorPauses:
    """Watches them from one host for as long as its agent lives."""

    def __init__(self, site: Site | None, token: str, looked: Reply | None = None) -> None:
        self._watch: tuple[Agent, Step] | None = None
        if site is None or site.live is None or not site.works:
            return
        looked = looked or first_look(site.host, token)
        agent, on_redis = site.host.agent, bool(site.settings.cache.redis)
        check = _check(token, sorted(known_queues(site)))
        interval = 0.02 if on_redis else 0.5
        watching = agent.send(steps.every(KEEPER, interval, check), check)
        # No command may flush the cache before the pauses have been seen. Redis can be searched,
        # so there the first look has found them all.
        self._watch = agent, check
        if (looked if on_redis else watching).exception():
            with suppress(Refused):  # preflight may know the cause; `now` comes again after it
                self.now()

    def last_look(self, agent: Agent) -> list[Step]:
        """For an agent that is about to end, since a hook may have flushed them just now."""
        return [self._watch[1]] if self._watch and self._watch[0] is agent else []

    def keep(self) -> None:
        """Like `now`, without waiting. The agent does it before it ends."""
        if self._watch:
            agent, check = self._watch
            agent.send(check, ordered=True)

    def now(self) -> Pauses:
        """Puts back any that a flush has just removed. Raises if they cannot be read."""
        if self._watch is None:
            return {}
        agent, check = self._watch
        with _reading_pauses(agent):
            return _ask_patiently(agent, check)


@retry(
    retry=retry_if_exception_type(ProbeError),
    stop=stop_after_delay(_PATIENCE),
    wait=wait_fixed(0.1),
    reraise=True,
)
def _ask_patiently(agent: Agent, check: Step) -> Pauses:
    return agent.request(check, answer=Pauses).result()


@contextmanager
def _reading_pauses(agent: Agent) -> Iterator[None]:
    try:
        yield
    except ProbeError as error:
        raise Refused(
            f"Whether someone has paused a queue could not be read on {agent.host}: "
            f"{without_query(error)}",
            fix="Check that the cache answers. `deploykit status` shows the pauses.",
        ) from None


def describe(pauses: Collection[str]) -> str | None:
    """Takes their keys."""
    if _ALL in pauses:
        return "All queues stay paused, as someone left them. `queue:resume --all` resumes them."
    names = ", ".join(sorted(key.removeprefix(_ONE) for key in pauses))
    return f"These queues stay paused, as someone left them: {names}." if names else None

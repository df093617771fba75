"""The Python end of a host's agent: requests go out, and replies come back in any order."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from secrets import token_hex
from typing import Any, Self, TypeVar

import msgspec

from deploykit.agent import steps
from deploykit.agent.secrets import keep_secrets
from deploykit.agent.steps import Step
from deploykit.app.client import ANSWER_SECONDS, App, BootFailed, ProbeDied, ProbeError
from deploykit.app.question import Answer
from deploykit.app.questions import about_release
from deploykit.errors import DeploykitError, HostLost, Refused
from deploykit.facts import Process
from deploykit.memory import out_of_memory
from deploykit.php_program import php_sources
from deploykit.shell import Ran, Script, logged_in
from deploykit.transport import Pipe, Transport, in_background

T = TypeVar("T")
Reply = Future[list[Any]]

MARK = b"\x1edeploykit "
STARTUP_SECONDS = 30
_reading_programs = threading.Lock()

# PHP reads the rest of the program from its input, so nothing is written to the host.
_AGENT_FLAGS = ["disable_functions=", "open_basedir=", "memory_limit=-1", "display_errors=stderr"]
_AGENT_FLAGS += ["zend.exception_ignore_args=1"]  # or a crash could show a secret
# The link may go silent before all of it has come.
_AGENT = (
    'stream_set_blocking(STDIN, false); for ($p = ""; substr($p, -1) !== PHP_EOL;) {'
    " $in = [STDIN]; if (feof(STDIN) || ! stream_select($in, $no, $no, %d)) exit(1);"
    " $p .= fgets(STDIN); } foreach (json_decode($p) as $s) eval(substr($s, 5));"
    " // deploykit agent"
)
_PROBE = [
    "-dmemory_limit=-1",
    "-r",
    '$input = fopen("php://fd/3", "r");'
    " foreach (json_decode(fgets($input)) as $s) eval(substr($s, 5)); // deploykit probe",
]


class StepFailed(Exception):
    """A step could not be carried out. The text is the host's own message."""


class ScriptFailed(StepFailed):
    """A checked script ended with an error. The text is its output."""


_ERRORS = {
    "step": StepFailed,
    "script": ScriptFailed,
    "probe": ProbeError,
    "died": ProbeDied,
    "boot": BootFailed,
}


class _Message(msgspec.Struct):
    id: int
    results: list[Any] | None = None
    lines: list[str] = []
    error: str = ""
    kind: str | None = None


@dataclass
class _Request:
    reply: Reply
    on_line: Callable[[str], None] | None


class Agent:
    def __init__(self, pipe: Pipe, host: str, php: str, lease: float) -> None:
        self.host = host
        self.lost: DeploykitError | None = None
        self._pipe, self._php, self._lease = pipe, php, lease
        self._ids = itertools.count(1)
        self._waiting: dict[int, _Request] = {}
        self._booted_ahead: dict[str, str] = {}
        self._guard = threading.Lock()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._heard: float | None = None
        self._leaving = False
        self._ended = threading.Event()

    @classmethod
    def start(
        cls,
        transport: Transport,
        *,
        host: str,
        php: str = "php",
        lease: float = 30,
        login: bool = True,
        folders: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> Self:
        """Returns without waiting for the agent: the first reply shows whether it started.

        It masks the secrets among `variables`, and those of the files in `folders`.
        """
        argv = [php, *(f"-d{flag}" for flag in _AGENT_FLAGS), "-r", _AGENT % STARTUP_SECONDS]
        try:
            agent = cls(transport.spawn(logged_in(argv) if login else argv), host, php, lease)
        except OSError as error:
            raise _cannot_start(host, php, str(error)) from error
        program, probe = programs()
        agent._outbox.put(program + b"\n")
        agent.send(
            {
                "do": "configure",
                "patience": lease / 3,
                "probeCommand": _PROBE,
                "probeSources": msgspec.Raw(probe),
            },
            keep_secrets(folders, variables or {}),
        )
        for job in (agent._write, agent._read, agent._keep_alive):
            in_background(agent._serve, job)
        return agent

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()
        self.wait_until_gone()

    def send(
        self, *plan: Step, ordered: bool = False, on_line: Callable[[str], None] | None = None
    ) -> Reply:
        """Starts the steps, one after another. Ordered requests wait for those before them."""
        request = _Request(Future(), on_line)
        with self._guard:
            if self.lost or self._leaving:
                request.reply.set_exception(self.lost or _gone(self.host, "was let go"))
            else:
                number = next(self._ids)
                self._waiting[number] = request
                message = {"id": number, "ordered": ordered, "steps": plan}
                self._outbox.put(msgspec.json.encode(message) + b"\n")
        return request.reply

    def run(self, script: Script, on_line: Callable[[str], None] | None = None) -> Ran:
        return ran(self.send(steps.run(script, stream=on_line is not None), on_line=on_line))

    def request(self, *plan: Step, answer: type[T], ordered: bool = False) -> Answer[T]:
        """Like `send`, for the result of the last step."""
        return Answer(self.send(*plan, ordered=ordered), answer)

    def boot(self, name: str, release_dir: str, env: Mapping[str, str] | None = None) -> App:
        """Starts booting the app in that folder. Plans can ask it by its name."""
        if self._booted_ahead.pop(name, None) != release_dir or env:
            self.send(*_boot(name, release_dir, env or {}))
        return App(self.app(name).send, lambda: self.boot(token_hex(8), release_dir, env))

    def app(self, name: str) -> App:
        """The one that was last booted under that name."""
        return App(lambda question, seconds: self.send(steps.ask(name, question, seconds)))

    def boot_ahead(self, name: str, release_dir: str, *, after: str | Step) -> None:
        """For the next `boot` of that name and folder. It waits for the row or step `after`."""
        name_it, boot = _boot(name, release_dir, {})
        later = [steps.in_turn(after, boot)] if isinstance(after, str) else [after, boot]
        self.send(name_it, *later)
        self._booted_ahead[name] = release_dir

    def leave(self) -> None:
        """Has the agent carry out its `when_alone` steps and exit."""
        with self._guard:
            if not self._leaving:
                self._outbox.put(b'{"leave": true}\n')
            self._leaving = True

    def wait_until_gone(self) -> None:
        self._ended.wait(self._lease / 3)
        self._outbox.put(None)

    def _serve(self, job: Callable[[], None]) -> None:
        """Without one of its threads no reply would come, so nobody may go on waiting."""
        try:
            job()
        except MemoryError:
            self._lose(out_of_memory())

    def _write(self) -> None:
        with suppress(OSError):  # the reader sees the end, and says why
            for data in iter(self._outbox.get, None):
                self._pipe.send(data)
        self._pipe.close()

    def _read(self) -> None:
        unfinished = bytearray()
        while data := self._pipe.receive():
            unfinished += data
            if self._heard is not None or MARK in unfinished:
                self._heard = time.monotonic()
            if b"\n" in data:
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    if message := line.partition(MARK)[2]:
                        self._deliver(msgspec.json.decode(message, type=_Message))
        if self._heard is None:
            self._lose(_cannot_start(self.host, self._php, self._pipe.errors()))
        else:
            self._lose(_gone(self.host, "closed the connection", self._pipe.errors()))

    def _deliver(self, message: _Message) -> None:
        final = message.results is not None or message.kind is not None
        with self._guard:
            request = (self._waiting.pop if final else self._waiting.get)(message.id, None)
        if request is None:
            return
        if message.kind:
            request.reply.set_exception(_ERRORS[message.kind](message.error))
        elif message.results is not None:
            request.reply.set_result(message.results)
        elif request.on_line:
            for line in message.lines:
                request.on_line(line)

    def _keep_alive(self) -> None:
        started = time.monotonic()
        while not self._ended.wait(min(1, self._lease / 15)) and not self._leaving:
            limit = STARTUP_SECONDS if self._heard is None else self._lease / 3
            if time.monotonic() - (self._heard or started) > limit:
                self._lose(_gone(self.host, f"has not answered for {limit:.0f} s"))
            with self._guard:
                if not self._leaving:
                    self._outbox.put(b"{}\n")

    def _lose(self, error: DeploykitError) -> None:
        with self._guard:
            self.lost = self.lost or error
            waiting, self._waiting = self._waiting, {}
        self._outbox.put(None)
        self._ended.set()
        for request in waiting.values():
            request.reply.set_exception(self.lost)


def programs() -> tuple[bytes, bytes]:
    """The agent's sources and the probe's, as JSON."""
    with _reading_programs:  # or each host's thread would read them
        return _programs()


@cache
def _programs() -> tuple[bytes, bytes]:
    agent, probe = map(php_sources, ("deploykit.agent", "deploykit.app"))
    return msgspec.json.encode(agent), msgspec.json.encode(probe)


def _boot(name: str, folder: str, env: Mapping[str, str]) -> list[Step]:
    return [
        steps.start_probe(name, folder, env),
        steps.ask(name, about_release.ready(), ANSWER_SECONDS),
    ]


def ran(reply: Reply) -> Ran:
    """Waits for a request that is one script."""
    try:
        [result] = reply.result()
    except StepFailed as error:
        return Ran(126, str(error))
    return msgspec.convert(result, Ran) if result else Ran(130, "It was interrupted.")


def processes(reply: Reply) -> list[Process]:
    """Waits for a request that is one look at the process table."""
    return Answer(reply, list[Process]).result()


def _gone(host: str, how: str, output: str = "") -> HostLost:
    return HostLost(
        f"{host} {how}.",
        fix=f"Check the host and the link to it, then try again. If it is down for good, "
        f"pass --skip-host {host}.",
        output=output,
    )


def _cannot_start(host: str, php: str, output: str) -> Refused:
    return Refused(
        f"`{php}` did not run on {host}.",
        fix="Put PHP 7.4 or later on the PATH there, or name it with `php` in the playbook.",
        output=output,
    )

"""Run: a person's own command in the live release. It takes no lock and leaves no record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Protocol

from msgspec import Struct

from deploykit.errors import (
    Abandoned,
    DeploykitError,
    Interrupted,
    NeedsAPerson,
    Refused,
    UsageError,
)
from deploykit.events import Emit, Notice
from deploykit.fleet.hosts import Fleet, connected, in_parallel
from deploykit.fleet.logins import reach
from deploykit.playbook import HostSpec, Playbook
from deploykit.releases.running import READY, in_live_release
from deploykit.session import Session, Terminal
from deploykit.shell import for_any_shell
from deploykit.ssh.network import Network
from deploykit.transport import Transport, in_background, in_thread
from deploykit.via import ViaTransport
from deploykit.workflows.everyday.choosing import chosen
from deploykit.workflows.everyday.masked import masked, whole_lines

LONGEST_COMMAND = 100_000  # bytes, once quoted. Linux takes 128 kB in one argument.
STOP_SECONDS = 3
NOT_FOUND = 127
READER_GONE = 141  # as a shell reports SIGPIPE


class HostRun(Struct, frozen=True, kw_only=True):
    host: str
    exit_status: int
    stdout: str = ""  # these two are empty if they were shown as they came
    stderr: str = ""


class CommandRun(Struct, frozen=True, kw_only=True):
    hosts: tuple[HostRun, ...]
    exit_status: int  # the first that is not 0


class Console(Protocol):
    """Where a command's output is shown as it comes."""

    @property
    def terminal(self) -> Terminal | None:
        """If a person is at one."""

    def attached(self, session: Session) -> AbstractContextManager[None]:
        """Gives that terminal over to the command."""

    def show(self, label: str | None, data: bytes, errors: bool) -> None:
        """With several hosts, `label` names one. Raises BrokenPipeError if nobody reads on."""


@dataclass(eq=False)
class _Started:
    name: str
    transport: Transport
    session: Session
    pid: int
    early: bytes  # output that came with the pid
    ended: bool = False
    masked: bool = False


def run(
    playbook: Playbook,
    argv: Sequence[str],
    *,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    all_hosts: bool = False,
    skip_hosts: Sequence[str] = (),
    raw: bool = False,
    stdin: Iterable[bytes] = (),
    console: Console | None = None,  # without one, the output is in the result
    emit: Emit,
) -> CommandRun:
    if all_hosts and (hosts or roles):
        raise UsageError("--all does not go with --host or --role.", fix="Give one or the other.")
    specs = chosen(playbook, hosts, roles, skip_hosts)
    specs = specs if all_hosts or hosts or roles else specs[:1]
    _require_command(specs[0], argv)
    terminal = console.terminal if console and len(specs) == 1 else None
    if terminal and not _gives_terminals(specs[0]):
        emit(Notice(f"{specs[0].host} lacks util-linux's `script`, so it gives no terminal."))
        terminal = None
    with _reaching(playbook, specs, emit, masks=not (raw or terminal)) as (transports, fleet):
        started = in_parallel(
            lambda pair: _start(*pair, argv, terminal), zip(specs, transports, strict=True)
        )
        for reply in [host.agent.send() for host in fleet.hosts] if fleet else ():
            reply.result()  # or the command would run, and could not be shown
        with ExitStack() as stack:
            stack.enter_context(_stopped_on_failure(started))
            if console and terminal:
                stack.enter_context(console.attached(started[0].session))
            in_background(_feed, started, stdin if terminal else chain([b"\n"], stdin))
            ran = _relay(started, fleet, console)
    if any(it.masked for it in started):
        emit(Notice("Secrets in the output were replaced by ***. For exact bytes, add --raw."))
    status = next((it.exit_status for it in ran if it.exit_status), 0)
    if status == NOT_FOUND and " " in argv[0]:
        emit(Notice("No shell reads the command. For one, write: deploykit run -- sh -c '...'"))
    return CommandRun(hosts=tuple(ran), exit_status=status)


def _require_command(spec: HostSpec, argv: Sequence[str]) -> None:
    if not argv or not argv[0] or argv[0].startswith("-"):
        raise UsageError(
            "run needs a command after `--`.",
            fix="Put deploykit's flags first: deploykit run --all -- php artisan about",
        )
    if "\0" in "".join(argv) or len(for_any_shell(in_live_release(spec, argv))) > LONGEST_COMMAND:
        raise UsageError(
            "The command is too long for a command line, or holds a NUL byte.",
            fix="Send such data to its standard input.",
        )


@contextmanager
def _reaching(
    playbook: Playbook, specs: Sequence[HostSpec], emit: Emit, *, masks: bool
) -> Iterator[tuple[list[Transport], Fleet | None]]:
    """Only masking needs PHP, so that a shell can still be had on a host whose PHP is broken."""
    if masks:
        with connected(playbook, specs, emit) as fleet:
            yield [host.transport for host in fleet.hosts], fleet
        return
    network = Network(playbook.ssh_config, playbook.forward_agent)
    with network, ExitStack() as stack:
        yield in_parallel(lambda spec: reach(spec, network, stack), specs), None


def _gives_terminals(spec: HostSpec) -> bool:
    if not spec.via:
        return True
    with closing(ViaTransport(spec.host, spec.via)) as transport:
        return transport.gives_terminals()


def _start(
    spec: HostSpec, transport: Transport, argv: Sequence[str], terminal: Terminal | None
) -> _Started:
    session, seen = transport.attach(in_live_release(spec, argv), terminal), b""
    while not (ready := READY.search(seen)):
        if not (data := session.read()):
            said = seen + b"".join(iter(session.read_errors, b""))
            raise Refused(
                f"The command could not be started on {spec.host}.",
                state="It was run on no host.",
                fix="Check `path` and `php` in the playbook. On a new host, deploy first.",
                output=said[-2000:].decode(errors="replace"),
            )
        seen += data
    return _Started(spec.host, transport, session, int(ready[1]), seen[ready.end() :])


def _feed(started: Sequence[_Started], chunks: Iterable[bytes]) -> None:
    """Every host gets all of the input, for as long as it takes any."""
    sessions = [it.session for it in started]
    for chunk in chunks:
        for session in list(sessions):
            try:
                session.write(chunk)
            except OSError:
                sessions.remove(session)
        if not sessions:
            return
    for session in sessions:
        session.end_input()


def _relay(
    started: Sequence[_Started], fleet: Fleet | None, console: Console | None
) -> list[HostRun]:
    def carry(one: _Started, read: Callable[[], bytes], errors: bool) -> str:
        host = next(it for it in fleet.hosts if it.transport is one.transport) if fleet else None
        kept = []
        batches = whole_lines(read, host) if host else iter(read, b"")
        for data in batches if errors else chain([one.early], batches):
            shown = masked(data, fleet, host) if fleet and host else data
            one.masked |= shown != data
            if console:
                console.show(one.name if len(started) > 1 else None, shown, errors)
            else:
                kept.append(shown)
        return b"".join(kept).decode(errors="replace")

    def finish(one: _Started) -> HostRun:
        try:
            out, err = _all_or_first_failure(
                partial(carry, one, one.session.read, False),
                partial(carry, one, one.session.read_errors, True),
            )
        except BrokenPipeError:
            _stop(one)
            return HostRun(host=one.name, exit_status=READER_GONE)
        if (status := one.session.status()) is None:
            raise Refused(f"The connection to {one.name} was lost.", fix="")
        one.ended = True
        return HostRun(host=one.name, exit_status=status, stdout=out, stderr=err)

    return in_parallel(finish, started)


def _all_or_first_failure(*acts: Callable[[], str]) -> list[str]:
    futures = [in_thread(act) for act in acts]
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
    return [future.result() for future in futures]


@contextmanager
def _stopped_on_failure(started: Sequence[_Started]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        running = [it for it in started if not it.ended]
        wait([in_thread(_stop, it) for it in running], STOP_SECONDS)
        names = ", ".join(it.name for it in running)
        if isinstance(error, Interrupted):
            raise Abandoned(
                f"Stopped by {error}.",
                state=f"The command was sent SIGTERM on {names}. What it had done stays.",
                fix="Check what it did before you run it again.",
            ) from None
        if isinstance(error, DeploykitError):
            raise NeedsAPerson(
                error.cause,
                state=f"The command had started. It may have ended on {names}, or still run there.",
                fix="Check what it did before you run it again.",
            ) from None
        raise


def _stop(one: _Started) -> None:
    """Without a terminal, sshd leaves a command running when its client goes."""
    one.transport.attach(["sh", "-c", f"kill -s TERM -- -{one.pid}"], None).status()

"""A host that is reached by a command of the user's, such as `ssh web1` or `docker exec -i web`.

ssh joins its arguments for a shell and the others do not, so the only argument is `sh`. What is
to run goes to its input.
"""

import shlex
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from typing import TypeVar

from deploykit.errors import DeploykitError, HostLost, Refused
from deploykit.local import LocalTransport
from deploykit.session import Session, Terminal
from deploykit.shell import for_any_shell
from deploykit.transport import Pipe, in_thread

T = TypeVar("T")

START_SECONDS = 30
_READY = b"\x1edeploykit via\x1e"

# sh may read ahead, so it says when it has all of this, and then waits for a line.
_START = r"""{ set -- %s
[ ! -t 0 ] || { echo 'It was given a terminal, which would change the bytes.'; exit 1; }
read -r me _ _ _ group _ < /proc/self/stat
[ "$group" = "$me" ] || ! command -v setsid > /dev/null || set -- setsid "$@"
printf '\036deploykit via\036'; read -r _ && exec "$@"; exit; }
"""
_AT_A_TERMINAL = 'export TERM="$1"; stty cols "$2" rows "$3"; shift 3; exec "$@"'


class ViaTransport:
    def __init__(self, host: str, via: Sequence[str]) -> None:
        self._host, self._via = host, via
        self._here = LocalTransport()

    def spawn(self, argv: Sequence[str]) -> Pipe:
        pipe = self._open(self._here.spawn)
        self._start(argv, pipe.send, pipe.receive, pipe.errors)
        return pipe

    def attach(self, argv: Sequence[str], terminal: Terminal | None) -> Session:
        if terminal:
            sized = ["sh", "-c", _AT_A_TERMINAL, "sh", *map(str, terminal), *argv]
            argv = ["script", "-qec", for_any_shell(sized), "/dev/null"]
        session = self._open(lambda words: self._here.attach(words, None))

        def errors() -> str:
            return b"".join(iter(session.read_errors, b"")).decode(errors="replace")

        self._start(argv, session.write, session.read, errors)
        return session

    def gives_terminals(self) -> bool:
        """Only bytes pass through `via`, so a terminal is made on the host, by `script`."""
        return self.attach(["sh", "-c", "script -V > /dev/null 2>&1"], None).status() == 0

    def dial(self, host: str, port: int) -> socket.socket:
        raise PermissionError("`via` forwards no ports")

    def close(self) -> None:
        self._here.close()

    def _open(self, start: Callable[[list[str]], T]) -> T:
        try:
            return start([*self._via, "sh"])
        except ConnectionAbortedError:
            raise self._lost("was let go") from None
        except OSError as error:
            raise Refused(
                f"Cannot run {self._via[0]}, the way to {self._host}: {error.strerror}.",
                fix="Install it on this machine, or correct `via` in the playbook.",
            ) from None

    def _start(
        self,
        argv: Sequence[str],
        send: Callable[[bytes], None],
        receive: Callable[[], bytes],
        errors: Callable[[], str],
    ) -> None:
        def shake_hands() -> None:
            seen = b""
            with suppress(OSError):  # its output says why
                send((_START % shlex.join(argv)).encode(errors="surrogateescape"))
            while _READY not in seen:
                if not (data := receive()):
                    said = seen.decode(errors="replace") + errors()
                    raise self._lost("ended before it ran anything", said.strip())
                seen = seen[-2000:] + data
            with suppress(OSError):  # the caller sees the end
                send(b"\n")

        started = in_thread(shake_hands)
        if not wait([started], START_SECONDS).done:
            raise self._lost(f"gave no answer in {START_SECONDS} s")
        started.result()

    def _lost(self, how: str, output: str = "") -> DeploykitError:
        return HostLost(
            f"Cannot reach {self._host}: its `via` command {how}.",
            fix=f"Check that `echo id | {shlex.join(self._via)} sh` prints a user without asking "
            "anything. docker and kubectl need -i, and no -t.",
            output=output,
        )

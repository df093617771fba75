"""Shell scripts as values, and command lines that any user's shell reads alike."""

import re
import shlex
from collections.abc import Sequence

from msgspec import Struct

# The login shell only reports what its profile has set. It is asked on its input, which works in
# csh too, and in whichever shell the profile ends by starting.
_LOGGED_IN = r"""
set -- "$PATH" "$(
  echo "exec sh -c 'echo; echo @deploykit; export -p; echo umask \$(umask); echo @deploykit'" |
    "${SHELL:-sh}" -l 2> /dev/null | {
    while read -r line && [ "$line" != @deploykit ]; do :; done
    while IFS= read -r line && [ "$line" != @deploykit ]; do printf '%s\n' "$line"; done
  }
)" "$@"
command eval "$2"
[ "$PATH" = "$1" ] || PATH=$PATH:$1 # /etc/profile drops what a container's image has added
shift 2
cd "$PWD"
exec "$@"
"""


class Script(Struct, frozen=True):
    """POSIX sh, run with `set -e` in the login environment and with nothing on standard input.

    Neither the text nor `env` ever appears on a command line.
    """

    text: str
    cwd: str | None = None
    env: dict[str, str] = {}


class Ran(Struct, frozen=True):
    status: int
    output: str  # standard output and error, interleaved; only the end if it is long


def logged_in(argv: Sequence[str]) -> list[str]:
    """The same command, with the variables, umask and folder that the user's profile gives."""
    return ["sh", "-c", _LOGGED_IN, "sh", *argv]


def for_any_shell(argv: Sequence[str]) -> str:
    """sh, fish and csh quote differently, so what one of them might read is written in octal."""
    words = f"exec {shlex.join(argv)}".encode(errors="surrogateescape")
    plain = re.sub(rb"[^ -~]|['!\\]", lambda it: b"\\0%03o" % it[0][0], words).decode()
    return f"""exec sh -c 'eval "$(printf %b "$0")"' '{plain}'"""

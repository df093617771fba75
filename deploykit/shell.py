"""Shell scripts as values."""

from msgspec import Struct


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

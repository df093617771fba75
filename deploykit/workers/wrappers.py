"""What stands between a process manager and artisan: shells, scripts, and commands like `nice`."""

import re
from collections.abc import Iterator
from itertools import takewhile

from deploykit.facts import Process

_SHELL = re.compile(r"(ba|da|z|a)?sh|.*\.sh|sudo|su|runuser|flock")
# These two are also given to grep -E.
GOES_ON = r'\b(while|until|for|false)\b|\bexit +[1-9]|\bexec +"?\$0'  # after artisan has ended
MOVES = r"""(\b(cd|pushd)|\benv +-C| --chdir)[ =]+["']?[^ ;&|"']*"""


def ancestors(process: Process) -> Iterator[Process]:
    while process.parent:
        yield (process := process.parent)


def shells_around(process: Process) -> list[Process]:
    """From its parent upwards, until something else."""
    return list(takewhile(_is_shell, ancestors(process)))


def outermost(process: Process) -> Process:
    """What its process manager has started, if it has one."""
    return [process, *shells_around(process)][-1]


def _is_shell(process: Process) -> bool:
    return any(_SHELL.fullmatch(it.rpartition("/")[2]) for it in (process.name, *process.argv[:1]))

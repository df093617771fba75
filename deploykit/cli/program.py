"""The `deploykit` command: the collection's tasks, one at a time, without Invoke's own flags."""

import atexit
import gc
import inspect
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from invoke import Program

from deploykit.cli.ci import Reports
from deploykit.cli.command import INVOKES_DRY, Command
from deploykit.cli.running import fail
from deploykit.cli.streams import Stream
from deploykit.cli.tasks import namespace
from deploykit.errors import DeploykitError, UsageError
from deploykit.spelling import nearest

HELP_WIDTH = 80
_FIRST = ("init", "deploy", "rollback", "status", "doctor")  # in the order that one needs them
COMMANDS: dict[str, Command] = {name: namespace[name] for name in _FIRST} | dict(namespace.tasks)


class Deploykit(Program):
    def parse_core(self, argv: list[str] | None) -> None:
        # Invoke turns the bytecode cache off, which would slow every later import, every time.
        before = sys.dont_write_bytecode
        super().parse_core(argv)
        sys.dont_write_bytecode = before


def main() -> None:
    words = sys.argv[1:]
    if "--" in words:  # what follows is another program's, and so are its --help and --json
        words = words[: words.index("--") + 1]
    try:
        if answer := help_or_version(words):
            output = Stream(sys.stdout)
            output.write(answer + "\n")
            output.require_written()
            return
        check(words)
    except DeploykitError as error:
        fail(error, as_json="--json" in words, reports=reports_asked_for(words))
    atexit.register(gc.freeze)  # or Python takes a tenth of a second to free what it is leaving
    Deploykit(namespace=namespace, name="deploykit", binary="deploykit").run()


def help_or_version(words: Sequence[str]) -> str | None:
    if not words or words[0] in ("help", "--list", "-l") or {"--help", "-h"} & set(words):
        named = [COMMANDS[word] for word in words if word in COMMANDS]
        return command_help(named[0]) if named else overview()
    if {"--version", "-V"} & set(words):
        from importlib.metadata import version  # slow to import

        return f"deploykit {version('deploykit')}"
    return None


def check(words: Sequence[str]) -> None:
    name = next((word for word in words if word not in INVOKES_DRY), words[0])
    if name.startswith("-") and (later := next((it for it in words if it in COMMANDS), None)):
        raise UsageError(
            "The command comes before its flags.", fix=f"Start with `deploykit {later}`."
        )
    if name not in COMMANDS:
        guess = nearest(name, COMMANDS)
        raise UsageError(
            f"`{name}` is not a command.",
            fix=f"Did you mean {guess}?" if guess else f"Start with one of {', '.join(COMMANDS)}.",
        )
    COMMANDS[name].check(words[words.index(name) + 1 :])


def reports_asked_for(words: Sequence[str]) -> Reports:
    """Of a command line that is wrong. A CI job must not show an earlier report, or none."""
    parts = (
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    )
    given = {flag: it for flag, it in pairwise(parts) if it.strip() and not it.startswith("-")}
    name = next((word for word in words if word in COMMANDS), "usage")
    reports = Reports(name, given.get("--junit"), given.get("--summary"), None)
    with suppress(UsageError):  # then it writes no file, and the first error is the one shown
        reports.check()
    return reports


def row(head: str, text: str) -> str:
    first = f"  {head}  "
    rest = " " * len(first)
    return textwrap.fill(
        text, HELP_WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def overview() -> str:
    room = max(map(len, COMMANDS))
    return "\n".join(
        [
            "Deploys Laravel apps over SSH without hurting their queues.",
            "",
            "Usage: deploykit COMMAND [FLAGS]",
            "",
            *(row(name.ljust(room), each.summary) for name, each in COMMANDS.items()),
            "",
            "Example:",
            "  deploykit init --host deploy@shop.example.com",
            "  deploykit deploy --dry-run",
            "",
            "`deploykit COMMAND --help` lists its flags; `deploykit --version` the version.",
        ]
    )


def command_help(command: Command) -> str:
    summary, *example = docstring(command)
    room = max(16, *(len(flag.usage) for flag in command.flags))
    flags = [row(flag.usage.ljust(room), flag.help) for flag in command.flags]
    usage = (
        f"Usage: deploykit {command.name} [FLAGS]" + " -- COMMAND..." * command.manner.takes_command
    )
    return "\n".join([summary, "", usage, "", *flags, *example])


def docstring(command: Command) -> list[str]:
    return (inspect.getdoc(command.body) or command.name).splitlines()

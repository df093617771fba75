"""An Invoke task that runs a workflow, and is strict about the words that follow its name.

Left alone, Invoke would deploy for real on `deploy --skip-host`, `deploy --ref --dry`,
`deploy --version`, `deploy -r v2` and `deploy -- --dry-run`.
"""

import inspect
import keyword
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from invoke import Argument, Context, Task

from deploykit.cli.ci import Reports
from deploykit.cli.ending import Manner, View
from deploykit.cli.running import Results, run
from deploykit.errors import ExitCode, UsageError
from deploykit.events import Emit
from deploykit.spelling import nearest

INVOKES_DRY = ("--dry", "-R")
SUBJECTS = ("host", "shell", "queue", "to", "run", "ref")  # what a bare word is likely meant for
PATHS = ("FILE", "PATH", "DIR")  # what the help calls a value that is one
_UNDECODED = re.compile("[\udc80-\udcff]")  # how Python keeps such bytes of an argument

Body = Callable[..., Results]


@dataclass(frozen=True)
class Flag:
    name: str
    value: str | None  # what the help calls its value; None for a switch
    help: str
    repeats: bool = False
    choices: tuple[str, ...] = ()  # for completion
    bare: bool = False  # its value may stand alone

    @property
    def parameter(self) -> str:
        return self.name.replace("-", "_") + "_" * keyword.iskeyword(self.name)

    @property
    def default(self) -> object:
        return [] if self.repeats else None if self.value else False

    @property
    def usage(self) -> str:
        return f"--{self.name} {self.value}" if self.value else f"--{self.name}"


JSON = Flag("json", None, "Print one JSON document on standard output.")
JUNIT = Flag("junit", "FILE", "Write the findings there as JUnit XML.")
SUMMARY = Flag("summary", "FILE", "Add a summary in Markdown to that file.")


class Command(Task[Any]):
    """Its body takes `emit` and a parameter for each flag, and returns the workflow's result."""

    def __init__(self, body: Body, flags: Sequence[Flag], manner: Manner, reports: bool) -> None:
        super().__init__(body, body.__name__.rstrip("_"), positional=[], auto_shortflags=False)
        self.flags = (*flags, *([JUNIT, SUMMARY] if reports else []), JSON)
        self.manner = manner

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.body) or self.name).partition("\n")[0]

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return [
            Argument(
                flag.name,
                attr_name=flag.parameter if flag.parameter != flag.name else None,
                kind=list if flag.repeats else str if flag.value else bool,
                default=flag.default,
                help=flag.help,
                positional=flag.bare and self._has_bare_word(),  # Invoke has no optional ones
            )
            for flag in self.flags
        ]

    def __call__(self, context: Context, /, **given: Any) -> None:
        options: dict[str, Any] = {flag.parameter: flag.default for flag in self.flags} | given
        # Invoke passes every flag. A project's own task passes a few, and argv is its business.
        words = self.own_words(sys.argv[1:]) if given.keys() == options.keys() else ()
        as_json = bool(options.pop("json"))
        if self.manner.takes_command:  # Invoke would join its words with spaces
            argv = [*sys.argv, "--"]
            options = {"command": argv[argv.index("--") + 1 : -1], "as_json": as_json} | options
        reports = None
        if JUNIT in self.flags:
            files = options.pop("junit"), options.pop("summary")
            checkout = options.get("candidate") or ("." if options.get("since") else None)
            reports = Reports(self.name, *files, checkout)
        if "dry_run" in options and context.config.run.dry:
            options["dry_run"] = True

        def work(emit: Emit) -> Results:
            self.check(words)
            if context.config.run.dry and "dry_run" not in options and not self.manner.only_reads:
                raise UsageError(f"{self.name} has no dry run.", fix="Leave --dry out to run it.")
            for flag in self.flags:
                value = options.get(flag.parameter)
                for word in value if isinstance(value, list) else [value]:
                    if isinstance(word, str):
                        self.check_value(flag, word)
            if reports:
                reports.check()
            result: Results = self.body(emit, **options)
            return result

        run(work, self.manner, as_json=as_json, reports=reports)

    def own_words(self, argv: Sequence[str]) -> Sequence[str]:
        for index, word in enumerate(argv):
            if word.rpartition(".")[2] == self.name:
                return argv[index + 1 :]
        return ()

    def _has_bare_word(self) -> bool:
        words = self.own_words(sys.argv[1:])
        with_value = {f"--{flag.name}" for flag in self.flags if flag.value}
        pairs = zip(["", *words], words, strict=False)
        return any(not word.startswith("-") and last not in with_value for last, word in pairs)

    def check(self, words: Sequence[str]) -> None:
        flags = {f"--{flag.name}": flag for flag in self.flags}
        seen: set[Flag] = set()
        rest = iter(words)
        for word in rest:
            if word in INVOKES_DRY:
                continue
            if word == "--" and self.manner.takes_command:
                return
            name, equals, value = word.partition("=")
            for bare in (it for it in self.flags if it.bare and not word.startswith("-")):
                name, equals, value = f"--{bare.name}", "=", word
            if name not in flags:
                raise self.unknown(name)
            flag = flags[name]
            if flag.value is None:
                if equals:
                    raise UsageError(
                        f"{name} takes no value.", fix=f"Write {name}, or leave it out."
                    )
                continue
            if flag in seen and not flag.repeats:
                raise UsageError(f"{name} is given twice.", fix="Give it once.")
            seen.add(flag)
            self.check_value(flag, value if equals else next(rest, ""))

    def check_value(self, flag: Flag, value: str) -> None:
        if not value.strip() or value.startswith("-"):
            raise UsageError(
                f"--{flag.name} needs a value.",
                fix=f"Write {flag.usage}. If that is a shell variable, check that it is set.",
            )
        if flag.value not in PATHS and flag.name != "playbook" and _UNDECODED.search(value):
            raise UsageError(
                f"The value of --{flag.name} is not UTF-8 text.",
                fix="Set your terminal, or the script that runs this, to UTF-8.",
            )

    def unknown(self, word: str) -> UsageError:
        guess = nearest(word.lstrip("-"), (flag.name for flag in self.flags))
        listed = f"`deploykit {self.name} --help` lists the flags."
        if word.startswith("-"):
            cause, fix = f"{self.name} has no flag {word}.", listed
        elif self.manner.stray:
            return UsageError(f"{self.name} takes only flags there.", fix=self.manner.stray)
        else:
            cause = f"{self.name} takes only flags, and `{word}` is not one."
            own = [flag.name for flag in self.flags]
            likely = [it for it in SUBJECTS if it in own][:1] + ["playbook"] * ("playbook" in own)
            ways = " or ".join(f"--{name} {shlex.quote(word)}" for name in likely)
            fix = f"Did you mean {ways}? {listed}"
        return UsageError(cause, fix=f"Did you mean --{guess}?" if guess else fix)


COMMANDS: list[Command] = []  # all that have been defined


def command(
    *flags: Flag,
    switches: bool = True,
    only_reads: bool = False,
    view: View | None = None,
    blocked: ExitCode = ExitCode.BLOCKED,
    reports: bool = False,
    takes_command: bool = False,
    stray: str | None = None,
    scrolls: bool = False,
) -> Callable[[Body], Command]:
    """With `reports`, which --allow implies, its findings can go to a CI service."""
    reports = reports or any(flag.name == "allow" for flag in flags)

    manner = Manner(
        switches and not only_reads, view, blocked, only_reads, takes_command, stray, scrolls
    )

    def define(body: Body) -> Command:
        COMMANDS.append(Command(body, flags, manner, reports))
        return COMMANDS[-1]

    return define

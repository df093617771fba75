"""Where a command's reports for CI go."""

import errno
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from deploykit.cli import layout
from deploykit.cli.ending import Ending
from deploykit.cli.screen import Screen
from deploykit.cli.streams import Stream
from deploykit.errors import UsageError


@dataclass
class Reports:
    command: str
    junit: str | None
    summary: str | None
    candidate: str | None  # a checkout here, in which the findings' files are
    _refused: bool = False

    def check(self) -> None:
        """Before the work, since afterwards a bad path must not pass for a failed deploy."""
        self._refused = True
        if self.junit and self.summary and _place(self.junit) == _place(self.summary):
            raise UsageError("--junit and --summary name one file.", fix="Give each its own.")
        for flag, file in (("junit", self.junit), ("summary", self.summary)):
            try:
                if file:
                    _write(file, "", "a")
            except OSError as error:
                raise UsageError(
                    f"--{flag}: cannot write {file}: {error.strerror}.",
                    fix="Name a file in a folder that this user may write.",
                ) from None
        self._refused = False

    def publish(self, ending: Ending) -> None:
        on_github = os.environ.get("GITHUB_ACTIONS") == "true"
        if not (on_github or self.junit or self.summary):
            return
        from deploykit.cli import ci_formats as formats

        if on_github:  # the runner reads both streams, and standard output may be --json's
            lines = formats.annotations(self.command, ending, self._folder())
            Stream(sys.stderr).write("".join(f"{line}\n" for line in lines))
        if self._refused:
            return
        if self.junit:
            _try_writing(self.junit, formats.junit(self.command, ending), "w")
        if summary := self.summary or (on_github and os.environ.get("GITHUB_STEP_SUMMARY")):
            _try_writing(summary, formats.summary(self.command, ending), "a")

    def _folder(self) -> str:
        """The candidate's place in its repository, as in one that holds several apps."""
        if self.candidate is None:
            return ""
        app = Path(self.candidate).resolve()
        top = next((it for it in (app, *app.parents) if os.access(it / ".git", os.F_OK)), app)
        return "/".join(app.relative_to(top).parts)


def _place(file: str) -> Path:
    """A shell leaves the ~ of `--junit=~/a.xml` to us."""
    return Path(os.path.expanduser(file)).absolute()  # noqa: PTH111


def _write(file: str, text: str, mode: str) -> None:
    if file.endswith("/"):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    _place(file).parent.mkdir(parents=True, exist_ok=True)
    with _place(file).open(mode, encoding="utf-8") as opened:
        opened.write(text)


def _try_writing(file: str, text: str, mode: str) -> None:
    try:
        _write(file, text, mode)
    except OSError as error:
        screen = Screen(sys.stderr)
        screen.show(layout.notice(f"Could not write {file}: {error.strerror}.", screen.width))

"""The user's git repository, which is only read."""

import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from deploykit.errors import Refused

_DEEPEN = (
    "Run `git fetch --unshallow`. In CI, set `fetch-depth: 0` on actions/checkout, "
    "or `GIT_DEPTH: 0` on GitLab."
)
_LINK, _SUBMODULE = "120000", "160000"


class File(NamedTuple):
    path: str  # from the top of the repository
    data: bytes  # of a link, its target
    is_link: bool = False


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        found = _git(folder, "rev-parse", "--show-toplevel")
        if found.returncode:
            raise Refused(
                f"git finds no repository that it may read in {folder}.",
                fix="Run audit --since in a clone of the app.",
                output=os.fsdecode(found.stderr),
            )
        return cls(Path(os.fsdecode(found.stdout).removesuffix("\n")).resolve())

    def commit(self, ref: str) -> str:
        if found := self._find(ref):
            return found
        if self._find(f"origin/{ref}"):
            fix = f"Did you mean --since {quote(f'origin/{ref}')}?"
        elif self._is_shallow():
            fix = f"This clone is shallow, and may hold only one branch. {_DEEPEN}"
        else:
            fix = "Check its spelling, or run `git fetch`."
        raise Refused(f"This clone has no branch, tag or commit `{ref}`.", fix=fix)

    def is_branch(self, ref: str) -> bool:
        name = self._ask("rev-parse", "--verify", "--quiet", "--symbolic-full-name", ref)
        return name.startswith(("refs/heads/", "refs/remotes/"))

    def fork_point(self, ref: str, commit: str) -> str:
        """The newest commit of `ref` that the working tree has taken in."""
        heads = filter(None, map(self._find, ("HEAD", "MERGE_HEAD")))
        if found := self._ask("merge-base", commit, *heads):
            return found
        exactly = f"To compare with its newest commit, give --since {commit[:10]}."
        if self._is_shallow():
            cause = f"This clone is too shallow to tell where HEAD left `{ref}`."
            raise Refused(cause, fix=f"{_DEEPEN} {exactly}")
        raise Refused(f"HEAD and `{ref}` have no commit in common.", fix=exactly)

    def files_at(self, commit: str, wanted: Callable[[str], bool]) -> Iterator[File]:
        """As git stores them: `git archive` would obey export-ignore, and a checkout run hooks."""
        blobs = []
        for entry in self._list("ls-tree", "-rz", "--full-tree", commit):
            about, _, path = entry.partition("\t")
            mode, _, name = about.split()
            if mode != _SUBMODULE:
                blobs += [(name, path, mode == _LINK)] if wanted(path) else []
            elif inner := self._nested(path):
                files = inner.files_at(name, _within(path, wanted))
                yield from (it._replace(path=f"{path}/{it.path}") for it in files)
        names = "".join(f"{name}\n" for name, _, _ in blobs)
        stream, at = self._output("cat-file", "--batch", "--buffer", given=names.encode()), 0
        for _, path, is_link in blobs:
            start = stream.index(b"\n", at) + 1
            size = stream[at:start].split()[-1]
            if not size.isdigit():
                raise Refused(f"This clone lacks {path} of {commit[:10]}.", fix="Run `git fetch`.")
            at = start + int(size) + 1
            yield File(path, stream[start : at - 1], is_link)

    def working_files(self) -> Iterator[str]:
        """What a commit of everything would hold."""
        for path in dict.fromkeys(self._list("ls-files", "-coz", "--exclude-standard")):
            if inner := self._nested(path):
                yield from (f"{path.rstrip('/')}/{it}" for it in inner.working_files())
            elif (self.top / path).is_symlink() or (self.top / path).is_file():
                yield path

    def ignored(self) -> list[str]:
        """Files, and folders as a whole."""
        return self._list("ls-files", "-oiz", "--exclude-standard", "--directory")

    def _nested(self, path: str) -> "Repository | None":
        folder = self.top / path
        found = os.path.lexists(folder / ".git") and not folder.is_symlink()
        return Repository(folder) if found else None

    def _find(self, ref: str) -> str:
        found = self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", ref + "^{commit}")
        return found if found.isalnum() else ""  # git also takes ^REF, which names no commit

    def _is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def _ask(self, *arguments: str) -> str:
        done = _git(self.top, *arguments)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()

    def _list(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._output(*arguments)).split("\0")[:-1]

    def _output(self, *arguments: str, given: bytes = b"") -> bytes:
        done = _git(self.top, *arguments, given=given)
        if done.returncode:
            raise Refused(
                f"`git {arguments[0]}` failed in {self.top}.",
                fix="Run `git fetch` there, and check that `git status` works.",
                output=os.fsdecode(done.stderr),
            )
        return done.stdout


def _within(folder: str, wanted: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda path: wanted(f"{folder}/{path}")


def _git(folder: Path, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    # A git hook is given these, and they would hold in a subfolder or submodule too.
    of_a_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
    env = {name: value for name, value in os.environ.items() if name not in of_a_hook}
    try:
        return subprocess.run(
            ["git", *arguments], cwd=folder, env=env, input=given, capture_output=True
        )
    except (OSError, ValueError) as error:
        raise Refused(f"git did not run: {error}.", fix="Put git on the PATH.") from None

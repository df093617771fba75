"""Copies of the app to boot, so that the checkout is not written to and its settings not read."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

from deploykit.workflows.auditing.since.repository import File, Repository

_WRITTEN_TO = (
    "bootstrap/cache",
    "storage/app",
    "storage/framework/cache",
    "storage/framework/sessions",
    "storage/framework/views",
    "storage/logs",
)
_INSTALLED = ("vendor", "node_modules")
_CODE = (".php", ".json")
_LARGEST_DATA = 16 << 20  # bytes; a dump or a video that lies around is not needed to boot


@dataclass(frozen=True)
class Copier:
    """A copy has the repository's shape, since an app in a subfolder may load code beside it."""

    repository: Repository
    app: Path

    def of_commit(self, commit: str, top: Path) -> Path:
        return self._copy(self.repository.files_at(commit, self._is_wanted), top)

    def of_working_tree(self, top: Path) -> Path:
        return self._copy(self._read(self.repository.working_files()), top)

    def counterpart(self, path: Path, top: Path) -> Path:
        """The same place in the copy at `top`, if it is in the repository."""
        inside = path.is_relative_to(self.repository.top)
        return top / path.relative_to(self.repository.top) if inside else path

    def _copy(self, files: Iterable[File], top: Path) -> Path:
        app = self.counterpart(self.app, top)
        for folder in _WRITTEN_TO:
            (app / folder).mkdir(parents=True)
        links = {}
        for file in chain(self._read(self._generated()), files):
            (top / file.path).parent.mkdir(parents=True, exist_ok=True)
            if file.is_link:
                links[top / file.path] = Path(os.fsdecode(file.data))
            else:
                (top / file.path).write_bytes(file.data)
        for link, target in links.items():  # last, so that nothing is written through one
            if not os.path.lexists(link):
                link.symlink_to(self.counterpart(target, top))
        if (app / ".env.example").is_file() and app / ".env.example" not in links:
            (app / ".env.example").rename(app / ".env")
        return app

    def _read(self, paths: Iterable[str]) -> Iterator[File]:
        for path in filter(self._is_wanted, paths):
            file = self.repository.top / path
            if file.is_symlink():
                yield File(path, os.fsencode(file.readlink()), is_link=True)
            elif file.suffix in _CODE or file.stat().st_size <= _LARGEST_DATA:
                yield File(path, file.read_bytes())

    def _generated(self) -> Iterator[str]:
        """Code that git ignores, such as installed modules. No commit has it, so both get it."""
        top = self.repository.top
        for path in (top / it for it in self.repository.ignored()):
            if path.is_relative_to(self.app):
                found = _code_in(path, self.app / "storage")
                yield from (str(it.relative_to(top)) for it in found)

    def _is_wanted(self, path: str) -> bool:
        file = PurePosixPath(path)
        app = self.app.relative_to(self.repository.top)
        if ".." in file.parts or file.name == "auth.json":
            return False
        if not file.is_relative_to(app):
            return file.suffix in _CODE
        if file.name.startswith(".env"):
            return file.name == ".env.example"
        return not any(file.is_relative_to(app / it) for it in (*_INSTALLED, *_WRITTEN_TO))


def _code_in(path: Path, storage: Path) -> Iterator[Path]:
    if path.name.startswith(".") or path.name in _INSTALLED or path.is_relative_to(storage):
        return
    if path.is_symlink() or not os.access(path, os.R_OK):
        return
    if path.is_dir():
        for inner in path.iterdir():
            yield from _code_in(inner, storage)
    elif path.suffix in _CODE and path.is_file():
        yield path

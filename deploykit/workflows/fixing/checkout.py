"""The user's checkout: reading it, copying it, asking git about it, and writing a repair to it."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from deploykit.errors import Refused
from deploykit.repairs.draft import CannotRepair

_NOT_NEEDED = (".git", "node_modules")
_COMMITS_SEARCHED = 200


class Checkout:
    def __init__(self, root: Path, playbook: Path | None = None) -> None:
        self.root = root
        self.playbook = os.path.relpath(playbook.resolve(), root) if playbook else None
        self._read: dict[str, bytes | None] = {}

    def read(self, path: str) -> bytes | None:
        """As it was when first read."""
        if path not in self._read:
            file = self.root / path
            if path != self.playbook and file.resolve() != file:
                raise CannotRepair(f"{path} is reached through a link, so it is left alone.")
            self._read[path] = _contents(file)
        return self._read[path]

    def write(self, files: Mapping[str, bytes]) -> None:
        if edited := [path for path in files if _contents(self.root / path) != self._read[path]]:
            raise Refused(f"{edited[0]} has been edited meanwhile.", fix="Run fix again.")
        for done, (path, text) in enumerate(files.items()):
            try:
                (self.root / path).parent.mkdir(parents=True, exist_ok=True)
                (self.root / path).write_bytes(text)
            except OSError as error:
                raise Refused(
                    f"{path} could not be written: {error.strerror}.",
                    state=f"Written so far: {', '.join(list(files)[:done]) or 'nothing'}.",
                    fix="Make it writable, and run fix again.",
                ) from None

    def moved(self) -> dict[str, str]:
        """Where git sees that each file has gone: in recent commits, and since."""
        detect = ("--find-renames", "--diff-filter=R", "--name-status", "--relative", "-z")
        history = self._git("log", f"-{_COMMITS_SEARCHED}", "--reverse", "--format=", *detect)
        words = [*history, *self._git("diff", "HEAD", *detect)]
        moved: dict[str, str] = {}
        for old, new in zip(words[1::3], words[2::3], strict=False):
            moved = {first: new if at == old else at for first, at in moved.items()} | {old: new}
        return moved

    def mirror(self, to: Path) -> None:
        """A twin to edit and boot. PHP finds files by their real paths, so its code is copied."""
        for folder, folders, files in os.walk(self.root):
            here = Path(folder)
            twin = to / here.relative_to(self.root)
            twin.mkdir(exist_ok=True)
            for name in [*folders, *files]:
                path = here / name
                if name in folders and not (path.is_symlink() or self._is_data(path)):
                    continue
                if name in folders:
                    folders.remove(name)
                if path.suffix == ".php" and not path.is_symlink() and os.access(path, os.R_OK):
                    shutil.copyfile(path, twin / name)
                else:
                    real = Path(os.path.realpath(path))
                    inside = path.is_symlink() and real.is_relative_to(self.root)
                    (twin / name).symlink_to(to / real.relative_to(self.root) if inside else real)

    def export(self, to: Path, *, built: bool) -> None:
        """What a commit of everything would hold; if `built`, with what git ignores as well."""
        listed = [] if built else self._git("ls-files", "-coz", "--exclude-standard")
        skip = shutil.ignore_patterns(*_NOT_NEEDED)
        try:
            for name in listed or {it.name for it in self.root.iterdir()}.difference(_NOT_NEEDED):
                source, copy = self.root / name, to / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                if source.is_dir() and not source.is_symlink():
                    shutil.copytree(source, copy, symlinks=True, ignore=skip, dirs_exist_ok=True)
                elif os.path.lexists(source):
                    shutil.copy(source, copy, follow_symlinks=False)
        except OSError as error:
            raise Refused(
                f"The checkout could not be copied: {error}.", fix="Have git ignore that file."
            ) from None

    def _is_data(self, folder: Path) -> bool:
        return folder.name in _NOT_NEEDED or folder in (self.root / "storage", self.root / "public")

    def _git(self, *arguments: str) -> list[str]:
        """Nothing, where there is no git or no repository."""
        if shutil.which("git") is None:
            return []
        done = subprocess.run(
            ["git", *arguments], cwd=self.root, stdin=subprocess.DEVNULL, capture_output=True
        )
        words = os.fsdecode(done.stdout).split("\0") if done.returncode == 0 else []
        return [word for word in words if word]


def _contents(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None

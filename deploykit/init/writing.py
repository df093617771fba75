"""Puts the files in the working directory, and leaves alone those that are there."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deploykit.errors import UNCHANGED, Refused
from deploykit.init import drafts

TASKS = Path("tasks.py")
GITLAB = Path(".gitlab-ci.yml")


@dataclass
class Files:
    force: bool
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def write(self, path: Path, text: str, *, replace: bool) -> None:
        if os.path.lexists(path) and not replace:
            self.kept.append(str(path))
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise Refused(
                f"{path} cannot be written ({error.strerror}).",
                state=f"{', '.join(self.written)} was written." if self.written else UNCHANGED,
                fix="Run init in your app's folder, as a user who may write there.",
            ) from None
        self.written.append(str(path))

    def add_tasks(self) -> None:
        """Never replaced: it may hold the project's own tasks."""
        self.write(TASKS, drafts.TASKS, replace=False)
        if not _mentions(TASKS, "deploykit"):
            self.notes.append(f"For `invoke deploy`, add `{drafts.IMPORT}` to {TASKS}.")

    def add_jobs(self, service: str, jobs: Mapping[str, str]) -> None:
        """`jobs` has the text of each file, by its name."""
        folder = Path(".github/workflows" if service == "github" else ".gitlab")
        parts = {folder / f"{name}.yml": text for name, text in jobs.items()}
        for part, text in parts.items():
            self.write(part, text, replace=self.force)
        if service == "github":
            return
        # GitLab has one file for all jobs, so ours are parts that it includes.
        self.write(
            GITLAB, "include:\n" + "".join(f"  - local: {it}\n" for it in parts), replace=False
        )
        if absent := [f"`- local: {it}`" for it in parts if not _mentions(GITLAB, str(it))]:
            self.notes.append(f"Add {' and '.join(absent)} under `include:` in {GITLAB}.")


def _mentions(path: Path, text: str) -> bool:
    try:
        return text.encode() in path.read_bytes()
    except OSError:
        return False

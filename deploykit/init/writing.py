"""Puts the files in the working directory, and leaves alone those that are there."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deploykit.errors import UNCHANGED, Refused
from deploykit.init import drafts
from deploykit.monorepo import apps_in, top_of_checkout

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
        if "deploykit" not in text_of(TASKS):
            self.notes.append(f"For `invoke deploy`, add `{drafts.IMPORT}` to {TASKS}.")

    def own_folder(self) -> str:
        """From the top of the repository, where CI starts."""
        here, top = Path.cwd(), top_of_checkout(Path.cwd())
        if top != here:
            self.notes.append(
                f"CI reads its files at the top of the repository. Move them to {top}."
            )
        return str(here.relative_to(top))

    def app_folder(self) -> str:
        """Likewise."""
        return str(self.own_folder() / next(iter(apps_in(Path())), Path()))

    def add_jobs(self, service: str, jobs: Mapping[str, str]) -> None:
        """`jobs` has the text of each file, by its name."""
        parts = {job_folder(service) / f"{name}.yml": text for name, text in jobs.items()}
        for part, text in parts.items():
            self.write(part, text, replace=self.force)
        if service == "github":
            return
        # GitLab has one file for all jobs, so ours are parts that it includes.
        self.write(
            GITLAB, "include:\n" + "".join(f"  - local: {it}\n" for it in parts), replace=False
        )
        if absent := [f"`- local: {it}`" for it in parts if str(it) not in text_of(GITLAB)]:
            self.notes.append(f"Add {' and '.join(absent)} under `include:` in {GITLAB}.")


def job_folder(service: str) -> Path:
    return Path(".github/workflows" if service == "github" else ".gitlab")


def text_of(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_bytes().decode(errors="replace")
    except OSError:
        return ""

"""A worker manager: a package's artisan command that starts and scales the workers itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from deploykit.facts import Settings

Options = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class WorkerManager:
    title: str
    command: str  # of its master. Its other processes run `command:...`.
    group_command: str  # of a process between the master and the workers, which stands for them
    restart_command: str  # for advice. Its pool restarts it, with steps in `Phase.REPLACE`.
    config_file: str
    start_seconds: float  # that it may take to have its workers running
    role: Callable[[Options], str | None]  # what a process has in common with its replacement
    plan: Callable[[Options, Settings], list[tuple[str, list[str]]]]  # connections and queues

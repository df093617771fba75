"""Questions about a release's settings, and the machine that it runs on."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from deploykit.app.question import question
from deploykit.facts import Settings


@question
def ready() -> bool:
    """Fails unless the release boots."""


@question
def failed_providers() -> list[tuple[str, str]]:
    """Of a release that was booted without services: each class, and where it stopped."""


@question
def settings() -> Settings: ...


@question
def settings_without_secrets() -> Settings: ...


@question
def worker_commands() -> list[str]:
    """The artisan commands that run a worker's loop."""


@question
def has_cache() -> bool:
    """False if its table is missing. Fails if the cache does not answer."""


@question
def in_maintenance() -> bool: ...


@question
def existing_files(paths: Sequence[str]) -> list[str]: ...


class KeptEnvironment(Struct):
    file: str
    pids: list[int]


@question
def keep_environments(workers: Sequence[Mapping[str, Any]], ignored: str) -> list[KeptEnvironment]:
    """Saves the workers' own variables on the host, for a boot that sees what they see."""

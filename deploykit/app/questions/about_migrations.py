"""Questions about a release's migrations."""

from collections.abc import Sequence

from msgspec import Struct

from deploykit.app.question import question
from deploykit.facts import RedisServer


@question
def pending_migrations() -> list[str]: ...


@question
def foreign_migrations() -> list[str]:
    """Those that have run, and that this release has no file for."""


class CacheConfig(Struct):
    connection: str | None
    members: list[str]


class MigrationSources(Struct):
    """With what it takes to tell which Redis database a flush in one would reach."""

    sources: dict[str, str]
    stores: dict[str, CacheConfig]
    servers: dict[str, RedisServer]


@question
def migration_sources(names: Sequence[str]) -> MigrationSources: ...


@question
def announce_migration(id: str, seconds: float) -> None:
    """Tells a guard's other hosts that one is running here."""


@question
def migration_announced(id: str) -> bool: ...

"""Questions that only the doctor asks."""

from msgspec import Struct

from deploykit.app.question import question


class AppExtras(Struct, frozen=True, kw_only=True):
    """The configuration that only the doctor cares about."""

    after_commit: list[str]  # the connections that have it on
    debug: bool  # APP_DEBUG
    environment: str  # APP_ENV
    key_print: str  # of APP_KEY, under a salt that lasts for one run


class FailedStore(Struct, frozen=True, kw_only=True):
    driver: str
    table: str | None = None  # if that is where they go
    exists: bool = True
    rows: int = 0
    oldest: float = 0  # seconds since the first row's job failed


class RedisNode(Struct, frozen=True, kw_only=True):
    info: dict[str, str]  # what INFO gives; empty if it is forbidden
    save: str | None  # CONFIG GET save

    def number(self, name: str) -> int:
        text = self.info.get(name, "")
        return int(text) if text.isdecimal() else 0


@question
def app_extras(salt: str) -> AppExtras: ...


@question
def failed_store() -> FailedStore: ...


@question
def redis_health(connection: str | None) -> list[RedisNode]:
    """None stands for the cache's."""


@question
def env_is_newer_than_cache() -> bool: ...


@question
def settings_unlike(cache: str) -> list[str]:
    """The keys that this config cache has other values for."""


@question
def prefixes_from_app_name() -> list[str]: ...


@question
def scheduled_queue_commands() -> list[str]: ...


@question
def waiting_timeouts(connection: str, queue: str, limit: int) -> list[tuple[str, float]]: ...

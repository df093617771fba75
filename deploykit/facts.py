"""What a booted app, a queue or a host reports about itself."""

from typing import Literal, NamedTuple

from msgspec import Struct


class RedisServer(Struct, frozen=True, kw_only=True):
    """One of the app's Redis connections, as seen from its host."""

    host: str  # a path, for a Unix socket
    port: int
    database: int
    prefix: str
    tls: bool = False
    tls_ca: str | None = None  # PEM, where the app names its own authority
    tls_verify: bool = True
    tls_verify_name: bool = True
    tls_name: str | None = None  # the name on the certificate, if not `host`
    tls_options: str = "{}"  # PHP's own, as JSON; may hold a passphrase
    tls_on_host: bool = False  # they name what only PHP can honour, such as a client certificate
    cluster: bool = False
    seeds: tuple[tuple[str, int], ...] = ()  # of a cluster
    replicated: bool = False  # the client picks the server, as with Sentinel
    username: str | None = None
    password: str | None = None

    @property
    def on_socket(self) -> bool:
        return self.host.startswith("/")

    @property
    def address(self) -> str:
        return self.host if self.on_socket else f"{self.host}:{self.port}"

    @property
    def place(self) -> str:
        """Where its keys live. Two connections with one place hold the same jobs."""
        return f"{self.address}/{self.database} with prefix '{self.prefix}'"

    def __repr__(self) -> str:
        return f"RedisServer({self.place})"


class Table(Struct, frozen=True, kw_only=True):
    """A table in one of the app's databases."""

    database: str  # its address, or the path of a SQLite file
    name: str

    @property
    def place(self) -> str:
        return f"the table {self.name} of {self.database}"


class QueueConnection(Struct, frozen=True, kw_only=True):
    name: str
    driver: str
    queue: str = "default"
    retry_after: float | None = None
    block_for: float | None = None
    members: tuple[str, ...] = ()  # of a failover connection
    forwards: tuple[tuple[str, str], ...] = ()  # by Queue::forward(): a name, and the real queue
    redis: RedisServer | None = None
    table: Table | None = None
    address: str = ""  # of a queue that is in neither
    odd: str = ""  # what is wrong with a setting that could not be read, and is left out above

    @property
    def place(self) -> str:
        """Where it keeps its jobs."""
        if store := self.redis or self.table:
            return store.place
        return f"the {self.driver} driver" + (f" at {self.address}" if self.address else "")


class CacheStore(Struct, frozen=True, kw_only=True):
    name: str
    driver: str
    prefix: str
    redis: RedisServer | None = None
    table: Table | None = None
    redis_locks: RedisServer | None = None


class HorizonSupervisor(Struct, frozen=True, kw_only=True):
    connection: str
    queues: str  # joined by commas
    processes: int  # at most
    balance: str = ""
    odd: str = ""  # as in QueueConnection


class HorizonSettings(Struct, frozen=True, kw_only=True):
    environment: str
    plans: list[tuple[str, list[HorizonSupervisor]]]  # each under a pattern for the environment
    odd: str = ""  # the setting that keeps a master from starting


class Settings(Struct, frozen=True, kw_only=True):
    """A release's resolved configuration."""

    laravel: str
    base_path: str
    default_connection: str
    connections: dict[str, QueueConnection]
    cache: CacheStore
    pausable: bool  # workers look for the global pause key
    restartable: bool  # workers look for the restart key
    pcntl: bool
    sqlite_files: dict[str, str]  # by connection, resolved; only the connections in use
    pops_itself: bool = False  # Worker::popUsing() may take jobs from any queue
    has_key: bool = False  # APP_KEY
    key_fits: bool = True  # its length suits the cipher
    config_cached: bool = False
    config_file: str = ""  # the config cache, or else .env
    reload_commands: tuple[str, ...] = ()  # what packages ask `artisan reload` to run
    horizon: HorizonSettings | None = None
    odd: str = ""  # why the cache or the name of the default connection could not be read

    @property
    def takes_our_pause(self) -> bool:
        """Whether the pause key can be set with a token, and lifted by compare-and-set."""
        return self.pausable and self.cache.redis is not None

    def worked(self, name: str) -> QueueConnection | None:
        """Where a worker of this connection takes its jobs: on a failover one, from the first."""
        connection = self.connections.get(name)
        if connection and connection.members:
            return self.connections.get(connection.members[0])
        return connection


JobState = Literal["pending", "delayed", "reserved", "failed"]


def untagged(queue: str) -> str:
    """On a Redis cluster, Laravel keeps `default` and `{default}` under the same keys."""
    return queue[1:-1] if queue[:1] + queue[-1:] == "{}" else queue


class Page(NamedTuple):
    """Some of one queue's payloads, as stored."""

    queue: str  # "connection:queue"
    state: JobState
    payloads: list[bytes]
    sound: int = 0  # how many more the host has kept back, as the audit knows their like


class Process(Struct, frozen=True, kw_only=True):
    """A row of a host's process table. What belongs to another user is None."""

    pid: int
    ppid: int
    name: str
    argv: tuple[str, ...]
    started: float  # by the host's clock
    age: float = 0
    cwd: str | None = None
    folder: str | None = None  # where its path to artisan leads now
    files: tuple[str, ...] | None = None  # open ones
    variables: tuple[str, ...] = ()  # the names in its environment
    caught: int = 0  # a bit for each signal that has a handler
    namespaces: int = 1  # more than one in a container
    cgroup: str = ""
    user: tuple[str, ...] = ()  # its number, and its name if it has one
    moves_to: str | None = None  # where the one `cd` in its command line leads now
    parent: "Process | None" = None

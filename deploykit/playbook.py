"""A playbook: one environment, in strict TOML."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

LOCAL = "local"  # as a host: this machine, with no SSH
EVERY_QUEUE = "*"  # in `let_finish`


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class HostSpec(Table, frozen=True, kw_only=True):
    host: str  # an ssh_config alias, or [user@]name[:port]
    path: str
    php: str = "php"
    roles: tuple[str, ...] = ()
    via: tuple[str, ...] = ()  # a command that runs its arguments there; `host` is then only a name


class Hook(Table, frozen=True, kw_only=True):
    run: str
    once: bool = False
    roles: tuple[str, ...] = ()
    local: bool = False


class Hooks(Table, frozen=True, kw_only=True):
    before_pause: tuple[Hook, ...] = ()
    before_migrate: tuple[Hook, ...] = ()
    before_switch: tuple[Hook, ...] = ()
    after_switch: tuple[Hook, ...] = ()
    after_resume: tuple[Hook, ...] = ()
    on_success: tuple[Hook, ...] = ()
    on_failure: tuple[Hook, ...] = ()


class Migrate(Table, frozen=True, kw_only=True):
    run: tuple[str, ...] | None = None  # None: `artisan migrate`, if it has any pending
    paths: tuple[str, ...] = ()  # `run` is skipped while these are unchanged
    when: Literal["paused", "before_pause", "never"] = "paused"


class Queue(Table, frozen=True, kw_only=True):
    drain_timeout: float = 120
    lease: float = 30
    watch: float = 10
    let_finish: tuple[str, ...] = ()  # "queue" or "connection:queue"
    connections: tuple[str, ...] = ()  # in use, besides those that deploykit finds


class Notify(Table, frozen=True, kw_only=True):
    url: str | None = None
    problem: str | None = None  # why there is no `url` on this machine, though one is written


class Playbook(Table, frozen=True, kw_only=True):
    file: Path
    repository: str = ""
    artifact: Path | None = None  # if set, the code comes from here and not from `repository`
    hosts: tuple[HostSpec, ...]
    ref: str = "HEAD"
    subdirectory: str = ""  # of the repository, if the app is not at its root
    ssh_config: Path | None = None
    forward_agent: bool = False
    env: dict[str, str] = {}
    build: tuple[str, ...] | None = None
    shared: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    web_user: str | None = None
    keep: int = 5
    migrate: Migrate = Migrate()
    reload: tuple[Hook, ...] = ()
    health_url: str | None = None
    queue: Queue = Queue()
    hooks: Hooks = Hooks()
    notify: Notify = Notify()
    renames: dict[str, str] = {}  # as `Renames.parse` takes them

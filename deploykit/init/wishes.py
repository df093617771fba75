"""What the user asks of `init`, how it asks back, and what it reports."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from deploykit.init.servers import Server
from deploykit.init.services import Service
from deploykit.loader.files import FOLDER


class Ask(Protocol):
    def __call__(self, question: str, default: str = "") -> str:
        """An answer that is not empty."""


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """What is None or empty is to be found, or asked for."""

    hosts: tuple[str, ...] = ()
    name: str = "production"
    path: str | None = None
    repository: str | None = None
    ref: str | None = None
    php: str | None = None
    ssh_config: str | None = None
    forward_agent: bool = False
    ci: str | None = None
    force: bool = False

    @property
    def file(self) -> Path:
        return FOLDER / f"{self.name}.toml"


class Started(Struct, frozen=True, kw_only=True):
    playbook: str = ""  # none, if only the pull-request check was written
    repository: str = ""
    ref: str = ""
    servers: tuple[Server, ...] = ()
    written: tuple[str, ...]
    kept: tuple[str, ...]  # there already, and left as they were
    missing: tuple[str, ...] = ()  # each would stop a deploy
    warnings: tuple[str, ...]
    services: tuple[Service, ...] = ()  # that no host has
    next: tuple[str, ...]  # commands

"""What a run needs to know of one way in which hosts keep their code."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.records import Actor, RunRecord
from deploykit.fleet.site import Site
from deploykit.layouts.prune import Pruning
from deploykit.releases.paths import Release
from deploykit.shell import Script


@dataclass
class Layout(ABC):
    """A kind is listed in `layouts/kinds.py`. All hosts of a fleet have the same one."""

    fleet: Fleet

    # Whether a switch replaces the live files. Then its build is needed only until it is over.
    overwrites: ClassVar[bool]
    finishing: ClassVar[str]  # what `finish` does, for an error

    @staticmethod
    @abstractmethod
    def fits(host: Host) -> bool: ...

    def require_switchable(self) -> None:  # noqa: B027 (most kinds are)
        """Refuses a command that would change which code or settings are live."""

    # Building

    @abstractmethod
    def adapt_playbook(self) -> None:
        """Refuses, or turns off, what cannot work here."""

    @abstractmethod
    def next_name(self, listings: Sequence[str]) -> str:
        """Of a new release, given what each host has listed."""

    @abstractmethod
    def prepare(self, host: Host, release: Release) -> Script:
        """Puts the code where the build commands run."""

    @abstractmethod
    def finish(self, host: Host, release: Release, users: Sequence[str], new_env: bool) -> Script:
        """After the build commands. `users` are those of the web server."""

    @abstractmethod
    def discard(self, host: Host, release: Release) -> Script: ...

    # Switching

    @abstractmethod
    def switch(self, site: Site, release: Release, actor: Actor) -> Script: ...

    @abstractmethod
    def title(self, release: Release) -> str: ...

    @abstractmethod
    def report(self, run_id: str) -> None:
        """Says what a person should know of the switch, once the run is over."""

    @abstractmethod
    def pruning(self) -> Pruning | None: ...

    # Going back

    @abstractmethod
    def is_of(self, record: RunRecord, release: Release) -> bool:
        """Whether that run was towards this release."""

    @abstractmethod
    def was_live(self, site: Site) -> str:
        """What a rollback has to be given, to return to what the site ran before a deploy."""

    @abstractmethod
    def earlier(self, wanted: str | None) -> Release | str:
        """The release to roll back to, or else the ref from which to build it again."""

    @abstractmethod
    def refresh(self, release: Release) -> None:
        """Brings a release that was built earlier up to date with today's .env."""

    # Recovering

    @abstractmethod
    def rightful(self, committed: RunRecord) -> Release | None:
        """What should be live after that run, unless another tool has switched since."""

    @abstractmethod
    def differences(self, site: Site, release: Release) -> Iterator[str]:
        """What it takes to bring the site to the release, in words."""

    @abstractmethod
    def must_build(self, site: Site, release: Release) -> bool: ...

    @abstractmethod
    def has_impostor(self, site: Site, release: Release) -> bool:
        """Whether the site has that name on other code, or on a build that was cut short."""

"""Where things are on a host."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

# Inside a release
UNRELEASED = ".deploykit-unreleased"  # there from the start of the build until the switch
BAD_RELEASE = "BAD_RELEASE"  # the release was rolled back
REVISION = "REVISION"
ARTIFACT = ".deploykit-artifact"  # the format (1) and the digest, if it came from one
INHERITED = ".deploykit-links"  # the format (1), then the links taken over from another tool
INSTALLED = ".deploykit-installed-"  # and "vendor" or "node_modules"; see `installs`
VIEWS = "bootstrap/cache/views"  # its own compiled views, which no other build can empty

# Of a site that is one checkout
IN_PLACE = "in-place"  # the name of its only release, whichever commit it holds
APPLIED = "applied"  # in an update's folder, once the checkout has its files


@dataclass(frozen=True)
class Release:
    name: str
    commit: str
    scratch: bool = False  # built to be looked at, never to go live
    artifact: str = ""  # its digest; empty for code from git
    needs_assets: bool = True  # not the copy in which `fix` tries its repairs
    clean_install: bool = False  # it takes no packages from the live release
    subject: str = field(default="", compare=False)  # of the commit, if it has just been fetched


@dataclass(frozen=True)
class SitePaths:
    path: str
    in_place: bool = False  # the site is one checkout, which is `current` and every release
    image: bool = False  # the same, but another tool has put it there, as in a container
    spare: str = ""  # where our own files go, if the site is read-only

    @property
    def root(self) -> str:
        return str(PurePosixPath(self.path))

    @property
    def releases(self) -> str:
        return self._under("releases")

    @property
    def shared(self) -> str:
        return self.root if self.in_place else self._under("shared")

    @property
    def current(self) -> str:
        return self.root if self.in_place else self._under("current")

    @property
    def state(self) -> str:
        """deploykit's own files."""
        return self.spare or self._under(".deploykit")

    @property
    def scratch(self) -> str:
        return f"{self.state}/scratch"

    @property
    def mirrors(self) -> str:
        return f"{self.state}/git"

    @property
    def switches(self) -> str:
        """A line for each switch: the format (1), since, until, and the release that was left."""
        return f"{self.state}/switches"

    def release(self, name: str) -> str:
        return self.root if self.in_place else f"{self.releases}/{name}"

    def update(self, release: Release) -> str:
        """Where an update in place is got ready."""
        return f"{self.scratch}/{release.name}"

    def folder(self, release: Release) -> str:
        """Where it is built."""
        if self.in_place and not self.image:
            return f"{self.update(release)}/build"
        return f"{self.scratch}/{release.name}" if release.scratch else self.release(release.name)

    def _under(self, name: str) -> str:
        return str(PurePosixPath(self.path, name))

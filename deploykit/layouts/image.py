"""An app that another tool has put in place, as in a container. It is looked at, never switched."""

from deploykit.fleet.hosts import Host
from deploykit.layouts.folders import ReleaseFolders
from deploykit.releases.survey import not_switchable


class Image(ReleaseFolders):
    """An audit builds its candidate aside, as it does beside release folders."""

    @staticmethod
    def fits(host: Host) -> bool:
        return host.paths.image

    def require_switchable(self) -> None:
        host = next(filter(self.fits, self.fleet.hosts))
        raise not_switchable(host.name, host.paths.root)
